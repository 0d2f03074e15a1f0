"""The real driver and scheduler with many workers, whose tasks sleep, and a store 30 ms away.

Run ``python -m benchmarks.scale [--quick] [WORKERS ...]``.

The study has the fits of one of the paper's size, on 24 tiles: 50 trials, two buffers and 200
replicates. Its data are tiny, and each task sleeps for its share of the core-seconds that `paper`
measured. Fits then read their pixels and give what they gave in a first run, and all other tasks
really run. The workers share two processes, so the pixel table and other shared records are fetched
twice and not by each. The bound takes the stages in their order, as a run does.
`--quick` sleeps for a tenth of the time, which makes all else count tenfold.
"""

import asyncio
import logging
import multiprocessing
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import dask
from distributed import Client, Scheduler, Worker

from benchmarks.distance import BUCKET, distant_bucket
from benchmarks.stand_ins import act, standing_in
from benchmarks.studies import landscape_study, timed
from benchmarks.timing import at_most
from ogfcloud import Study
from ogfcloud.demo import Landscape
from ogfcloud.engine.runner import _Dispatch
from ogfcloud.engine.store import Store

SMALL = Landscape(n_parcels=400, n_labelled=200, n_bands=4, resolution_m=100, extent_km=(48, 16))
SETTINGS = {
    "grid": {"crs": "EPSG:32636", "resolution_m": 100, "tile_size": 64},
    "validation": {"max_trees": 12},
}
SPENT_S = {
    "score_trial": 351,
    "train_model": 121,
    "write_tiles": 82,
    "sum_scores": 78,
    "score_fold": 48,
    "score_tile": 47,
    "sample_tile": 33,
    "draw_in": 32,
    "extract_context": 26,
    "extract_pixels": 9,
    "measure_cases": 5,
    "class_tile": 4,
    "learn_layer_context": 4,
    "estimate_parcels": 3,
    "assess_tile": 2,
    "explain_draw": 2,
    "compress_square": 2,
    "fit_reference": 2,
}
"""The core-seconds of each kind of task, as `paper` printed them, if 2 or more."""
_QUIET = {
    "distributed.worker.profile.enabled": False,
    # Each worker would watch a process that they share.
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1s",
}

Chain = list[list[str]]
"""The batches of tasks, by address, that one thread of the driver waited for in turn."""


class Graph(NamedTuple):
    """A study's tasks."""

    steps: list[tuple[str, list[Chain]]]
    """Each has its stage's name, and starts when the one before has ended."""
    seconds: dict[str, float]

    def scaled(self, factor: float) -> "Graph":
        return self._replace(seconds={at: factor * s for at, s in self.seconds.items()})

    def bounds_s(self, workers: int) -> tuple[float, Counter[str]]:
        """The longer of the critical path and a worker's share of the work: whole, and by stage."""
        paths, shares, left, by_stage = [], [], dict(self.seconds), Counter()
        for stage, chains in self.steps:
            paths += [max(sum(max(map(left.get, b), default=0) for b in one) for one in chains)]
            own = {at for chain in chains for batch in chain for at in batch}
            shares += [sum(map(left.get, own)) / workers]
            left |= dict.fromkeys(own, 0)
            by_stage[stage] += max(paths[-1], shares[-1])
        return max(sum(paths), sum(shares)), by_stage


def rehearse(study: Study) -> Graph:
    """Run a study with a file for every record, and note its tasks."""
    steps, tasks, wait_for = defaultdict(lambda: defaultdict(list)), {}, _Dispatch.wait_for

    def note(dispatch: _Dispatch, request: Any) -> None:
        step = steps[dispatch, dispatch._runner.progress.stage]
        step[threading.get_ident()].append([one.ref.address for one in request.tasks])
        for one in request.tasks:
            tasks.setdefault(one.ref.address, (one.function.name, one.effort))
        request.answer = False
        wait_for(dispatch, request)

    with patch.object(_Dispatch, "wait_for", note):
        study.run(progress=False)
    named = [(stage, list(chains.values())) for (_, stage), chains in steps.items()]
    return Graph(named, _seconds(tasks))


def _seconds(tasks: dict[str, tuple[str, float]]) -> dict[str, float]:
    """How long each task sleeps, given its name and its effort."""
    efforts: Counter[str] = Counter()
    for name, effort in tasks.values():
        efforts[name] += effort
    return {at: SPENT_S.get(name, 0) * own / efforts[name] for at, (name, own) in tasks.items()}


@contextmanager
def cluster(workers: int) -> Iterator[Client]:
    """A scheduler in one process, and workers of one thread each in two others."""
    context = multiprocessing.get_context("spawn")
    addresses, processes = context.SimpleQueue(), []

    def start(*arguments: object) -> None:
        processes.append(context.Process(target=_serve, args=arguments))
        processes[-1].start()

    try:
        start(addresses, 0)
        start(address := addresses.get(), workers // 2)
        start(address, workers - workers // 2)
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


def race(study: Study, workers: int, graph: Graph, rehearsal: Store) -> None:
    """Time a study whose tasks act."""
    with (
        cluster(workers) as client,
        standing_in(lambda own: act(own, graph.seconds[own.ref.address], rehearsal)),
    ):
        start_s = time.process_time()
        stages = timed(study, client).seconds
        driver_s = time.process_time() - start_s
    took_s, (bound_s, by_stage) = sum(stages.values()), graph.bounds_s(workers)
    print(f"{workers} workers: {took_s:.0f} s; the driver's CPU {driver_s:.0f} s")
    each = (f"{name} {s:.1f} ({by_stage[name]:.1f})" for name, s in stages.items() if s >= 0.5)
    print("  Seconds by stage, with their bounds:", ", ".join(each))
    at_most(f"  Over its bound of {bound_s:.0f} s", took_s / bound_s, 1.3, "x")


def main(counts: list[int], scale: float) -> None:
    with tempfile.TemporaryDirectory() as name, distant_bucket() as proxy:
        first = landscape_study(SMALL, Path(name), **SETTINGS)
        graph = rehearse(first).scaled(scale)
        print(f"{len(graph.seconds):,} tasks, with {sum(graph.seconds.values()):,.0f} s of work")
        print("The workers share two processes, and the bounds take the stages in their order.")
        for workers in counts:
            study = landscape_study(SMALL, Path(name), **SETTINGS, output=f"{BUCKET}/{workers}")
            race(study, workers, graph, Store(first.config.output))
            print(f"  {proxy.traffic()}")


if __name__ == "__main__":
    quick, named = "--quick" in sys.argv, [int(word) for word in sys.argv if word.isdigit()]
    main(named or ([64] if quick else [16, 64, 256]), 0.1 if quick else 1)
