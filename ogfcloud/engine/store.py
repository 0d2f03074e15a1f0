"""A study's output folder, on disk or in object storage."""

import json
import os
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import fsspec
from aiohttp import ClientError as HttpError
from botocore.exceptions import BotoCoreError, ClientError, InvalidConfigError
from fsspec import AbstractFileSystem

from ogfcloud.errors import ReadError
from ogfcloud.io.files import is_local

K = TypeVar("K")
T = TypeVar("T")

STORE_ERRORS = (OSError, BotoCoreError, ClientError, HttpError)
"""What a store raises. On S3, botocore has by then retried whatever might pass."""

_ATTEMPTS = 8  # botocore's own 3 would not carry a long run through a store's bad hour
_MOST_DELETES = 1000  # in one S3 request
_REQUESTS_AT_ONCE = 32


class DamagedError(ReadError):
    """Something in the store is not what was written there."""

    path = ""


@dataclass(frozen=True)
class Store:
    """Files under one root. It holds only an address, so a task can carry it to any worker."""

    root: str

    @property
    def options(self) -> dict[str, Any] | None:
        """The `storage_options` for a library that opens an address in the store."""
        if is_local(self.root) or "AWS_MAX_ATTEMPTS" in os.environ:
            return None
        return {"config_kwargs": {"retries": {"total_max_attempts": _ATTEMPTS}}}

    @property
    def filesystem(self) -> AbstractFileSystem:
        """The fsspec view, without cached listings because other processes write here too."""
        return fsspec.url_to_fs(self.root, use_listings_cache=False, **self.options or {})[0]

    @property
    def parent(self) -> "Store":
        """The store that this one is a folder of."""
        local = is_local(self.root)
        return Store(str(Path(self.root).parent) if local else self.url("").rsplit("/", 2)[0])

    def at_once(self, request: Callable[[K], T], items: Iterable[K]) -> list[T]:
        """Make a request for each item, without waiting for a distant store's answers in turn."""
        if is_local(self.root):
            return [request(item) for item in items]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(request, items))

    def url(self, path: str) -> str:
        """The full address of a path in the store."""
        return f"{self.root.rstrip('/')}/{path}"

    def damaged(self, path: str) -> DamagedError:
        """The error for a file or folder that cannot be used. A run rebuilds one of the cache."""
        error = DamagedError(f"{self.url(path)} is damaged. Delete it and run again.")
        error.path = path
        return error

    def check(self) -> None:
        """Fail if the bucket cannot be listed. To a read, a missing one looks merely empty."""
        if is_local(self.root):
            return
        bucket, prefix, _ = self.filesystem.split_path(self.url(""))
        try:
            self.filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except ValueError as error:  # a malformed endpoint
            raise InvalidConfigError(error_msg=error) from None

    def exists(self, path: str) -> bool:
        """Whether a file is there."""
        try:  # fsspec's own `isfile` takes any failure for a no
            return self.filesystem.info(self.url(path))["type"] == "file"
        except FileNotFoundError:
            return False

    def files(self, folder: str) -> list[str]:
        """The sorted paths of all files below a folder, relative to it."""
        return sorted(self.sizes(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        """The bytes of each of `files`."""
        filesystem = self.filesystem
        prefix = filesystem._strip_protocol(self.url(folder)) + "/"
        found = filesystem.find(prefix, detail=True).items()
        return {
            name.removeprefix(prefix): about["size"]
            for name, about in found
            if not name.endswith(".partial")
        }

    def read(self, path: str) -> bytes:
        """A file's content."""
        return self.filesystem.cat_file(self.url(path))

    def read_json(self, path: str) -> Any:
        """A JSON file's value, or None if there is no such file."""
        try:
            return json.loads(self.read(path))
        except FileNotFoundError:
            return None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise self.damaged(path) from None

    def write(self, path: str, content: bytes, *, durable: bool = False) -> None:
        """Write a file so that readers find the old content or the new, never a part.

        If it is `durable`, that holds even after a power cut.
        """
        if not is_local(self.root):
            self.filesystem.pipe_file(self.url(path), content)
            return
        partial = self._prepare(f"{path}.{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(content)
            if durable:
                _sync(partial)
            partial.replace(self.url(path))
        finally:
            partial.unlink(missing_ok=True)

    def sync(self, folder: str) -> None:
        """Wait until all files below a folder, and their names, would outlast a power cut."""
        if is_local(self.root):
            top = Path(self.url(folder))
            for path in [*top.rglob("*"), top, top.parent]:
                _sync(path)

    def write_json(self, path: str, value: Any, *, durable: bool = False) -> None:
        """Write a JSON file."""
        self.write(path, json.dumps(value, indent=2, allow_nan=False).encode(), durable=durable)

    def create(self, path: str, content: bytes) -> bool:
        """Write a file only if there is none. Of several callers at once, exactly one gets True."""
        if is_local(self.root):
            return _create_file(self._prepare(path), content)
        try:
            self.filesystem.pipe_file(self.url(path), content, mode="create")
        except STORE_ERRORS:
            # S3 servers differ in the error that they give for a failed condition.
            if self.exists(path):
                return self.read(path) == content
            raise
        return True

    def upload(self, file: Path, path: str) -> None:
        """Copy a local file in, without holding it in memory."""
        if is_local(self.root):
            self._prepare(path)
        self.filesystem.put_file(os.fspath(file), self.url(path))

    def copy(self, path: str, to: str) -> None:
        """Copy a file within the store. On S3 its content does not travel."""
        if is_local(self.root):
            self.write(to, self.read(path))
        else:
            self.filesystem.cp_file(self.url(path), self.url(to))

    def download(self, path: str, file: Path) -> None:
        """Copy a file out, without holding it in memory."""
        file.parent.mkdir(parents=True, exist_ok=True)
        self.filesystem.get_file(self.url(path), os.fspath(file))

    def remove(self, path: str) -> None:
        """Delete a file or a folder, if it is there."""
        filesystem, url = self.filesystem, self.url(path)
        if is_local(self.root):
            if filesystem.exists(url):
                filesystem.rm(url, recursive=True)
            return
        # The `rm` of s3fs reads a name as a pattern, and says nothing of a refusal.
        keys = [{"Key": filesystem.split_path(name)[1]} for name in filesystem.find(url)]
        for start in range(0, len(keys), _MOST_DELETES):
            batch = {"Objects": keys[start : start + _MOST_DELETES], "Quiet": True}
            bucket = filesystem.split_path(url)[0]
            reply = filesystem.call_s3("delete_objects", Bucket=bucket, Delete=batch)
            if refused := reply.get("Errors"):
                raise OSError(f"cannot delete {refused[0]['Key']}: {refused[0]['Message']}")

    def _prepare(self, path: str) -> Path:
        file = Path(self.url(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file


def _sync(path: Path) -> None:
    if path.is_dir() and os.name != "posix":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create_file(file: Path, content: bytes) -> bool:
    try:
        file.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        file.write_bytes(content)
    except OSError:
        file.unlink()  # a full disk has room for a name, but none for the content
        raise
    return True
