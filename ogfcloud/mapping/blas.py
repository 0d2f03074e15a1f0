"""Keep BLAS on one thread while our own threads share out the work."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import numpy  # noqa: F401  Its BLAS must be loaded to be found.
from threadpoolctl import ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas")
_lock = Lock()
_limit = ExitStack()
_holders = 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS at one thread.

    The setting is the whole process's, so the first thread in sets it and the last one out
    restores it. Plain `threadpool_limits` blocks that overlap would restore the wrong value.
    """
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_libraries.limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()
