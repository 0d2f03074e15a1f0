name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The servers run in namespaces of their own, which Ubuntu lets only root make.
      - run: sudo env "PATH=$PATH" .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-15, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    env:
      PYTHONUTF8: "1" # the tests read the manual without naming its encoding
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'macOS'
        run: brew install libomp
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - run: python -m pytest -q --numprocesses auto
