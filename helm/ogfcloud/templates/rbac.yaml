apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
# What it takes to start, watch and delete a cluster or a job.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Release.Name }}-template]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list]
  # A driver outside the cluster reaches its scheduler so.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [kubernetes.dask.org]
    resources: [daskjobs]
    verbs: [get, create, delete]
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [kubernetes.dask.org]
    resources: [daskworkergroups]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
