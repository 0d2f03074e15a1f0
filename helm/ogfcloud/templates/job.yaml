{{- with $study := .Values.job.study }}
{{- if not (hasKey $.Values.studies $study) }}
{{- fail (printf "job.study is %q, and `studies` has no such study." $study) }}
{{- end }}
{{- /* The operator runs a job once, so a changed study or pod needs a job of another name. */}}
{{- $pods := include "ogfcloud.job" (dict "root" $ "name" "" "args" list) }}
{{- $version := print (get $.Values.studies $study).file $pods | sha256sum | trunc 6 }}
{{- $name := printf "%s-%s-%s" $.Release.Name $study $version }}
{{- $args := list "run" (printf "/run/studies/%s.yaml" $study) }}
{{ include "ogfcloud.job" (dict "root" $ "name" $name "args" $args) }}
{{- end }}
