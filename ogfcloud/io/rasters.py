"""The values of a raster file: as they are stored, or in physical units with NaN where missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from ogfcloud.errors import InputError
from ogfcloud.io.gdal import GdalFile
from ogfcloud.io.positions import pixel_size_m
from ogfcloud.io.warp import Image, Resampling, default_method

_ROWS_AT_ONCE = 64  # keeps the float64 values on the way in the processor's cache


@dataclass(frozen=True)
class Band:
    """One band of a file and its decoding. A scale or offset of None means the file's own."""

    index: int = 1
    """Counted from 1."""
    nodata: float | None = None
    """A stored value that is missing, besides what the file itself marks so."""
    scale: float | None = None
    offset: float | None = None


@dataclass(frozen=True)
class Header:
    """Where a file's pixels lie, and what their values mean."""

    geobox: GeoBox
    dtype: np.dtype
    descriptions: dict[int, str | None]
    """The description of each band that holds data, by its number."""
    nodata: tuple[float | None, ...]
    linear: dict[int, tuple[float, float]]
    """The scale and offset of each band, by its number."""
    has_mask: bool
    has_palette: bool


class RasterFile(GdalFile):
    """A `GdalFile` that has a place on the map. Its header is read at once."""

    def __init__(self, href: str, **options: Any) -> None:
        super().__init__(href, **options)
        self._header = self._read_header()
        self.geobox, self.dtype = self._header.geobox, self._header.dtype
        self.descriptions = self._header.descriptions

    def read_window(self, indexes: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        """The stored (band, y, x) values of the bands with these numbers."""
        window = Window.from_slices(rows, columns)
        return self.use(lambda dataset: dataset.read(indexes, window=window))

    def read_stored(
        self, bands: Sequence[Band], rows: slice, columns: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """The stored values of a window and a mask of the missing ones, both (band, y, x)."""
        indexes = [band.index for band in bands]
        if max(indexes) > len(self._header.nodata):
            raise InputError(f"{self.href} has no band {max(indexes)}. Check what its item says.")
        stored = self.read_window(indexes, rows, columns)
        if self._header.has_mask:
            window = Window.from_slices(rows, columns)
            missing = self.use(lambda dataset: dataset.read_masks(indexes, window=window)) == 0
        else:
            missing = np.zeros(stored.shape, bool)
        for band, values, gaps in zip(bands, stored, missing, strict=True):
            for nodata in {band.nodata, self._header.nodata[band.index - 1]} - {None}:
                gaps |= _is_nodata(values, nodata)
        return stored, missing

    def read(self, bands: Sequence[Band], rows: slice, columns: slice) -> np.ndarray:
        """A window as (band, y, x) float32 in physical units, with NaN where missing."""
        stored, missing = self.read_stored(bands, rows, columns)
        out = np.empty(stored.shape, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for band, values, plane in zip(bands, stored, out, strict=True):
                scale, offset = self.linear(band)
                for top in range(0, len(values), _ROWS_AT_ONCE):
                    strip = slice(top, top + _ROWS_AT_ONCE)
                    plane[strip] = values[strip] * scale + offset
        if stored.dtype.kind == "f":
            # The ends of the float range are fill values whether or not a file says so.
            missing |= np.abs(out) > 1e38
        np.putmask(out, missing, np.nan)
        return out

    def linear(self, band: Band) -> tuple[float, float]:
        """The scale and offset that turn a band's stored values into physical units."""
        scale, offset = self._header.linear.get(band.index, (1.0, 0.0))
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
            categorical=categorical or self._header.has_palette,
        )
        return Image(self.geobox, len(bands), lambda *window: self.read(bands, *window), method)

    def _read_header(self) -> Header:
        return self.use(lambda dataset: _header_of(dataset, self.href))


def _header_of(dataset: rasterio.DatasetReader, href: str) -> Header:
    if not dataset.crs or dataset.transform.is_identity or not dataset.count:
        raise InputError(
            f"{href} has no CRS or no position on the map. Export it as a GeoTIFF with both, or "
            "assign the CRS with `gdal_edit -a_srs`."
        )
    bands = zip(dataset.indexes, dataset.descriptions, dataset.colorinterp, strict=True)
    # GDAL marks the fourth of four byte bands as alpha unasked, so a name overrules it.
    names = {index: name for index, name, colour in bands if colour != ColorInterp.alpha or name}
    flags = {flag for flags in dataset.mask_flag_enums for flag in flags}
    named_alpha = MaskFlags.alpha in flags and len(names) == dataset.count
    return Header(
        geobox=GeoBox(dataset.shape, dataset.transform, dataset.crs.to_wkt()),
        dtype=np.dtype(dataset.dtypes[0]),
        descriptions=names,
        nodata=dataset.nodatavals,
        linear=dict(enumerate(zip(dataset.scales, dataset.offsets, strict=True), start=1)),
        has_mask=MaskFlags.per_dataset in flags and not named_alpha,
        has_palette=ColorInterp.palette in dataset.colorinterp,
    )


def _is_nodata(values: np.ndarray, nodata: Any) -> np.ndarray | bool:
    if values.dtype.kind != "f":
        return float(nodata).is_integer() and values == int(nodata)
    with np.errstate(over="ignore"):
        return values == values.dtype.type(nodata)
