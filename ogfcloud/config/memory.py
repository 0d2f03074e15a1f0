"""Tables and arrays in place of paths. Each is copied to a file, which the usual readers take."""

import re
import shutil
import weakref
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import dask
import dask.array as da
import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from odc.geo.xr import xr_coords

from ogfcloud.errors import InputError
from ogfcloud.io.array_files import UNNAMED, maps_in
from ogfcloud.io.files import fingerprint
from ogfcloud.io.xarrays import CHUNK, axes_of, band_labels, geobox_of, meaning_of

_BLOCKS_AT_ONCE = 4
_SHAPES = ("area", "forest", "zones")
_MEANING = (
    *("missing_value", "nodata", "valid_range", "valid_min", "valid_max"),
    *("scale_factor", "add_offset", "units", "flag_values"),
)


class Copy:
    """A table or an array as a file, which goes when the last study that holds this does."""

    def __init__(self, file: Path) -> None:
        self.file = file
        weakref.finalize(self, shutil.rmtree, file.parent, ignore_errors=True)


_copies: weakref.WeakValueDictionary[Path, Copy] = weakref.WeakValueDictionary()


def with_files(value: Any, copies: list[Copy], keys: tuple[Any, ...] = ()) -> Any:
    """Some settings, with a path in place of each table and array. It adds to `copies`."""
    if isinstance(value, xr.DataArray | xr.Dataset | pd.DataFrame | gpd.GeoSeries):
        if keys[0] in _SHAPES and isinstance(value, xr.DataArray | xr.Dataset):
            raise InputError(
                f"{keys[0]}: give a GeoDataFrame, not an array. A mask of the ground to map goes "
                "under `layers`, with its name as `forest`."
            )
        copies.append(_keep(value, keys))
        path = str(copies[-1].file)
        return {"source": "raster", "path": path} if keys[:-1] == ("layers",) else path
    if isinstance(value, Mapping) and keys != ("models",):
        return {key: with_files(one, copies, (*keys, key)) for key, one in value.items()}
    if isinstance(value, list | tuple) and keys != ("models",):
        return [with_files(one, copies, (*keys, k)) for k, one in enumerate(value, start=1)]
    return value


def is_copy(path: str) -> bool:
    """Whether `with_files` wrote it."""
    return (
        _folder.cache_info().currsize > 0 and Path(_folder().name).resolve() in Path(path).parents
    )


@cache
def _folder() -> TemporaryDirectory:
    """It goes when the process ends."""
    return TemporaryDirectory(prefix="ogfcloud-")


def _keep(value: Any, keys: tuple[Any, ...]) -> Copy:
    """Name the file after its key, and its folder after its content, so that none is kept twice."""
    words = (str(key) for key in keys if key not in ("layers", "path", "catalog"))
    draft = Path(mkdtemp(dir=_folder().name))
    stem = draft / (re.sub(r"[^\w-]", "_", "-".join(words)) or "input")
    try:
        if isinstance(value, xr.DataArray | xr.Dataset):
            _write_maps(value, file := stem.with_suffix(".zarr"), ".".join(map(str, keys)))
        elif isinstance(value, gpd.GeoSeries) or getattr(value, "active_geometry_name", None):
            _plain(value).to_parquet(file := stem.with_suffix(".parquet"), index=False)
        else:
            _with_index(value).to_csv(file := stem.with_suffix(".csv"), index=False)
        kept = draft.parent / f"{fingerprint(str(file))[:32]}-{stem.name}" / file.name
        if (copy := _copies.get(kept)) is None:
            kept.parent.mkdir(exist_ok=True)
            copy = _copies[kept] = Copy(file.rename(kept))
    except OSError as error:
        raise InputError(
            f"Cannot copy {stem.name} to {draft.parent}: {error}. Set TMPDIR to a disk with room, "
            "or save it yourself and give its path."
        ) from None
    finally:
        shutil.rmtree(draft)
    return copy


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    named = [name for name in frame.index.names if name and name not in frame]
    return (frame.reset_index(named) if named else frame).rename(columns=str)


def _plain(shapes: gpd.GeoDataFrame | gpd.GeoSeries) -> gpd.GeoDataFrame:
    """One column of shapes, and others of the types that a file would give."""
    frame = shapes if isinstance(shapes, gpd.GeoDataFrame) else gpd.GeoDataFrame(geometry=shapes)
    columns = {}
    for name, column in _with_index(pd.DataFrame(frame)).reset_index(drop=True).items():
        if column.dtype.name in ("category", "object"):
            values = column.astype(object).convert_dtypes()
            columns[name] = values.astype("string") if values.dtype == object else values
        elif column.dtype.name != "geometry":
            columns[name] = column
    return gpd.GeoDataFrame(columns, geometry=frame.geometry.array)


def _write_maps(value: xr.DataArray | xr.Dataset, file: Path, key: str) -> None:
    """The same values give the same bytes, whatever their chunks. Only this process writes them."""
    if isinstance(value, xr.DataArray):
        axes_of(value, key)
        value = value.to_dataset(name=UNNAMED if value.name is None else str(value.name))
    arrays = {array.name: _ordered(array, key) for array in maps_in(value, key)}
    blanks = {
        name: one.copy(data=da.empty(one.shape, dtype=one.dtype)) for name, one in arrays.items()
    }
    encoding = {name: {"chunks": _chunks(one)} for name, one in arrays.items()}
    options: dict[str, Any] = {"consolidated": False, "safe_chunks": False, "zarr_format": 3}
    xr.Dataset(blanks).to_zarr(file, compute=False, encoding=encoding, **options)
    for name, array in arrays.items():
        target, lazy = zarr.open_array(file, path=str(name), mode="r+"), array.chunks is not None
        if not lazy:
            target[...] = array.to_numpy()
            continue
        blocks = array.data.rechunk("auto")
        pairs = list(
            zip(da.core.slices_from_chunks(blocks.chunks), blocks.to_delayed().flat, strict=True)
        )
        for start in range(0, len(pairs), _BLOCKS_AT_ONCE):
            windows, parts = zip(*pairs[start : start + _BLOCKS_AT_ONCE], strict=True)
            for window, part in zip(windows, dask.compute(*parts), strict=True):
                target[window] = part


def _ordered(array: xr.DataArray, key: str) -> xr.DataArray:
    """An array as (time, band, y, x), with nothing but what places it and tells its values."""
    axes, geobox = axes_of(array, key), geobox_of(array, key)
    coords: dict[Any, Any] = dict(xr_coords(geobox, dims=("y", "x")))
    names = ("time", f"{array.name}_band", "y", "x")
    if axes.time:
        coords["time"] = pd.to_datetime(array[axes.time].to_numpy(), utc=True).tz_localize(None)
    if all(labels := band_labels(array, axes.band)):
        coords[names[1]] = np.array(labels, object)
    told = meaning_of(array)
    told = {"nodata": told.get("_FillValue")} | told
    told = {
        name: np.asarray(told[name]).tolist() for name in _MEANING if told.get(name) is not None
    }
    values = array.variable.transpose(*(dim for dim in axes if dim)).data
    dims = [name for name, dim in zip(names, axes, strict=True) if dim]
    values = values.astype("uint8") if values.dtype == bool else values
    return xr.DataArray(values, coords, dims, attrs=told | {"grid_mapping": "spatial_ref"})


def _chunks(array: xr.DataArray) -> tuple[int, ...]:
    """Scenes are read band by band, and other maps with all of their bands."""
    *others, height, width = array.shape
    if "time" in array.dims:
        return *[1] * len(others), min(height, CHUNK), min(width, CHUNK)
    return *others, min(height, CHUNK // 2), min(width, CHUNK // 2)
