"""A finished cube, and the address of one of its tiles that a task can read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from ogfcloud.cube.layer import Layer
from ogfcloud.cube.stack import Stack
from ogfcloud.engine.records import load
from ogfcloud.engine.store import Store
from ogfcloud.errors import ReadError
from ogfcloud.grid import Grid, Tile
from ogfcloud.sources.base import Patch


@dataclass(frozen=True)
class CubeTile:
    """Some layers of one tile. Its cache key changes when their pixels do."""

    geobox: GeoBox
    corner: tuple[int, int]
    """The grid's row and column of its first pixel."""
    layers: tuple[Layer, ...]
    records: dict[str, str]
    """The tile's record in each layer that shares the mask of missing data."""

    def valid(self, store: Store) -> np.ndarray:
        """A (y, x) mask of the pixels that no layer lacks."""
        return np.logical_and.reduce([self._valid_in(store, name) for name in self.records])

    def read(self, store: Store) -> Stack:
        """The tile's pixels."""
        (top, left), (height, width) = self.corner, self.geobox.shape
        window = slice(top, top + height), slice(left, left + width)
        patches = [layer.read(store, window) for layer in self.layers]
        for layer, patch in zip(self.layers, patches, strict=True):
            self.check(store, layer, patch)
        return Stack([layer.layout for layer in self.layers], patches)

    def batches(self, store: Store, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """The flat positions and (pixel, band) rows of a mask, a bounded number at a time."""
        if wanted.any():
            yield from self.read(store).batches(np.flatnonzero(wanted))

    def check(self, store: Store, layer: Layer, patch: Patch, *, complete: bool = True) -> None:
        """Refuse pixels that are not those which were written.

        Zarr reads a lost file as missing data, and a task of a run that was stopped may still have
        been writing after its successor.
        """
        written = load(store, self.records[layer.name], "checksum")["checksum"]
        if not complete or patch.checksum() != written:
            folder = store.url(layer.folder)
            raise ReadError(f"{folder} is damaged. Delete that folder and run again.")

    def _valid_in(self, store: Store, layer: str) -> np.ndarray:
        bits = load(store, self.records[layer], "valid")["valid"]
        return np.unpackbits(bits, axis=1, count=self.geobox.width).view(bool)


@dataclass(frozen=True)
class Cube:
    """Layers on one grid, with every tile finished."""

    grid: Grid
    layers: dict[str, Layer]
    records: dict[str, dict[Tile, str]]
    """For each layer, the address of each tile's record."""
    coverage: dict[str, float]
    """For each layer, the share of the area's cells that it has values for."""

    def tile(self, tile: Tile, layers: Iterable[str]) -> CubeTile:
        """The address of some layers in one tile."""
        rows, columns = self.grid.window(tile)
        return CubeTile(
            self.grid.tile_geobox(tile),
            (rows.start, columns.start),
            tuple(self.layers[name] for name in layers),
            {name: records[tile] for name, records in self.records.items()},
        )

    def only(self, layers: Iterable[str]) -> "Cube":
        """Some of the layers, which no longer share their mask with the others."""
        kept = {name: self.layers[name] for name in layers}
        return replace(self, layers=kept, records={name: self.records[name] for name in kept})

    def to_xarray(self, store: Store) -> xr.Dataset:
        """A lazy dataset with one variable per layer."""
        arrays = [layer.to_xarray(store, self.grid) for layer in self.layers.values()]
        return xr.merge(arrays, join="exact", compat="override", combine_attrs="override")
