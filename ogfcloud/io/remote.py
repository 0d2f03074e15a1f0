"""Bytes of a file on disk, HTTP or S3, with retries. Only a clear "no such file" means absent."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import fsspec
import requests
from botocore.exceptions import BotoCoreError
from requests.adapters import HTTPAdapter
from requests.utils import get_netrc_auth
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from ogfcloud.errors import ReadError, redact

T = TypeVar("T")
U = TypeVar("U")

Span = tuple[int, int]
"""Where some bytes start and stop in a file."""

ATTEMPTS = 6
FIRST_WAIT_S = 0.5
"""The wait before the second attempt. Each later wait is twice the one before."""

_AT_ONCE = 8  # requests mostly wait, so they do not count as cores
_GAP_BYTES = 2**16  # cheaper to read through than to ask again
_PAGE_BYTES = 2**15
_PIECE_BYTES = 2**23
_SCHEMES = ("http://", "https://")
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "ogfcloud"}

_session = requests.Session()
for _scheme in _SCHEMES:
    _session.mount(_scheme, HTTPAdapter(pool_maxsize=16 * _AT_ONCE))


class MissingFileError(ReadError):
    """The disk or the server says that there is no such file."""


def public_url(href: str, endpoint: str, buckets: Sequence[str] = ()) -> str:
    """The address of an object in a public bucket, for which none of the user's keys are sent.

    If the public `buckets` are named, any other is the user's own, and its address is kept.

    >>> public_url("s3://open.data/a b.tif", "https://s3.example.org")
    'https://s3.example.org/open.data/a%20b.tif'
    """
    if not href.startswith("s3://") or (buckets and urlsplit(href).netloc not in buckets):
        return href
    return f"{endpoint.rstrip('/')}/{quote(href.removeprefix('s3://'))}"


def retrying(may_pass: Callable[[BaseException], bool]) -> Retrying:
    """A caller of functions that tries again, with backoff, after errors that may pass."""
    return Retrying(
        retry=retry_if_exception(may_pass),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(FIRST_WAIT_S),
        reraise=True,
    )


def map_requests(function: Callable[[T], U], arguments: Iterable[T]) -> list[U]:
    """Call a function that mostly waits for a server, several times at once."""
    if len(listed := list(arguments)) == 1:
        return [function(listed[0])]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(function, listed))


def version(location: str) -> str:
    """A file's size and the marks of its last change, found without reading it."""

    def ask() -> list[object]:
        if "://" not in location:
            status = Path(location).stat()
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if location.startswith(_SCHEMES):
            # Not HEAD, which a URL that is signed for GET does not allow.
            with _get(location, Range="bytes=0-0") as reply:
                headers = reply.headers
                size = headers.get("Content-Range") or headers.get("Content-Length")
                return [size, headers.get("ETag") or headers.get("Last-Modified")]
        filesystem, path = fsspec.url_to_fs(location, use_listings_cache=False)
        info = filesystem.info(path)
        return [info["size"], info.get("ETag")]

    return " ".join(map(str, _attempt(location, ask)))


def exists(location: str) -> bool:
    """Whether a file is there. A server that will not say is a `ReadError`."""
    try:
        version(location)
    except MissingFileError:
        return False
    return True


def read_bytes(location: str, start: int = 0, stop: int | None = None) -> bytes:
    """A whole file, the bytes from `start` to `stop`, or with a negative `start` its last ones."""
    content = _read_up_to(location, start, stop)
    if (start < 0 or stop is not None) and len(content) != (stop or 0) - start:
        raise ReadError(f"{location} is truncated. Copy or download it again.")
    return content


class PagedFile(io.RawIOBase):
    """A file for a parser that makes many small reads. Each page of it is fetched once."""

    def __init__(self, location: str) -> None:
        self._page, self._position = cache(partial(_read_up_to, location)), 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the file's size is not known")
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        target, skip = memoryview(buffer).cast("B"), self._position % _PAGE_BYTES
        starts = range(self._position - skip, self._position + len(target), _PAGE_BYTES)
        pages = b"".join(self._page(start, start + _PAGE_BYTES) for start in starts)
        content = pages[skip : skip + len(target)]
        target[: len(content)] = content
        self._position += len(content)
        return len(content)


def read_spans(location: str, spans: Sequence[Span]) -> list[memoryview]:
    """The bytes from each start to its stop. Neighbours share a request; requests run at once."""
    runs: list[list[Span]] = []
    for start, stop in sorted(set(spans)):
        if not runs or start - runs[-1][-1][1] > _GAP_BYTES or stop - runs[-1][0][0] > _PIECE_BYTES:
            runs.append([])
        runs[-1].append((start, stop))
    replies = map_requests(lambda run: read_bytes(location, run[0][0], run[-1][1]), runs)
    found = {
        (start, stop): memoryview(reply)[start - run[0][0] : stop - run[0][0]]
        for run, reply in zip(runs, replies, strict=True)
        for start, stop in run
    }
    return [found[span] for span in spans]


def download(location: str, target: Path) -> None:
    """Copy a file to this machine, without holding it in memory."""

    def fetch() -> None:
        with target.open("wb") as file:
            if location.startswith(_SCHEMES):
                with _get(location) as reply:
                    file.writelines(reply.iter_content(_PIECE_BYTES))
            else:
                with fsspec.open(location, use_listings_cache=False, expand=False) as stream:
                    shutil.copyfileobj(stream, file, _PIECE_BYTES)

    _attempt(location, fetch)


def _read_up_to(location: str, start: int, stop: int | None) -> bytes:
    """As `read_bytes`, but the file may end before `stop`."""
    span = f"bytes={start}" if stop is None else f"bytes={start}-{stop - 1}"
    headers = {} if start >= 0 and stop is None else {"Range": span}

    def fetch() -> bytes:
        if not location.startswith(_SCHEMES):
            filesystem, path = fsspec.url_to_fs(location, use_listings_cache=False)
            return filesystem.cat_file(path, start=start or None, end=stop)
        with _get(location, **headers) as reply:
            if headers and reply.status_code != 206:
                raise ReadError(
                    f"{location} cannot be read in parts. Download it, and name the copy."
                )
            return b"".join(reply.iter_content(None))

    return _attempt(location, fetch)


@contextmanager
def _get(url: str, **headers: str) -> Iterator[requests.Response]:
    login, settings = _settings_for(*urlsplit(url)[:2])
    request = requests.PreparedRequest()
    request.prepare("GET", url, _HEADERS | headers, auth=login, cookies=_session.cookies)
    with _session.send(request, timeout=60, **settings) as reply:
        if reply.status_code in (404, 410):
            raise FileNotFoundError
        reply.raise_for_status()
        yield reply


@lru_cache
def _settings_for(scheme: str, host: str) -> tuple[Any, Any]:
    """A host's login, and its proxy and certificates. Finding them costs more than a request."""
    root = f"{scheme}://{host}"
    return get_netrc_auth(root), _session.merge_environment_settings(root, {}, True, None, None)


def _attempt(location: str, action: Callable[[], T]) -> T:
    """Run an action, with retries for HTTP. The S3 client makes its own."""
    kind = ReadError
    try:
        return retrying(may_pass)(action)
    except (FileNotFoundError, NotADirectoryError):
        kind, reason = MissingFileError, "there is no such file"
    except requests.RequestException as error:
        reason = f"HTTP {status}" if (status := http_status(error)) else "no whole answer"
    except (OSError, BotoCoreError) as error:
        reason = str(error).rstrip(".")
    # Raised out here so that the original, which may hold a signature, is not chained to it.
    raise kind(f"Cannot read {redact(location)}: {reason}. Check the path, and your access to it.")


def http_status(error: BaseException) -> int | None:
    """The status of the reply that caused an error, if there was one."""
    return getattr(getattr(error, "response", error), "status_code", None)


def may_pass(error: BaseException, kind: type[Exception] = requests.RequestException) -> bool:
    """Whether a request that failed so is worth making again. `kind` is its client's error."""
    status = http_status(error) or 500
    return isinstance(error, kind) and (status == 429 or status >= 500)
