"""How the forest around each place looks in one scene, beside its own baseline.

Haze, the season and a change of processing move all of it alike, and felling moves only a part.
A lattice of pixels is counted into a histogram for each square kilometre. Counts add up exactly,
so the answer does not depend on how the ground was cut into tiles.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np
from numba import njit

from ogfcloud.alerts.baseline import is_clear, week_bit
from ogfcloud.alerts.spectra import BLUE, NIR, RED, SWIR, contrast

SMALLEST_FALL = 0.1
"""In NDMI. Standing forest scatters by 0.02 to 0.05 in a clear scene. A clear-cut falls by 0.3."""

_BLOCK_M, _LATTICE_M = 1000, 40
_NEAR, _WIDE = 3, 21
"""In blocks: the square that shares a place's weather, and one that no single cut can fill."""
_FEWEST_PEERS, _FEWEST_SHARE = 20, 1 / 8
"""So many must stand in view, or in a small wood that share of all that are watched."""
_STEP = 0.01
_DEPARTURES = np.arange(-64, 32) * _STEP
_QUARTILE_TO_SD = 1 / 0.6745

Window = tuple[slice, slice]


@dataclass(frozen=True)
class PeerBlocks:
    """The squares in which the peers of a window of a raster are counted."""

    window: Window
    resolution_m: float

    @property
    def side(self) -> int:
        """In pixels."""
        return max(round(_BLOCK_M / self.resolution_m), 1)

    @property
    def reach(self) -> int:
        """How many pixels beyond the window its peers can lie."""
        return (_WIDE // 2 + 1) * self.side

    @property
    def corner(self) -> np.ndarray:
        """The raster's row and column of the first block that the window meets."""
        return np.array([part.start // self.side for part in self.window])

    @property
    def shape(self) -> np.ndarray:
        """How many blocks it meets, down and across."""
        return np.array([(part.stop - 1) // self.side + 1 for part in self.window]) - self.corner

    @property
    def within(self) -> tuple[np.ndarray, np.ndarray]:
        """Among those, the block row of each of its rows and the block column of each column."""
        rows, columns = (np.arange(part.start, part.stop) // self.side for part in self.window)
        return rows - rows[0], columns - columns[0]

    def count(self, scene: np.ndarray, baseline: np.ndarray, day: date) -> np.ndarray:
        """The (block row, block column, departure) histograms of the window in one scene.

        A last bin counts the watched pixels that this scene cannot judge.
        """
        step = max(round(_LATTICE_M / self.resolution_m), 1)
        first = tuple(-part.start % step for part in self.window)
        counts = np.zeros((*self.shape, len(_DEPARTURES) + 1), np.int16)
        _count(counts, *self.within, first, step, scene, baseline, week_bit(day))
        return counts

    def compare(self, counted: Iterable[tuple["PeerBlocks", np.ndarray]]) -> np.ndarray:
        """The shift and the scatter of standing forest, as (2, block row, block column).

        Forest stands if it lies within `SMALLEST_FALL` of the upper quartile of the wide square, so
        up to three quarters of that may be felled. Its median and scatter are those of the near
        square, or where too little stands there, of the wide one. Both are NaN if too little is in
        view. `counted` holds the histograms of this window and of all within `reach`.
        """
        around = np.zeros((*(self.shape + _WIDE - 1), len(_DEPARTURES) + 1), np.int16)
        for other, counts in counted:
            _add(around, counts, *(other.corner - self.corner + _WIDE // 2))
        peers = np.full((2, *self.shape), np.nan, np.float32)
        _compare(around, peers)
        return peers


@njit(inline="always")
def departure(
    usual: np.void, blue: int, red: int, nir: int, swir: int, week: np.uint64
) -> np.float32:
    """A pixel's NDMI less its baseline, or NaN if this view of it cannot be judged."""
    if (usual["season"] & week != 0) & is_clear(usual, blue, red, swir):
        return contrast(nir, swir) - usual["moisture"]
    return np.float32(np.nan)


@njit(nogil=True, cache=True, error_model="numpy")
def _count(
    counts: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    first: tuple[int, ...],
    step: int,
    scene: np.ndarray,
    baseline: np.ndarray,
    week: np.uint64,
) -> None:
    for y in range(first[0], len(rows), step):
        for x in range(first[1], len(columns), step):
            blue, red = scene[BLUE, y, x], scene[RED, y, x]
            value = departure(baseline[y, x], blue, red, scene[NIR, y, x], scene[SWIR, y, x], week)
            if not np.isnan(value):
                place = round((value - _DEPARTURES[0]) / _STEP)
                counts[rows[y], columns[x], min(max(place, 0), len(_DEPARTURES) - 1)] += 1
            elif baseline[y, x]["season"]:
                counts[rows[y], columns[x], -1] += 1


@njit(nogil=True, cache=True)
def _add(around: np.ndarray, counts: np.ndarray, top: int, left: int) -> None:
    for y in range(max(top, 0), min(top + counts.shape[0], around.shape[0])):
        for x in range(max(left, 0), min(left + counts.shape[1], around.shape[1])):
            around[y, x] += counts[y - top, x - left]


@njit(nogil=True, cache=True)
def _compare(around: np.ndarray, peers: np.ndarray) -> None:
    for y, x in np.ndindex(peers.shape[1:]):
        watched = _square(around, y, x, _WIDE)
        near, wide = _square(around, y, x, _NEAR)[:-1], watched[:-1]
        standing = _quantile(wide, 0.75) - SMALLEST_FALL - _STEP / 2 < _DEPARTURES
        counts = standing * (near if (near * standing).sum() >= _FEWEST_PEERS else wide)
        if counts.sum() >= min(_FEWEST_PEERS, max(_FEWEST_SHARE * watched.sum(), 1)):
            spread = _quantile(counts, 0.75) - _quantile(counts, 0.25)
            peers[0, y, x], peers[1, y, x] = _quantile(counts, 0.5), spread / 2 * _QUARTILE_TO_SD


@njit(nogil=True, cache=True)
def _square(around: np.ndarray, y: int, x: int, side: int) -> np.ndarray:
    total, margin = np.zeros(around.shape[2], np.int32), (_WIDE - side) // 2
    for row in range(y + margin, y + margin + side):
        for column in range(x + margin, x + margin + side):
            counts = around[row, column]
            for place in range(len(total)):
                total[place] += counts[place]
    return total


@njit(nogil=True, cache=True)
def _quantile(counts: np.ndarray, level: float) -> float:
    below = np.cumsum(counts)
    return _DEPARTURES[np.argmax(below >= level * below[-1])]
