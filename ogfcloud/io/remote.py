"""Bytes of a file on disk, HTTP or S3, with retries. Only a clear "no such file" means absent."""

import hashlib
import ssl
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
import requests
from botocore.exceptions import BotoCoreError
from fsspec.utils import merge_offset_ranges
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from ogfcloud.errors import ReadError
from ogfcloud.io.access import refusal, require_readable_scheme

T = TypeVar("T")
U = TypeVar("U")

Span = tuple[int, int]
"""Where some bytes start and stop in a file."""

ATTEMPTS = 6
FIRST_WAIT_S = 0.5
"""The wait before the second attempt. Each later wait is twice the one before."""

WEB = ("http://", "https://")

_AT_ONCE = 32  # requests mostly wait, so they do not count as cores
_GAP_BYTES = 2**16  # cheaper to read through than to ask again
_PIECE_BYTES = 2**23
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "ogfcloud"}
_signing = Lock()


class MissingFileError(ReadError):
    """The disk or the server says that there is no such file."""


class RefusedError(ReadError):
    """The server refuses. A bucket that may not be listed says so of missing files too."""


def public_url(href: str, endpoint: str, buckets: Sequence[str] = ()) -> str:
    """The address of an object in a public bucket, for which none of the user's keys are sent.

    If the public `buckets` are named, any other is the user's own, and its address is kept.

    >>> public_url("s3://open.data/a b.tif", "https://s3.example.org")
    'https://s3.example.org/open.data/a%20b.tif'
    """
    if not href.startswith("s3://") or (buckets and urlsplit(href).netloc not in buckets):
        return href
    return f"{endpoint.rstrip('/')}/{quote(href.removeprefix('s3://'))}"


def sign_planetary_computer(href: str) -> str:
    """Add a fresh token to an Azure blob's address. One that has a query is taken as signed.

    >>> sign_planetary_computer("https://example.org/a.tif")
    'https://example.org/a.tif'
    """
    if not href.startswith(WEB) or urlsplit(href).query:
        return href
    import planetary_computer

    try:
        with _signing:  # threads share one token
            return planetary_computer.sign_url(href)
    except (requests.RequestException, ValueError) as error:
        status = http_status(error)
    if status in (401, 403):
        remedy = "The collection may need an account: put its key in PC_SDK_SUBSCRIPTION_KEY."
        raise ReadError(f"Cannot get a token for {href}: HTTP {status}. {remedy}")
    raise ReadError(f"Cannot get a token for {href}: no usable answer. Try again later.")


def map_requests(
    function: Callable[[T], U], arguments: Iterable[T], *, at_once: int = _AT_ONCE
) -> list[U]:
    """Call a function that mostly waits for a server, many times at once."""
    if len(listed := list(arguments)) == 1:
        return [function(listed[0])]
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(function, listed))


def together(*calls: Callable[[], Any]) -> list[Any]:
    """The answers of some calls that each wait for a server, made at once."""
    return map_requests(lambda call: call(), calls)


def file_system(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a location, which remembers no listing, and the path in it."""
    if location.startswith(WEB):
        return fsspec.filesystem("http", **_web_options()), requests.utils.requote_uri(location)
    require_readable_scheme(location)
    return fsspec.url_to_fs(location, use_listings_cache=False)


def version(location: str) -> str:
    """A file's size and the marks of its last change. It is read only if its server gives none."""

    def ask() -> list[object]:
        if "://" not in location:
            status = Path(location).stat()
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        files, path = file_system(location)
        try:
            info = files.info(path)
        except FileNotFoundError as error:  # which fsspec makes of any failure on the web
            raise (error.__cause__ if location.startswith(WEB) else None) or error from None
        mark = info.get("ETag") or info.get("Last-Modified")
        return [info["size"], mark or hashlib.sha256(files.cat_file(path)).hexdigest()]

    return " ".join(map(str, attempt(location, ask)))


def exists(location: str) -> bool:
    """Whether a file is there. A server that will not say is a `ReadError`."""
    try:
        version(location)
    except MissingFileError:
        return False
    return True


def read_bytes(location: str, start: int = 0, stop: int | None = None) -> bytes:
    """A whole file, the bytes from `start` to `stop`, or with a negative `start` its last ones."""
    content = read_up_to(location, start, stop)
    if (start < 0 or stop is not None) and len(content) != (stop or 0) - start:
        raise ReadError(f"{location} is truncated. Copy or download it again.")
    return content


def read_up_to(location: str, start: int, stop: int | None) -> bytes:
    """As `read_bytes`, but the file may end before `stop`."""
    files, path = file_system(location)
    span: dict[str, Any] = {"start": start or None, "end": stop}
    if start < 0 and location.startswith(WEB):  # spares the request for the file's size
        span = {"headers": {"Range": f"bytes={start}"}}
    return attempt(location, lambda: files.cat_file(path, **span))


def read_spans(location: str, spans: Sequence[Span]) -> list[memoryview]:
    """The bytes from each start to its stop. Neighbours share a request; requests run at once."""
    if not spans:
        return []
    starts, stops = map(list, zip(*spans, strict=True))
    _, firsts, lasts = merge_offset_ranges(
        [""] * len(spans), starts, stops, _GAP_BYTES, _PIECE_BYTES
    )
    replies = _read_all(location, firsts, lasts)
    runs = (bisect_right(firsts, start) - 1 for start in starts)
    return [
        memoryview(replies[run])[start - firsts[run] : stop - firsts[run]]
        for run, (start, stop) in zip(runs, spans, strict=True)
    ]


def _read_all(location: str, starts: list[int], stops: list[int]) -> list[bytes]:
    """One batch needs no thread for each request. What it does not bring gets the usual retries."""
    spans, replies = list(zip(starts, stops, strict=True)), {}
    if len(spans) > 1 and "://" in location:
        files, path = file_system(location)
        batch = files.cat_ranges([path] * len(spans), starts, stops, batch_size=_AT_ONCE)
        for (start, stop), reply in zip(spans, batch, strict=True):
            if isinstance(reply, bytes) and len(reply) == stop - start:
                replies[start, stop] = reply
    rest = [span for span in spans if span not in replies]
    replies |= zip(rest, map_requests(lambda span: read_bytes(location, *span), rest), strict=True)
    return [replies[span] for span in spans]


def download(location: str, target: Path) -> None:
    """Copy a file to this machine, without holding it in memory."""
    files, path = file_system(location)
    attempt(location, lambda: files.get_file(path, str(target)))


def attempt(location: str, action: Callable[[], T]) -> T:
    """Run an action on a file, with retries for HTTP. The S3 client makes its own."""
    kind = ReadError
    try:
        return retrying(may_pass)(action)
    except (aiohttp.ClientError, BotoCoreError, OSError) as error:
        status = http_status(error)
        if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
            kind, reason = MissingFileError, "there is no such file"
        elif isinstance(error, aiohttp.ClientError | TimeoutError):
            reason = f"HTTP {status}" if status else f"no whole answer ({type(error).__name__})"
        else:
            reason = str(error).rstrip(".")
        if isinstance(error, PermissionError) or status in (400, 401, 403, 405, 409):
            kind = RefusedError
        remedy = refusal(location, f"{reason} {getattr(error, 'certificate_error', '')}")
    # Raised out here so that the original, which may hold a signature, is not chained to it.
    remedy = remedy or "Check the path, and your access to it."
    raise kind(f"Cannot read {location}: {reason}. {remedy}")


def retrying(may_pass: Callable[[BaseException], bool]) -> Retrying:
    """A caller of functions that tries again, with backoff, after errors that may pass."""
    return Retrying(
        retry=retry_if_exception(may_pass),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(FIRST_WAIT_S),
        reraise=True,
    )


def may_pass(error: BaseException, kind: type[Exception] = aiohttp.ClientError) -> bool:
    """Whether a request that failed so is worth making again. `kind` is its client's error."""
    status = http_status(error) or 500
    return isinstance(error, kind) and (status == 429 or status >= 500)


def http_status(error: BaseException) -> int | None:
    """The status of the reply that caused an error, if there was one."""
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status
    return getattr(getattr(error, "response", error), "status_code", None)


@cache
def _web_options() -> dict[str, Any]:
    trusted = ssl.create_default_context()
    trusted.load_verify_locations(requests.certs.where())  # Python on macOS may know none
    session = {
        "headers": _HEADERS,
        "raise_for_status": _refuse_whole_file,
        "read_bufsize": _PIECE_BYTES,
        "requote_redirect_url": False,
        "timeout": aiohttp.ClientTimeout(sock_connect=30, sock_read=60),
        "trust_env": True,
    }
    # A signature holds only if its query is sent as it is.
    return {"client_kwargs": session, "encoded": True, "ssl": trusted, "use_listings_cache": False}


async def _refuse_whole_file(reply: aiohttp.ClientResponse) -> None:
    if reply.status == 200 and "Range" in reply.request_info.headers:
        reply.close()
        raise ReadError(f"{reply.url} cannot be read in parts. Download it, and name the copy.")
