# A start for helm/ogfcloud. docs/deployment.md shows the commands, and
# helm/ogfcloud/values.yaml all the settings.
storage:
  existingSecret: ogfcloud-keys
  # endpoint: https://s3.example.org
  # region: eu-central-1

worker:
  replicas: 4
  # Leave the node about 1 CPU and a quarter of its memory.
  cpus: 3
  memory: 11Gi

# To update a study every Monday, add --set-file studies.forest.file=study.yaml and:
# studies:
#   forest:
#     schedule: "0 3 * * 1"
