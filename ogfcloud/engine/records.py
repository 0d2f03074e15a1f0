"""What tasks leave in the store: named arrays, tables, bytes and plain values, never pickles."""

import io
import json
import threading
import zipfile
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, ParamSpec, TypeVar

import cachetools
import numpy as np
import pandas as pd

from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import ReadError

P = ParamSpec("P")
T = TypeVar("T")

Record = dict[str, Any]

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    ".bin": bytes,
    ".json": json.loads,
    ".npy": lambda content: np.load(io.BytesIO(content)),
    ".parquet": lambda content: pd.read_parquet(io.BytesIO(content)),
}
_caches: list[cachetools.Cache] = []


def save(store: Store, address: str, record: Record) -> None:
    """Write a record as one zip file with a member per value."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, value in record.items():
            suffix, member = _encode(value)
            archive.writestr(name + suffix, member)
    store.write(address, content.getvalue())


def load(store: Store, address: str, *names: str) -> Record:
    """Read a record, or only the named values of it."""
    try:
        with store.filesystem.open(store.url(address)) as file, zipfile.ZipFile(file) as archive:
            members = [PurePosixPath(member) for member in archive.namelist()]
            return {
                member.stem: _DECODERS[member.suffix](archive.read(str(member)))
                for member in members
                if not names or member.stem in names
            }
    except zipfile.BadZipFile:
        raise ReadError(f"{store.url(address)} is damaged. Delete it and run again.") from None


def put(store: Store, **record: Any) -> str:
    """Keep data that many tasks need under a key made from its content, and return the address."""
    address = f"cache/data/{digest(record)}.zip"
    if not store.exists(address):
        save(store, address, record)
    return address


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


def _encode(value: Any) -> tuple[str, bytes]:
    match value:
        case bytes():
            return ".bin", value
        case pd.DataFrame():
            return ".parquet", value.to_parquet(index=False)
        case np.ndarray():
            content = io.BytesIO()
            np.save(content, value, allow_pickle=False)
            return ".npy", content.getvalue()
    return ".json", json.dumps(value, default=np.generic.item).encode()
