"""Run every comparison in turn: `python -m benchmarks [--quick]`."""

import sys
from importlib import import_module
from importlib.util import find_spec

NAMES = [
    "scoring",
    "applicability",
    "bootstrap",
    "autocorrelation",
    "composite",
    "ingest",
    "forests",
    "refits",
    "overhead",
    *(["cnn"] if find_spec("torch") else []),
]

for name in NAMES:
    print(f"\n== {name}", flush=True)
    import_module(f"benchmarks.{name}").main("--quick" in sys.argv)
