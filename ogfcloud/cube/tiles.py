"""A finished cube, the address of one of its tiles, and the pixels that a task reads there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from ogfcloud.cube.layer import Layer
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid, Tile
from ogfcloud.sources.base import Correction, Layout, Patch

ROWS_AT_ONCE = 65_536
EDGE = 3
"""The width in pixels of what a tile's record repeats for its neighbours: the widest halo."""


@dataclass(frozen=True)
class Stack:
    """The same pixels in each of several layers, as a window or as a flat list."""

    layouts: Sequence[Layout]
    patches: Sequence[Patch]

    def select(self, pixels: np.ndarray) -> "Stack":
        """A flat stack of some pixels, given by their positions in row-major order."""
        patches = [
            Patch(
                patch.values.reshape(len(patch.values), -1).take(pixels, axis=1),
                None if patch.scale is None else patch.scale.take(pixels),
            )
            for patch in self.patches
        ]
        return Stack(self.layouts, patches)

    def rows(self, pixels: np.ndarray) -> np.ndarray:
        """Some pixels as (pixel, band) float32 in physical units, stored band by band."""
        ends = np.cumsum([len(layout.bands) for layout in self.layouts])
        bands = np.empty((ends[-1], len(pixels)), np.float32)
        parts = zip(self.layouts, self.select(pixels).patches, np.split(bands, ends), strict=False)
        for layout, patch, part in parts:
            if layout.codebook and patch.scale is not None:
                to_values(patch.values, patch.scale, layout.codebook, out=part)
            else:
                part[:] = patch.values
            if layout.correction:
                gain, offset = np.array(layout.correction, np.float32)[..., None]
                part *= gain
                part += offset
        return bands.T

    def batches(self, pixels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some pixels' positions and `rows`, a bounded number at a time."""
        for start in range(0, len(pixels), ROWS_AT_ONCE):
            batch = pixels[start : start + ROWS_AT_ONCE]
            yield batch, self.rows(batch)


@dataclass(frozen=True)
class WrittenTile:
    """The record of one tile of one layer."""

    valid: np.ndarray
    """A (y, x) mask of the pixels with data, eight to a byte."""
    valid_cells: int
    area_cells: int
    checksum: int
    faults: list[list[str]]
    """Those of its `Patch`."""
    missing: list[str] | None
    """What its `Patch` did not find. None if it had no items to look in."""
    seams: list[list[float]]
    edges: dict[str, np.ndarray]
    """The `values` and any `scale` of the pixels in `edge_mask`. Their shard would cost a
    neighbour two requests, and forty times the bytes."""

    @classmethod
    def of(cls, patch: Patch, area_cells: int, searched: bool, seams: np.ndarray) -> Self:
        """Describe a tile's pixels."""
        valid = patch.valid()
        planes = {"values": patch.values, "scale": patch.scale}
        return cls(
            valid=np.packbits(valid, axis=1),
            valid_cells=valid.sum(),
            area_cells=area_cells,
            checksum=patch.checksum(),
            faults=sorted(map(list, patch.faults)),
            missing=sorted(patch.absent) if searched else None,
            seams=seams.tolist(),
            edges={k: v[..., edge_mask(valid.shape)] for k, v in planes.items() if v is not None},
        )

    def mask(self, width: int) -> np.ndarray:
        """The (y, x) pixels with data."""
        return np.unpackbits(self.valid, axis=1, count=width).view(bool)


def edge_mask(shape: tuple[int, ...]) -> np.ndarray:
    """The pixels of a tile that its neighbours may see."""
    mask = np.ones(shape, bool)
    mask[EDGE:-EDGE, EDGE:-EDGE] = False
    return mask


@dataclass(frozen=True)
class CubeTile:
    """Some layers of one tile. Its cache key changes when their pixels do."""

    geobox: GeoBox
    corner: tuple[int, int]
    """The grid's row and column of its first pixel."""
    layers: tuple[Layer, ...]
    records: dict[str, Ref[WrittenTile]]
    """The tile's record in each layer that shares the mask of missing data."""

    def valid(self, store: Store) -> np.ndarray:
        """A (y, x) mask of the pixels that no layer lacks."""
        records = store.at_once(lambda ref: ref.load(store, "valid"), self.records.values())
        return np.logical_and.reduce([record.mask(self.geobox.width) for record in records])

    def read(self, store: Store) -> Stack:
        """The tile's pixels, unless they are not those which were written.

        Zarr reads a lost file as missing data, and a task of a run that was stopped may still have
        been writing after its successor.
        """
        (top, left), (height, width) = self.corner, self.geobox.shape
        window = slice(top, top + height), slice(left, left + width)

        def checked(layer: Layer) -> Patch:
            patch, record = store.together(
                lambda: layer.read(store, window),
                lambda: self.records[layer.name].load(store, "checksum"),
            )
            if patch.checksum() != record.checksum:
                raise store.damaged(layer.family)
            return patch

        return Stack([layer.layout for layer in self.layers], store.at_once(checked, self.layers))

    def batches(self, store: Store, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """The flat positions and (pixel, band) rows of a mask, a bounded number at a time."""
        if wanted.any():
            yield from self.read(store).batches(np.flatnonzero(wanted))

    def lots(self, mask: np.ndarray) -> np.ndarray:
        """A random uint64 for each pixel of a mask, which is the same for any tiling."""
        rows, columns = np.nonzero(mask)
        return pd.util.hash_array(((rows + self.corner[0]) << 32) + columns + self.corner[1])

    def draw(self, owners: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """A mask of a sample of the pixels that have an owner, each with its owner's chance."""
        drawn = owners >= 0
        drawn[owners >= 0] = self.lots(drawn) / 2.0**64 <= chances[owners[drawn]]
        return drawn


@dataclass(frozen=True)
class Cube:
    """Layers on one grid, with every tile finished."""

    grid: Grid
    layers: dict[str, Layer]
    records: dict[str, dict[Tile, Ref[WrittenTile]]]
    coverage: dict[str, float]
    """For each layer, the share of the area's cells that it has values for."""

    def tile(self, tile: Tile, layers: Iterable[str]) -> CubeTile:
        """The address of some layers in one tile."""
        return CubeTile(
            self.grid.tile_geobox(tile),
            self.grid.corner(tile),
            tuple(self.layers[name] for name in layers),
            {name: records[tile] for name, records in self.records.items()},
        )

    def only(self, layers: Iterable[str]) -> "Cube":
        """Some of the layers, which no longer share their mask with the others."""
        kept = {name: self.layers[name] for name in layers}
        return replace(self, layers=kept, records={name: self.records[name] for name in kept})

    @property
    def corrections(self) -> dict[str, Correction]:
        """Those of the layers that have one."""
        layouts = {name: layer.layout for name, layer in self.layers.items()}
        return {name: layout.correction for name, layout in layouts.items() if layout.correction}

    def corrected(self, corrections: Mapping[str, Correction]) -> "Cube":
        """The same stored layers, of which models see some corrected for drift."""
        layers = {
            name: replace(layer, layout=replace(layer.layout, correction=corrections.get(name)))
            for name, layer in self.layers.items()
        }
        return replace(self, layers=layers)

    def to_xarray(self, store: Store) -> xr.Dataset:
        """A lazy dataset with one variable per layer."""
        arrays = [layer.to_xarray(store, self.grid) for layer in self.layers.values()]
        return xr.merge(arrays, join="exact", compat="override", combine_attrs="override")
