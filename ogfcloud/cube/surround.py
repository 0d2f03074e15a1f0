"""The pixel table with the ground around it: as columns of context, or as patches made by index."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.ndimage import maximum_filter

from ogfcloud.cube.halo import HaloTile, Surroundings, make_windows
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.table import Pieces, Pixels, PixelTable, join_layer, load_index, load_layer
from ogfcloud.cube.tiles import Stack
from ogfcloud.engine.records import Ref, kept_in_memory
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.features.context import Holds, LayerContext, learn_context
from ogfcloud.models.cnn import Windows
from ogfcloud.sources.base import Layout, Patch

_LEARNING_ROWS = 50_000


@dataclass(frozen=True)
class Around:
    """What was extracted of the ground around the pixels of a study's tables."""

    rims: dict[int, Pieces] = field(default_factory=dict)
    """For each halo of a model that takes patches, the records that `extract_rim` wrote."""
    context: dict[str, LayerContext] = field(default_factory=dict)
    """By layer."""
    columns: Pieces = ()
    """The records that `extract_context` wrote."""

    def widen(self, table: PixelTable, halo: int) -> PixelTable:
        """A table with the patches that a model with this halo takes, or else with its context."""
        if halo:
            return PatchTable(**vars(table), halo=halo, rims=self.rims[halo])
        sees = Surroundings.of(0, [layer.name for layer in table.layers], self.context)
        return ContextTable(**vars(table), sees=sees, around=self.columns) if sees.halo else table


@dataclass(frozen=True, kw_only=True)
class ContextTable(PixelTable):
    """The address of a table, and of its rows' context."""

    sees: Surroundings
    around: Pieces

    @property
    def features(self) -> list[str]:
        return self.bands + [name for layer in self._context for name in layer.bands]

    @property
    def surroundings(self) -> Surroundings:
        return self.sees

    def by_band(self, importance: np.ndarray) -> np.ndarray:
        shares = [
            context.shares if context else np.empty((0, len(layer.bands)))
            for layer, context in zip(self.layers, self.sees.context, strict=True)
        ]
        own, of_context = np.split(importance, [len(self.bands)])
        return own + of_context @ block_diag(*shares)

    def take(self, store: Store, rows: np.ndarray) -> np.ndarray:
        """Some rows' bands and context."""
        own, context = self.stack(store), self._context
        more = [load_layer(store, self.pieces, self.seed, one, self.around) for one in context]
        layouts = [*own.layouts, *(layer.layout for layer in context)]
        return Stack(layouts, [*own.patches, *more]).rows(rows)

    @property
    def _context(self) -> list[Layer]:
        """The columns of each layer that has context, described as a layer."""
        return [
            Layer(layer.name, "", Layout(tuple(context.columns)))
            for layer, context in zip(self.layers, self.sees.context, strict=True)
            if context
        ]


@dataclass(frozen=True, kw_only=True)
class PatchTable(PixelTable):
    """The address of a table, and of the other pixels that its rows' patches cover."""

    halo: int
    rims: Pieces

    @property
    def surroundings(self) -> Surroundings:
        return Surroundings(self.halo)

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
def learn_layer_context(store: Store, table: PixelTable, holds: Holds) -> dict[str, Any]:
    """The context of a table's one layer, or an empty dict. A table knows no labels."""
    index, (layer,) = table.index(store), table.layers
    everywhere = np.ones(len(index.counts), bool)
    rows, _ = index.sample(everywhere, -(-_LEARNING_ROWS // len(everywhere)))
    # `table.take` would keep the whole layer in memory, beside the study's copy in another order.
    in_sample = np.full(index.counts.sum(), -1)
    in_sample[rows] = np.arange(len(rows))
    sample = join_layer(store, table.pieces, [in_sample[to] for to in index.places], layer)
    values = Stack([layer.layout], [sample]).rows(np.arange(len(rows)))
    context = learn_context(holds, layer.layout.bands, values)
    return context.model_dump(mode="json") if context else {}


@task
def extract_context(store: Store, tile: HaloTile, piece: Ref[Pixels]) -> Pixels:
    """The context of a piece's pixels, in place of each layer's bands."""
    origin, own = _cells_of(store, tile, piece)
    inner = own[tile.halo : -tile.halo, tile.halo : -tile.halo]
    context = tile.surroundings.context_of(tile.read_around(store)[0], inner)
    return Pixels.of(tile.layers, context, own, origin, np.full(own.shape, -1, np.int8))


@task
def extract_rim(store: Store, tile: HaloTile, piece: Ref[Pixels]) -> Pixels:
    """The pixels with data that lie within the halo of a piece, and not in it."""
    (stack, valid), (origin, own) = tile.read_around(store), _cells_of(store, tile, piece)
    rim = maximum_filter(own, 2 * tile.halo + 1) & valid & ~own
    return Pixels.of(tile.layers, stack, rim, origin, np.full(rim.shape, -1, np.int8))


def _cells_of(store: Store, tile: HaloTile, piece: Ref[Pixels]) -> tuple[np.ndarray, np.ndarray]:
    """The first cell of a tile with its halo, and a mask of a piece's pixels there."""
    origin = np.subtract(tile.corner, tile.halo)
    own = np.zeros(np.add(tile.geobox.shape, 2 * tile.halo), bool)
    own[*(piece.load(store, "cells").cells - origin[:, None])] = True
    return origin, own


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
    parts += store.at_once(lambda rim: rim.load(store, "cells").cells, rims)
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
