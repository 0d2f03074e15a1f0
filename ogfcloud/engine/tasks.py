"""A task: a function that reads from the store, and the address at which its record is kept."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import xgboost

from ogfcloud.engine.keys import cache_key
from ogfcloud.engine.records import Record, save
from ogfcloud.engine.store import Store
from ogfcloud.models.devices import use_device
from ogfcloud.threads import limit_cores

T = TypeVar("T")

GPU_DEVICE = "cuda"


class NeedsGpu:
    """Marks an argument that sends its task to a GPU."""


@dataclass(frozen=True)
class Task:
    """One unit of work. It is safe to repeat, and finished once its record exists."""

    function: Callable[..., Record]
    """Called as ``function(store, *arguments)``."""
    arguments: tuple[Any, ...] = field(repr=False)  # may hold signed URLs, and Dask logs reprs
    address: str
    effort: float = 1.0
    """Its rough cost beside the stage's other tasks, for the estimate of time left."""
    gpu: bool = False
    """Whether it waits for a worker with a GPU."""


Job = Generator[list[Task], None, T]
"""Work that depends on its own results: it yields tasks, and goes on when they have finished."""


def task(
    function: Callable[..., Record], *arguments: Any, effort: float = 1.0, gpu: bool | None = None
) -> Task:
    """Make a task whose address follows from its function, its arguments and its device alone.

    By default it goes to a GPU only if one of its arguments `NeedsGpu`.
    """
    if gpu is None:
        gpu = any(isinstance(argument, NeedsGpu) for argument in arguments)
    key = cache_key(function.__module__, arguments, *([GPU_DEVICE] if gpu else []))
    return Task(function, arguments, f"cache/{function.__name__}/{key}.zip", effort, gpu)


def execute(store: Store, work: Task) -> Exception | None:
    """Run a task on one core and save its record.

    A failure is returned for the driver to raise. Raised here, Dask would also print it with a
    traceback, which a user's mistake should not get.
    """
    try:
        with (
            limit_cores(1),
            # A model's own `nthread` does not reach the code that takes in labels or saves trees.
            xgboost.config_context(nthread=1),
            use_device(GPU_DEVICE if work.gpu else "cpu"),
        ):
            save(store, work.address, work.function(store, *work.arguments))
    except Exception as error:
        return error
    return None
