"""The `landcover` source: shares, diversity and distances from a map of classes."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from odc.geo.geobox import GeoBox
from pydantic import Field, model_validator

from ogfcloud.config.base import Location, Several
from ogfcloud.features.distance import flag_subcells, mean_distance
from ogfcloud.features.windows import ratio
from ogfcloud.io.positions import pixel_size_m
from ogfcloud.sources.fine import (
    MAX_CODE,
    Block,
    Codes,
    FineSource,
    ReachKm,
    Reading,
    Sought,
    cells_within,
    classify,
    seek,
)

MAX_CLASSES = 100

# Distances are measured on the source's pixels, but on none finer than these two allow.
_FINEST_M, _MOST_SUBCELLS = 10, 10


class LandCover(FineSource):
    """Class shares, Shannon diversity and distances to classes, from a map of class codes."""

    source: Literal["landcover"] = "landcover"
    shares: dict[str, Codes] = Field(default={})
    """For each name, the codes whose share of the mapped ground it gives."""
    diversity: dict[str, Codes] = Field(default={})
    """For each name, the codes among which it gives Shannon's index, as `shannon_NAME`."""
    distances: dict[str, Codes] = Field(default={}, max_length=8)
    """For each name, the codes to which it gives the cell's mean distance, as `dist_NAME_m`."""
    max_distance_km: ReachKm = 5
    """The distance of ground that has no such code any nearer."""
    merge: Several[Location] = ()
    """A second map, such as forest gain beside loss. A pixel counts if either map has the code."""

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        names = [*self._names, *self.distances]
        if not names:
            raise ValueError("give `shares`, `diversity` or `distances`, as in {forest: [1, 2]}")
        if len(self.bands) != len(self._names) * len(self._scales_km) + len(self.distances):
            raise ValueError("two bands would have the same name; rename one of the shares")
        if self.merge and self.diversity:
            raise ValueError("`diversity` needs one code a pixel, so it cannot go with `merge`")
        if sum(map(len, self.diversity.values())) > MAX_CLASSES or self._count > MAX_CLASSES:
            raise ValueError(
                f"this tells more than {MAX_CLASSES} classes apart; list under `diversity` only "
                "codes that the map uses, or make two layers"
            )
        return self

    @property
    def bands(self) -> dict[str, float]:
        return super().bands | {f"dist_{name}_m": 0.0 for name in self.distances}

    @property
    def reach_m(self) -> float:
        return max(super().reach_m, 1000 * self.max_distance_km if self.distances else 0)

    @property
    def _names(self) -> list[str]:
        return [*self.shares, *(f"shannon_{name}" for name in self.diversity)]

    @property
    def _second_path(self) -> Sequence[str]:
        return self.merge

    @property
    def _sought(self) -> list[Sought]:
        return [
            run
            for key in ("shares", "diversity", "distances")
            for name, codes in getattr(self, key).items()
            for run in seek(f"{key}.{name}", codes, (0, 1))
        ]

    @property
    def _table(self) -> np.ndarray:
        """The class of each code. Codes that no band tells apart share a class."""
        alone = ((code,) for codes in self.diversity.values() for code in codes)
        return _classes_of_codes((*self.shares.values(), *self.distances.values(), *alone))

    @property
    def _count(self) -> int:
        """The number of classes. With `merge`, each pair of the two maps' classes is one."""
        return (int(self._table.max()) + 1) ** (2 if self.merge else 1)

    def _halo(self, geobox: GeoBox) -> int:
        # A feature in the nearest corner of one more cell can still be within the limit.
        return cells_within(self.reach_m, geobox) + bool(self.distances)

    def _cell_bytes(self, resolution_m: float) -> int:
        subcells = _split(resolution_m, _FINEST_M) ** 2 if self.distances else 0
        return 8 * self._count + 3 * subcells + 80

    def _planes(self, reading: Reading) -> Iterator[np.ndarray]:
        cell_m = reading.geobox.transform.a
        split = _split(cell_m, pixel_size_m(reading.lattice))
        areas, flags = self._tally(reading, split)
        mapped = areas.sum(axis=0, dtype=np.float64)
        for km in self._scales_km:
            window = reading.window(km)
            for codes in self.shares.values():
                covered = areas[self._members(codes)].sum(axis=0, dtype=np.float64)
                yield reading.trim(window.mean(ratio(covered, mapped)))
            for codes in self.diversity.values():
                shares = ratio(areas[self._members(codes)], mapped.astype(np.float32))
                yield reading.trim(window.shannon(shares))
        step_m, unmapped = cell_m / split, reading.trim(mapped) == 0
        for number in range(len(self.distances)):
            limit = 1000 * self.max_distance_km / step_m
            steps = mean_distance(flags, 1 << number, split, reading.halo, limit)
            yield np.where(unmapped, np.nan, steps * step_m)

    def _tally(self, reading: Reading, split: int) -> tuple[np.ndarray, np.ndarray]:
        """Each class's area in each cell that is over half mapped, and `distances` as bits."""
        shape = reading.geobox.shape.yx
        areas = np.zeros((self._count, *shape), np.float32)
        flags = np.zeros(np.multiply(shape, split if self.distances else 0), np.uint8)
        bits = np.zeros(self._count + 1, np.uint8)  # The last is for missing pixels.
        for number, codes in enumerate(self.distances.values()):
            bits[:-1][self._members(codes)] |= 1 << number
        for block in reading.blocks():
            classes = self._classes(block)
            own = block.sum(classes, len(areas))[0]
            # Else one pixel would speak for its cell, as on a forest map whose 0 is nodata.
            areas[:, *block.cells] = own * (own.sum(axis=0) > block.positions.sizes.prod(0) / 2)
            if self.distances:
                subcells = tuple(slice(s.start * split, s.stop * split) for s in block.cells)
                padded = np.ascontiguousarray(block.positions.padded)
                flags[subcells] = flag_subcells(bits.take(classes), block.corner, padded, split)
        return areas, flags

    def _classes(self, block: Block) -> np.ndarray:
        table = self._table
        first = classify(block.values, table, self.path)
        if not self.merge:
            return first
        if block.second is None:
            return np.full_like(first, -1)
        # Keeping what only one map marks, but not what it leaves unmarked, would inflate shares.
        second = classify(block.second, table, self.merge)
        return np.where((first < 0) | (second < 0), -1, first * (table.max() + 1) + second)

    def _members(self, codes: Sequence[int]) -> np.ndarray:
        """A mask of the classes that have one of these codes."""
        member = np.isin(np.arange(self._table.max() + 1), self._table[list(codes)])
        return np.logical_or.outer(member, member).ravel() if self.merge else member


@lru_cache(maxsize=32)
def _classes_of_codes(groups: tuple[tuple[int, ...], ...]) -> np.ndarray:
    table = np.zeros(MAX_CODE + 1, np.int64)
    for codes in groups:
        table *= 2
        table[list(codes)] += 1
        table = np.unique(table, return_inverse=True)[1]
    return table.astype(np.int16)


def _split(cell_m: float, pixel_m: float) -> int:
    """How many subcells wide a cell is, for measuring distances."""
    return min(math.ceil(round(cell_m / max(pixel_m, _FINEST_M), 2)), _MOST_SUBCELLS) or 1
