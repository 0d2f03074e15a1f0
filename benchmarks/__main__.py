"""Run every comparison, each in a new process: `python -m benchmarks [--quick]`."""

import subprocess
import sys
import time

NAMES = [
    "paper",
    "scoring",
    "predict",
    "applicability",
    "carpathians",
    "searches",
    "context",
    "plots",
    "hectares",
    "refits",
    "bootstrap",
    "autocorrelation",
    "composite",
    "windows",
    "alerts",
    "ingest",
    "page",
    "workers",
    "whole",
    "distance",
    "scale",
    "apart",
]

failed = []
for name in NAMES:
    print(f"\n== {name}, from {time.strftime('%X')}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
