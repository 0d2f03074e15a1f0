"""Tasks: functions that read from the store, and whose records are kept there."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

import cloudpickle
import xgboost
from distributed import secede

from ogfcloud.engine.bundles import SMALL_BYTES, SUFFIX, write_bundle
from ogfcloud.engine.keys import cache_key
from ogfcloud.engine.records import Ref, encode
from ogfcloud.engine.store import Store
from ogfcloud.io.files import is_local
from ogfcloud.models.devices import use_device
from ogfcloud.parts import version_of
from ogfcloud.threads import limit_cores, single_threaded_blas

P = ParamSpec("P")
T = TypeVar("T")

GPU_DEVICE = "cuda"


class TaskFunction(Generic[P, T]):
    """What `task` makes of a function. Calling it runs nothing, and gives a `Task`."""

    def __init__(self, function: Callable[Concatenate[Store, P], T]) -> None:
        self.function = function
        self.name = function.__name__
        self.version = version_of(function)
        update_wrapper(self, function)

    @cached_property
    def kind(self) -> type[T]:
        """The type of its records."""
        return get_type_hints(self.function).get("return", object)

    def __call__(self, *arguments: P.args, **options: P.kwargs) -> "Task[T]":
        return Task(self, arguments, options)

    def __reduce__(self) -> str:
        return self.name  # workers import it, as they would a plain function


def task(function: Callable[Concatenate[Store, P], T]) -> TaskFunction[P, T]:
    """Mark a function whose first parameter is the store as work for Dask.

    Its records are kept under its name and its other arguments, wherever its module moves.
    """
    return TaskFunction(function)


@dataclass(frozen=True)
class Task(Generic[T]):
    """One unit of work. It is safe to repeat, and finished once its record exists."""

    function: TaskFunction[..., T]
    arguments: tuple[Any, ...] = field(repr=False)  # may hold signed URLs
    options: dict[str, Any] = field(repr=False)
    effort: float = 1.0
    """Its rough cost beside the stage's other tasks, for the estimate of time left."""
    gpu: bool = False
    """Whether it waits for a GPU. Sums round differently there, so it has another address."""
    address: str | None = None
    """Where its record goes, if that is not to follow from its arguments."""

    @cached_property
    def ref(self) -> Ref[T]:
        """Its record."""
        if self.address:
            return Ref(self.address, self.function.kind)
        device = GPU_DEVICE if self.gpu else None
        key = cache_key(self.function.version, self.arguments, self.options, device)
        return Ref(f"cache/{self.function.name}/{key}{SUFFIX}", self.function.kind)

    def using(self, **changes: Any) -> "Task[T]":
        """The same work with another `effort`, `gpu` or `address`."""
        return replace(self, **changes)

    def pack(self) -> "Packed":
        """What travels to a worker. The scheduler does not open it, so needs no other package."""
        return Packed(cloudpickle.dumps(self))


class Packed:
    """A pickled task. Dask logs its arguments' reprs, and this one's shows no signed URL."""

    def __init__(self, content: bytes) -> None:
        self.content = content


def execute(store: Store, packed: Packed, answer: bool = False) -> bytes | Exception | None:
    """Run a task on one core and save its record. As an `answer`, a small one is returned instead.

    A failure is returned for the driver to raise. Raised here, Dask would also print it with a
    traceback, which a user's mistake should not get.
    """
    try:
        work = cloudpickle.loads(packed.content)
        with (
            limit_cores(1),
            single_threaded_blas(),
            # A model's own `nthread` does not reach the code that takes in labels or saves trees.
            xgboost.config_context(nthread=1),
            use_device(GPU_DEVICE if work.gpu else "cpu"),
        ):
            content = encode(work.function.function(store, *work.arguments, **work.options))
        if answer and len(content) <= SMALL_BYTES:
            return content
        if not is_local(store.root):
            secede()  # the next task has this core while the record travels
        write_bundle(store, work.ref.address, content)
    except Exception as error:
        return error
    return None
