# Builds the image. A tag such as v0.1.0 also pushes it as IMAGE:0.1.0, the chart's default tag.
# Pushing needs the repository variables IMAGE (with its registry) and REGISTRY_USER, and the
# secret REGISTRY_TOKEN.
name: Image

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker build --file deploy/Dockerfile --tag ogfcloud .
      - name: Run the demo under the chart's restrictions
        run: >-
          docker run --rm --read-only --tmpfs /tmp --cap-drop ALL --network none
          ogfcloud ogfcloud demo /tmp/demo
      - name: Push
        if: github.ref_type == 'tag' && vars.IMAGE != ''
        env:
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          printenv REGISTRY_TOKEN | docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
          docker tag ogfcloud "$IMAGE:${GITHUB_REF_NAME#v}"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}"
