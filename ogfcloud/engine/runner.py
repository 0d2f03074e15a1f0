"""Run a stage's tasks on Dask: skip finished ones, share equal ones, bound those in flight."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker, as_completed

from ogfcloud.engine.gpus import RESOURCE
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Job, Task, execute
from ogfcloud.errors import InputError

T = TypeVar("T")

IN_FLIGHT_PER_THREAD = 4


@dataclass(eq=False)
class _Waiting:
    job: Job[Any]
    unfinished: int = 0
    result: Any = None


class Runner:
    """The driver's side of a run. It connects to a cluster only when there is work for one."""

    def __init__(self, store: Store, progress: Progress, connect: Callable[[], Client]) -> None:
        self.store = store
        self.progress = progress
        self.before_gpu_work: list[Callable[[], None]] = []
        """Each is called once, if and when a task needs a GPU."""
        self._connect = connect
        self._listed: dict[str, set[str]] = {}

    @cached_property
    def client(self) -> Client:
        """The connection to the cluster."""
        return self._connect()

    @property
    def connected(self) -> bool:
        """Whether some work has needed the cluster yet."""
        return "client" in vars(self)

    def is_finished(self, task: Task) -> bool:
        """Whether a task's record is in the store."""
        return posixpath.basename(task.address) in self._records_beside(task)

    def compute(self, stage: str, tasks: Sequence[Task]) -> list[str]:
        """Finish independent tasks, and return the addresses of their records."""
        self.progress.expect(stage, len(tasks), sum(task.effort for task in tasks))
        self.drive(stage, [(batch for batch in [list(tasks)])])
        return [task.address for task in tasks]

    def drive(self, stage: str, jobs: Iterable[Job[T]]) -> list[T]:
        """Run jobs side by side, and return what each returns.

        The caller tells `progress.expect` how many tasks they will yield.
        """
        everyone = [_Waiting(job) for job in jobs]
        ready = deque(everyone)
        queue: deque[Task] = deque()
        waiting: dict[str, list[_Waiting]] = defaultdict(list)
        running: dict[Future, Task] = {}
        completions = None
        try:
            while True:
                while ready:
                    queue.extend(self._resume(stage, ready.popleft(), waiting))
                if not waiting:
                    return [one.result for one in everyone]
                completions = completions or as_completed(loop=self.client.loop)
                for future, task in self._submit(stage, queue, len(running)):
                    running[future] = task
                    completions.add(future)
                future = next(completions)
                task = running.pop(future)
                self._finish(stage, task, future)
                for position, one in enumerate(waiting.pop(task.address)):
                    self.progress.advance(stage, task.effort, computed=position == 0)
                    one.unfinished -= 1
                    if not one.unfinished:
                        ready.append(one)
        finally:
            if running:
                self.client.cancel(list(running))

    def _resume(self, stage: str, one: _Waiting, waiting: dict[str, list[_Waiting]]) -> list[Task]:
        """Advance a job until it has to wait; return its tasks that nobody has asked for yet."""
        new = []
        while not one.unfinished:
            try:
                tasks = next(one.job)
            except StopIteration as stop:
                one.result = stop.value
                break
            for task in tasks:
                if self.is_finished(task):
                    self.progress.advance(stage, task.effort, computed=False)
                    continue
                if task.address not in waiting:
                    new.append(task)
                waiting[task.address].append(one)
                one.unfinished += 1
        return new

    def _submit(self, stage: str, queue: deque[Task], running: int) -> list[tuple[Future, Task]]:
        if not queue:
            return []
        # Asked anew each time, and never zero, so that an adaptive cluster is led to grow.
        threads = max(sum(self.client.nthreads().values()), 1)
        room = IN_FLIGHT_PER_THREAD * threads - running
        tasks = [queue.popleft() for _ in range(min(room, len(queue)))]
        submitted: list[tuple[Future, Task]] = []
        for gpu in {task.gpu for task in tasks}:
            while gpu and self.before_gpu_work:
                self.before_gpu_work.pop()()
            alike = [task for task in tasks if task.gpu == gpu]
            futures = self.client.map(
                execute,
                [self.store] * len(alike),
                alike,
                key=f"ogfcloud-{stage}",
                resources=RESOURCE if gpu else None,
                pure=False,
            )
            submitted += zip(futures, alike, strict=True)
        return submitted

    def _finish(self, stage: str, task: Task, future: Future) -> None:
        try:
            error = future.result()
        except KilledWorker:
            raise InputError(
                f"Workers died again and again in the {stage} stage, probably for lack of memory. "
                "Give them more (`ogfcloud plan` estimates how much) and run again to resume."
            ) from None
        if error is not None:
            raise error
        self._records_beside(task).add(posixpath.basename(task.address))

    def _records_beside(self, task: Task) -> set[str]:
        folder = posixpath.dirname(task.address)
        if folder not in self._listed:
            self._listed[folder] = set(self.store.files(folder))
        return self._listed[folder]
