"""A simulated mountain landscape, for the demo, the tests and the benchmarks."""

from ogfcloud.demo.folder import write_demo, write_landscape
from ogfcloud.demo.landscape import Landscape

__all__ = ["Landscape", "write_demo", "write_landscape"]
