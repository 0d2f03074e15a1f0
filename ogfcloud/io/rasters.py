"""The one reader of raster files: it honours what a file declares, and gives physical values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from ogfcloud.errors import InputError
from ogfcloud.features.resample import to_physical
from ogfcloud.io.bands import Band, band_from_tags, metres_in_foot
from ogfcloud.io.gdal import GdalFile, band_name, crs_of, filled_boxes
from ogfcloud.io.positions import pixel_size_m
from ogfcloud.io.warp import COARSER, Image, Method, default_method, spans

USUAL_FILLS = (-9999, -99999, -32768, -32767, 65535, -(2**31), 1 - 2**31, 2**32 - 1)
"""Missing in any file, since exports often lose the tag.

So are the largest int16 and int32, and values beyond 1e18, such as NetCDF's.
"""

_ZERO_BLOCK, _FEWEST_ZERO_BLOCKS, _ZERO_SHARE = 4, 4, 0.01  # a side in cells, a count, and a share


@dataclass(frozen=True)
class Header:
    """Where a file's pixels lie, and what their values mean."""

    geobox: GeoBox
    dtype: np.dtype
    descriptions: dict[int, str | None]
    """The description of each band that holds data, by its number."""
    bands: dict[int, Band]
    """What the file says of each band."""
    has_mask: bool
    alpha: int | None
    """The band that is 0 where the others are missing."""
    turn: int
    """If longitudes run past 180: the columns in 360 degrees. `geobox` holds the file twice."""
    filled: dict[int, np.ndarray | None] = field(default_factory=dict)
    """The `filled_boxes` of each band that has no nodata value to put in its gaps."""


class RasterFile(GdalFile):
    """A `GdalFile` that has a place on the map. Its header is read at once.

    With `alpha_is_data`, a band that is marked as transparency is one like any other.
    """

    def __init__(self, href: str, *, alpha_is_data: bool = False, **options: Any) -> None:
        super().__init__(href, **options)
        self._alpha_is_data = alpha_is_data
        self.header = self._read_header()
        self.geobox, self.dtype = self.header.geobox, self.header.dtype
        self.descriptions = self.header.descriptions

    def read_window(self, indexes: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        """The stored (band, y, x) values of the bands with these numbers."""
        window = Window.from_slices(rows, columns)

        def read(dataset: rasterio.DatasetReader) -> np.ndarray:
            if len(set(dataset.dtypes)) == 1:
                return dataset.read(indexes, window=window)
            return np.array([dataset.read(index, window=window) for index in indexes], self.dtype)

        return self.use(read)

    def read_stored(
        self, indexes: Sequence[int], rows: slice, columns: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """The stored (band, y, x) values of a window, and where a mask or an alpha hides them."""
        if max(indexes) > len(self.header.bands):
            raise InputError(f"{self.href} has no band {max(indexes)}. Check what its item says.")
        if not (turn := self.header.turn):
            return self._read_once(indexes, rows, columns)
        shape = rows.stop - rows.start, columns.stop - columns.start
        stored, masked = np.zeros((len(indexes), *shape), self.dtype), np.ones(shape, bool)
        for shift in 0, turn:
            start = max(columns.start, shift)
            stop = min(columns.stop, self.geobox.width - turn + shift)
            if start < stop:
                own, place = (slice(start - by, stop - by) for by in (shift, columns.start))
                stored[..., place], masked[:, place] = self._read_once(indexes, rows, own)
        return stored, masked

    def read(self, bands: Sequence[Band], rows: slice, columns: slice) -> np.ndarray:
        """A window as (band, y, x) float32 in physical units, with NaN where missing."""
        stored, masked = self.read_stored([band.index for band in bands], rows, columns)
        out = np.empty(stored.shape, np.float32)
        for band, values, plane in zip(bands, stored, out, strict=True):
            largest = 1e18 if band.usual_fills else 1e38
            to_physical(values, self.fills(band), largest, *self.linear(band), plane)
            if valid := self.says("valid", band):
                plane[(values < valid[0]) | (values > valid[1])] = np.nan
        if masked.any():
            out[:, masked] = np.nan
        return out

    def fills(self, band: Band) -> np.ndarray:
        """The stored values that mean missing in a band."""
        named = [one for one in (band.nodata, self._own(band).nodata) if one is not None]
        usual = (*USUAL_FILLS, 32767 if self.dtype == np.int16 else 2**31 - 1)
        fills = np.hstack([*named, usual if band.usual_fills else ()])
        with np.errstate(over="ignore", invalid="ignore"):
            stored = fills.astype(self.dtype)
        return stored if self.dtype.kind == "f" else stored[stored == fills]

    def linear(self, band: Band) -> tuple[float, float]:
        """The scale and offset that turn a band's stored values into physical units."""
        scale, offset = self.says("scale", band), self.says("offset", band)
        factor = metres_in_foot(self.says("unit", band)) or 1.0
        return float(scale * factor), float(offset * factor)

    def says(self, name: str, band: Band) -> Any:
        """A field of a band, or else the file's word on it."""
        given = getattr(band, name)
        return getattr(self._own(band), name) if given is None else given

    def doubtful_zero(self, band: Band) -> float:
        """The value of a stored 0 if that could be a fill, as nothing else is named; else NaN."""
        marked = self.header.has_mask or self.header.alpha or self.says("nodata", band) is not None
        return np.nan if marked or self.says("categorical", band) else self.linear(band)[1]

    def method(self, band: Band, resolution_m: float) -> Method:
        """How a band is brought to a grid of this resolution."""
        pixel_m = pixel_size_m(self.geobox)
        if band.is_share and band.resampling != "nearest" and resolution_m >= COARSER * pixel_m:
            return "share"
        return band.resampling or default_method(
            pixel_m,
            resolution_m,
            whole_numbers=self.dtype.kind in "iu" and self.linear(band)[0] == 1,
            categorical=self.says("categorical", band),
        )

    def image(self, bands: Sequence[Band], resolution_m: float) -> Image:
        """Decoded bands, ready to be warped by the first one's `method`."""
        method = self.method(bands[0], resolution_m)
        return Image(self.geobox, len(bands), lambda *window: self.read(bands, *window), method)

    def _own(self, band: Band) -> Band:
        return self.header.bands.get(band.index) or self.header.bands[1]

    def _read_once(
        self, indexes: Sequence[int], rows: slice, columns: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        stored = self.read_window(indexes, rows, columns)
        masked = np.zeros(stored.shape[1:], bool)
        if self.header.has_mask:
            window = Window.from_slices(rows, columns)
            masks = self.use(lambda dataset: dataset.read_masks(indexes[0], window=window))
            masked |= masks == 0
        if self.header.alpha:
            masked |= self.read_window([self.header.alpha], rows, columns)[0] == 0
        for boxes in map(self.header.filled.get, indexes):
            if boxes is not None:
                masked |= _outside(boxes - (rows.start, columns.start), masked.shape)
        return stored, masked

    def _read_header(self) -> Header:
        return self.use(lambda dataset: _header_of(dataset, self.href, self._alpha_is_data))


def refuse_zero_block(values: np.ndarray, zeros: Sequence[float], where: str) -> None:
    """Refuse (band, y, x) values with a large block in which all of several bands are 0.

    `zeros` holds each band's `RasterFile.doubtful_zero`.
    """
    if len(zeros) < 2 or np.isnan(zeros).any():
        return
    down, across = (side // _ZERO_BLOCK for side in values.shape[1:])
    solid = np.ones((down, across), bool)
    for plane, zero in zip(values, zeros, strict=True):
        cells = np.isclose(plane[: down * _ZERO_BLOCK, : across * _ZERO_BLOCK], zero, 1e-6, 0)
        solid &= cells.reshape(down, _ZERO_BLOCK, across, _ZERO_BLOCK).all(axis=(1, 3))
        if solid.sum() < max(_FEWEST_ZERO_BLOCKS, _ZERO_SHARE * solid.size):
            return
    raise InputError(
        f"{where} has a large block of zeros in all of its bands, and names no value as missing. "
        "Set `nodata: 0` if that ground has no data, or `nodata: -9999` if the zeros are real."
    )


def alpha_holds_data(dataset: rasterio.DatasetReader, index: int) -> bool:
    """Whether a band that is marked as alpha is not, by its name or for want of opaque pixels.

    GDAL marks the fourth of four bands of bytes so unasked, and that is often near infrared.
    """
    if not any(
        word in (band_name(dataset, index) or "alpha").lower() for word in ("alpha", "mask")
    ):
        return True
    shown = dataset.read(index, out_shape=tuple(min(side, 64) for side in dataset.shape))
    shown = shown[shown > 0]
    unasked = dataset.count == 4 and dataset.dtypes[0] == "uint8"
    return bool(shown.size and np.mean(shown == (255 if unasked else shown.max())) < 0.5)


def _outside(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    outside, boxes = np.ones(shape, bool), boxes.clip(0, shape)
    for start, stop in boxes[(boxes[:, 0] < boxes[:, 1]).all(axis=1)]:
        outside[spans(start, stop)] = False
    return outside


def _header_of(dataset: rasterio.DatasetReader, href: str, alpha_is_data: bool) -> Header:
    crs = crs_of(dataset)
    if not crs or dataset.transform.is_identity or not dataset.count:
        raise InputError(
            f"{href} has no CRS or no position on the map. Export it as a GeoTIFF with both, or "
            "assign the CRS with `gdal_edit -a_srs`."
        )
    colours = zip(dataset.indexes[1:], dataset.colorinterp[1:], strict=True)
    marked = (index for index, colour in colours if colour == ColorInterp.alpha)
    alpha = None if alpha_is_data else next(marked, None)
    flags = dataset.mask_flag_enums[0]
    geobox, turn = within_180(GeoBox(dataset.shape, dataset.transform, crs.to_wkt()))
    # A CRS with heights names their unit for formats whose bands have none.
    unit = "".join(axis.unit_name for axis in geobox.crs.proj.axis_info if axis.direction == "up")  # type: ignore[union-attr]
    bands = {band.index: band for band in _declared(dataset, unit)}
    return Header(
        geobox=geobox,
        dtype=np.result_type(*dataset.dtypes),
        descriptions={index: band_name(dataset, index) for index in bands if index != alpha},
        bands=bands,
        has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
        alpha=alpha,
        turn=turn,
        filled={k: filled_boxes(dataset, k) for k in bands if bands[k].nodata is None},
    )


def _declared(dataset: rasterio.DatasetReader, crs_unit: str) -> Iterator[Band]:
    """GDAL's own fields of each band, and where they are silent its tags or the file's."""
    shared = {key: text for key, text in dataset.tags().items() if not key.isupper()}
    fields = dataset.nodatavals, dataset.scales, dataset.offsets, dataset.units, dataset.colorinterp
    for index, (nodata, scale, offset, unit, colour) in enumerate(zip(*fields, strict=True), 1):
        dtype = np.dtype(dataset.dtypes[index - 1])
        band = band_from_tags(index, shared | dataset.tags(index), dtype)
        # Floats have often been scaled already, and kept the tags.
        if (scale, offset) != (1, 0) or dtype.kind == "f":
            band = replace(band, scale=scale, offset=offset)
        fills = [one for one in (nodata, band.nodata) if one is not None]
        yield replace(
            band,
            nodata=tuple(np.hstack(fills).tolist()) if fills else None,
            unit=unit or band.unit or crs_unit,
            categorical=band.categorical or colour == ColorInterp.palette,
        )


def within_180(geobox: GeoBox) -> tuple[GeoBox, int]:
    """Put ground east of 180 degrees where PROJ looks for it, and give the `Header.turn`."""
    west, _, east, _ = geobox.boundingbox
    if not geobox.crs.geographic or east <= 180 + geobox.transform.a / 4:  # type: ignore[union-attr]
        return geobox, 0
    if west >= 180:
        return GeoBox(geobox.shape, Affine.translation(-360, 0) @ geobox.transform, geobox.crs), 0
    turn = round(360 / geobox.transform.a)
    transform = geobox.transform @ Affine.translation(-turn, 0)
    return GeoBox((geobox.height, geobox.width + turn), transform, geobox.crs), turn
