"""A study's output folder, on disk or in object storage."""

import errno
import json
import operator
import os
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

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
_READS_AHEAD = 16
_PARTS_AT_ONCE = 8  # of a file over 100 MB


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
        if is_local(self.root):
            return None
        config: dict[str, Any] = {"max_pool_connections": 2 * _REQUESTS_AT_ONCE}
        if "AWS_MAX_ATTEMPTS" not in os.environ:
            config["retries"] = {"total_max_attempts": _ATTEMPTS}
        # To download in parts, s3fs would first ask for each file's size.
        return {"config_kwargs": config, "max_concurrency": 1}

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
        if len(items := list(items)) < 2 or is_local(self.root):
            return [request(item) for item in items]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(_in_this_context(request), items))

    def together(self, first: Callable[[], K], second: Callable[[], T]) -> tuple[K, T]:
        """The same as `at_once`, for two requests of different kinds."""
        one, other = self.at_once(operator.call, [first, second])
        return cast(K, one), cast(T, other)

    def ahead(self, request: Callable[[K], T], items: Iterable[K]) -> Iterator[T]:
        """The same as `at_once`, for answers that are too large to be held all together."""
        if is_local(self.root):
            yield from map(request, items)
            return
        with ThreadPoolExecutor(_READS_AHEAD) as pool:
            coming = deque[Future[T]]()
            for item in items:
                coming.append(pool.submit(_in_this_context(request), item))
                if len(coming) == _READS_AHEAD:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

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
        try:
            next(self._pages("", MaxKeys=1))
        except ValueError as error:  # a malformed endpoint
            raise InvalidConfigError(error_msg=error) from None

    def exists(self, path: str) -> bool:
        """Whether a file is there."""
        try:  # fsspec's own `isfile` takes any failure for a no
            if is_local(self.root):
                return self.filesystem.info(self.url(path))["type"] == "file"
            bucket, key = self._place(path)
            self.filesystem.call_s3("head_object", Bucket=bucket, Key=key)
        except FileNotFoundError:
            return False
        return True

    def files(self, folder: str) -> list[str]:
        """The sorted paths of all files below a folder, relative to it."""
        return sorted(self.sizes(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        """The bytes of each of `files`."""
        if not is_local(self.root):
            prefix = self._place(below := f"{folder}/".lstrip("/"))[1]
            listed = (one for page in self._pages(below) for one in page.get("Contents", ()))
            sizes = {one["Key"].removeprefix(prefix): one["Size"] for one in listed}
            return {name: size for name, size in sizes.items() if name and name[-1] != "/"}
        filesystem = self.filesystem
        prefix = filesystem._strip_protocol(self.url(folder)) + "/"
        found = filesystem.find(prefix, detail=True).items()
        return {
            name.removeprefix(prefix): about["size"]
            for name, about in found
            if not name.endswith(".partial")
        }

    def folders(self, folder: str) -> list[str]:
        """The sorted names of the folders in one, for a request that does not look into them."""
        if is_local(self.root):
            return sorted(path.name for path in Path(self.url(folder)).glob("*") if path.is_dir())
        pages = self._pages(f"{folder}/", Delimiter="/")
        listed = (one["Prefix"] for page in pages for one in page.get("CommonPrefixes", ()))
        return sorted(prefix.split("/")[-2] for prefix in listed)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """A file's content, or as much as it has of the bytes from `start` to `stop`."""
        try:
            return self.filesystem.cat_file(self.url(path), start=start if stop else None, end=stop)
        except OSError as error:
            if stop and error.errno == errno.EINVAL:  # S3 refuses a range that starts past the end
                return b""
            raise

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
        self.filesystem.put_file(os.fspath(file), self.url(path), max_concurrency=_PARTS_AT_ONCE)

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
        if not is_local(self.root):
            self.delete([path, *(f"{path}/{name}" for name in self.sizes(path))])
        elif self.filesystem.exists(self.url(path)):
            self.filesystem.rm(self.url(path), recursive=True)

    def delete(self, files: Iterable[str]) -> None:
        """Delete those of some files that are there, a thousand to a request."""
        if is_local(self.root):
            for file in files:
                Path(self.url(file)).unlink(missing_ok=True)
            return

        # The `rm` of s3fs reads a name as a pattern, and says nothing of a refusal.
        def delete_from(start: int) -> None:
            batch = {"Objects": keys[start : start + _MOST_DELETES], "Quiet": True}
            reply = self.filesystem.call_s3(
                "delete_objects", Bucket=self._place("")[0], Delete=batch
            )
            if refused := reply.get("Errors"):
                raise OSError(f"cannot delete {refused[0]['Key']}: {refused[0]['Message']}")

        keys = [{"Key": self._place(file)[1]} for file in files]
        self.at_once(delete_from, range(0, len(keys), _MOST_DELETES))

    def _place(self, path: str) -> tuple[str, str]:
        """The bucket and the key of a path."""
        bucket, _, key = self.url(path).partition("://")[2].partition("/")
        return bucket, key

    def _pages(self, folder: str, **options: object) -> Iterator[dict[str, Any]]:
        """A listing. That of s3fs makes two more requests for a folder that is empty."""
        bucket, prefix = self._place(folder)
        while True:
            page = self.filesystem.call_s3(
                "list_objects_v2", Bucket=bucket, Prefix=prefix, **options
            )
            yield page
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _prepare(self, path: str) -> Path:
        file = Path(self.url(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file


def _in_this_context(request: Callable[[K], T]) -> Callable[[K], T]:
    """A request that keeps the caller's limit on cores, and its device, in any thread."""
    context = copy_context()
    return lambda item: context.copy().run(request, item)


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
