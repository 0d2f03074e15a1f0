{{- range $name, $study := .Values.studies }}
{{- if $study.schedule }}
{{- /* The command starts its own cluster, and only once it has found work for one. */}}
{{- $args := list "update" (printf "/run/studies/%s.yaml" $name) "--cluster=kubernetes" }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- include "ogfcloud.labels" $ | nindent 4 }}
spec:
  schedule: {{ quote $study.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The pauses before four retries outlast the lease of a driver that died.
      backoffLimit: 4
      template:
        metadata:
          labels: {{- include "ogfcloud.labels" $ | nindent 12 }}
        spec:
          {{- include "ogfcloud.driver" (dict "root" $ "args" $args "startsCluster" true) | nindent 10 }}
{{- end }}
{{- end }}
