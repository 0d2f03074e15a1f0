"""Zarr and NetCDF files as rasters, and each of their dates as a scene."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox
from zarr.storage import LocalStore

from ogfcloud.errors import InputError, ReadError
from ogfcloud.features.embeddings import to_values
from ogfcloud.io.arrays import WithoutPickle, open_zarr, through_zarr
from ogfcloud.io.bands import Band, band_from_tags
from ogfcloud.io.files import fingerprint, is_local, is_zarr
from ogfcloud.io.rasters import Header, within_180
from ogfcloud.io.remote import attempt, file_system, read_bytes
from ogfcloud.io.tiff import TiledFile
from ogfcloud.io.xarrays import CHUNK, axes_of, band_labels, geobox_of, is_map

ARRAY = "ogfcloud:array"
"""Asset field: the `stamp` of an array file's content, and the `date` and `band` that are meant."""

UNNAMED = "__xarray_dataarray_variable__"


@dataclass(frozen=True)
class Maps:
    """A file's maps, not yet read. Their dimensions are y and x, and perhaps date and band."""

    variables: list[xr.Variable]
    names: list[str | None]
    """Of the bands of all variables, in order."""
    dates: pd.DatetimeIndex
    geobox: GeoBox
    scale: xr.Variable | None
    """That of the codes in one of our own stored layers."""


class ArrayFile(TiledFile):
    """A `RasterFile` that xarray reads: all bands of one `date`, or only one `band`."""

    def __init__(
        self, href: str, *, stamp: str = "", date: int | None = None, band: int | None = None
    ) -> None:
        self._maps, self._levels = open_maps(href, stamp or fingerprint(href)), []
        if date is None and len(self._maps.dates) > 1:
            raise InputError(
                f"{href} has {len(self._maps.dates)} dates. Give it as the only `path` of a "
                "`raster` layer, which takes them as scenes, or save one date by itself."
            )
        planes = [(one, k) for one in self._maps.variables for k in range(one.sizes.get("band", 1))]
        own = slice(None) if band is None else slice(band, band + 1)
        self._planes, self._names, self._date = planes[own], self._maps.names[own], date or 0
        super().__init__(href)

    @property
    def block_shape(self) -> tuple[int, int]:
        return CHUNK, CHUNK

    def read_window(self, indexes: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        shape = len(indexes), rows.stop - rows.start, columns.stop - columns.start
        out, planes = np.empty(shape, self.dtype), [self._planes[index - 1] for index in indexes]
        for variable in self._maps.variables:  # a chunk may hold all of its bands
            if own := {at: band for at, (one, band) in enumerate(planes) if one is variable}:
                window = {"y": rows, "x": columns}
                values = self._load(variable, date=self._date, band=list(own.values()), **window)
                if self._maps.scale is not None:
                    scale = self._load(self._maps.scale, **window)
                    values = to_values(values, scale, variable.attrs["codebook"])
                out[list(own)] = values
        return out

    def _load(self, variable: xr.Variable, **where: Any) -> np.ndarray:
        part = variable.isel(where, missing_dims="ignore")
        values = through_zarr(self.href, part.load).transpose(..., "y", "x").to_numpy()
        return values.astype(_stored_type(variable), copy=False)

    def _read_header(self) -> Header:
        coded = self._maps.scale is not None
        types = (_stored_type(one) for one, _ in self._planes)
        dtype = np.result_type("f4" if coded else "?", *types)
        bands = {
            index: _declared(index, one, coded=coded)
            for index, (one, _) in enumerate(self._planes, start=1)
        }
        geobox, turn = within_180(self._maps.geobox)
        dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))
        return Header(geobox, dtype, dict(enumerate(self._names, 1)), bands, False, None, turn)


@lru_cache(maxsize=8)
def open_maps(href: str, stamp: str) -> Maps:
    """A file's maps, opened once for each state of its content."""
    dataset = _open(href)
    ours = {"layer", "attribution", "space"} <= set(dataset.attrs) and "values" in dataset
    scale = dataset["scale"].variable if ours and "scale" in dataset else None
    arrays = [dataset["values"]] if ours else maps_in(dataset, href)
    geoboxes = [geobox_of(array, href) for array in arrays]
    axes = [axes_of(array, href) for array in arrays]
    if len(set(geoboxes)) > 1 or len({one.time for one in axes}) > 1:
        raise InputError(
            f"The variables in {href} do not share one grid and the same dates. Save those that "
            "you need in a file of their own."
        )
    dates = pd.DatetimeIndex(dataset[axes[0].time] if axes[0].time else [])
    if dates.hasnans:
        raise InputError(f"{href} has a step in time with no date. Drop it.")
    names = [name for array in arrays for name in _names(array, href, alone=len(arrays) == 1)]
    variables = [_renamed(array, href) for array in arrays]
    return Maps(variables, names, dates, geoboxes[0], scale)


def count_dates(href: str) -> int:
    """The length of a file's time axis, for which no pixel is read."""
    with _open(href) as dataset:
        times = [axes_of(array, href).time for array in maps_in(dataset, href)]
        return max(dataset.sizes.get(time, 0) for time in times)


def maps_in(dataset: xr.Dataset, what: str) -> list[xr.DataArray]:
    """The variables that lie on the map, each with the CRS that the whole may name."""
    placing = [
        name
        for name, one in dataset.data_vars.items()
        if not one.dims and {"spatial_ref", "crs_wkt", "grid_mapping_name"} & set(one.attrs)
    ]
    arrays = list(dataset.set_coords(placing).data_vars.values())
    named = {"crs": dataset.attrs["crs"]} if "crs" in dataset.attrs else {}
    if not (maps := [one.assign_attrs(named | one.attrs) for one in arrays if is_map(one)]):
        raise InputError(f"{what} holds no map: no numbers along `y` and `x` with coordinates.")
    return maps


def scene_items(href: str, outline: Callable[[GeoBox], Any]) -> Iterator[dict[str, Any]]:
    """A STAC item for each date, with an asset for each band, given a function for its outline."""
    stamp = fingerprint(href)
    maps = open_maps(href, stamp)
    if maps.dates.empty:
        raise InputError(f"{href} has no dates. Give it as the `path` of a `raster` layer.")
    shape = outline(within_180(maps.geobox)[0])
    names = [name or f"band_{k}" for k, name in enumerate(maps.names, start=1)]
    if len(set(names)) < len(names):
        raise InputError(f"{href} has several bands of one name. Give each its own.")
    for date, moment in enumerate(maps.dates if not shape.is_empty else ()):
        twins = (maps.dates[:date] == moment).sum()
        yield {
            "type": "Feature",
            "stac_version": "1.0.0",
            "id": moment.isoformat() + (f"-{twins + 1}" if twins else ""),
            "geometry": shape.__geo_interface__,
            "bbox": list(shape.bounds),
            "properties": {"datetime": f"{moment:%Y-%m-%dT%H:%M:%S}Z"},
            "links": [],
            "assets": {
                name: {"href": href, ARRAY: {"stamp": stamp, "date": date, "band": band}}
                for band, name in enumerate(names)
            },
        }


def _open(href: str) -> xr.Dataset:
    """Values stay as they are stored, as they do in any other raster."""
    options: dict[str, Any] = {"chunks": None, "mask_and_scale": False, "decode_timedelta": False}
    try:
        if is_zarr(href):
            if (found := open_zarr(href)) is None:
                raise ReadError(f"There is no Zarr store at {href}. Check the path.")
            store = (
                WithoutPickle(LocalStore(href, read_only=True)) if is_local(href) else found.store
            )
            dataset = attempt(href, lambda: xr.open_zarr(store, consolidated=False, **options))
            # Zarr lists them in any order, and a band's number must mean the same on every worker.
            return dataset[sorted(dataset.data_vars, key=str)]
        # By its path, HDF5 would lock the file against its owner. SciPy maps only a path to memory.
        if read_bytes(href, 0, 3) == b"CDF" and is_local(href):
            return xr.open_dataset(href, engine="scipy", cache=False, **options)
        files, path = file_system(href)
        return attempt(href, lambda: xr.open_dataset(files.open(path), cache=False, **options))
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError) as error:
        reason = str(error).partition(". ")[0]
        raise ReadError(f"Cannot read {href}: {reason}. Save it again with xarray.") from None


def _names(array: xr.DataArray, href: str, *, alone: bool) -> list[str | None]:
    labels = band_labels(array, axes_of(array, href).band)
    name = None if array.name == UNNAMED else str(array.name)
    if len(labels) == 1:
        return [labels[0] or name if alone else name]
    return labels if alone else [f"{name}_{one or k}" for k, one in enumerate(labels, start=1)]


def _renamed(array: xr.DataArray, href: str) -> xr.Variable:
    axes, order = axes_of(array, href), ("date", "band", "y", "x")
    variable = array.variable.copy(deep=False)
    variable.dims = tuple(order[axes.index(dim)] for dim in array.dims)
    return variable


def _stored_type(variable: xr.Variable) -> np.dtype:
    unsigned = variable.dtype.kind == "i" and str(variable.attrs.get("_Unsigned")).lower() == "true"
    return np.dtype(f"u{variable.dtype.itemsize}") if unsigned else variable.dtype


def _declared(index: int, variable: xr.Variable, *, coded: bool) -> Band:
    band = band_from_tags(index, {} if coded else variable.attrs, _stored_type(variable))
    marks_gaps = coded or variable.dtype.kind == "f"  # xarray's floats do so with NaN
    return replace(band, nodata=band.nodata or np.nan) if marks_gaps else band
