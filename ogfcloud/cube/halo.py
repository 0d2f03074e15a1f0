"""What a model sees around each pixel, and tiles that read that far into their neighbours."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter

from ogfcloud.cube.tiles import EDGE, Cube, CubeTile, Stack, WrittenTile, edge_mask
from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.features.context import LayerContext
from ogfcloud.grid import Tile
from ogfcloud.io.warp import Window, spans
from ogfcloud.models.cnn import CompactPixels, Windows
from ogfcloud.sources.base import Layout, Patch

BLOCK = 64
"""A map is scored in squares of this side, which bounds memory and skips empty ground."""
_BLOCKS_AT_ONCE = 16


@dataclass(frozen=True)
class Surroundings:
    """What a model sees besides a pixel's own bands: a patch, the layers' context, or nothing.

    Its methods take a `stack` of the model's layers, which is larger than the (y, x) mask `wanted`
    by the halo on each side. Ground that is missing there counts as a gap.
    """

    patch_halo: int = 0
    context: tuple[LayerContext | None, ...] = ()
    """For each of the model's layers. Its columns follow all of their bands."""

    @classmethod
    def of(
        cls, patch_halo: int, layers: Iterable[str], context: Mapping[str, LayerContext]
    ) -> Self:
        """Those of a model of some layers, given the context of any that have one."""
        return cls(patch_halo, tuple(map(context.get, layers)))

    @property
    def halo(self) -> int:
        """How many pixels the model sees on each side."""
        return max([self.patch_halo, *(one.halo for one in self.context if one)])

    @cached_property
    def cache_key(self) -> str:
        """Worked out once, since every fit's key holds it."""
        return digest(self.patch_halo, self.context if any(self.context) else ())

    def batches(
        self, stack: Stack, valid: np.ndarray, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """The flat positions of `wanted`, and their rows as the model takes them, some at a time.

        `valid` is the stack's mask of the pixels that no layer lacks.
        """
        if self.patch_halo:
            yield from dense_batches(stack, valid, wanted)
            return
        more, positions = self.context_of(stack, wanted), np.flatnonzero(wanted)
        whole = Stack([*stack.layouts, *more.layouts], [*stack.patches, *more.patches])
        for batch, rows in whole.batches(np.flatnonzero(np.pad(wanted, self.halo))):
            yield positions[: len(batch)], rows
            positions = positions[len(batch) :]

    def context_of(self, stack: Stack, wanted: np.ndarray) -> Stack:
        """The columns of each layer that has context. They are right only where `wanted`."""
        layouts, patches = [], []
        seen = maximum_filter(np.pad(wanted, self.halo), 2 * self.halo + 1)
        for context, layout, patch in zip(self.context, stack.layouts, stack.patches, strict=False):
            if context:
                planes = np.full((len(context.plane_names), seen.size), np.nan, np.float32)
                for pixels, rows in Stack([layout], [patch]).batches(np.flatnonzero(seen)):
                    planes[:, pixels] = context.planes(rows.T)
                layouts.append(Layout(tuple(context.columns)))
                patches.append(Patch(context.around(planes.reshape(-1, *seen.shape))))
        return Stack(layouts, patches)


@dataclass(frozen=True)
class HaloTile(CubeTile):
    """A tile that can read past its edges. Its cache key also changes when a neighbour does."""

    surroundings: Surroundings
    neighbours: tuple[CubeTile, ...]

    @property
    def halo(self) -> int:
        """How many pixels it reads beyond each edge."""
        return self.surroundings.halo

    def read_around(self, store: Store) -> tuple[Stack, np.ndarray]:
        """The pixels of the tile and its halo, and a (y, x) mask of those that no layer lacks."""
        shape, tiles = (self.geobox.pad(self.halo).shape.yx), (self, *self.neighbours)
        patches = {layer.name: layer.layout.blank(shape) for layer in self.layers}
        asked = list(product(tiles, self.records))

        def record(pair: tuple[CubeTile, str]) -> WrittenTile:
            tile, name = pair
            return tile.records[name].load(store, *(() if name in patches else ["valid"]))

        own, records = store.together(
            lambda: self.read(store), lambda: store.at_once(record, asked)
        )
        layers_with_data = np.zeros(shape, int)
        for (tile, name), found in zip(asked, records, strict=True):
            ours, theirs = self._overlap(tile)
            layers_with_data[ours] += found.mask(tile.geobox.width)[theirs]
            if name in patches and tile is not self:
                shown = np.zeros(tile.geobox.shape, bool)
                shown[theirs] = True
                for field, edge in found.edges.items():
                    part = getattr(patches[name], field)[..., *ours]
                    part[:] = edge[..., shown[edge_mask(shown.shape)]].reshape(part.shape)
        inner = self._overlap(self)[0]
        for patch, stored in zip(patches.values(), own.patches, strict=True):
            patch.values[:, *inner] = stored.values
            if patch.scale is not None:
                patch.scale[inner] = stored.scale
        return Stack(own.layouts, list(patches.values())), layers_with_data == len(self.records)

    def batches(self, store: Store, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """The flat positions of a mask of the tile, and their rows with their surroundings."""
        if wanted.any():
            yield from self.surroundings.batches(*self.read_around(store), wanted)

    def _overlap(self, tile: CubeTile) -> tuple[Window, Window]:
        """The cells that a tile shares with this one and its halo, as each counts them."""
        offset = np.subtract(tile.corner, self.corner) + self.halo
        start = np.maximum(offset, 0)
        stop = np.minimum(
            offset + tuple(tile.geobox.shape), np.add(self.geobox.shape, 2 * self.halo)
        )
        return spans(start, stop), spans(start - offset, stop - offset)


def tile_for(
    cube: Cube, tile: Tile, layers: tuple[str, ...], surroundings: Surroundings
) -> CubeTile:
    """The address of a model's layers in one tile, with a halo if it looks around."""
    if surroundings.halo:
        return with_halo(cube, tile, layers, surroundings)
    return cube.tile(tile, layers)


def with_halo(
    cube: Cube, tile: Tile, layers: tuple[str, ...], surroundings: Surroundings
) -> HaloTile:
    """The address of some layers in one tile and around it."""
    if surroundings.halo > EDGE:
        raise InputError(f"A model has a halo of {surroundings.halo} pixels; the limit is {EDGE}.")
    own = cube.tile(tile, layers)
    around = product(*(range(place - 1, place + 2) for place in tile))
    built = cube.records[layers[0]]
    neighbours = tuple(cube.tile(one, ()) for one in around if one != tile and one in built)
    return HaloTile(own.geobox, own.corner, own.layers, own.records, surroundings, neighbours)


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
        if layout.correction:
            rows = [Stack([layout], [one]).rows(np.arange(one.values.shape[1])) for one in patches]
            layers.append(CompactPixels(np.ascontiguousarray(np.vstack(rows))))
            continue
        values = np.ascontiguousarray(np.hstack([patch.values for patch in patches]).T)
        scales = [patch.scale for patch in patches if patch.scale is not None]
        layers.append(CompactPixels(values, np.hstack(scales) if scales else None, layout.codebook))
    return Windows(layers, places[index], wanted)
