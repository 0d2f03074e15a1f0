# The tests that need PyTorch. pip installs it, because it can be pointed at a CPU build.
.PHONY: test-cnn

test-cnn: .venv/.cnn
	$(BIN)/pytest -q tests/models/test_cnn.py tests/mapping/test_device_search.py \
		tests/stages/test_cnn.py tests/core/test_devices.py tests/stored \
		ogfcloud/models/network.py ogfcloud/mapping/device_search.py

.venv/.cnn: .venv/.tools
	$(BIN)/python -m pip install --quiet torch==2.13.0 safetensors==0.8.0
	touch $@
