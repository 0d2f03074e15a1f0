"""Open files on disk, HTTPS or S3 with GDAL. A read that keeps failing is an error, never a gap."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import count
from threading import Lock
from typing import Any, Self, TypeVar
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.errors import RasterioError, RasterioIOError
from rasterio.session import DummySession

from ogfcloud.errors import InputError, ReadError, redact
from ogfcloud.io.access import refusal, require_readable_scheme
from ogfcloud.io.files import file_name, is_local, is_tiff, members
from ogfcloud.io.remote import WEB, retrying
from ogfcloud.io.s3 import GdalSession

T = TypeVar("T")

Signer = Callable[[str], str]
"""Turns an asset's address into one that can be read now. Called again at each attempt."""

_FAILURES = (RasterioError, CPLE_BaseError)
_HOPELESS = re.compile(
    r"response code: (400|404|410)|specified \w+ does not exist|not defined|Access ?Denied"
)
_PARTLY_READ = re.compile(r"IO error during|Can ?not read (offset|TIFF)|code\S* .*\b(429|5\d\d)'?$")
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


def _redact_gdal(message: str) -> str:
    """GDAL also names a file by the end of its address alone, query and all."""
    return redact(f"://{message}").removeprefix("://")


def _hide_signatures(record: logging.LogRecord) -> bool:
    record.msg, record.args = _redact_gdal(record.getMessage()), ()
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
    """A raster file that is opened when first used, and closed by a ``with`` block.

    Parameters
    ----------
    href : str
        A path, or an http, https or s3 address.
    sign : callable, optional
        Applied to `href` each time the file is opened.
    member : str, optional
        The raster's name inside the file, if that is a zip archive.
    sidecars : bool
        Look beside a remote file for its mask, world file or metadata, at a request for each.
    keep_open : bool
        False frees the handle between reads, for mosaics of more files than can be open at once.
    """

    def __init__(
        self,
        href: str,
        *,
        sign: Signer = str,
        member: str | None = None,
        sidecars: bool = False,
        keep_open: bool = True,
    ) -> None:
        self.href, self._sign, self._keep_open = href, sign, keep_open
        self.member, self._sidecars, self._lock = member, sidecars, Lock()
        self._lone = href.startswith(WEB) and is_tiff(href) and not sidecars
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
            with self._lock:
                return retrying(self._may_pass)(self._attempt, action)
        except _FAILURES as error:
            reason = _redact_gdal(str(error.__cause__ or error)).rstrip(". ")
        # Raised out here so that the original, which may hold a signature, is not chained to it.
        remedy = refusal(self.address(), reason) or (
            "Check that it is a whole raster file and that you have access to it, then run again."
        )
        raise ReadError(f"Cannot read {self.href}: {reason}. {remedy}")

    def address(self) -> str:
        """Where the file can be read now."""
        return self._sign(self.href)

    @cached_property
    def _on_s3(self) -> bool:
        """Looking for keys can take seconds, so it is done only for files that need them."""
        require_readable_scheme(self.href)
        is_vrt = file_name(self.href).suffix.lower() == ".vrt"
        return any(
            one.startswith("s3://")
            for one in [self.href, *(members(self.address()) if is_vrt else ())]
        )

    def _attempt(self, action: Callable[[rasterio.DatasetReader], T]) -> T:
        options = _gdal_options(self.href, sidecars=self._sidecars)
        session = GdalSession() if self._on_s3 else DummySession()
        with rasterio.Env(session=session, **options, **({} if self._lone else _FORGETFUL)):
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
        path = _gdal_path(self.address(), self.member)
        dataset = rasterio.open(f"{path}#{next(_openings)}" if self._lone else path)
        if dataset.count or not dataset.subdatasets:
            return dataset
        with dataset:
            return rasterio.open(_variables_as_bands(dataset, self.href))

    def _may_pass(self, error: BaseException) -> bool:
        remote = not is_local(self.href) or file_name(self.href).suffix.lower() == ".vrt"
        return remote and isinstance(error, _FAILURES) and not _HOPELESS.search(str(error))


def band_name(dataset: rasterio.DatasetReader, index: int) -> str | None:
    """A band's description, or the name of its variable."""
    text = (dataset.descriptions[index - 1] or "").strip()
    return text or dataset.tags(index).get("NETCDF_VARNAME")


def crs_of(dataset: rasterio.DatasetReader) -> rasterio.CRS | None:
    """A dataset's CRS. By the CF conventions, longitudes and latitudes need to name none."""
    in_degrees = {"degrees_east", "degree_east"} & set(dataset.tags().values())
    return dataset.crs or (rasterio.CRS.from_epsg(4326) if in_degrees else None)


def filled_boxes(dataset: rasterio.DatasetReader, index: int) -> np.ndarray | None:
    """(member, start or stop, row or column): where a VRT has pixels. GDAL reads 0 elsewhere."""
    sources = dataset.tags(index, ns="vrt_sources") if dataset.driver == "VRT" else {}
    places = [fromstring(source).find("DstRect") for source in sources.values()]
    if not places or None in places:
        return None
    boxes = [
        [[float(place.attrib[axis + key]) for axis in "yx"] for key in ("Off", "Size")]
        for place in places
        if place is not None
    ]
    return np.cumsum(boxes, axis=1).round().astype(int)


def _variables_as_bands(container: rasterio.DatasetReader, href: str) -> str:
    """A VRT with the bands of each map in a file of several, such as NetCDF."""
    names = [name for key, name in container.tags(ns="SUBDATASETS").items() if "NAME" in key]
    with ExitStack() as stack:
        opened = {name: stack.enter_context(rasterio.open(name)) for name in names}
        maps = {name: one for name, one in opened.items() if not one.transform.is_identity}
        if len({(one.shape, one.transform) for one in maps.values()}) != 1:
            raise InputError(
                f"The variables in {href} do not lie on one grid with a position on the map. "
                "Save those that you need in a file of their own."
            )
        first, dtype = (
            next(iter(maps.values())),
            np.result_type(*(v.dtypes[0] for v in maps.values())),
        )
        root = Element("VRTDataset", rasterXSize=str(first.width), rasterYSize=str(first.height))
        crs, corner = crs_of(first), ",".join(map(str, first.transform.to_gdal()))
        _add_tags(root, SRS=crs and crs.to_wkt(), GeoTransform=corner)
        for name, variable in maps.items():
            for k, index in enumerate(variable.indexes):
                band = SubElement(
                    root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[dtype.name]]
                )
                _add_tags(
                    band,
                    Description=band_name(variable, index) or name.rpartition(":")[2].strip("/"),
                    NoDataValue=variable.nodatavals[k],
                    Scale=variable.scales[k],
                    Offset=variable.offsets[k],
                    UnitType=variable.units[k],
                )
                if "flag_values" in variable.tags(index):
                    SubElement(
                        SubElement(band, "Metadata"), "MDI", key="LAYER_TYPE"
                    ).text = "thematic"
                _add_tags(SubElement(band, "SimpleSource"), SourceFilename=name, SourceBand=index)
    return tostring(root, "unicode")


def _add_tags(parent: Element, **values: object) -> None:
    for tag, value in values.items():
        if value is not None:
            SubElement(parent, tag).text = str(value)


def _gdal_path(address: str, member: str | None = None) -> str:
    if member:
        return f"/vsizip/{{{_gdal_path(address)}}}/{member}"
    if address.startswith("s3://"):
        return f"/vsis3/{address.removeprefix('s3://')}"
    return f"/vsicurl/{address}" if address.startswith(("http://", "https://")) else address


def _gdal_options(href: str, *, sidecars: bool) -> dict[str, Any]:
    """A local file gets those for remote ones too, because a VRT may name any."""
    listing = {} if is_local(href) else {"GDAL_DISABLE_READDIR_ON_OPEN": sidecars or "EMPTY_DIR"}
    # Python's own clients heed this variable, and rasterio's wheels hide it from GDAL.
    trusted = {"GDAL_CURL_CA_BUNDLE": file} if (file := os.getenv("SSL_CERT_FILE")) else {}
    return _REMOTE_OPTIONS | listing | trusted
