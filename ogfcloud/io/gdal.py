"""Open files on disk, HTTPS or S3 with GDAL. A read that keeps failing is an error, never a gap."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError, RasterioIOError
from rasterio.session import DummySession

from ogfcloud.errors import InputError, ReadError
from ogfcloud.io.files import is_local
from ogfcloud.io.remote import retrying

T = TypeVar("T")

Signer = Callable[[str], str]
"""Turns an asset's address into one that can be read now. Called again at each attempt."""

_FAILURES = (RasterioError, CPLE_BaseError)
_HOPELESS = re.compile(r"response code: (400|404|410)|specified \w+ does not exist|not defined")
_PARTLY_READ = re.compile(r"IO error during|Can ?not read (offset|TIFF)|code\S* .*\b(429|5\d\d)'?$")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*|(?<=://)[^/\s]+@")
_WEB_TIFF = re.compile(r"https?://[^?#]*\.tiff?(\?|$)", re.IGNORECASE)
_REMOTE_OPTIONS = {
    "GDAL_HTTP_MAX_RETRY": 0,
    "GDAL_HTTP_CONNECTTIMEOUT": 30,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "GDAL_HTTP_LOW_SPEED_TIME": 60,
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": True,
}

# GDAL would remember a failure, or a file's old content, for the life of the process. Turning that
# off costs a request at each opening. A lone file is instead given a new fragment, never sent.
_FORGETFUL = {"CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/"}
_openings = count()


def _hide_signatures(record: logging.LogRecord) -> bool:
    record.msg, record.args = _QUERY.sub("", record.getMessage()), ()
    return True


for _name in ("_base", "_env", "_err", "_io", "env"):
    logging.getLogger(f"rasterio.{_name}").addFilter(_hide_signatures)

_signalled: ContextVar[list[str]] = ContextVar("signalled")


def _note_error(record: logging.LogRecord) -> bool:
    """Keep GDAL's errors for `_strictly`, and let through only what the user's level asks for."""
    message = record.getMessage()
    # Errors outside a read of pixels can be harmless, such as those of looking for a sidecar.
    in_read = record.name == "rasterio._err" and message.startswith("GDAL signalled an error")
    if in_read or _PARTLY_READ.search(message):
        _signalled.get([]).append(message)
    return logging.getLogger("rasterio").isEnabledFor(record.levelno)


for _name in ("_env", "_err"):
    logging.getLogger(f"rasterio.{_name}").setLevel(logging.INFO)
    logging.getLogger(f"rasterio.{_name}").addFilter(_note_error)


@contextmanager
def _strictly() -> Iterator[None]:
    """Raise any failure to read that rasterio would only log.

    If part of a TIFF's header does not arrive, GDAL still succeeds: without the nodata value or
    scale that it held, or with nodata in place of the blocks that it listed.
    """
    errors: list[str] = []
    token = _signalled.set(errors)
    try:
        yield
    except InputError:
        if not errors:
            raise
    finally:
        _signalled.reset(token)
    if errors:
        raise RasterioIOError(errors[0])


class GdalFile:
    """A raster file that is opened when first used, by one thread in a ``with`` block.

    Parameters
    ----------
    href : str
        A path, or an http, https or s3 address.
    sign : callable, optional
        Applied to `href` each time the file is opened.
    member : str, optional
        The raster's name inside the file, if that is a zip archive.
    overview : int, optional
        Read this overview, counted from 0, in place of the full resolution.
    sidecars : bool
        Look beside a remote file for its mask, world file or metadata, at a request for each.
    keep_open : bool
        False frees the handle between reads, for mosaics of more files than can be open at once.
    """

    def __init__(
        self,
        href: str,
        *,
        sign: Signer | None = None,
        member: str | None = None,
        overview: int | None = None,
        sidecars: bool = False,
        keep_open: bool = True,
    ) -> None:
        self.href, self._sign, self._keep_open = href, sign, keep_open
        self._member, self._overview, self._sidecars = member, overview, sidecars
        self._lone = bool(_WEB_TIFF.match(href)) and not (sidecars or member)
        self._dataset: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the handle. A later read opens the file again."""
        if self._dataset is not None:
            self._dataset.close()
            self._dataset = None

    def use(self, action: Callable[[rasterio.DatasetReader], T]) -> T:
        """Apply `action` to the dataset. If a remote read fails, wait, reopen and try again."""
        try:
            return retrying(self._may_pass)(self._attempt, action)
        except _FAILURES as error:
            reason = _QUERY.sub("", str(error.__cause__ or error)).rstrip(". ")
        # Raised out here so that the original, which may hold a signature, is not chained to it.
        raise ReadError(
            f"Cannot read {self.href}: {reason}. Check that it is a complete raster file and that "
            "you have access to it, then run again."
        )

    def address(self) -> str:
        """Where the file can be read now."""
        return self._sign(self.href) if self._sign else self.href

    def _attempt(self, action: Callable[[rasterio.DatasetReader], T]) -> T:
        options = _gdal_options(self.href, sidecars=self._sidecars)
        with rasterio.Env(session=DummySession(), **options, **({} if self._lone else _FORGETFUL)):
            try:
                with _strictly():
                    self._dataset = self._dataset or self._open()
                    result = action(self._dataset)
            except Exception:
                self.close()
                raise
        if not self._keep_open:
            self.close()
        return result

    def _open(self) -> rasterio.DatasetReader:
        path = _gdal_path(self.address(), self._member)
        options = {} if self._overview is None else {"overview_level": self._overview}
        return rasterio.open(f"{path}#{next(_openings)}" if self._lone else path, **options)

    def _may_pass(self, error: BaseException) -> bool:
        remote = not is_local(self.href)
        return remote and isinstance(error, _FAILURES) and not _HOPELESS.search(str(error))


def _gdal_path(address: str, member: str | None = None) -> str:
    if member:
        return f"/vsizip/{{{_gdal_path(address)}}}/{member}"
    if address.startswith("s3://"):
        return f"/vsis3/{address.removeprefix('s3://')}"
    return f"/vsicurl/{address}" if address.startswith(("http://", "https://")) else address


def _gdal_options(href: str, *, sidecars: bool) -> dict[str, Any]:
    if is_local(href):
        return {}
    options = _REMOTE_OPTIONS | {"GDAL_DISABLE_READDIR_ON_OPEN": sidecars or "EMPTY_DIR"}
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not (endpoint and href.startswith("s3://")):
        return options
    # GDAL finds the keys in the usual variables itself, but has its own names for the endpoint.
    parts = urlsplit(endpoint)
    return options | {
        "AWS_S3_ENDPOINT": parts.netloc + parts.path.rstrip("/"),
        "AWS_HTTPS": "YES" if parts.scheme == "https" else "NO",
        "AWS_VIRTUAL_HOSTING": "FALSE",
    }
