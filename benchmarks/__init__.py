"""Timings beside the fastest peers. Run one with `python -m benchmarks.NAME`."""
