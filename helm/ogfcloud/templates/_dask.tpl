{{/* The spec of a DaskCluster. Takes `root`, and the cluster's `name`. */}}
{{- define "ogfcloud.cluster" -}}
{{- $scheduler := dict "root" .root "role" "scheduler" }}
{{- $worker := dict "root" .root "role" "worker" -}}
scheduler:
  service:
    type: ClusterIP
    selector:
      dask.org/cluster-name: {{ quote .name }}
      dask.org/component: scheduler
    ports:
      - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
      - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
  spec:
    {{- include "ogfcloud.pod" $scheduler | nindent 4 }}
    automountServiceAccountToken: false
    containers:
      - command: [dask]
        args: [scheduler]
        ports:
          - {name: tcp-comm, protocol: TCP, containerPort: 8786}
          - {name: http-dashboard, protocol: TCP, containerPort: 8787}
        readinessProbe:
          httpGet: {path: /health, port: http-dashboard}
          periodSeconds: 2
        {{- include "ogfcloud.container" $scheduler | nindent 8 }}
          {{- /* Through `api` the operator retires workers without losing their work. */}}
          - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
            value: >-
              ["distributed.http.scheduler.api", "distributed.http.scheduler.info",
              "distributed.http.scheduler.json", "distributed.http.scheduler.prometheus",
              "distributed.http.health", "distributed.http.statics"]
worker:
  replicas: {{ .root.Values.worker.replicas }}
  spec:
    {{- include "ogfcloud.pod" $worker | nindent 4 }}
    automountServiceAccountToken: false
    containers:
      - command: [dask]
        {{- /* Tasks leave Dask nothing to spill, so its own memory limit could only pause a worker
        for good. Kubernetes enforces the limit, and restarts the worker. */}}
        args:
          - worker
          - --name=$(DASK_WORKER_NAME)
          - --nthreads={{ .root.Values.worker.cpus }}
          - --memory-limit=0
          - --no-nanny
          - --no-dashboard
          {{- if .root.Values.worker.gpus }}
          - --resources=GPU=1
          {{- end }}
        {{- include "ogfcloud.container" $worker | nindent 8 }}
{{- end }}

{{/* A DaskJob. Takes `root`, its `name`, and the `args` that come before `--cluster`. */}}
{{- define "ogfcloud.job" -}}
{{- $args := concat .args (list "--cluster=$(DASK_SCHEDULER_ADDRESS)") -}}
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: {{ quote .name }}
  labels: {{- include "ogfcloud.labels" .root | nindent 4 }}
spec:
  job:
    spec:
      {{- include "ogfcloud.driver" (dict "root" .root "args" $args "startsCluster" false) | nindent 6 }}
  cluster:
    spec:
      idleTimeout: {{ int .root.Values.idleTimeoutSeconds }}
      {{- include "ogfcloud.cluster" . | nindent 6 }}
{{- end }}
