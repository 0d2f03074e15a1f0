"""Things that go wrong during a run. Each takes a `Case`, and leaves it for a rerun to finish."""

import asyncio
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import distributed.utils
from distributed import LocalCluster, Worker

from ogfcloud import InputError, Study
from ogfcloud.engine import answers, lease
from ogfcloud.engine.progress import STATUS, Progress
from ogfcloud.engine.runner import _Dispatch
from ogfcloud.engine.store import Store
from ogfcloud.threads import limit_cores
from tests import tiny
from tests.services.processes import call

# A fork has the imports and compiled kernels, which take longer to load than a case to run.
FORKS = multiprocessing.get_context("fork")
_BY_THE_CLOCK = (STATUS, lease.FOLDER, answers.FOLDER)
"""Writes that would unsettle a count."""
_REFUSED = 3
_PAGE = 4096
_SCHEDULER = "tcp://127.0.0.1:18786"


@dataclass
class Case:
    study: Study
    command: str
    """Either "run" or "update"."""
    stages: list[str]
    """Where this case strikes."""
    writes: Counter
    """How often the undisturbed command wrote in each stage."""
    random: random.Random
    folder: Path

    def go(self, *cluster):
        return getattr(self.study, self.command)(*cluster, progress=False)


@contextmanager
def watching_writes(before=lambda stage, number: None):
    """Count this process's changes to a store by stage, and call a function before each."""
    writes, stages, begin = Counter(), [None], Progress.begin

    def announce(self, stage):
        stages.append(stage)
        begin(self, stage)

    def watched(change):
        def method(self, *arguments, **options):
            if (stage := stages[-1]) and not str(arguments[0]).startswith(_BY_THE_CLOCK):
                writes[stage] += 1
                before(stage, writes[stage])
            return change(self, *arguments, **options)

        return method

    changes = {name: watched(getattr(Store, name)) for name in ("write", "upload", "delete")}
    with patch.object(Progress, "begin", announce), patch.multiple(Store, **changes):
        yield writes


def kill_driver(case):
    for stage in case.stages:
        last = case.writes[stage]
        # Publishing is most delicate in its last four steps.
        number = case.random.randint(last - 3 if stage == "report" else 1, last)
        with _forked(_die_at, case, stage, number) as driver:
            driver.join(300)
            assert driver.exitcode == -signal.SIGKILL
        yield


def kill_workers(case):
    struck, submit = set(), _Dispatch._submit

    def submit_and_kill(dispatch):
        submit(dispatch)
        runner, running = dispatch._runner, list(dispatch._running)
        if running and (stage := runner.progress.stage) in set(case.stages) - struck:
            struck.add(stage)
            while not any(runner.client.processing().values()) and not running[0].done():
                time.sleep(0.001)
            time.sleep(case.random.uniform(0, 0.02))
            workers[len(struck) - 1].kill()
            turns[len(struck)].set()

    with ExitStack() as stack:
        # All are forked now, while no other thread is at work, and each waits for its turn.
        turns = [FORKS.Event() for _ in range(len(case.stages) + 1)]
        workers = [stack.enter_context(_forked(_work, turn)) for turn in turns]
        cluster = LocalCluster(n_workers=0, host=_SCHEDULER, dashboard_address="127.0.0.1:0")
        stack.enter_context(cluster)
        turns[0].set()
        with patch.object(_Dispatch, "_submit", submit_and_kill):
            case.go(cluster)
    # In some stages the driver only hands data over.
    assert struck == set(case.stages) & set(tiny.computed(case.study))
    yield


def start_two(case):
    together = FORKS.Barrier(2)
    with _forked(_race, case, together) as one, _forked(_race, case, together) as other:
        one.join(300)
        other.join(300)
        assert sorted([one.exitcode, other.exitcode]) == [0, _REFUSED]
    yield


def fail_requests(case, faults):
    faults.fail(0.1, seed=case.random.getrandbits(32))
    case.go()
    assert faults.count > 0
    faults.fail(0)
    yield


def fill_bucket(case, faults):
    for stage in case.stages:
        point = stage, case.random.randint(1, case.writes[stage] // 2 + 1)

        def fill(*reached, point=point):
            if reached == point:
                faults.fail(1, kinds=["full"], methods=["PUT"])

        with watching_writes(fill):
            assert "Storage is full" in _failure(case)
        faults.fail(0)
        yield


def fill_disk(case):
    """The output's disk gains a little room after each failure."""
    output = Path(case.study.config.output)
    yield from _grow_until_done(case, output, step_pages=120)


def fill_scratch(case):
    """The same for the temporary folder, in which a result is drafted."""
    scratch = case.folder / "scratch"
    yield from _grow_until_done(case, scratch, step_pages=40, scratch=str(scratch))


def _grow_until_done(case, folder, *, step_pages, scratch=None):
    folder.mkdir(exist_ok=True)
    held = folder.rename(folder.with_name("held"))
    folder.mkdir()
    call("mount", "-t", "tmpfs", "none", folder)
    call("cp", "-a", f"{held}/.", folder)
    usage = os.statvfs(folder)
    pages = usage.f_blocks - usage.f_bfree
    for attempt in range(3):
        pages += case.random.randint(1, step_pages // (3 - attempt))
        call("mount", "-o", f"remount,size={pages * _PAGE}", folder)
        with patch.object(tempfile, "tempdir", scratch):
            message = _failure(case)
        assert "space" in message if message else attempt > 0, message
        yield
    call("mount", "-o", "remount,size=100m", folder)


def _failure(case):
    try:
        case.go()
    except InputError as error:
        return str(error)
    return ""


@contextmanager
def _forked(function, *arguments):
    process = FORKS.Process(target=_without_threads, args=(function, *arguments))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _without_threads(function, *arguments):
    """A fork inherits pools whose threads are gone: replace Dask's, and keep GDAL's unused."""
    distributed.utils._offload_executor = ThreadPoolExecutor(1)
    with limit_cores(1):
        function(*arguments)


def _die_at(case, *point):
    with watching_writes(lambda *reached: reached == point and signal.raise_signal(signal.SIGKILL)):
        case.go()


def _race(case, together):
    together.wait(120)
    if message := _failure(case):
        sys.exit(_REFUSED if "is being written by" in message else message)


def _work(turn):
    async def serve():
        async with Worker(_SCHEDULER, nthreads=2, host="127.0.0.1", memory_limit=0) as worker:
            await worker.finished()

    turn.wait()
    asyncio.run(serve())
