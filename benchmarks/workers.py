"""Two workers against one, and what the driver and the scheduler spend on each task.

Run ``python -m benchmarks.workers [--quick]``.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.studies import REDUCED, landscape_study, timed
from benchmarks.timing import report
from ogfcloud.demo import Landscape
from ogfcloud.engine.cluster import connect
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.runner import Runner
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task

# As many labels as the paper's, and about as many bands as its Sentinel set.
LARGE = replace(REDUCED, n_parcels=10_000, n_labelled=4825, n_bands=22, extent_km=(75, 22.5))


def race(title: str, landscape: Landscape, **validation: object) -> None:
    """Nested cross-validation with one worker and with two."""
    taken, scores = {}, {}
    with tempfile.TemporaryDirectory() as name:
        for count in (1, 2):
            changes = {"validation": validation, "output": f"out{count}"}
            study = landscape_study(landscape, Path(name), **changes)
            _, outputs, seconds = timed(study, workers=count, until="validate")
            taken[count], scores[count] = seconds["validate"], outputs.tables["held_out"]
        each_ms = 1000 * taken[1] / study.status()["stages"]["validate"]["computed"]
    assert scores[1].equals(scores[2])
    title = f"Two workers, {title}, {each_ms:.0f} ms a task"
    report(title, taken[2], "one", taken[1], goal=1.8)


@task
def nothing(store: Store, number: int) -> int:
    return number


def overhead(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder, connect("local", 2, Store(folder)) as client:
        runner = Runner(Store(folder), Progress(Store(folder), show=False), lambda: client)
        start = time.process_time()
        runner.compute(map(nothing, range(count)))
        each_ms = 1000 * (time.process_time() - start) / count
    print(f"A task that does nothing: {each_ms:.1f} ms of one core")


def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as name:  # compiles, and loads the libraries
        warm = landscape_study(REDUCED, Path(name), validation={"trials": 1, "max_trees": 5})
        timed(warm, until="validate")
    race("500 labels", REDUCED, trials=2 if quick else 10)
    if not quick:
        race("4,825 labels", LARGE, trials=5, pixels_per_parcel=16)
    overhead(200 if quick else 1000)


if __name__ == "__main__":
    main("--quick" in sys.argv)
