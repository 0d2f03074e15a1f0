image:
  # Required. Built from deploy/Dockerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

storage:
  # A Secret that you made, with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. All its keys become
  # variables. Leave it empty to use workload identity, through serviceAccount.annotations.
  existingSecret: ""
  # The address of a store other than Amazon's.
  endpoint: ""
  region: ""
  # A ConfigMap that you made, whose key ca.crt holds the authority of that store's certificate.
  caConfigMap: ""

serviceAccount:
  annotations: {}

# Study files by name. Their output and inputs must be on S3 or HTTPS. With a schedule, a CronJob
# runs `ogfcloud update`.
#
#   fagaras:
#     schedule: "0 3 * * 1"
#     file: |                    # or: --set-file studies.fagaras.file=study.yaml
#       output: s3://forest/fagaras
#       ...
studies: {}

job:
  # The name of a study to run once on installing, and again whenever its file or its pods change.
  study: ""

# The process that leads a run: it reads the parcels, hands out tasks and writes the report.
driver:
  cpus: 2
  memory: 8Gi
  # Room on the node's disk for a job's local files, and for the largest road file, unzipped.
  # GKE Autopilot allows no more than this.
  scratch: 10Gi
  # A run that takes longer is stopped. Running it again resumes it.
  deadlineHours: 72
  nodeSelector: {}
  tolerations: []

scheduler:
  cpus: 1
  memory: 2Gi
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 4
  # These defaults fit what Kubernetes leaves of a node with 4 CPUs and 16 GB.
  # Also its threads, since a task takes one core. It asks for 2Gi of the node's disk for each, and 4Gi more.
  cpus: 3
  # `ogfcloud plan` estimates what a study needs.
  memory: 11Gi
  # 1 gives each worker an NVIDIA GPU.
  gpus: 0
  nodeSelector: {}
  tolerations: []

# A cluster that was started for one run is deleted this long after its driver was lost.
idleTimeoutSeconds: 1800

# A standing cluster at tcp://RELEASE-scheduler:8786, which stays until it is uninstalled.
# An upgrade that changes its pods replaces it.
cluster:
  enabled: false
  autoscaler:
    enabled: false
    minimum: 0
    maximum: 16

# Whoever reaches a scheduler or a worker can run code there. Only this release's pods and those
# named here may.
networkPolicy:
  enabled: true
  operatorNamespace: dask-operator
  # The user servers of a JupyterHub. The default namespace is the release's.
  hubNamespace: ""
  hubLabels:
    component: singleuser-server
