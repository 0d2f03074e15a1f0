"""Time a whole study beside its plan: `python -m benchmarks.studies STUDY`.

Finished work is not timed again, so give the study a new output. Memory is read from Linux's /proc.
"""

import multiprocessing
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import yaml
from distributed import Client

from benchmarks.timing import clock
from ogfcloud import Study
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.run import Run, open_run
from ogfcloud.demo import Landscape, write_landscape
from ogfcloud.pipeline import STAGES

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


def timed(
    study: Study, client: Client | None = None, *, workers: int | None = None, until: str = "report"
) -> tuple[Run, dict[str, float]]:
    """Run a study, and return each stage's wall time in seconds."""
    seconds, inputs = {}, Inputs(study.config)
    with open_run(inputs, client or "local", workers=workers, progress=False) as run:
        for name, stage in STAGES.items():
            _, seconds[name] = clock(lambda stage=stage: run.get(stage))
            if name == until:
                break
    return run, seconds


def measure(study: Study, client: Client | None = None) -> tuple[Run, dict[str, float]]:
    """Print what a study's plan expects, and what the run takes."""
    plan, planning_s = clock(study.plan)
    planned = plan.memory_bytes if client else plan.local_memory_bytes
    print(
        f"Planned in {planning_s:.1f} s: {plan.core_seconds:,.0f} core-seconds, "
        f"{planned / 1e9:.2f} GB{' a worker' if client else ''}",
        flush=True,
    )

    def everywhere(function: Callable[[], float]) -> list[float]:
        return [function(), *(client.run(function).values() if client else ())]

    before = sum(everywhere(time.process_time))
    run, seconds = timed(study, client)
    core_s = sum(everywhere(time.process_time)) - before
    peaks = " + ".join(f"{one:.2f}" for one in everywhere(peak_gb))
    print(f"Ran in {sum(seconds.values()):,.0f} s: {core_s:,.0f} core-seconds, {peaks} GB")
    print(" ", ", ".join(f"{name} {s:,.1f} s" for name, s in seconds.items() if s >= 0.5))
    return run, seconds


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
