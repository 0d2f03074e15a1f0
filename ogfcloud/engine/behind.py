"""Small jobs, such as writes, that go on behind the computing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ogfcloud.engine.store import STORE_ERRORS


@contextmanager
def repeated(job: Callable[[], None], every_s: float) -> Iterator[None]:
    """Call a function now and then during the block. What fails is left to its next turn."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(every_s):
            with suppress(*STORE_ERRORS):
                job()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
