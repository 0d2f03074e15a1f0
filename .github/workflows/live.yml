# Plans each preset on a tiny area against the live services, which reads a sample of every layer.
# The presets `template` and `sweden-hcvf` read only a user's own files.
name: Live services

on: workflow_dispatch

permissions:
  contents: read

jobs:
  plan:
    strategy:
      fail-fast: false
      matrix:
        preset: [carpathians, fagaras, monitoring]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --constraint constraints.txt .
      - run: python -m tests.live ${{ matrix.preset }}
