"""The file of a record: named members, some of which can be read in one request or two.

A line of JSON gives each member's place and checksum, and the members follow, smallest first. A zip
file would keep that list at its end, and finding the end costs a request.
"""

import json
import threading
import zlib
from collections.abc import Callable, Mapping
from itertools import accumulate

import cachetools

from ogfcloud.engine.store import Store
from ogfcloud.io.files import is_local

SUFFIX = ".ogf"
"""The ending of a record's file, by which it is told from a user's own."""
SMALL_BYTES = 2**18
"""So much costs about as little to fetch as a single byte."""
KEPT_BYTES = 2**26

Members = dict[str, bytes]

_recent = cachetools.LRUCache[tuple[Store, str], bytes](KEPT_BYTES, getsizeof=len)
"""The files of distant stores that this process last wrote or read. A record never changes."""
_lock = threading.Lock()


def bundle(members: Mapping[str, bytes]) -> bytes:
    """The content of a file with these members."""
    order = sorted(members, key=lambda name: len(members[name]))
    ends = dict(zip(order, accumulate(len(members[name]) for name in order), strict=True))
    index = {
        name: [ends[name] - len(member), ends[name], _checksum(name, member)]
        for name, member in members.items()
    }
    return b"".join([json.dumps(index).encode(), b"\n", *(members[name] for name in order)])


def write_bundle(store: Store, address: str, content: bytes) -> None:
    """Write what `bundle` gave."""
    store.write(address, content)
    _remember(store, address, content)


def read_members(
    store: Store,
    address: str,
    wanted: Callable[[str], bool] | None = None,
    content: bytes | None = None,
) -> Members:
    """A file's members, or those that are `wanted`. With its `content`, nothing is read."""
    head, whole = (content, True) if content else _first_bytes(store, address, whole=not wanted)
    index, body = _index(store, address, head)
    places = {name: place for name, place in index.items() if not wanted or wanted(name)}
    beyond = [place for place in places.values() if body + place[1] > len(head) and not whole]
    first = body + min((start for start, *_ in beyond), default=0)
    rest = store.read(address, first, body + max(place[1] for place in beyond)) if beyond else b""
    members = {}
    for name, (start, stop, checksum) in places.items():
        part, shift = (head, body) if body + stop <= len(head) else (rest, body - first)
        members[name] = part[start + shift : stop + shift]
        if _checksum(name, members[name]) != checksum:
            raise store.damaged(address)
    return members


def member_names(store: Store, address: str) -> list[str]:
    """What a file holds."""
    return list(_index(store, address, _first_bytes(store, address, whole=False)[0])[0])


def forget_bundles() -> None:
    """Drop the files that this process keeps in memory."""
    with _lock:
        _recent.clear()


def _first_bytes(store: Store, address: str, *, whole: bool) -> tuple[bytes, bool]:
    """At least a file's index, and whether that is all of the file."""
    with _lock:
        if content := _recent.get((store, address)):
            return content, True
    content = store.read(address, 0, None if whole else SMALL_BYTES)
    if not whole and len(content) == SMALL_BYTES:
        return (content, False) if b"\n" in content else _first_bytes(store, address, whole=True)
    _remember(store, address, content)
    return content, True


def _index(store: Store, address: str, head: bytes) -> tuple[dict[str, list[int]], int]:
    """Each member's start, stop and checksum, and the place from which those count."""
    try:
        body = head.index(b"\n") + 1
        index = json.loads(head[:body]).items()
        return {name: [int(start), int(stop), crc] for name, (start, stop, crc) in index}, body
    except (ValueError, TypeError, AttributeError):
        raise store.damaged(address) from None


def _remember(store: Store, address: str, content: bytes) -> None:
    if not is_local(store.root) and len(content) <= KEPT_BYTES // 8:
        with _lock:
            _recent[store, address] = content


def _checksum(name: str, member: bytes) -> int:
    return zlib.crc32(member, zlib.crc32(name.encode()))
