"""Tiles with a rim of their neighbours' pixels, for models that look around each pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ogfcloud.cube.layer import Layer
from ogfcloud.cube.tiles import Cube, CubeTile, Stack
from ogfcloud.engine.store import Store
from ogfcloud.grid import Tile
from ogfcloud.io.warp import Window, spans
from ogfcloud.models.cnn import CompactPixels, Windows
from ogfcloud.sources.base import Patch

BLOCK = 64
"""A map is scored in squares of this side, which bounds memory and skips empty ground."""
_BLOCKS_AT_ONCE = 16


@dataclass(frozen=True)
class HaloTile(CubeTile):
    """A tile that can read past its edges. Its cache key also changes when a neighbour does."""

    halo: int
    neighbours: tuple[CubeTile, ...]

    def read_around(self, store: Store) -> tuple[Stack, np.ndarray]:
        """The pixels of the tile and its halo, and a (y, x) mask of those that no layer lacks."""
        valid = np.zeros(np.add(self.geobox.shape, 2 * self.halo), bool)
        for tile in (self, *self.neighbours):
            ours, theirs = self._overlap(tile)
            valid[ours] = tile.valid(store)[theirs]
        patches = [self._read_layer(store, layer, valid) for layer in self.layers]
        return Stack([layer.layout for layer in self.layers], patches), valid

    def batches(self, store: Store, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Windows]]:
        """The flat positions of a mask of the tile, and the windows from which they are scored."""
        if wanted.any():
            yield from dense_batches(*self.read_around(store), wanted)

    def _overlap(self, tile: CubeTile) -> tuple[Window, Window]:
        """The cells that a tile shares with this one and its halo, as each counts them."""
        offset = np.subtract(tile.corner, self.corner) + self.halo
        start = np.maximum(offset, 0)
        stop = np.minimum(
            offset + tuple(tile.geobox.shape), np.add(self.geobox.shape, 2 * self.halo)
        )
        return spans(start, stop), spans(start - offset, stop - offset)

    def _read_layer(self, store: Store, layer: Layer, valid: np.ndarray) -> Patch:
        origin = np.subtract(self.corner, self.halo)
        start = np.maximum(origin, 0)
        stored = layer.read(store, spans(start, origin + valid.shape))
        there = spans(start - origin, start - origin + stored.values.shape[1:])
        patch = layer.layout.blank((len(valid), valid.shape[1]))
        patch.values[:, *there] = stored.values
        if patch.scale is not None:
            patch.scale[there] = stored.scale
        inner = patch.crop(*self._overlap(self)[0])
        # Checking the neighbours' sums would read nine tiles, but a lost file shows in the mask.
        self.check(store, layer, inner, complete=bool(patch.valid()[valid].all()))
        return patch


def with_halo(cube: Cube, tile: Tile, layers: tuple[str, ...], halo: int) -> HaloTile:
    """The address of some layers in one tile, for a model with this halo."""
    own = cube.tile(tile, layers)
    around = product(*(range(place - 1, place + 2) for place in tile))
    built = cube.records[layers[0]]
    neighbours = tuple(cube.tile(one, ()) for one in around if one != tile and one in built)
    return HaloTile(own.geobox, own.corner, own.layers, own.records, halo, neighbours)


def dense_batches(
    stack: Stack, valid: np.ndarray, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, Windows]]:
    """Cut an image into the blocks that hold wanted pixels, a bounded number at a time.

    `stack` and its mask `valid` are larger than the mask `wanted` by the halo on each side. The
    positions that come with each batch are flat ones in `wanted`.
    """
    side = BLOCK + len(valid) - len(wanted)
    filling = [(0, -length % BLOCK) for length in wanted.shape]

    def blocks(mask: np.ndarray, size: int) -> np.ndarray:
        positions = np.where(mask, np.arange(mask.size, dtype=np.int32).reshape(mask.shape), -1)
        whole = np.pad(positions, filling, constant_values=-1)
        return sliding_window_view(whole, (size, size))[::BLOCK, ::BLOCK].reshape(-1, size, size)

    inputs, outputs = blocks(valid, side), blocks(wanted, BLOCK)
    needed = np.flatnonzero(outputs.max(axis=(1, 2)) >= 0)
    for some in np.split(needed, range(_BLOCKS_AT_ONCE, len(needed), _BLOCKS_AT_ONCE)):
        scored = outputs[some] >= 0
        yield outputs[some][scored], make_windows([stack], inputs[some], scored)


def make_windows(
    stacks: list[Stack], index: np.ndarray, wanted: np.ndarray | None = None
) -> Windows:
    """Copy out, once each, the pixels that an index counts through some stacks of like layers."""
    sizes = [stack.patches[0].values[0].size for stack in stacks]
    used = np.zeros(sum(sizes) + 1, bool)  # the last is where -1 points
    used[index] = True
    places = np.cumsum(used, dtype=np.int32) - 1
    places[-1] = -1
    masks = np.split(used[:-1], np.cumsum(sizes)[:-1])
    parts = [stack.select(np.flatnonzero(mask)) for stack, mask in zip(stacks, masks, strict=True)]
    layers = []
    for layer, layout in enumerate(stacks[0].layouts):
        patches = [part.patches[layer] for part in parts]
        values = np.ascontiguousarray(np.hstack([patch.values for patch in patches]).T)
        scales = [patch.scale for patch in patches if patch.scale is not None]
        layers.append(CompactPixels(values, np.hstack(scales) if scales else None, layout.codebook))
    return Windows(layers, places[index], wanted)
