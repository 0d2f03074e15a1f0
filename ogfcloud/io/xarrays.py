"""Maps as xarray holds them: where they lie, what their axes are, and files opened lazily."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pyproj
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

from ogfcloud.errors import InputError, some
from ogfcloud.io.bands import Band
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.warp import warp

CHUNK = 512

_ROWS, _COLUMNS = ("y", "lat", "latitude", "northing"), ("x", "lon", "longitude", "easting")
_UNEVEN = 0.05  # of a pixel: coordinates are often kept as float32


class Axes(NamedTuple):
    """The names of an array's dimensions. It may lack the first two."""

    time: Hashable | None
    band: Hashable | None
    y: Hashable
    x: Hashable


def is_map(array: xr.DataArray) -> bool:
    """Whether it holds numbers along an x and a y."""
    return array.dtype.kind in "biuf" and all(_find(array, names) for names in (_ROWS, _COLUMNS))


def axes_of(array: xr.DataArray, what: str) -> Axes:
    """Tell its dimensions apart. An axis of dates is time, and any other holds the bands."""
    if not is_map(array):
        raise InputError(
            f"{what} is no map: it needs numbers along dimensions `y` and `x` that have "
            f"coordinates, and has {array.dtype} along {some(array.dims)}."
        )
    y, x = _find(array, _ROWS), _find(array, _COLUMNS)
    others = [dim for dim in array.dims if dim not in (y, x)]
    time = next((dim for dim in others if array[dim].dtype.kind == "M"), None)
    if len(bands := [dim for dim in others if dim != time]) > 1:
        raise InputError(
            f"{what} has the dimensions {some(array.dims)}. Besides y and x, keep at most one of "
            "bands and one of dates."
        )
    return Axes(time, next(iter(bands), None), y, x)


def geobox_of(array: xr.DataArray, what: str) -> GeoBox:
    """Where its pixels lie, from their centres' coordinates and its CRS."""
    *_, y, x = axes_of(array, what)
    crs = array.odc.crs or _declared_crs(array)
    if not crs and str(x).lower().startswith("lon"):
        crs = "EPSG:4326"
    if not crs:
        raise InputError(
            f'{what} has no CRS. Give it one, as in `array.odc.assign_crs("EPSG:3035")`.'
        )
    (top, down), (left, across) = (_edge_and_step(array[dim], what) for dim in (y, x))
    transform = Affine(across, 0, left, 0, down, top)
    if isinstance(own := array.attrs.get("transform"), Affine):
        # By default, stackstac's coordinates are the upper left corners of its pixels.
        steps = ~own @ transform
        halves = np.isclose(np.mod([steps.c, steps.f], 1), 0.5)
        if np.allclose(np.abs([steps.a, steps.e]), 1) and halves.all():
            transform = Affine.translation(own.a / 2, own.e / 2) @ transform
    return GeoBox((array.sizes[y], array.sizes[x]), transform, crs)


def band_labels(array: xr.DataArray, band: Hashable | None) -> list[str | None]:
    """The name of each band, or None for one that is only numbered."""
    if band is None:
        return [None]
    # rioxarray keeps the names of all of a file's bands, whichever of its numbers are then chosen.
    own, described = array[band].to_numpy().tolist(), array.attrs.get("long_name")
    described = list(described) if isinstance(described, list | tuple) else []
    if array[band].dtype.kind in "iu" and set(own) <= set(range(1, len(described) + 1)):
        described = [described[number - 1] for number in own]
    for labels in own, described:
        if len(labels) == array.sizes[band] and all(isinstance(one, str | bytes) for one in labels):
            return [one.decode() if isinstance(one, bytes) else one for one in labels]
    return [None] * array.sizes[band]


def meaning_of(array: xr.DataArray) -> dict[Hashable, Any]:
    """Its attributes, or none for a mask: xarray gives that those of what was compared."""
    return {} if array.dtype == bool else dict(array.attrs)


def lazy_raster(href: str, geobox: GeoBox | None = None) -> xr.DataArray:
    """A file's first band with NaN where missing: on its own grid, or the nearest on another."""
    with RasterFile(href) as file:
        geobox, description = geobox or file.geobox, file.descriptions[1]
    chunks = da.core.normalize_chunks(CHUNK, geobox.shape.yx)
    values = da.map_blocks(_read_block, href, geobox, chunks=chunks, meta=np.empty((0, 0), "f4"))
    attributes = {"long_name": description, "grid_mapping": "spatial_ref"}
    return xr.DataArray(values, xr_coords(geobox), ("y", "x"), attrs=attributes)


def _read_block(href: str, geobox: GeoBox, block_info: Any = None) -> np.ndarray:
    rows, columns = (slice(*ends) for ends in block_info[None]["array-location"])
    with RasterFile(href) as file:
        image = file.image([Band(resampling="nearest")], abs(geobox.resolution.x))
        return warp(image, geobox[rows, columns])[0]


def _find(array: xr.DataArray, names: tuple[str, ...]) -> Hashable:
    found = (dim for dim in array.dims if str(dim).lower() in names and dim in array.coords)
    return next(found, None)


def _declared_crs(array: xr.DataArray) -> str | None:
    """One that the CF conventions give by its parameters."""
    for coordinate in array.coords.values():
        if "grid_mapping_name" in coordinate.attrs:
            return pyproj.CRS.from_cf(coordinate.attrs).to_wkt()
    return None


def _edge_and_step(coordinate: xr.DataArray, what: str) -> tuple[float, float]:
    centres = coordinate.to_numpy().astype(float)
    step = coordinate.attrs.get("resolution", np.nan)
    if len(centres) > 1:
        step = (centres[-1] - centres[0]) / (len(centres) - 1)
    even = centres[:1] + step * np.arange(len(centres))
    if not (len(centres) and np.abs(centres - even).max() < _UNEVEN * abs(step)):
        raise InputError(
            f"{what}: its {coordinate.name} coordinates are not evenly spaced, so its pixels have "
            "no one size. Reproject it to a regular grid."
        )
    # Without rounding, the noise of this arithmetic would take it off the grid that it lies on.
    return float(f"{centres[0] - step / 2:.14g}"), float(f"{step:.10g}")
