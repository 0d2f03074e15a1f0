"""Answers: the small records that only the driver reads, kept many to a file.

A run has thousands, and a request for each would take longer than computing them.
"""

import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import cachetools

from ogfcloud.engine.behind import repeated
from ogfcloud.engine.bundles import KEPT_BYTES, SUFFIX, Members, bundle, member_names, read_members
from ogfcloud.engine.store import STORE_ERRORS, Store
from ogfcloud.errors import InputError

FOLDER = "cache/answers"
SAVE_EVERY_S = 10
"""A run that is killed loses the answers of so many seconds at most."""
_FILE_BYTES = 2**23
_MOST_SMALL_FILES = 4


class Answers:
    """Answers by a name that follows from the work that gave them, so that none can be stale."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._unsaved: Members = {}
        self._files: dict[str, str] | None = None
        self._small: list[str] = []
        self._open = cachetools.LRUCache[str, Members](
            KEPT_BYTES, getsizeof=lambda members: sum(map(len, members.values()))
        )

    def __contains__(self, name: str) -> bool:
        with self._lock:
            return name in self._unsaved or name in self._saved()

    def get(self, names: Iterable[str]) -> Members:
        """Those of some answers that there are."""
        with self._lock:
            names, saved = set(names), self._saved()
            found = {name: self._unsaved[name] for name in names if name in self._unsaved}
            files = {saved[name] for name in names - set(found) if name in saved}
            for members in self._read(files):
                found |= {name: members[name] for name in names & members.keys()}
            return found

    def add(self, name: str, content: bytes) -> None:
        """Keep an answer. It reaches the store later."""
        with self._lock:
            self._unsaved[name] = content

    def forget(self) -> None:
        """Ask the store anew what it holds."""
        with self._lock:
            self._files = None
            self._open.clear()

    @contextmanager
    def saving(self, check_lease: Callable[[], None]) -> Iterator[None]:
        """Write answers behind the work of the block, and at its end, however it ends."""
        try:
            with repeated(self.save, SAVE_EVERY_S):
                yield
        except BaseException:
            with suppress(*STORE_ERRORS):  # the first error is the one to report
                self.save()
            raise
        self.save()
        if len(self._small) > _MOST_SMALL_FILES:
            with suppress(InputError, *STORE_ERRORS):  # they serve as they are
                self._join(check_lease)

    def save(self) -> None:
        """Write the answers that the store lacks."""
        with self._lock:
            waiting = list(self._unsaved.items())
        while waiting:
            members, size = Members(), 0
            while waiting and size < _FILE_BYTES:
                name, members[name] = waiting.pop()
                size += len(members[name])
            file = f"{FOLDER}/{uuid.uuid4().hex}{SUFFIX}"
            self._store.write(file, bundle(members))
            with self._lock:
                self._open[file] = members
                self._small += [file] * (size < _FILE_BYTES)
                if self._files is not None:
                    self._files |= dict.fromkeys(members, file)
                self._unsaved = {k: v for k, v in self._unsaved.items() if k not in members}

    def _join(self, check_lease: Callable[[], None]) -> None:
        """Make few files of this run's many, since each costs a later run a request or two."""
        small, self._small = self._small, []
        for members in self._read(set(small)):
            self._unsaved |= members
            if sum(map(len, self._unsaved.values())) >= _FILE_BYTES:
                self.save()
        self.save()
        check_lease()  # a run that took over would be counting on the small ones
        self._store.delete(small)

    def _saved(self) -> dict[str, str]:
        """The file of each answer in the store."""
        if self._files is None:
            store, sizes = self._store, self._store.sizes(FOLDER).items()
            files = [f"{FOLDER}/{name}" for name, size in sizes if size and name.endswith(SUFFIX)]
            listed = store.at_once(lambda file: member_names(store, file), files)
            self._files = {
                n: file for file, names in zip(files, listed, strict=True) for n in names
            }
        return self._files

    def _read(self, files: set[str]) -> Iterator[Members]:
        closed = [file for file in files if file not in self._open]
        yield from [self._open[file] for file in files if file in self._open]
        opened = self._store.ahead(lambda file: read_members(self._store, file), closed)
        for file, members in zip(closed, opened, strict=True):
            self._open[file] = members
            yield members
