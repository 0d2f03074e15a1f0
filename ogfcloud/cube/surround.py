"""The pixel table with the ground around it, from which patches are made by index."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter

from ogfcloud.cube.halo import HaloTile, make_windows
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.table import Pieces, Pixels, PixelTable, join_layer, load_index
from ogfcloud.cube.tiles import Stack
from ogfcloud.engine.records import Ref, kept_in_memory
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.models.cnn import Windows
from ogfcloud.sources.base import Patch


@dataclass(frozen=True, kw_only=True)
class SurroundedTable(PixelTable):
    """The address of a table, and of the other pixels that its rows' patches cover."""

    halo: int
    rims: Pieces
    """The records that `extract_rim` wrote."""

    def take(self, store: Store, rows: np.ndarray) -> Windows:
        """The patch around each of some rows."""
        stack, lookup = self.stack(store), _lookup(store, *self._address)
        rim = [_load_rim(store, *self._address, layer) for layer in self.layers]
        patches = lookup.around(self.index(store).cells[:, rows], self.halo)
        return make_windows([stack, Stack(stack.layouts, rim)], patches)

    @property
    def _address(self) -> tuple[Pieces, int, Pieces]:
        return self.pieces, self.seed, self.rims


@task
def extract_rim(store: Store, tile: HaloTile, piece: Ref[Pixels]) -> Pixels:
    """The pixels with data that lie within the halo of a piece, and not in it."""
    stack, valid = tile.read_around(store)
    origin = np.subtract(tile.corner, tile.halo)
    own = np.zeros_like(valid)
    own[*(piece.load(store, "cells").cells - origin[:, None])] = True
    rim = maximum_filter(own, 2 * tile.halo + 1) & valid & ~own
    return Pixels.of(tile.layers, stack, rim, origin, np.full(rim.shape, -1, np.int8))


@dataclass(frozen=True)
class _Lookup:
    """Finds a cell among the table's rows, which the rim's pixels follow."""

    keys: np.ndarray
    """Of every cell, in order."""
    pixels: np.ndarray
    """For each key."""
    places: list[np.ndarray]
    """For each rim record, where its pixels go in the rim; -1 for one that is held elsewhere."""

    def around(self, cells: np.ndarray, halo: int) -> np.ndarray:
        """The (cell, y, x) pixels around some cells, with -1 where there are none."""
        centres, order = np.unique(_keys(cells), return_inverse=True)  # sorted keys search faster
        steps = np.indices((2 * halo + 1,) * 2) - halo
        found = np.empty((steps[0].size, len(centres)), np.int32)
        for step, pixels in zip(_keys(steps).ravel(), found, strict=True):
            at = np.searchsorted(self.keys, centres + step).clip(max=len(self.keys) - 1)
            pixels[:] = np.where(self.keys[at] == centres + step, self.pixels[at], -1)
        return found.T[order].reshape(-1, *steps[0].shape)


def _keys(cells: np.ndarray) -> np.ndarray:
    return (cells[0].astype(np.int64) << 32) + cells[1]


@kept_in_memory(3)
def _lookup(store: Store, pieces: Pieces, seed: int, rims: Pieces) -> _Lookup:
    parts = [load_index(store, pieces, seed).cells]
    parts += [rim.load(store, "cells").cells for rim in rims]
    ends = np.cumsum([part.shape[1] for part in parts])
    # Rims reach into other tiles. Only the first copy of a cell is kept, and the table is first.
    keys, first = np.unique(_keys(np.hstack(parts)), return_index=True)
    pixels = np.full(ends[-1], -1, np.int32)
    pixels[np.sort(first)] = np.arange(len(first))
    places = np.where(pixels < 0, -1, pixels - ends[0])
    return _Lookup(keys, pixels[first], np.split(places, ends[:-1])[1:])


@kept_in_memory(32)
def _load_rim(store: Store, pieces: Pieces, seed: int, rims: Pieces, layer: Layer) -> Patch:
    return join_layer(store, rims, _lookup(store, pieces, seed, rims).places, layer)
