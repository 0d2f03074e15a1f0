"""Leave the modules that import PyTorch out of the doctests where it is not installed."""

from importlib.util import find_spec

if not find_spec("torch"):
    collect_ignore = [
        "ogfcloud/models/network.py",
        "ogfcloud/mapping/device_search.py",
        "tests/models/plain_cnn.py",
    ]
