"""Moving-window means of a simulated map with gaps, against `scipy.ndimage`, by window width.

Run ``python -m benchmarks.windows [--quick]``. Both sides use one core, as a tile's task does.
"""

import argparse
from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.timing import compare
from ogfcloud.features.windows import MovingWindow


def scipy_mean(values: np.ndarray, cells: int) -> np.ndarray:
    valid = ~np.isnan(values)
    total, count = (
        ndimage.uniform_filter(plane, cells, output=float, mode="constant")
        for plane in (np.where(valid, values, 0), valid)
    )
    return total / count


def main(quick: bool = False) -> None:
    side = 612  # A tile with the widest window's halo.
    values = np.random.default_rng(0).random((side, side))
    values[values < 0.05] = np.nan
    print(f"MovingWindow means of {side} x {side} simulated cells")
    for cells in (3, 101) if quick else (3, 5, 11, 51, 101):
        compare(
            f"  {cells} cells",
            partial(MovingWindow(cells).mean, values),
            "uniform_filter",
            partial(scipy_mean, values, cells),
            np.testing.assert_allclose,
            repeats=5 if quick else 20,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the narrowest and widest")
    main(parser.parse_args().quick)
