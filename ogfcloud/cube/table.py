"""The pixel table: every usable pixel of the labelled parcels, grouped by parcel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ogfcloud.cube.layer import Layer
from ogfcloud.cube.shapes import pixel_owners
from ogfcloud.cube.stack import Stack
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Record, kept_in_memory, load
from ogfcloud.engine.store import Store
from ogfcloud.parcels.pixels import enclosed_pixels
from ogfcloud.sources.base import Patch


@dataclass(frozen=True)
class Table:
    """The address of a feature set's pixel table."""

    pieces: tuple[str, ...]
    """The records that `extract_pixels` wrote."""
    layers: tuple[Layer, ...]
    seed: int

    @property
    def bands(self) -> list[str]:
        """The names of the columns."""
        return [band for layer in self.layers for band in layer.bands]

    def take(self, store: Store, rows: np.ndarray) -> Any:
        """Some rows as a model is given them: (pixel, band) float32."""
        return load_table(store, self)[1].rows(rows)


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


def extract_pixels(store: Store, tile: CubeTile, shapes: str) -> Record:
    """Task: copy out the pixels of a tile that have data and lie wholly in one of the shapes."""
    owners = pixel_owners(store, shapes, tile.geobox, enclosed_pixels)
    usable = (owners >= 0) & tile.valid(store)
    pixels = pixel_record(tile.layers, tile.read(store), usable, np.array(tile.corner))
    return {"owners": owners[usable]} | pixels


def pixel_record(
    layers: Sequence[Layer], stack: Stack, mask: np.ndarray, corner: np.ndarray
) -> Record:
    """The cells and compact values of a mask of a window, whose first cell is at `corner`."""
    record = {"cells": (np.array(np.nonzero(mask)) + corner[:, None]).astype(np.int32)}
    for layer, patch in zip(layers, stack.select(np.flatnonzero(mask)).patches, strict=True):
        record[f"{layer.name}-values"] = patch.values
        if patch.scale is not None:
            record[f"{layer.name}-scale"] = patch.scale
    return record


@kept_in_memory(1)
def load_index(store: Store, pieces: tuple[str, ...], seed: int) -> PixelIndex:
    """Order the pixels of all pieces, in a way that does not depend on the tiling."""
    records = [load(store, piece, "owners", "cells") for piece in pieces]
    owners = np.concatenate([record["owners"] for record in records])
    cells = np.concatenate([record["cells"] for record in records], axis=1)
    by_cell = np.lexsort(cells[::-1])
    shuffled = np.random.default_rng(seed).permutation(by_cell)
    order = shuffled[np.argsort(owners[shuffled], kind="stable")]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    ends = np.cumsum([len(record["owners"]) for record in records])
    counts = np.bincount(owners)
    return PixelIndex(counts[counts > 0], cells[:, order], np.split(places, ends[:-1]))


def load_table(store: Store, table: Table) -> tuple[PixelIndex, Stack]:
    """A table's index and pixels. Feature sets share the layers that they have in common."""
    patches = [_load_layer(store, table.pieces, table.seed, layer) for layer in table.layers]
    stack = Stack([layer.layout for layer in table.layers], patches)
    return load_index(store, table.pieces, table.seed), stack


@kept_in_memory(32)
def _load_layer(store: Store, pieces: tuple[str, ...], seed: int, layer: Layer) -> Patch:
    return join_layer(store, pieces, load_index(store, pieces, seed).places, layer)


def join_layer(
    store: Store, pieces: Sequence[str], places: Sequence[np.ndarray], layer: Layer
) -> Patch:
    """One layer of several `pixel_record`s, with each pixel at its place, or left out for -1."""
    coded, rows = layer.layout.codebook is not None, sum((to >= 0).sum() for to in places)
    values = np.empty((len(layer.bands), rows), np.int8 if coded else np.float32)
    scale = np.empty(rows, np.float32) if coded else None
    for piece, to in zip(pieces, places, strict=True):
        kept = slice(None) if (to >= 0).all() else to >= 0
        record = load(store, piece, f"{layer.name}-values", f"{layer.name}-scale")
        values[:, to[kept]] = record[f"{layer.name}-values"][:, kept]
        if scale is not None:
            scale[to[kept]] = record[f"{layer.name}-scale"][kept]
    return Patch(values, scale)
