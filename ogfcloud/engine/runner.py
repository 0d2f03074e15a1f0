"""Run tasks on Dask: skip finished ones, share equal ones, and bound those in flight."""

import logging
import math
import posixpath
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from queue import SimpleQueue
from typing import Any, TypeVar

import distributed
from distributed import Client, KilledWorker

from ogfcloud.engine.answers import Answers
from ogfcloud.engine.bundles import (
    SMALL_BYTES,
    SUFFIX,
    Members,
    bundle,
    forget_bundles,
    write_bundle,
)
from ogfcloud.engine.cluster import GPU_RESOURCE
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.records import Ref, remove_damaged
from ogfcloud.engine.store import DamagedError, Store
from ogfcloud.engine.tasks import Task, execute
from ogfcloud.errors import InputError

K = TypeVar("K")
T = TypeVar("T")

IN_FLIGHT_PER_THREAD = 4
_CALLS_AT_ONCE = 256
_RECOUNT_S = 0.5
_log = logging.getLogger(__name__)


class Runner:
    """The driver's side of a run. It connects to a cluster only when there is work for one."""

    def __init__(self, store: Store, progress: Progress, connect: Callable[[], Client]) -> None:
        self.store = store
        self.progress = progress
        self.answers = Answers(store)
        self.before_gpu_work: list[Callable[[], None]] = []
        """Each is called once, if and when a task needs a GPU."""
        self._connect = connect
        self._listed: dict[str, set[str]] = {}
        self._folders: list[str] | None = None
        self._dispatch: _Dispatch | None = None

    @cached_property
    def client(self) -> Client:
        """The connection to the cluster."""
        return self._connect()

    @property
    def connected(self) -> bool:
        """Whether some work has needed the cluster yet."""
        return "client" in vars(self)

    def compute(self, tasks: Iterable[Task[T]]) -> list[Ref[T]]:
        """Wait until some tasks have finished, and return their records' places."""
        refs = self._wait_for(tasks, answer=False)
        # What an earlier `gather` kept only as an answer, other tasks may now want to read.
        unwritten = {ref.address: ref for ref in refs if not self.has_file(ref)}
        found = self.answers.get(unwritten)
        self.store.at_once(lambda address: write_bundle(self.store, address, found[address]), found)
        for ref in unwritten.values():
            self.files_beside(ref).add(ref.address)
        return refs

    def compute_keyed(self, tasks: Mapping[K, Task[T]]) -> dict[K, Ref[T]]:
        """The same as `compute`, for tasks by key."""
        return dict(zip(tasks, self.compute(tasks.values()), strict=True))

    def gather(self, tasks: Iterable[Task[T]], *only: str) -> list[T]:
        """`compute` and `load`. Small records come back through Dask, and get no file each."""
        return self.load(self._wait_for(tasks, answer=True), *only)

    def load(self, refs: Iterable[Ref[T]], *only: str) -> list[T]:
        """Read records at once, or `only` some of their fields. What is small is read only once."""
        refs, suffix = list(refs), "".join(f" {field}" for field in only)
        found = self.answers.get(ref.address + end for ref in refs for end in ("", suffix))

        def members(ref: Ref) -> Members:
            content = found.get(ref.address + suffix) or found.get(ref.address)
            return ref.members(self.store, *only, content=content)

        def fetch(ref: Ref) -> Members:
            own = members(ref)
            if _is_of_task(ref) and sum(map(len, own.values())) <= SMALL_BYTES:
                self.answers.add(ref.address + suffix, bundle(own))
            return own

        far = [ref for ref in refs if not {ref.address, ref.address + suffix} & found.keys()]
        fetched = dict(zip(far, self.store.at_once(fetch, far), strict=True))
        return [ref.decode(fetched[ref] if ref in fetched else members(ref)) for ref in refs]

    def side_by_side(self, function: Callable[[K], T], items: Iterable[K]) -> list[T]:
        """Call a function that computes tasks on each item, with all of their tasks in one queue.

        This is for work that depends on its own results, such as a search. Each call has a thread,
        and the first failure ends them all.
        """
        if self._dispatch is not None:
            return [function(item) for item in items]
        self._dispatch = _Dispatch(self)
        try:
            return self._dispatch.run(function, items)
        finally:
            self._dispatch = None

    def mending(self, work: Callable[[], T]) -> T:
        """Do some work. Where it meets damage in the cache, delete that and start it again."""
        removed = set()
        while True:
            try:
                return work()
            except DamagedError as error:
                if not error.path.startswith("cache/") or error.path in removed:
                    raise
                _log.warning("%s is damaged, and is made again.", self.store.url(error.path))
                removed.add(error.path)
                self.store.remove(error.path)
                forget_bundles()
                if error.path.endswith(SUFFIX):  # what struck one record has often struck more
                    remove_damaged(self.store, posixpath.dirname(error.path))
                self.answers.forget()
                self._listed, self._folders = {}, None

    def has_file(self, ref: Ref) -> bool:
        """Whether a record lies at its address."""
        return ref.address in self.files_beside(ref)

    def files_beside(self, ref: Ref) -> set[str]:
        """The addresses of the records in the same folder as one. The store is asked once."""
        folder = posixpath.dirname(ref.address)
        if folder not in self._listed:
            if self._folders is None:
                self._folders = self.store.folders("cache")
            is_new = _is_of_task(ref) and posixpath.basename(folder) not in self._folders
            sizes = {} if is_new else self.store.sizes(folder)
            self._listed[folder] = {f"{folder}/{name}" for name, size in sizes.items() if size}
        return self._listed[folder]

    def _wait_for(self, tasks: Iterable[Task[T]], *, answer: bool) -> list[Ref[T]]:
        if self._dispatch is None:
            return self.side_by_side(lambda own: self._wait_for(own, answer=answer), [tasks])[0]
        tasks = list(tasks)
        refs = [task.ref for task in tasks]
        self._dispatch.wait_for(_Request(tasks, answer))
        return refs


def _is_of_task(ref: Ref) -> bool:
    """Whether an address is ``cache/NAME/KEY``, and so follows from all that decides its record."""
    return ref.address.startswith("cache/") and ref.address.count("/") == 2


@dataclass(eq=False)
class _Request:
    tasks: list[Task]
    answer: bool
    unfinished: int = 0
    met: Future[None] = field(default_factory=Future)


class _Dispatch:
    """Serves the calls of one `side_by_side`. Only the thread in `run` touches the cluster."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._events: SimpleQueue[_Request | Future | distributed.Future] = SimpleQueue()
        self._ended: Future[None] = Future()
        self._queue: deque[Task] = deque()
        self._waiting: dict[str, list[_Request]] = defaultdict(list)
        self._running: dict[distributed.Future, Task] = {}
        self._returned: deque[Future] = deque()
        self._threads, self._counted = 0, -math.inf

    def wait_for(self, request: _Request) -> None:
        """In a call's thread: block until some tasks have finished."""
        self._events.put(request)
        wait([request.met, self._ended], return_when=FIRST_COMPLETED)
        if not request.met.done():
            raise CancelledError

    def run(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Start the calls, and serve them until all have returned."""
        pool = ThreadPoolExecutor(_CALLS_AT_ONCE, "ogfcloud")
        try:
            calls = [pool.submit(function, item) for item in items]
            for call in calls:
                call.add_done_callback(self._events.put)
            for _ in calls:
                self._next_return().result()
            return [call.result() for call in calls]
        finally:
            self._ended.set_result(None)
            pool.shutdown(cancel_futures=True)
            if self._running:
                self._runner.client.cancel(list(self._running))

    def _next_return(self) -> Future:
        while not self._returned:
            # All that has happened meanwhile, since each exchange with the scheduler takes time.
            events = [
                self._events.get(),
                *(self._events.get() for _ in range(self._events.qsize())),
            ]
            self._returned += [event for event in events if isinstance(event, Future)]
            if failed := [call for call in self._returned if call.exception()]:
                return failed[0]
            self._finish([event for event in events if isinstance(event, distributed.Future)])
            for request in (event for event in events if isinstance(event, _Request)):
                self._accept(request)
            self._submit()
        return self._returned.popleft()

    def _accept(self, request: _Request) -> None:
        runner, progress = self._runner, self._runner.progress
        progress.add(len(request.tasks), sum(task.effort for task in request.tasks))
        for task in request.tasks:
            address = task.ref.address
            if address in runner.answers or runner.has_file(task.ref):
                progress.advance(task.effort, computed=False)
                continue
            if address not in self._waiting:
                self._queue.append(task)
            self._waiting[address].append(request)
            request.unfinished += 1
        if not request.unfinished:
            request.met.set_result(None)

    def _submit(self) -> None:
        if not self._queue:
            return
        runner = self._runner
        if time.monotonic() - self._counted > _RECOUNT_S:
            # Never zero, so that an adaptive cluster is led to grow.
            self._threads = max(sum(runner.client.nthreads().values()), 1)
            self._counted = time.monotonic()
        room = IN_FLIGHT_PER_THREAD * self._threads - len(self._running)
        tasks = [self._queue.popleft() for _ in range(min(room, len(self._queue)))]
        for gpu in {task.gpu for task in tasks}:
            while gpu and runner.before_gpu_work:
                runner.before_gpu_work.pop()()
            alike = [task for task in tasks if task.gpu == gpu]
            futures = runner.client.map(
                execute,
                [runner.store] * len(alike),
                [task.pack() for task in alike],
                [self._waiting[task.ref.address][0].answer for task in alike],
                key=f"ogfcloud-{runner.progress.stage}",
                resources=GPU_RESOURCE if gpu else None,
                pure=False,
            )
            for future, task in zip(futures, alike, strict=True):
                self._running[future] = task
                future.add_done_callback(self._events.put)

    def _finish(self, futures: list[distributed.Future]) -> None:
        runner, progress = self._runner, self._runner.progress
        try:
            outcomes = runner.client.gather(futures) if futures else []
        except KilledWorker:
            raise InputError(
                f"Workers died again and again in the {progress.stage} stage, probably for lack of "
                "memory. Give them more (`ogfcloud plan` estimates how much) and run again to "
                "resume."
            ) from None
        for future, outcome in zip(futures, outcomes, strict=True):
            if isinstance(outcome, Exception):
                raise outcome
            task = self._running.pop(future)
            if outcome is None:
                runner.files_beside(task.ref).add(task.ref.address)
            else:
                runner.answers.add(task.ref.address, outcome)
            for position, request in enumerate(self._waiting.pop(task.ref.address)):
                progress.advance(task.effort, computed=position == 0)
                request.unfinished -= 1
                if not request.unfinished:
                    request.met.set_result(None)
