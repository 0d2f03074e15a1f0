{{- $autoscaler := .Values.cluster.autoscaler }}
{{- if .Values.cluster.enabled }}
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
spec:
  {{- include "ogfcloud.cluster" (dict "root" . "name" .Release.Name) | nindent 2 }}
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
  name: {{ quote .Release.Name }}
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
spec:
  cluster: {{ quote .Release.Name }}
  minimum: {{ $autoscaler.minimum }}
  maximum: {{ $autoscaler.maximum }}
{{- end }}
