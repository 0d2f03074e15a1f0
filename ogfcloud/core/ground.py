"""The ground that is mapped: pixels with data, each in one unit, such as a parcel or a region."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from odc.geo.geobox import GeoBox

from ogfcloud.core.run import Run
from ogfcloud.cube.shapes import pixel_owners
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.grid import Tile
from ogfcloud.parcels.pixels import centre_pixels


@dataclass(frozen=True)
class UnitSums:
    """Sums over one tile's pixels, for the units that have any there."""

    units: np.ndarray
    sums: np.ndarray
    """(quantity, unit)."""


@dataclass(frozen=True)
class GroundTile:
    """One tile of the ground."""

    owners: np.ndarray
    """(y, x): each pixel's unit, or -1 if it is not mapped."""
    units: np.ndarray
    """Those that have a pixel here, in order."""
    pixels: np.ndarray
    """How many each has."""
    left_out: dict[str, int]
    """Counts of pixels that could not be mapped, by cause."""

    @classmethod
    def of(cls, owners: np.ndarray, **left_out: np.ndarray) -> Self:
        """Count a tile's owners, and some masks of it."""
        units, pixels = np.unique(owners[owners >= 0], return_counts=True)
        return cls(owners, units, pixels, {cause: mask.sum() for cause, mask in left_out.items()})

    def sum(self, pixels: np.ndarray, values: Iterable[np.ndarray]) -> np.ndarray:
        """The (quantity, unit) sums of (quantity, pixel) values at some flat positions."""
        places = np.searchsorted(self.units, self.owners.take(pixels))
        return np.array([np.bincount(places, one, len(self.units)) for one in values])


@dataclass(frozen=True)
class ScoredTile(UnitSums):
    """A tile's raw scores, and their sum in each unit."""

    scores: np.ndarray
    """(y, x), with NaN where it is not mapped."""


@dataclass(frozen=True)
class AoaTile:
    """(y, x) planes of the area of applicability, with NaN where nothing was assessed."""

    dissimilarity: np.ndarray
    applicable: np.ndarray
    nearest_label: np.ndarray
    """The label of each cell's nearest training pixel."""
    cells: np.ndarray
    """For each reference, the cells inside and all that it assessed."""


Overlapping = list[tuple[GeoBox, Ref[AoaTile]]]


@dataclass(frozen=True)
class Ground:
    """The tiles that have a pixel to map."""

    tiles: dict[Tile, Ref[GroundTile]]
    pixels: np.ndarray
    """How many each unit has."""
    left_out: dict[str, int]

    @classmethod
    def of(cls, run: Run, tiles: dict[Tile, Ref[GroundTile]], units: int) -> Self:
        """Add up the tiles."""
        parts = run.load(tiles.values(), "units", "pixels", "left_out")
        pixels, left_out = np.zeros(units), dict[str, int]()
        for part in parts:
            pixels[part.units] += part.pixels
            left_out |= {cause: left_out.get(cause, 0) + n for cause, n in part.left_out.items()}
        used = (tile for tile, part in zip(tiles, parts, strict=True) if len(part.units))
        return cls({tile: tiles[tile] for tile in used}, pixels, left_out)

    @property
    def extent(self) -> int:
        """Its pixels with data or without, which the gaps in a year's imagery do not change."""
        return int(self.pixels.sum() + self.left_out["no_data"])


def add_up(parts: Iterable[UnitSums], quantities: int, units: int) -> np.ndarray:
    """The (quantity, unit) sums over all tiles."""
    totals = np.zeros((quantities, units))
    for part in parts:
        totals[:, part.units] += part.sums
    return totals


def mean_of(sums: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Sums over counts of pixels, and NaN where there are none."""
    return sums / np.where(pixels, pixels, np.nan)


def mapped_in(
    store: Store, shapes: Ref[np.ndarray], geobox: GeoBox, mapped: np.ndarray
) -> GroundTile:
    """A mask of a tile's pixels, with the stored shapes that hold their centres as its units."""
    return GroundTile.of(np.where(mapped, pixel_owners(store, shapes, geobox, centre_pixels), -1))


def assessed_at(store: Store, assessed: Overlapping, geobox: GeoBox) -> np.ndarray:
    """The (y, x) dissimilarity and applicability of a tile's pixels; NaN if unknown."""
    y, x = geobox.coordinates["y"].values, geobox.coordinates["x"].values
    values = np.full((2, *geobox.shape), np.nan, np.float32)
    for window, ref in assessed:
        at = window.transform
        rows, columns = ((y - at.f) // at.e).astype(int), ((x - at.c) // at.a).astype(int)
        down, across = np.isin(rows, range(window.height)), np.isin(columns, range(window.width))
        if down.any() and across.any():
            tile = ref.load(store, "dissimilarity", "applicable")
            for plane, found in zip(values, (tile.dissimilarity, tile.applicable), strict=True):
                plane[np.ix_(down, across)] = found[np.ix_(rows[down], columns[across])]
    return values
