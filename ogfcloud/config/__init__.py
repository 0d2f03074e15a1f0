"""The study file: its keys, their defaults, and the checks that need no data."""
