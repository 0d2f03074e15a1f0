"""What mapping more ground at 10 m costs the driver, with the workers in other processes.

Run ``python -m benchmarks.driver [--quick] [MILLIONS ...]``. A saved model maps squares of
simulated forest. The driver never sees a band, so there are only six.
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.carpathians import synthetic_study, write_parcels, write_square
from benchmarks.studies import apart, peak_gb, two_workers
from benchmarks.timing import at_most, clock
from ogfcloud.demo import Landscape

RANGE_MILLIONS = 2200
SETTINGS = {
    "bands": 6,
    "context": False,
    "validation": {"trials": 1, "buffers_km": 0, "folds": 3, "max_trees": 20},
}


def region(folder: Path, millions: int) -> tuple[float, float]:
    """The driver's core-seconds and its peak in GB."""
    area = write_square(folder, 10 * (millions * 1e6) ** 0.5)
    aoa = {"area": str(area), "resolution_m": 100, "forest": "forest", "map": True}
    study = synthetic_study(folder, 10, **SETTINGS, aoa=aoa)
    with two_workers() as client:
        start_s = time.process_time()
        result, wall_s = clock(lambda: study.run(client, progress=False))
        driver_s = time.process_time() - start_s
    print(
        f"{millions:,} M pixels and {result.summary['region_patches']:,} patches: {wall_s:.0f} s. "
        f"The driver and the scheduler: {driver_s:.1f} core-seconds, {peak_gb():.2f} GB",
        flush=True,
    )
    return driver_s, peak_gb()


def main(sizes: list[int]) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_parcels(Path(name), Landscape(n_parcels=600, n_labelled=300, extent_km=(6, 5)))
        synthetic_study(Path(name), 10, **SETTINGS).run(progress=False)
        *_, (less_s, less_gb), (more_s, more_gb) = (apart(region, Path(name), n) for n in sizes)
    less, more = sizes[-2:]
    beyond = (RANGE_MILLIONS - more) / (more - less)
    range_s = more_s + beyond * (more_s - less_s)
    print(f"The range, along a straight line: {range_s:,.0f} core-seconds")
    at_most(
        f"The driver's memory for {more / less:g} times the ground", more_gb / less_gb, 1.25, "x"
    )


if __name__ == "__main__":
    named = [int(word) for word in sys.argv if word.isdigit()]
    main(named or ([1, 4] if "--quick" in sys.argv else [50, 200]))
