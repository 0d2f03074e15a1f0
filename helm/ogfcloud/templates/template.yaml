{{- if gt (len .Release.Name) 24 }}
{{- fail "Give the release a name of at most 24 characters, since other names are built on it." }}
{{- end }}
# `ogfcloud submit` and `--cluster kubernetes` copy this job, so pods are described only here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-template
  labels: {{- include "ogfcloud.labels" . | nindent 4 }}
data:
  job.yaml: |
    {{- include "ogfcloud.job" (dict "root" . "name" "unnamed" "args" list) | nindent 4 }}
