# Tests against real servers. Needs Linux and micromamba. PYTEST_ARGS chooses tests.
.PHONY: test-services test-servers test-pods .image/wheel

SERVERS := .services/conda/.done .services/python/.done
SERVICE_TESTS = $(or $(PYTEST_ARGS),tests/services)
NONE_CHOSEN := [ $$? = 5 ]

# The two halves share nothing and often wait, so --jobs=2 saves much of the time.
test-services: test-servers test-pods

test-servers: .venv/.tools $(SERVERS)
	tests/services/isolated $(BIN)/pytest -q -m 'services and not pods' $(SERVICE_TESTS) || $(NONE_CHOSEN)

# Pods run on the image's stack, and so do their drivers, whose versions must match.
# ogfcloud is imported before pytest can put the checkout ahead of the wheel.
test-pods: .image/wheel $(SERVERS)
	VENV=.image/venv tests/services/isolated env NUMBA_CACHE_DIR=$(CURDIR)/.image/numba python -P \
		-c 'import ogfcloud, pytest, sys; sys.exit(pytest.main())' \
		-q -m pods $(SERVICE_TESTS) || $(NONE_CHOSEN)

.services/conda/.done: tests/services/conda.txt
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge --file $<
	touch $@

# The Python servers are kept apart, so that their requirements never bind ours.
.services/python/.done: tests/services/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode --requirement $<
	touch $@

# What deploy/Dockerfile installs, on its Python, with the tools that the tests import.
IMAGE_PYTHON := $(shell sed -n 's/^FROM python:\([0-9.]*\).* AS build/\1/p' deploy/Dockerfile)
IMAGE_EXTRAS := $(shell sed -n 's/^ARG EXTRAS=//p' deploy/Dockerfile)

.image/python-$(IMAGE_PYTHON): | $(BIN)/uv
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge python=$(IMAGE_PYTHON)
	$(BIN)/uv venv --quiet --clear --python $@/bin/python .image/venv

.image/wheel: | .image/python-$(IMAGE_PYTHON)
	$(BIN)/uv pip install --quiet --python .image/venv/bin/python --compile-bytecode \
		--constraint constraints.txt --requirement deploy/requirements.txt \
		--reinstall-package ogfcloud '.[$(IMAGE_EXTRAS)]' hypothesis pytest
