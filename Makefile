# Needs only Python 3.11 or newer. Every target first builds .venv from the pinned versions.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-install lint bench pins

demo: .venv/.package
	$(BIN)/ogfcloud demo

test: .venv/.tools
	$(BIN)/pytest -q --numprocesses auto

# Installs outside the checkout, and follows the tutorial and the README there.
# ON is a Python's version or path, FROM is wheel or git, and VERSIONS is pins or newest.
ON ?= $(BIN)/python
FROM ?= wheel
VERSIONS ?= pins
test-install: .venv/.tools
	tests/install.sh '$(ON)' '$(FROM)' '$(VERSIONS)'

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry ogfcloud

# SIZE=--quick makes every comparison small, and SIZE=--all adds those that take hours.
bench: .venv/.tools
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks $(SIZE)

# Writes the newest versions that work on the oldest supported Python.
pins: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --extra bench --universal --python-version 3.11 \
		--upgrade --no-annotate --no-header --quiet --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.14.0

INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt --compile-bytecode

.venv/.package: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.tools: .venv/.package
	$(INSTALL) --editable '.[dev]'
	touch $@

include tests/services/services.mk tests/models/cnn.mk
