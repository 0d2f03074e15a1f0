{{- with $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote $.Release.Name }}
  labels: {{- include "ogfcloud.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ogfcloud.labels" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "ogfcloud.labels" $ | nindent 14 }}
    - ports: [{port: 8786}, {port: 8787}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ $policy.hubNamespace | default $.Release.Namespace | quote }}
          podSelector:
            matchLabels: {{ toJson $policy.hubLabels }}
        # The operator asks a scheduler whether it is idle, and which workers can go.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote $policy.operatorNamespace }}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
{{- end }}
{{- end }}
