"""Moving means and deviations of a simulated map with gaps, against `scipy.ndimage`, by width.

Run ``python -m benchmarks.windows [--quick]``. Both sides use one core, as a tile's task does, and
sum float32 values in float64.
"""

import argparse
from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.timing import compare
from ogfcloud.features.windows import MovingWindow


def scipy_moments(values: np.ndarray, cells: int, deviation: bool) -> np.ndarray:
    filtered = partial(ndimage.uniform_filter, size=cells, output=float, mode="constant")
    valid = ~np.isnan(values)
    known, share = np.where(valid, values, 0), filtered(valid)
    mean = filtered(known) / share
    if not deviation:
        return mean
    variance = filtered(np.square(known, dtype=float)) / share - mean**2
    return np.array([mean, np.sqrt(np.maximum(variance, 0))], np.float32)


def main(quick: bool = False) -> None:
    values = np.random.default_rng(0).random((612, 612), np.float32)
    values[values < 0.05] = np.nan
    print("Moving windows over 612 x 612 simulated cells: a tile with the widest one's halo")
    for cells in (3, 101) if quick else (3, 7, 11, 51, 101):
        window = MovingWindow(cells)
        for name, ours in [("mean", window.mean), ("and deviation", window.mean_and_deviation)]:
            compare(
                f"  {cells} cells, {name}",
                partial(ours, values),
                "uniform_filter",
                partial(scipy_moments, values, cells, name != "mean"),
                partial(np.testing.assert_allclose, atol=1e-6),
                goal=2,
                repeats=5 if quick else 20,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the narrowest and widest")
    main(parser.parse_args().quick)
