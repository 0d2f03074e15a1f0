{{/* The operator copies these from a DaskCluster or DaskJob to its pods. */}}
{{- define "ogfcloud.labels" -}}
app.kubernetes.io/name: ogfcloud
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* What every pod has. Takes `root`, and `role`: driver, scheduler or worker. */}}
{{- define "ogfcloud.pod" -}}
{{- $values := .root.Values }}
{{- $own := get $values .role -}}
serviceAccountName: {{ .root.Release.Name | quote }}
enableServiceLinks: false
{{- /* Only a driver has anything to tidy up. */}}
terminationGracePeriodSeconds: {{ ternary 30 3 (eq .role "driver") }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
volumes:
  - {name: scratch, emptyDir: {}}
  {{- if eq .role "driver" }}
  - {name: studies, configMap: {name: "{{ .root.Release.Name }}-studies"}}
  {{- end }}
  {{- with $values.storage.caConfigMap }}
  - {name: authority, configMap: {name: {{ quote . }}}}
  {{- end }}
{{- end }}

{{/* What every container has. Takes the same. It ends in the list `env`, which callers extend. */}}
{{- define "ogfcloud.container" -}}
{{- $values := .root.Values }}
{{- $own := get $values .role }}
{{- $image := required "Set image.repository to an image built from deploy/Dockerfile." $values.image.repository -}}
name: {{ .role }}
image: "{{ $image }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- range list "requests" "limits" }}
  {{ . }}:
    cpu: {{ quote $own.cpus }}
    memory: {{ $own.memory }}
    {{- if and (eq $.role "worker") (eq . "requests") }}
    {{- /* Each thread keeps up to 2 GiB of scenes in /tmp, and the process blocks and roads. */}}
    ephemeral-storage: {{ add 4 (mul 2 $own.cpus) }}Gi
    {{- else if and $own.scratch (eq . "requests") }}
    ephemeral-storage: {{ $own.scratch }}
    {{- end }}
    {{- with $own.gpus }}
    nvidia.com/gpu: {{ quote . }}
    {{- end }}
  {{- end }}
volumeMounts:
  - {name: scratch, mountPath: /tmp}
  {{- if eq .role "driver" }}
  - {name: studies, mountPath: /run/studies, readOnly: true}
  {{- end }}
  {{- if $values.storage.caConfigMap }}
  - {name: authority, mountPath: /run/authority, readOnly: true}
  {{- end }}
{{- if and $values.storage.existingSecret (ne .role "scheduler") }}
envFrom:
  - secretRef: {name: {{ quote $values.storage.existingSecret }}}
{{- end }}
env:
  - {name: OGFCLOUD_RELEASE, value: "{{ .root.Release.Namespace }}/{{ .root.Release.Name }}"}
  {{- /* Dask's profiler can deadlock Python 3.11. */}}
  - {name: DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED, value: "False"}
  {{- with $values.storage.endpoint }}
  - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
  {{- end }}
  {{- if $values.storage.caConfigMap }}
  - {name: AWS_CA_BUNDLE, value: /run/authority/ca.crt}
  {{- end }}
  {{- with $values.storage.region }}
  - {name: AWS_DEFAULT_REGION, value: {{ quote . }}}
  {{- end }}
  {{- /* These libraries would count the node's cores, not the container's. */}}
  {{- $threads := ternary 1 $own.cpus (eq .role "worker") }}
  {{- range list "OMP_NUM_THREADS" "OPENBLAS_NUM_THREADS" }}
  - {name: {{ . }}, value: {{ quote $threads }}}
  {{- end }}
{{- end }}

{{/* A pod that runs `ogfcloud` with `args`. Takes `root`, `args` and `startsCluster`. */}}
{{- define "ogfcloud.driver" -}}
{{- $role := dict "root" .root "role" "driver" }}
{{- include "ogfcloud.pod" $role }}
automountServiceAccountToken: {{ .startsCluster }}
restartPolicy: Never
activeDeadlineSeconds: {{ mul .root.Values.driver.deadlineHours 3600 }}
containers:
  - command: [ogfcloud]
    args: {{ toJson .args }}
    {{- include "ogfcloud.container" $role | nindent 4 }}
      {{- /* A job's scheduler may still be waiting for a node or for the image. */}}
      - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 600s}
{{- end }}
