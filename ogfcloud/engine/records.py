"""Records: what tasks leave in the store, and typed references to them. None is a pickle.

A record is an array, a table, bytes or a plain value, or a dataclass of those and of dicts of
arrays. It is stored as one bundle, with a member for each.
"""

import dataclasses
import io
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import cachetools
import numpy as np
import pandas as pd
import shapely

from ogfcloud.engine.bundles import (
    SMALL_BYTES,
    SUFFIX,
    Members,
    bundle,
    forget_bundles,
    read_members,
    write_bundle,
)
from ogfcloud.engine.keys import cache_key, digest
from ogfcloud.engine.store import DamagedError, Store
from ogfcloud.io.files import is_local

P = ParamSpec("P")
T = TypeVar("T")

__all__ = ["SUFFIX", "Ref", "encode", "free_memory", "kept_in_memory", "put", "remove_damaged"]

_WHOLE = "value"
"""The member's name in a record that is no dataclass."""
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
        return self.decode(self.members(store, *only))

    def load_field(self, store: Store, name: str) -> Any:
        """Read one field of the record."""
        return getattr(self.load(store, name), name)

    def save(self, store: Store, record: T) -> None:
        """Write the record."""
        write_bundle(store, self.address, encode(record))

    def members(self, store: Store, *only: str, content: bytes | None = None) -> Members:
        """What `load` decodes. With the record's `content`, nothing is read."""

        def wanted(member: str) -> bool:
            name = member.rpartition(".")[0]
            return name in only or name.partition("/")[0] in only

        return read_members(store, self.address, wanted if only else None, content)

    def decode(self, members: Members) -> Any:
        """The record that has these members."""
        fields: dict[str, Any] = {}
        for member, content in members.items():
            name, _, encoding = member.rpartition(".")
            field, _, key = name.partition("/")
            value = _DECODERS[encoding](content)
            fields[field] = fields.get(field, {}) | {key: value} if key else value
        if not dataclasses.is_dataclass(self.kind):
            return fields[_WHOLE]
        record = object.__new__(self.kind)  # to use a field that was not read is then an error
        vars(record).update(fields)
        return record


def encode(record: object) -> bytes:
    """The content of a record's file."""
    return bundle(dict(_members(record)))


def put(store: Store, record: T) -> Ref[T]:
    """Keep data that tasks need, at an address that follows from its content."""
    content = encode(record)
    ref = Ref(f"cache/data/{cache_key(content)}{SUFFIX}", type(record))
    as_quick_as_asking = len(content) <= SMALL_BYTES and not is_local(store.root)
    if as_quick_as_asking or not store.exists(ref.address):
        write_bundle(store, ref.address, content)
    return ref


def remove_damaged(store: Store, folder: str) -> None:
    """Read all records in a folder, and delete those that are not whole."""

    def is_damaged(address: str) -> bool:
        try:
            read_members(store, address)
        except DamagedError:
            return True
        return False

    files = [f"{folder}/{name}" for name in store.files(folder) if name.endswith(SUFFIX)]
    store.delete(compress(files, store.at_once(is_damaged, files)))


def kept_in_memory(count: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Let a process keep a loader's last few answers, which its threads then share."""

    def decorate(loader: Callable[P, T]) -> Callable[P, T]:
        _caches.append(cachetools.LRUCache(count))
        return cachetools.cached(_caches[-1], key=digest, condition=threading.Condition())(loader)

    return decorate


@kept_in_memory(16)
def load_shared(store: Store, ref: Ref[T]) -> T:
    """A small record that many tasks read, and none changes."""
    return ref.load(store)


def free_memory() -> None:
    """Drop everything that this process keeps of records."""
    forget_bundles()
    for cache in _caches:
        cache.clear()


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
