"""One writer at a time for an output folder.

Leases are numbered files, and the highest number holds. Taking one, even from a dead holder, means
creating the next number with a conditional write, so two contenders can never both succeed.
"""

import json
import os
import re
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from ogfcloud.engine.behind import repeated
from ogfcloud.engine.store import STORE_ERRORS, DamagedError, Store
from ogfcloud.errors import InputError
from ogfcloud.io.files import is_local

FOLDER = "lease"
HEARTBEAT_S = 15
EXPIRY_S = 120

_BOOT = Path("/proc/sys/kernel/random/boot_id")
_NAMESPACE = Path("/proc/self/ns/pid")
_given_up: set[str] = set()
"""The tokens of leases that this process has left, even if a full disk kept it from saying so."""


class Lease:
    """The right to write to a store, held for the length of a ``with`` block."""

    def __init__(self, store: Store, study: str | None = None) -> None:
        self._store = store
        self._holder = {**_this_process(), "token": uuid.uuid4().hex, "study": study}
        self._heart = repeated(lambda: store.write_json(self._path, self._holder), HEARTBEAT_S)

    def __enter__(self) -> "Lease":
        older = _leases(self._store)
        if older and (holder := _living_holder(self._store, older[-1])):
            raise _busy(self._store, holder)
        self._path: str = f"{FOLDER}/{int(Path(older[-1]).stem) + 1 if older else 1:012}.json"
        try:
            if not self._store.create(self._path, json.dumps(self._holder).encode()):
                raise _busy(self._store, "another run")
            self.check()
            self._store.delete(older)
        except BaseException:
            _given_up.add(self._holder["token"])
            raise
        self._heart.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._heart.__exit__(None, None, None)
        _given_up.add(self._holder["token"])
        with suppress(*STORE_ERRORS):  # it will expire
            self._store.write_json(self._path, {"released": True})

    def check(self) -> None:
        """Stop a run that lost its lease, as one can on a laptop that slept."""
        self._checked = time.time()  # a monotonic clock stands still while a laptop sleeps
        if _leases(self._store)[-1:] != [self._path]:
            raise _busy(self._store, "a newer run")

    def check_now_and_then(self) -> None:
        """The same, but ask a distant store at most once in a heartbeat."""
        if is_local(self._store.root) or abs(time.time() - self._checked) > HEARTBEAT_S:
            self.check()


def was_ever_held(store: Store) -> bool:
    """Whether any run has written to a store."""
    return bool(_leases(store))


def current_holder(store: Store, study: str | None = None) -> str | None:
    """Who is writing to a store, or running one study in it, in words. None if nobody is."""
    leases = _leases(store)
    return _living_holder(store, leases[-1], study) if leases else None


def require_free(store: Store) -> None:
    """Refuse a store that is being written, before time is spent on checking the inputs."""
    if holder := current_holder(store):
        raise _busy(store, holder)


def _busy(store: Store, holder: str) -> InputError:
    return InputError(
        f"{store.root} is being written by {holder}. Wait for it to end, or choose another "
        f"`output`. A run that died elsewhere lets go within {EXPIRY_S} seconds."
    )


def _leases(store: Store) -> list[str]:
    names = store.files(FOLDER)
    return [f"{FOLDER}/{name}" for name in names if re.fullmatch(r"0\d{11}\.json", name)]


def _living_holder(store: Store, path: str, study: str | None = None) -> str | None:
    try:
        holder: Any = {}
        # A lease is empty for a moment after it is created, and a power cut can garble it.
        with suppress(DamagedError):
            holder = store.read_json(path)
        if holder is None:
            return "a newer run"
        if holder.get("released"):
            return None
        age_s = (datetime.now(UTC) - store.filesystem.modified(store.url(path))).total_seconds()
    except FileNotFoundError:
        return "a newer run"
    # A living process proves nothing: a notebook's kernel outlasts a run that could not let go.
    if holder.get("token") in _given_up or age_s >= EXPIRY_S:
        return None
    if study and holder.get("study") != study:
        return None
    here = holder.get("machine") == _this_process()["machine"]
    if here and _age_at_birth_s(holder["pid"]) != holder["born_s"]:
        return None
    return f"process {holder.get('pid')} on {holder.get('host')}"


def _this_process() -> dict[str, Any]:
    # Machines and containers can share a host name without seeing each other's processes.
    host = socket.gethostname()
    kernel = [_BOOT.read_text().strip(), _NAMESPACE.stat().st_ino] if _BOOT.exists() else []
    return {
        "host": host,
        "machine": [host, *kernel],
        "pid": os.getpid(),
        "born_s": _age_at_birth_s(os.getpid()),
    }


def _age_at_birth_s(pid: int) -> float | None:
    """The machine's uptime when a living process began, which tells reused process ids apart."""
    try:
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time(), 1)
    except psutil.NoSuchProcess:
        pass
    return None
