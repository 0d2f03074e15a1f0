"""Tasks that workers are sent in place of a study's own, to time them or to act them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task

FITS = ("score_trial", "score_fold", "train_model")
_SPENT_S: Counter[str] = Counter()


@contextmanager
def standing_in(other: Callable[[Task], Task]) -> Iterator[None]:
    """Send workers another task in place of each, whose record goes to the same address."""
    pack = Task.pack
    with patch.object(Task, "pack", lambda own: pack(other(own).using(address=own.ref.address))):
        yield


@task
def clocked(store: Store, work: Task) -> object:
    start = time.perf_counter()
    record = work.function.function(store, *work.arguments, **work.options)
    _SPENT_S[work.function.name] += time.perf_counter() - start
    return record


def spent_s() -> Counter[str]:
    """How long this process has worked on `clocked` tasks, by their names."""
    return _SPENT_S


@task
def act(store: Store, work: Task, seconds: float, rehearsal: Store) -> object:
    """Sleep. A fit then reads its pixels and gives a rehearsal's record. Any other task runs."""
    time.sleep(seconds)
    if work.function.name in FITS:
        fit = work.arguments[0]
        fit.table.take(store, fit.rows(store)[0])
        return work.ref.load(rehearsal)
    return work.function.function(store, *work.arguments, **work.options)
