"""The real driver and scheduler with many workers, whose tasks sleep, and a store 30 ms away.

Run ``python -m benchmarks.scale [--quick] [WORKERS ...]``.

The study has the tasks of one of the paper's size: 75 tiles, 50 trials, two buffers and 200
replicates. Its data are tiny, and each task sleeps for its share of the core-seconds that `paper`
measured. Fits then give what they gave in a first run, and all other tasks really run. All workers
are in one process, so the pixel table is fetched once and not once by each. `--quick` sleeps for a
tenth of the time, which makes all else count tenfold.
"""

import asyncio
import logging
import multiprocessing
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
from distributed import Client, Scheduler, Worker

from benchmarks.distance import BUCKET, distant_bucket
from benchmarks.studies import landscape_study, timed
from benchmarks.timing import at_most
from ogfcloud import Study
from ogfcloud.demo import Landscape
from ogfcloud.engine.runner import _Dispatch
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.validation.search import FAST_PIXELS, Rung

SMALL = Landscape(n_parcels=400, n_labelled=200, n_bands=4, resolution_m=100, extent_km=(48, 16))
SETTINGS = {
    "grid": {"crs": "EPSG:32636", "resolution_m": 100, "tile_size": 32},
    "context": False,
    "validation": {"max_trees": 8},
}
VALIDATION_S = 1390
"""Core-seconds at the paper's size. They set the time of every fit, by its effort."""
TILES_S = {
    "write_tiles": 78,
    "extract_pixels": 14,
    "score_tile": 26,
    "sum_scores": 2400,
    "assess_tile": 58,
}
"""The same for the tasks on tiles. The replicates' is 100 times that of two."""
FITS = ("score_trial", "score_fold", "train_model")
_QUIET = {
    "distributed.worker.profile.enabled": False,
    # Each worker would watch the one process that they share.
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1s",
}

Chain = list[list[Task]]
"""The batches of tasks that one thread of the driver waited for, in turn."""


def rehearse(study: Study) -> list[tuple[str, list[Chain]]]:
    """Run a study with a file for every record, and give each step's stage and chains."""
    steps, wait_for = defaultdict(lambda: defaultdict(list)), _Dispatch.wait_for

    def note(dispatch: _Dispatch, request: Any) -> None:
        step = steps[dispatch, dispatch._runner.progress.stage]
        step[threading.get_ident()].append(request.tasks)
        request.answer = False
        wait_for(dispatch, request)

    with patch.object(_Dispatch, "wait_for", note):
        study.run(progress=False)
    return [(stage, list(chains.values())) for (_, stage), chains in steps.items()]


def seconds_of(steps: list[tuple[str, list[Chain]]], scale: float) -> dict[str, float]:
    """How long each task sleeps, by its address."""
    tasks = {}
    for stage, chains in steps:
        for one in (one for chain in chains for batch in chain for one in batch):
            tasks.setdefault(one.ref.address, (stage, one.function.name, one.effort))
    efforts = {
        address: effort if name == "score_trial" else Rung(FAST_PIXELS).effort
        for address, (_, name, effort) in tasks.items()
        if name in FITS
    }
    rate = VALIDATION_S / sum(e for at, e in efforts.items() if tasks[at][0] == "validate")
    counts = Counter(name for _, name, _ in tasks.values())
    return {
        at: scale * (rate * efforts[at] if name in FITS else TILES_S.get(name, 0) / counts[name])
        for at, (_, name, _) in tasks.items()
    }


def critical_path_s(steps: list[tuple[str, list[Chain]]], seconds: dict[str, float]) -> float:
    """The time with no limit on workers, and no cost but the sleeping."""
    total, left = 0.0, dict(seconds)
    for _, chains in steps:
        places = [[[one.ref.address for one in batch] for batch in chain] for chain in chains]
        total += max(sum(max(map(left.get, b), default=0) for b in chain) for chain in places)
        left |= {at: 0 for chain in places for batch in chain for at in batch}
    return total


@task
def act(store: Store, work: Task, seconds: float, rehearsal: Store) -> object:
    time.sleep(seconds)
    if work.function.name in FITS:
        return work.ref.load(rehearsal)
    return work.function.function(store, *work.arguments, **work.options)


@contextmanager
def standing_in(other: Callable[[Task], Task]) -> Iterator[None]:
    """Send workers another task in place of each, whose record goes to the same address."""
    pack = Task.pack
    with patch.object(Task, "pack", lambda own: pack(other(own).using(address=own.ref.address))):
        yield


@contextmanager
def cluster(workers: int) -> Iterator[Client]:
    """A scheduler in one process, and workers of one thread each in another."""
    context = multiprocessing.get_context("spawn")
    addresses, processes = context.SimpleQueue(), []

    def start(*arguments: object) -> None:
        processes.append(context.Process(target=_serve, args=arguments))
        processes[-1].start()

    try:
        start(addresses, 0)
        start(address := addresses.get(), workers)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers)
            yield client
    finally:
        for process in processes:
            process.kill()


def _serve(link: Any, workers: int) -> None:
    """The scheduler, which puts its address in a queue; or some workers, given that address."""

    async def serve() -> None:
        if workers:
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(workers))
            own = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
            kept = [await Worker(link, nthreads=1, **own) for _ in range(workers)]
        else:
            kept = [await Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0")]
            link.put(kept[0].address)
        await kept[0].finished()

    logging.disable(logging.WARNING)
    with dask.config.set(_QUIET):
        asyncio.run(serve())


def main(counts: list[int], scale: float) -> None:
    with tempfile.TemporaryDirectory() as name, distant_bucket() as proxy:
        first = landscape_study(SMALL, Path(name), **SETTINGS)
        steps, rehearsal = rehearse(first), Store(first.config.output)
        seconds = seconds_of(steps, scale)
        work_s, path_s = sum(seconds.values()), critical_path_s(steps, seconds)
        print(f"{len(seconds):,} tasks: {work_s:,.0f} s of work, {path_s:.0f} s of it in a chain")
        for workers in counts:
            study = landscape_study(SMALL, Path(name), **SETTINGS, output=f"{BUCKET}/{workers}")
            with (
                cluster(workers) as client,
                standing_in(lambda own: act(own, seconds[own.ref.address], rehearsal)),
            ):
                start_s = time.process_time()
                stages = timed(study, client).seconds
                driver_s = time.process_time() - start_s
            took_s, bound_s = sum(stages.values()), max(path_s, work_s / workers)
            print(f"{workers} workers: {took_s:.0f} s, {proxy.traffic()}; driver {driver_s:.0f} s")
            print(" ", ", ".join(f"{name} {s:.1f} s" for name, s in stages.items() if s >= 0.5))
            at_most(f"  Over its bound of {bound_s:.0f} s", took_s / bound_s, 1.3, "x")


if __name__ == "__main__":
    quick, named = "--quick" in sys.argv, [int(word) for word in sys.argv if word.isdigit()]
    main(named or ([64] if quick else [16, 64, 256]), 0.1 if quick else 1)
