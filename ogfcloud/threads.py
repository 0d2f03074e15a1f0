"""How many cores a kernel may use: all of them when called alone, one inside a task.

Kernels are compiled with ``nogil=True`` and spread over plain threads. Numba's own thread pool is
avoided because its default layer aborts when two Dask threads enter it at once.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from dask.system import CPU_COUNT

T = TypeVar("T")

_cores: ContextVar[int] = ContextVar("cores", default=CPU_COUNT)


def cores() -> int:
    """The number of cores that the calling code may keep busy."""
    return _cores.get()


@contextmanager
def limit_cores(count: int) -> Iterator[None]:
    """Hold the kernels called inside the block to `count` cores."""
    token = _cores.set(count)
    try:
        yield
    finally:
        _cores.reset(token)


def map_slices(function: Callable[[slice], T], length: int, step: int) -> list[T]:
    """Call `function` on consecutive slices of ``range(length)``, on the allowed cores.

    >>> map_slices(lambda rows: rows.stop - rows.start, 5, step=2)
    [2, 2, 1]
    """
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    if min(cores(), len(slices)) <= 1:
        return [function(rows) for rows in slices]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, slices))
