"""Read raster files on disk, HTTPS or S3. A read that keeps failing is an error, never a gap."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError, RasterioIOError
from rasterio.session import DummySession
from rasterio.windows import Window

from ogfcloud.errors import InputError, ReadError
from ogfcloud.files import is_local
from ogfcloud.remote import retrying
from ogfcloud.sources.positions import pixel_size_m
from ogfcloud.sources.warp import Image, Resampling, default_method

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


def public_url(href: str, endpoint: str, buckets: Sequence[str] = ()) -> str:
    """The address of an object in a public bucket, for which none of the user's keys are sent.

    If the public `buckets` are named, any other is the user's own, and its address is kept.

    >>> public_url("s3://open.data/a b.tif", "https://s3.example.org")
    'https://s3.example.org/open.data/a%20b.tif'
    """
    if not href.startswith("s3://") or (buckets and urlsplit(href).netloc not in buckets):
        return href
    return f"{endpoint.rstrip('/')}/{quote(href.removeprefix('s3://'))}"


@dataclass(frozen=True)
class Band:
    """One band of a file and its decoding. A scale or offset of None means the file's own."""

    index: int = 1
    """Counted from 1."""
    nodata: float | None = None
    """A stored value that is missing, besides what the file itself marks so."""
    scale: float | None = None
    offset: float | None = None


class RasterFile:
    """An open raster file, for use by one thread in a ``with`` block.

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
        self._member = member
        self._options = {} if overview is None else {"overview_level": overview}
        self._lone = bool(_WEB_TIFF.match(href)) and not (sidecars or member)
        self._environment = _gdal_options(href, sidecars=sidecars)
        self._environment |= {} if self._lone else _FORGETFUL
        self._dataset: Any = None
        self.use(self._read_header)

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

    def read_window(self, indexes: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        """The stored (band, y, x) values of the bands with these numbers."""
        window = Window.from_slices(rows, columns)
        return self.use(lambda dataset: dataset.read(indexes, window=window))

    def read_stored(
        self, bands: Sequence[Band], rows: slice, columns: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """The stored values of a window and a mask of the missing ones, both (band, y, x)."""
        indexes = [band.index for band in bands]
        if max(indexes) > len(self._nodata):
            raise InputError(f"{self.href} has no band {max(indexes)}. Check what its item says.")
        stored = self.read_window(indexes, rows, columns)
        if self._has_mask:
            window = Window.from_slices(rows, columns)
            missing = self.use(lambda dataset: dataset.read_masks(indexes, window=window)) == 0
        else:
            missing = np.zeros(stored.shape, bool)
        for band, values, gaps in zip(bands, stored, missing, strict=True):
            for nodata in {band.nodata, self._nodata[band.index - 1]} - {None}:
                gaps |= _is_nodata(values, nodata)
        return stored, missing

    def read(self, bands: Sequence[Band], rows: slice, columns: slice) -> np.ndarray:
        """A window as (band, y, x) float32 in physical units, with NaN where missing."""
        stored, missing = self.read_stored(bands, rows, columns)
        out = np.empty(stored.shape, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for band, values, plane in zip(bands, stored, out, strict=True):
                scale, offset = self.linear(band)
                plane[:] = values if (scale, offset) == (1, 0) else values * scale + offset
        if stored.dtype.kind == "f":
            # The ends of the float range are fill values whether or not a file says so.
            missing |= np.abs(out) > 1e38
        np.putmask(out, missing, np.nan)
        return out

    def linear(self, band: Band) -> tuple[float, float]:
        """The scale and offset that turn a band's stored values into physical units."""
        scale, offset = self._linear.get(band.index, (1.0, 0.0))
        return (
            scale if band.scale is None else band.scale,
            offset if band.offset is None else band.offset,
        )

    def image(
        self,
        bands: Sequence[Band],
        resolution_m: float,
        *,
        resampling: Resampling | None = None,
        categorical: bool = False,
    ) -> Image:
        """The decoded bands, ready to be warped to a grid of this resolution."""
        unscaled = any(self.linear(band)[0] == 1 for band in bands)
        method = resampling or default_method(
            pixel_size_m(self.geobox),
            resolution_m,
            whole_numbers=self.dtype.kind in "iu" and unscaled,
            categorical=categorical or self._has_palette,
        )
        return Image(self.geobox, len(bands), lambda *window: self.read(bands, *window), method)

    def _read_header(self, dataset: rasterio.DatasetReader) -> None:
        if not dataset.crs or dataset.transform.is_identity or not dataset.count:
            raise InputError(
                f"{self.href} has no CRS or no position on the map. Export it as a GeoTIFF with "
                "both, or assign the CRS with `gdal_edit -a_srs`."
            )
        self.geobox = GeoBox(dataset.shape, dataset.transform, dataset.crs.to_wkt())
        self.dtype = np.dtype(dataset.dtypes[0])
        flags = {flag for flags in dataset.mask_flag_enums for flag in flags}
        self.descriptions: dict[int, str | None] = {
            index: description
            for index, description, colour in zip(
                dataset.indexes, dataset.descriptions, dataset.colorinterp, strict=True
            )
            # GDAL marks the fourth of four byte bands as alpha unasked, so a name overrules it.
            if colour != ColorInterp.alpha or description
        }
        """The description of each band that holds data, by its number."""
        named_alpha = MaskFlags.alpha in flags and len(self.descriptions) == dataset.count
        self._has_mask = MaskFlags.per_dataset in flags and not named_alpha
        self._has_palette = ColorInterp.palette in dataset.colorinterp
        self._nodata = dataset.nodatavals
        self._linear = dict(enumerate(zip(dataset.scales, dataset.offsets, strict=True), start=1))

    def _attempt(self, action: Callable[[rasterio.DatasetReader], T]) -> T:
        with rasterio.Env(session=DummySession(), **self._environment):
            try:
                with _strictly():
                    if self._dataset is None:
                        path = _gdal_path(self.address(), self._member)
                        path += f"#{next(_openings)}" if self._lone else ""
                        self._dataset = rasterio.open(path, **self._options)
                    result = action(self._dataset)
            except Exception:
                self.close()
                raise
        if not self._keep_open:
            self.close()
        return result

    def _may_pass(self, error: BaseException) -> bool:
        remote = not is_local(self.href)
        return remote and isinstance(error, _FAILURES) and not _HOPELESS.search(str(error))


def _is_nodata(values: np.ndarray, nodata: Any) -> np.ndarray | bool:
    if values.dtype.kind != "f":
        return float(nodata).is_integer() and values == int(nodata)
    with np.errstate(over="ignore"):
        return values == values.dtype.type(nodata)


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
