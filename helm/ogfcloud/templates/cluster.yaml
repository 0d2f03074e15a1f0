{{- $autoscaler := .Values.cluster.autoscaler }}
{{- /* The operator heeds no change but that of `replicas`, so other pods need a new cluster. */}}
{{- $pods := include "ogfcloud.cluster" (dict "root" . "name" "") | fromYaml }}
{{- $name := printf "%s-%s" .Release.Name (list $pods.scheduler $pods.worker.spec | toJson | sha256sum | trunc 6) }}
{{- if .Values.cluster.enabled }}
{{- if lookup "kubernetes.dask.org/v1" "DaskCluster" .Release.Namespace .Release.Name }}
{{- fail (printf "An older chart's cluster holds the scheduler's name. First run: kubectl delete daskcluster %s" .Release.Name) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-scheduler
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
spec:
  selector:
    dask.org/cluster-name: {{ quote $name }}
    dask.org/component: scheduler
  ports: {{ toJson $pods.scheduler.service.ports }}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: {{ quote $name }}
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
spec:
  {{- include "ogfcloud.cluster" (dict "root" . "name" $name) | nindent 2 }}
{{- end }}
{{- if $autoscaler.enabled }}
{{- if not .Values.cluster.enabled }}
{{- fail "cluster.autoscaler scales the standing cluster. Set cluster.enabled too." }}
{{- end }}
{{- if gt (int $autoscaler.minimum) (int $autoscaler.maximum) }}
{{- fail "cluster.autoscaler.minimum is above its maximum." }}
{{- end }}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: {{ quote $name }}
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
spec:
  cluster: {{ quote $name }}
  minimum: {{ $autoscaler.minimum }}
  maximum: {{ $autoscaler.maximum }}
{{- end }}
