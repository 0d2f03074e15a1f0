"""Records: what tasks leave in the store, and typed references to them. None is a pickle.

A record is an array, a table, bytes or a plain value, or a dataclass of those and of dicts of
arrays. It is stored as one zip file, with a member for each.
"""

import dataclasses
import io
import json
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Generic, Literal, ParamSpec, TypeVar

import cachetools
import numpy as np
import pandas as pd
import shapely

from ogfcloud.engine.keys import cache_key, digest
from ogfcloud.engine.store import Store

P = ParamSpec("P")
T = TypeVar("T")

SUFFIX = ".ogf"
"""The ending of a record's file, by which it is told from a user's own."""
_WHOLE = "value"
"""The member's name in a record that is no dataclass."""
_DAMAGE = (zipfile.BadZipFile, EOFError, NotImplementedError)  # the last, for a garbled header
_caches: list[cachetools.Cache] = []


@dataclass(frozen=True)
class Ref(Generic[T]):
    """Where a record lies in the store. Tasks are given these in place of data."""

    address: str
    kind: type[T] = dataclasses.field(repr=False)

    @property
    def cache_key(self) -> str:
        """An address follows from the work that made the record, or from its content."""
        return self.address

    def load(self, store: Store, *only: str) -> T:
        """Read the record, or `only` some fields of it, or ``field/key`` of a dict of arrays."""
        try:
            if not only:
                return self._decode(io.BytesIO(store.read(self.address)), only)
            with store.filesystem.open(store.url(self.address)) as file:
                return self._decode(file, only)
        except _DAMAGE:
            raise store.damaged(self.address) from None

    def save(self, store: Store, record: T) -> None:
        """Write the record."""
        _write(store, self.address, dict(_members(record)))

    def _decode(self, file: IO[bytes], only: tuple[str, ...]) -> Any:
        fields: dict[str, Any] = {}
        with zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                name, _, encoding = member.rpartition(".")
                field, _, key = name.partition("/")
                if not only or name in only or field in only:
                    value = _DECODERS[encoding](archive.read(member))
                    fields[field] = fields.get(field, {}) | {key: value} if key else value
        if not dataclasses.is_dataclass(self.kind):
            return fields[_WHOLE]
        record = object.__new__(self.kind)  # to use a field that was not read is then an error
        vars(record).update(fields)
        return record


def put(store: Store, record: T) -> Ref[T]:
    """Keep data that tasks need, at an address that follows from its content."""
    members = dict(_members(record))
    ref = Ref(f"cache/data/{cache_key(members)}{SUFFIX}", type(record))
    if not store.exists(ref.address):
        _write(store, ref.address, members)
    return ref


def remove_damaged(store: Store, folder: str) -> None:
    """Read all records in a folder, and delete those that are not whole."""

    def check(name: str) -> None:
        with suppress(*_DAMAGE):
            if zipfile.ZipFile(io.BytesIO(store.read(f"{folder}/{name}"))).testzip() is None:
                return
        store.remove(f"{folder}/{name}")

    store.at_once(check, [name for name in store.files(folder) if name.endswith(SUFFIX)])


def kept_in_memory(count: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Let a process keep a loader's last few answers, which its threads then share."""

    def decorate(loader: Callable[P, T]) -> Callable[P, T]:
        _caches.append(cachetools.LRUCache(count))
        return cachetools.cached(_caches[-1], key=digest, condition=threading.Condition())(loader)

    return decorate


def free_memory() -> None:
    """Drop everything that this process keeps through `kept_in_memory`."""
    for cache in _caches:
        cache.clear()


def _write(store: Store, address: str, members: dict[str, bytes]) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    store.write(address, content.getvalue())


def _members(record: Any) -> Iterator[tuple[str, bytes]]:
    for field, value in (
        vars(record) if dataclasses.is_dataclass(record) else {_WHOLE: record}
    ).items():
        if isinstance(value, dict) and any(isinstance(v, np.ndarray) for v in value.values()):
            yield from (_encode(f"{field}/{key}", part) for key, part in value.items())
        else:
            yield _encode(field, value)


def _encode(name: str, value: Any) -> tuple[str, bytes]:
    match value:
        case bytes():
            return f"{name}.bin", value
        case pd.DataFrame():
            return f"{name}.parquet", value.to_parquet(index=False)
        case np.ndarray() if value.dtype == object:
            return f"{name}.shapes", pd.DataFrame({"wkb": shapely.to_wkb(value)}).to_parquet()
        case np.ndarray():
            return f"{name}.array", _to_bytes(value)
    return f"{name}.json", json.dumps(value, default=np.generic.item).encode()


def _to_bytes(array: np.ndarray) -> bytes:
    """Not NPY: its header is parsed by `ast`, which Python 3.11 cannot run in two threads."""
    order: Literal["C", "F"] = "F" if array.flags.fnc else "C"
    return json.dumps([array.dtype.str, array.shape, order]).encode() + b"\n" + array.tobytes(order)


def _from_bytes(content: bytes) -> np.ndarray:
    start = content.index(b"\n") + 1
    dtype, shape, order = json.loads(content[:start])
    return np.frombuffer(content, dtype, offset=start).copy().reshape(shape, order=order)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "array": _from_bytes,
    "bin": bytes,
    "json": json.loads,
    "parquet": lambda content: pd.read_parquet(io.BytesIO(content)),
    "shapes": lambda content: shapely.from_wkb(pd.read_parquet(io.BytesIO(content))["wkb"].array),
}
