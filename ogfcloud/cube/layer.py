"""One layer on one grid, as a Zarr group that xarray opens, with a shard per tile."""

import posixpath
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from odc.geo.xr import xr_coords
from zarr.codecs import BloscCodec
from zarr.core.buffer import Buffer
from zarr.storage import MemoryStore, StorePath, WrapperStore

from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import DamagedError, Store
from ogfcloud.errors import ReadError
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.arrays import WithoutPickle
from ogfcloud.io.warp import Window, spans
from ogfcloud.sources.base import Layout, Patch

_ONE_AT_A_TIME = threading.Lock()  # the filters of warnings are the whole process's
_CHUNK = 128
_ROOT = "zarr.json"
_MISSING_CODE = -128
"""Stands in missing pixels, for other readers. Ours go by `scale`, so it may be a value too."""
_DECODING = (
    "These are int8 codes. Open them with mask_and_scale=False: the physical value is "
    "codebook[code + 128] * scale, where the variable scale is NaN for a missing pixel. "
    "If there is a scale_factor, that is also the CF-decoded value times scale."
)


@dataclass(frozen=True)
class Layer:
    """The address of a stored layer. Its folder's name follows from its content, which stays."""

    name: str
    folder: str
    layout: Layout

    @property
    def bands(self) -> list[str]:
        """Band names that are unique in the study."""
        return [f"{self.name}:{band}" for band in self.layout.bands]

    @property
    def family(self) -> str:
        """The folder of all its versions, which differ in their items and share equal tiles."""
        return posixpath.dirname(self.folder)

    @property
    def cache_key(self) -> list[object]:
        """Without the version: work on a tile follows that tile's record."""
        return [self.name, self.family, self.layout]

    @property
    def manifest(self) -> str:
        """The file that is written last, when every tile is finished."""
        return f"{self.folder}/complete.json"

    def create(self, store: Store, grid: Grid) -> None:
        """Write the Zarr metadata and the coordinates, unless they are there."""
        if store.exists(f"{self._group}/{_ROOT}"):
            return
        files: dict[str, Buffer] = {}
        dataset = self._dataset(grid)
        with (
            _ONE_AT_A_TIME,
            warnings.catch_warnings(),
        ):  # xarray warns of a group that is not consolidated
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            dataset.to_zarr(MemoryStore(files), compute=False, safe_chunks=False, zarr_format=3)
        content = {f"{self._group}/{name}": file.to_bytes() for name, file in files.items()}
        root = content.pop(f"{self._group}/{_ROOT}")
        store.at_once(lambda path: store.write(path, content[path]), content)
        store.write(f"{self._group}/{_ROOT}", root)
        _open.cache_clear()

    def write(self, store: Store, window: Window, patch: Patch) -> None:
        """Replace one tile, with one request for each array."""
        planes = dict(vars(patch))
        if self.layout.codebook and not (valid := patch.valid()).all():
            planes["values"] = np.where(valid, patch.values, np.int8(_MISSING_CODE))
        with self._intact(store):
            arrays = _open(store, self._group, "r+")

        def write_plane(name: str) -> None:
            arrays[name][..., *window] = planes[name]

        store.at_once(write_plane, arrays)

    def read(self, store: Store, window: Window) -> Patch:
        """The predictors of a window, in their stored type."""
        with self._intact(store):
            arrays = _open(store, self._group, "r")
            names = ["values", "scale"] if self.layout.codebook else ["values"]
            values, *scale = store.at_once(lambda name: _read(arrays[name], window), names)
            return Patch(values, scale[0] if scale else None)

    def shards(self, tile: Tile) -> list[str]:
        """A tile's files below `folder`. It has data if it has the last; Zarr skips empty ones."""
        arrays = ["quality/c/0", "values/c/0", *["scale/c"] * bool(self.layout.codebook)]
        return [f"layer.zarr/{array}/{tile[0]}/{tile[1]}" for array in arrays]

    def read_manifest(self, store: Store) -> dict[str, Any] | None:
        """Its manifest, or None if it is not finished."""
        try:
            return store.read_json(self.manifest)
        except DamagedError:
            return None

    @contextmanager
    def _intact(self, store: Store) -> Iterator[None]:
        """Zarr and its codecs have no error of their own for a file that is cut short."""
        try:
            yield
        except (ValueError, RuntimeError, IndexError):
            raise store.damaged(self.family) from None

    def to_xarray(self, store: Store, grid: Grid) -> xr.DataArray:
        """A lazy array in physical units, with the quality planes as coordinates."""
        manifest, address = self.read_manifest(store), store.url(self._group)
        if manifest is None:
            raise ReadError(
                f"Layer {self.name!r} is only partly built. Run the study to finish it."
            )
        with self._intact(store):
            files = WithoutPickle(_open(store, self._group, "r")["values"].store)
            stored = xr.open_zarr(files, chunks=None, mask_and_scale=False, zarr_format=3)
        stored = stored.chunk(y=grid.tile_size, x=grid.tile_size, token=digest(address))
        band, values = f"{self.name}_band", stored["values"].data
        coords = {**xr_coords(grid.geobox), band: list(self.layout.bands)}
        for name in self.layout.quality:
            coords[f"{self.name}_{name}"] = stored["quality"].sel(plane=name).variable
        if codebook := self.layout.codebook:
            scale = stored["scale"].data
            values = da.map_blocks(to_values, values, scale, codebook, dtype="float32")
        attributes = {"attribution": self.layout.attribution, "grid_mapping": "spatial_ref"}
        attributes |= {"space": self.layout.space} if self.layout.space else {}
        array = xr.DataArray(values, coords, (band, "y", "x"), self.name, attributes)
        array.encoding["source"] = address
        return array

    @property
    def _group(self) -> str:
        return f"{self.folder}/layer.zarr"

    def _dataset(self, grid: Grid) -> xr.Dataset:
        """The group as xarray is to see it, with arrays that are never computed."""
        layout = self.layout
        coords = {**xr_coords(grid.geobox), "band": np.array(layout.bands, object)}
        arrays = {"values": _empty(grid, {"band": len(layout.bands)}, coded=bool(layout.codebook))}
        if layout.codebook:
            arrays["values"].attrs |= _decoding(layout.codebook)
            arrays["scale"] = _empty(grid, {})
        if layout.quality:
            arrays["quality"] = _empty(grid, {"plane": len(layout.quality)})
            coords["plane"] = np.array(layout.quality, object)
        about = {"layer": self.name, "attribution": layout.attribution, "space": layout.space}
        return xr.Dataset(arrays, coords, about)


def _empty(grid: Grid, planes: dict[str, int], *, coded: bool = False) -> xr.Variable:
    depth, chunk = planes.values(), _CHUNK if grid.tile_size % _CHUNK == 0 else grid.tile_size
    encoding = {
        "chunks": (*depth, chunk, chunk),
        # A shard is a tile, and a tile is a task, so no two writers meet in one file.
        "shards": (*depth, grid.tile_size, grid.tile_size),
        "compressors": BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
        "fill_value": _MISSING_CODE if coded else np.nan,
    }
    values = da.empty((*depth, *grid.geobox.shape), dtype="int8" if coded else "float32", chunks=-1)
    return xr.Variable((*planes, "y", "x"), values, {"grid_mapping": "spatial_ref"}, encoding)


def _decoding(codebook: tuple[float, ...]) -> dict[str, Any]:
    """The attributes of int8 codes. Those of CF can express only an evenly spaced codebook."""
    attributes = {"_FillValue": _MISSING_CODE, "codebook": codebook, "comment": _DECODING}
    step = (codebook[-1] - codebook[0]) / 255
    if np.allclose(np.diff(codebook), step, atol=0):
        attributes |= {"scale_factor": step, "add_offset": codebook[128]}
    return attributes


class _WriteOnly(WrapperStore):
    """Keeps zarr from fetching a shard that it is about to replace whole."""

    async def get(self, *_: Any, **__: Any) -> None:
        return None


@lru_cache(maxsize=256)
def _open(store: Store, group: str, mode: Literal["r", "r+"]) -> dict[str, zarr.Array]:
    """A group's arrays of pixels, for one request in each process."""
    address, arrays = store.url(group), {}
    root = zarr.open_group(address, mode=mode, zarr_format=3, storage_options=store.options)
    files = root.store if mode == "r" else _WriteOnly(root.store)
    for name, array in root.arrays():
        if array.shards:
            arrays[name] = zarr.Array.from_dict(StorePath(files, name), array.metadata.to_dict())
    return arrays


def _read(array: zarr.Array, window: Window) -> np.ndarray:
    """Zarr fetches a shard at once only if all of it is wanted, so edge tiles are read padded."""
    side, sizes = (array.shards or ())[-1], np.array(array.shape[-2:])
    start, stop = np.minimum([[part.start, part.stop] for part in window], sizes[:, None]).T
    ends = np.where(stop == sizes, -(-sizes // side) * side, stop)
    shape = (*array.shape[:-2], *np.maximum(sizes, ends).tolist())
    padded = zarr.Array.from_dict(array.store_path, array.metadata.to_dict() | {"shape": shape})
    pixels = np.asarray(padded[..., *spans(start, ends)])
    return np.ascontiguousarray(pixels[..., *spans(start - start, stop - start)])
