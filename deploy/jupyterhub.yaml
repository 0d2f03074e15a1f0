# Values for JupyterHub's own chart (version 4), in the namespace of a release named `ogfcloud`.
# Also set singleuser.image.name and .tag to the image of that release.
#
# Every user gets the store's keys and may start pods in the namespace, so this suits one team.

proxy:
  service:
    # That chart lets anyone log in until it is given an authenticator. Expose the hub only then.
    type: ClusterIP

singleuser:
  defaultUrl: /lab
  # Naming an account also mounts its token.
  serviceAccountName: ogfcloud
  cpu: {guarantee: 0.5, limit: 2}
  memory: {guarantee: 2G, limit: 8G}
  extraEnv:
    AWS_ACCESS_KEY_ID:
      valueFrom: {secretKeyRef: {name: ogfcloud-keys, key: AWS_ACCESS_KEY_ID}}
    AWS_SECRET_ACCESS_KEY:
      valueFrom: {secretKeyRef: {name: ogfcloud-keys, key: AWS_SECRET_ACCESS_KEY}}
    # AWS_ENDPOINT_URL: https://s3.example.org
  networkPolicy:
    # By default a user's server can reach no private address.
    egress:
      # The Kubernetes API, whose address differs between clusters.
      - ports: [{port: 443}, {port: 6443}]
      - ports: [{port: 8786}, {port: 8787}]
        to:
          - podSelector:
              matchLabels: {app.kubernetes.io/name: ogfcloud, dask.org/component: scheduler}
