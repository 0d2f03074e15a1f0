"""Timings beside the fastest peers. Run one with `python -m benchmarks.NAME`."""

from pathlib import Path

DATA = Path(__file__).parents[2] / "shared/data"
"""The real data sets, which lie beside the checkout."""
