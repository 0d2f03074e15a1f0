"""Run tasks on Dask: skip finished ones, share equal ones, and bound those in flight."""

import logging
import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from queue import SimpleQueue
from typing import Any, TypeVar

import distributed
from distributed import Client, KilledWorker

from ogfcloud.engine.cluster import GPU_RESOURCE
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.records import SUFFIX, Ref, remove_damaged
from ogfcloud.engine.store import DamagedError, Store
from ogfcloud.engine.tasks import Task, execute
from ogfcloud.errors import InputError

K = TypeVar("K")
T = TypeVar("T")

IN_FLIGHT_PER_THREAD = 4
_CALLS_AT_ONCE = 256
_log = logging.getLogger(__name__)


class Runner:
    """The driver's side of a run. It connects to a cluster only when there is work for one."""

    def __init__(self, store: Store, progress: Progress, connect: Callable[[], Client]) -> None:
        self.store = store
        self.progress = progress
        self.before_gpu_work: list[Callable[[], None]] = []
        """Each is called once, if and when a task needs a GPU."""
        self._connect = connect
        self._listed: dict[str, set[str]] = {}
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
        if self._dispatch is None:
            return self.side_by_side(self.compute, [tasks])[0]
        tasks = list(tasks)
        refs = [task.ref for task in tasks]
        self._dispatch.wait_for(tasks)
        return refs

    def compute_keyed(self, tasks: Mapping[K, Task[T]]) -> dict[K, Ref[T]]:
        """The same as `compute`, for tasks by key."""
        return dict(zip(tasks, self.compute(tasks.values()), strict=True))

    def gather(self, tasks: Iterable[Task[T]], *only: str) -> list[T]:
        """`compute` and `load`."""
        return self.load(self.compute(tasks), *only)

    def load(self, refs: Iterable[Ref[T]], *only: str) -> list[T]:
        """Read records at once, or `only` some of their fields."""
        return self.store.at_once(lambda ref: ref.load(self.store, *only), refs)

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
                if error.path.endswith(SUFFIX):  # what struck one record has often struck more
                    remove_damaged(self.store, posixpath.dirname(error.path))
                self._listed.clear()

    def finished_beside(self, ref: Ref) -> set[str]:
        """The addresses of the records in the same folder as one. The store is asked once."""
        folder = posixpath.dirname(ref.address)
        if folder not in self._listed:
            sizes = self.store.sizes(folder)
            self._listed[folder] = {f"{folder}/{name}" for name, size in sizes.items() if size}
        return self._listed[folder]


@dataclass(eq=False)
class _Request:
    tasks: list[Task]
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

    def wait_for(self, tasks: list[Task]) -> None:
        """In a call's thread: block until some tasks have finished."""
        self._events.put(request := _Request(tasks))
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
        while not isinstance(event := self._events.get(), Future):
            if isinstance(event, _Request):
                self._accept(event)
            else:
                self._finish(event)
            self._submit()
        return event

    def _accept(self, request: _Request) -> None:
        progress = self._runner.progress
        progress.add(len(request.tasks), sum(task.effort for task in request.tasks))
        for task in request.tasks:
            address = task.ref.address
            if address in self._runner.finished_beside(task.ref):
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
        # Asked anew each time, and never zero, so that an adaptive cluster is led to grow.
        threads = max(sum(runner.client.nthreads().values()), 1)
        room = IN_FLIGHT_PER_THREAD * threads - len(self._running)
        tasks = [self._queue.popleft() for _ in range(min(room, len(self._queue)))]
        for gpu in {task.gpu for task in tasks}:
            while gpu and runner.before_gpu_work:
                runner.before_gpu_work.pop()()
            alike = [task for task in tasks if task.gpu == gpu]
            futures = runner.client.map(
                execute,
                [runner.store] * len(alike),
                [task.pack() for task in alike],
                key=f"ogfcloud-{runner.progress.stage}",
                resources=GPU_RESOURCE if gpu else None,
                pure=False,
            )
            for future, task in zip(futures, alike, strict=True):
                self._running[future] = task
                future.add_done_callback(self._events.put)

    def _finish(self, future: distributed.Future) -> None:
        task, progress = self._running.pop(future), self._runner.progress
        try:
            error = future.result()
        except KilledWorker:
            raise InputError(
                f"Workers died again and again in the {progress.stage} stage, probably for lack of "
                "memory. Give them more (`ogfcloud plan` estimates how much) and run again to "
                "resume."
            ) from None
        if error is not None:
            raise error
        self._runner.finished_beside(task.ref).add(task.ref.address)
        for position, request in enumerate(self._waiting.pop(task.ref.address)):
            progress.advance(task.effort, computed=position == 0)
            request.unfinished -= 1
            if not request.unfinished:
                request.met.set_result(None)
