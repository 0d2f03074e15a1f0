# Tests against real servers. Needs Linux and micromamba. PYTEST_ARGS chooses tests.
.PHONY: test-services

test-services: .venv/.tools .services/conda/.done .services/python/.done
	tests/services/isolated $(BIN)/pytest -q -m services $(or $(PYTEST_ARGS),tests/services)

.services/conda/.done: tests/services/conda.txt
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge --file $<
	touch $@

# The Python servers are kept apart, so that their requirements never bind ours.
.services/python/.done: tests/services/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode --requirement $<
	touch $@
