"""The ground that is mapped: pixels with data, each in one unit, such as a parcel or a region."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ogfcloud.core.run import Run
from ogfcloud.engine.records import Ref
from ogfcloud.errors import InputError, some
from ogfcloud.grid import Tile

_ROUNDING = 1e-6
_FOREST_SHARE = 0.5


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


def add_up(parts: Iterable[UnitSums], quantities: int, units: int) -> np.ndarray:
    """The (quantity, unit) sums over all tiles."""
    totals = np.zeros((quantities, units))
    for part in parts:
        totals[:, part.units] += part.sums
    return totals


def mean_of(sums: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Sums over counts of pixels, and NaN where there are none."""
    return sums / np.where(pixels, pixels, np.nan)


def from_0_to_1(values: np.ndarray, what: str, remedy: str) -> np.ndarray:
    """Refuse values that cannot be shares or scores. NaN passes."""
    if len(strays := np.unique(values[np.abs(values - 0.5) > 0.5 + _ROUNDING])):
        held = some((f"{value:g}" for value in strays), most=4)
        raise InputError(f"{what} holds values outside 0 to 1: {held}. {remedy}.")
    return np.clip(values, 0, 1)


def in_forest_mask(shares: np.ndarray, layer: str) -> np.ndarray:
    """A mask of the cells that the layer `aoa.forest` counts as forest."""
    remedy = "Give 1 for forest and 0 for other ground, or shares between them"
    return from_0_to_1(shares, f"aoa.forest: layer {layer}", remedy) >= _FOREST_SHARE
