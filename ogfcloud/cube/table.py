"""The pixel table: every usable pixel of the labelled parcels, grouped by parcel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ogfcloud.cube.halo import Surroundings
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.shapes import pixel_owners
from ogfcloud.cube.tiles import CubeTile, Stack
from ogfcloud.engine.records import Ref, kept_in_memory
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.parcels.pixels import enclosed_pixels
from ogfcloud.sources.base import Patch


@dataclass(frozen=True)
class Pixels:
    """Some pixels of one tile, as compact as the cube has them."""

    cells: np.ndarray
    """(2, pixel): each one's row and column in the grid."""
    owners: np.ndarray
    """The position of the shape that each lies in, or -1."""
    values: dict[str, np.ndarray]
    """(band, pixel), by layer."""
    scales: dict[str, np.ndarray]
    """For the layers that are kept as codes."""

    @classmethod
    def of(
        cls,
        layers: Sequence[Layer],
        stack: Stack,
        mask: np.ndarray,
        corner: np.ndarray,
        owners: np.ndarray,
    ) -> Self:
        """Copy out a mask of a window, whose first cell is at `corner`."""
        names = [layer.name for layer in layers]
        patches = dict(zip(names, stack.select(np.flatnonzero(mask)).patches, strict=True))
        return cls(
            (np.array(np.nonzero(mask)) + corner[:, None]).astype(np.int32),
            owners[mask],
            {name: patch.values for name, patch in patches.items()},
            {name: patch.scale for name, patch in patches.items() if patch.scale is not None},
        )


Pieces = tuple[Ref[Pixels], ...]


@dataclass(frozen=True)
class PixelTable:
    """The address of a feature set's labelled pixels."""

    pieces: Pieces
    layers: tuple[Layer, ...]
    seed: int
    columns: tuple[int, ...] | None = None
    """The positions of the layers' bands that it holds, if not all."""

    @property
    def bands(self) -> list[str]:
        """The names of the bands that it holds."""
        bands = [band for layer in self.layers for band in layer.bands]
        return bands if self.columns is None else [bands[column] for column in self.columns]

    @property
    def features(self) -> list[str]:
        """The names of the columns that a model is given: the bands, and then any context."""
        return self.bands

    @property
    def surroundings(self) -> Surroundings:
        """What `take` gives of the ground around each row, and a map must give too."""
        return Surroundings()

    def by_band(self, importance: np.ndarray) -> np.ndarray:
        """Give the importance of the `features` to the bands that they come from."""
        return importance

    def index(self, store: Store) -> "PixelIndex":
        """Where its rows come from."""
        return load_index(store, self.pieces, self.seed)

    def stack(self, store: Store) -> Stack:
        """All of its layers' pixels. Feature sets share the layers that they have in common."""
        patches = [load_layer(store, self.pieces, self.seed, layer) for layer in self.layers]
        return Stack([layer.layout for layer in self.layers], patches)

    def take(self, store: Store, rows: np.ndarray) -> Any:
        """Some rows as a model is given them: (pixel, band) float32."""
        values = self.stack(store).rows(rows)
        return values if self.columns is None else values[:, self.columns]


@dataclass(frozen=True)
class PixelIndex:
    """Where the table's rows come from. Only parcels that have rows are numbered.

    A parcel's rows are consecutive and in a seeded random order, so its first 4 are a sample, and
    a part of the sample that its first 16 are.
    """

    counts: np.ndarray
    """Rows per parcel."""
    cells: np.ndarray
    """(2, rows): each row's row and column in the grid."""
    places: list[np.ndarray]
    """For each piece, the table rows that its pixels go to."""

    def sample(
        self, parcels: np.ndarray, most: int | None = None, stream: tuple[int, ...] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Choose up to `most` rows of each parcel in a mask: the first, or a new draw by `stream`.

        Returns the rows, and how many of them belong to each chosen parcel.
        """
        counts, starts = self.counts[parcels], (np.cumsum(self.counts) - self.counts)[parcels]
        taken = counts if most is None else np.minimum(counts, most)
        ends = np.cumsum(taken)
        rows = np.arange(taken.sum()) + np.repeat(starts - (ends - taken), taken)
        if stream is not None:
            generator = np.random.default_rng(stream)
            for parcel in np.flatnonzero(taken < counts):
                drawn = generator.choice(counts[parcel], taken[parcel], replace=False)
                rows[ends[parcel] - taken[parcel] : ends[parcel]] = starts[parcel] + np.sort(drawn)
        return rows, taken


@task
def extract_pixels(store: Store, tile: CubeTile, shapes: Ref[np.ndarray]) -> Pixels:
    """The pixels of a tile that have data and lie wholly in one of the shapes."""
    owners = pixel_owners(store, shapes, tile.geobox, enclosed_pixels)
    usable = (owners >= 0) & tile.valid(store)
    return Pixels.of(tile.layers, tile.read(store), usable, np.array(tile.corner), owners)


@kept_in_memory(1)
def load_index(store: Store, pieces: Pieces, seed: int) -> PixelIndex:
    """Order the pixels of all pieces, in a way that does not depend on the tiling."""
    records = store.at_once(lambda piece: piece.load(store, "owners", "cells"), pieces)
    owners = np.concatenate([record.owners for record in records])
    cells = np.concatenate([record.cells for record in records], axis=1)
    by_cell = np.lexsort(cells[::-1])
    shuffled = np.random.default_rng(seed).permutation(by_cell)
    order = shuffled[np.argsort(owners[shuffled], kind="stable")]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    ends = np.cumsum([len(record.owners) for record in records])
    counts = np.bincount(owners)
    return PixelIndex(counts[counts > 0], cells[:, order], np.split(places, ends[:-1]))


@kept_in_memory(64)
def load_layer(store: Store, pieces: Pieces, seed: int, layer: Layer, source: Pieces = ()) -> Patch:
    """One layer in a table's order: from its pieces, or from others that have the same cells."""
    return join_layer(store, source or pieces, load_index(store, pieces, seed).places, layer)


def join_layer(store: Store, pieces: Pieces, places: Sequence[np.ndarray], layer: Layer) -> Patch:
    """One layer of several pieces, with each pixel at its place, or left out for -1."""
    coded, rows = layer.layout.codebook is not None, sum((to >= 0).sum() for to in places)
    values = np.empty((len(layer.bands), rows), np.int8 if coded else np.float32)
    scale = np.empty(rows, np.float32) if coded else None
    fields = f"values/{layer.name}", f"scales/{layer.name}"
    records = store.ahead(lambda piece: piece.load(store, *fields), pieces)
    for record, to in zip(records, places, strict=True):
        kept = slice(None) if (to >= 0).all() else to >= 0
        values[:, to[kept]] = record.values[layer.name][:, kept]
        if scale is not None:
            scale[to[kept]] = record.scales[layer.name][kept]
    return Patch(values, scale)
