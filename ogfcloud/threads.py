"""How many cores a kernel may use: all of them when called alone, one inside a task.

Kernels are compiled with ``nogil=True`` and spread over plain threads. Numba's own thread pool is
avoided because its default layer aborts when two Dask threads enter it at once.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import TypeVar

from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

PARSING_NPY = Lock()
"""NumPy reads a header with `ast`, which Python 3.11 cannot run in two threads at once."""

_cores: ContextVar[int] = ContextVar("cores", default=CPU_COUNT)
_lock = Lock()
_limit = ExitStack()
_holders = 0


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


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS at one thread, while our own threads share out the work.

    The setting is the whole process's, so the first thread in sets it and the last one out
    restores it. Plain `threadpool_limits` blocks that overlap would restore the wrong value.
    """
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_blas().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


def limit_openmp() -> AbstractContextManager:
    """Hold the OpenMP loops that this thread starts inside the block to the allowed cores."""
    return _openmp().limit(limits=cores())


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Its BLAS and NumPy's must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")
