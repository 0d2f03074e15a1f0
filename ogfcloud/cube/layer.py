"""One layer on one grid, as a Zarr group with a shard per tile."""

import re
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from odc.geo.xr import xr_coords
from zarr.codecs import BloscCodec

from ogfcloud.engine.keys import CACHE_FORMAT
from ogfcloud.engine.store import Store
from ogfcloud.errors import ReadError
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.warp import Window
from ogfcloud.sources.base import Layout, Patch

_CHUNK = 128


@dataclass(frozen=True)
class Layer:
    """The address of a stored layer."""

    name: str
    folder: str
    layout: Layout

    @property
    def bands(self) -> list[str]:
        """Band names that are unique in the study."""
        return [f"{self.name}:{band}" for band in self.layout.bands]

    @property
    def records(self) -> str:
        """The folder with a record for each finished tile."""
        return f"{self.folder}/tiles"

    @property
    def mark(self) -> str:
        """The file that is written last, when every tile is finished."""
        return f"{self.folder}/complete.json"

    def create(self, store: Store, grid: Grid) -> None:
        """Write the Zarr metadata, unless it is there."""
        if store.exists(f"{self.folder}/layer.zarr/zarr.json"):
            return
        chunk = _CHUNK if grid.tile_size % _CHUNK == 0 else grid.tile_size
        for name, (planes, dtype) in self._arrays().items():
            zarr.create_array(
                self._url(store, name),
                shape=(planes, *grid.geobox.shape),
                dtype=dtype,
                chunks=(planes, chunk, chunk),
                # A shard is a tile, and a tile is a task, so no two writers meet in one file.
                shards=(planes, grid.tile_size, grid.tile_size),
                compressors=BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
                fill_value=0 if dtype == "int8" else np.nan,
                dimension_names=(f"{name}_plane", "y", "x"),
                overwrite=True,
                storage_options=store.options,
            )
        attributes = {
            "format": CACHE_FORMAT,
            "proj:code": grid.crs,
            "spatial:transform": grid.geobox.transform[:6],
            **vars(self.layout),
        }
        group = store.url(f"{self.folder}/layer.zarr")
        zarr.open_group(group, mode="a", attributes=attributes, storage_options=store.options)

    def write(self, store: Store, window: Window, patch: Patch) -> None:
        """Replace one tile."""
        for name in self._arrays():
            planes, array = getattr(patch, name), self._open(store, name, "r+")
            array[:, *window] = planes.reshape(-1, *planes.shape[-2:])

    def read(self, store: Store, window: Window) -> Patch:
        """The predictors of a window, in their stored type."""
        scale = self._read(store, "scale", window)[0] if self.layout.codebook else None
        return Patch(self._read(store, "values", window), scale)

    def stored_tiles(self, store: Store) -> set[Tile]:
        """The tiles that have a shard. Zarr writes none for a tile with no data."""
        array = "scale" if self.layout.codebook else "values"
        names = store.files(f"{self.folder}/layer.zarr/{array}/c/0")
        places = (re.fullmatch(r"(\d+)/(\d+)", name) for name in names)
        return {(int(place[1]), int(place[2])) for place in places if place}

    def to_xarray(self, store: Store, grid: Grid) -> xr.DataArray:
        """A lazy array in physical units, with the quality planes as coordinates."""
        if not store.exists(self.mark):
            raise ReadError(
                f"Layer {self.name!r} is only partly built. Run the study to finish it."
            )
        band = f"{self.name}_band"
        coords = {**xr_coords(grid.geobox), band: list(self.layout.bands)}
        if self.layout.quality:
            planes = self._lazy(store, grid, "quality")
            for name, plane in zip(self.layout.quality, planes, strict=True):
                coords[f"{self.name}_{name}"] = (("y", "x"), plane)
        values = self._lazy(store, grid, "values")
        if self.layout.codebook:
            scale = self._lazy(store, grid, "scale")[0]
            values = da.map_blocks(to_values, values, scale, self.layout.codebook, dtype="float32")
        attributes = {"attribution": self.layout.attribution, "grid_mapping": "spatial_ref"}
        return xr.DataArray(values, coords, (band, "y", "x"), self.name, attributes)

    def _arrays(self) -> dict[str, tuple[int, str]]:
        layout = self.layout
        arrays = {
            "values": (len(layout.bands), "int8" if layout.codebook else "float32"),
            "scale": (1 if layout.codebook else 0, "float32"),
            "quality": (len(layout.quality), "float32"),
        }
        return {name: form for name, form in arrays.items() if form[0]}

    def _url(self, store: Store, array: str) -> str:
        return store.url(f"{self.folder}/layer.zarr/{array}")

    def _open(self, store: Store, array: str, mode: str) -> zarr.Array:
        return zarr.open_array(self._url(store, array), mode=mode, storage_options=store.options)

    def _read(self, store: Store, array: str, window: Window) -> np.ndarray:
        return np.asarray(self._open(store, array, "r")[:, *window])

    def _lazy(self, store: Store, grid: Grid, array: str) -> da.Array:
        stored = self._open(store, array, "r")
        return da.from_array(stored, chunks=(-1, grid.tile_size, grid.tile_size), name=False)
