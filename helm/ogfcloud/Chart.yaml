apiVersion: v2
name: ogfcloud
description: Map old-growth forest on Dask clusters. Needs the Dask Kubernetes operator.
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
