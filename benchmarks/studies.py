"""Time a whole study beside its plan: `python -m benchmarks.studies STUDY`.

Finished work is not timed again, so give the study a new output. Memory is read from Linux's /proc.
"""

import multiprocessing
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import dask
import yaml
from distributed import Client, LocalCluster

from benchmarks.timing import clock
from ogfcloud import Study
from ogfcloud.core.run import open_run
from ogfcloud.core.stage import Outputs, Stage, Values
from ogfcloud.demo import Landscape, write_landscape
from ogfcloud.pipeline import REPORT, compute, read_inputs, schedule
from ogfcloud.stages.publish import publish

PAPER = Landscape(
    n_parcels=15_515, n_labelled=4825, n_bands=128, resolution_m=10, extent_km=(75, 22.5)
)
# About 130 enclosed pixels a parcel.
REDUCED = Landscape(n_parcels=1000, n_labelled=500, n_bands=16, resolution_m=35, extent_km=(24, 10))


def landscape_study(landscape: Landscape, folder: Path, **changes: object) -> Study:
    """A study of one feature set, with all of a landscape's imagery, and default effort."""
    settings = yaml.safe_load(write_landscape(landscape, folder).read_text())
    del settings["layers"]["coordinates"], settings["feature_sets"], settings["validation"]
    del settings["map"]
    (folder / "timed.yaml").write_text(yaml.safe_dump(settings | changes, sort_keys=False))
    return Study.from_file(folder / "timed.yaml")


class Timing(NamedTuple):
    """What a run's stages gave, and each one's wall time."""

    values: Values
    outputs: Outputs
    seconds: dict[str, float]


def timed(
    study: Study, client: Client | None = None, *, workers: int | None = None, until: str = REPORT
) -> Timing:
    """Run a study stage by stage."""
    seconds, inputs = defaultdict(float), read_inputs(study.config)

    def stages() -> Iterator[Stage]:
        for stage in schedule(inputs, until=until):
            start = time.perf_counter()
            yield stage
            seconds[stage.name] += time.perf_counter() - start

    with open_run(inputs, client, workers=workers, progress=False) as run:
        values, outputs = compute(run, stages())
        if until == REPORT:
            run.progress.begin(REPORT)
            _, seconds[REPORT] = clock(lambda: publish(run, outputs))
    return Timing(values, outputs, seconds)


def measure(study: Study, client: Client | None = None) -> Timing:
    """Print what a study's plan expects, and what the run takes."""
    plan, planning_s = clock(study.plan)
    planned = plan.memory_bytes if client else plan.local_memory_bytes
    print(
        f"Planned in {planning_s:.1f} s: {sum(plan.fits.values()):,} fits, "
        f"{planned / 1e9:.2f} GB{' a worker' if client else ''}",
        flush=True,
    )

    def everywhere(function: Callable[[], float]) -> list[float]:
        return [function(), *(client.run(function).values() if client else ())]

    before = sum(everywhere(time.process_time))
    timing = timed(study, client)
    seconds = timing.seconds
    core_s = sum(everywhere(time.process_time)) - before
    peaks = " + ".join(f"{one:.2f}" for one in everywhere(peak_gb))
    print(f"Ran in {sum(seconds.values()):,.0f} s: {core_s:,.0f} core-seconds, {peaks} GB")
    print(" ", ", ".join(f"{name} {s:,.1f} s" for name, s in seconds.items() if s >= 0.5))
    return timing


@contextmanager
def two_workers() -> Iterator[Client]:
    """Two processes of one thread each, which Dask stops if they near 4 GB."""
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="4GB", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def peak_gb() -> float:
    """The most memory that this process has held."""
    found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e9


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, whose memory then counts for nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    measure(Study.from_file(sys.argv[1]))
