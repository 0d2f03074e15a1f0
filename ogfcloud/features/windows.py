"""Statistics in square moving windows, at a cost that hardly grows with the window."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.special import entr

_CACHED_CELLS = 12_000
"""So many cells are summed together, which then stay in the processor's cache."""
_ROUNDING = 2.0**-50
"""A variance below this share of the mean square is rounding error: float32 cannot hold it."""


@dataclass(frozen=True)
class MovingWindow:
    """A square of cells, centred on each cell of a (y, x) array in turn.

    Missing and infinite values are left out, as is all that lies beyond the array. A cell's
    result depends on its window alone, so a tile with a halo gives the whole map's to the last bit.

    Examples
    --------
    >>> MovingWindow(3).mean(np.array([[1, 2, np.nan, 8]]))
    array([[1.5, 1.5, 5. , 8. ]])
    """

    cells: int
    """The width, which is odd."""

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean, or NaN if the window holds no value."""
        return values if self.cells == 1 else self._moments(values, 1)[0]

    def mean_and_deviation(self, values: np.ndarray) -> np.ndarray:
        """The mean and the standard deviation, as (2, y, x).

        Sums are taken in float64. However large an offset float32 values share, their deviation is
        therefore as exact as they are, and that of equal values is 0.

        >>> MovingWindow(3).mean_and_deviation(np.float32([[1e7, 1e7, 1e7 + 3]]))[1].round(2)
        array([[0.  , 1.41, 1.5 ]], dtype=float32)
        """
        return self._moments(values, 2)

    def variance(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The variance of all the ground in the window: that within cells and that between them.

        >>> MovingWindow(3).variance(np.array([[2.0, 6.0]]), np.array([[1.0, 3.0]]))
        array([[6., 6.]])
        """
        return self.mean(variances) + self.mean_and_deviation(means)[1] ** 2

    def shannon(self, shares: np.ndarray) -> np.ndarray:
        """Shannon's index, in nats, among classes with these (class, y, x) shares of each cell.

        Ground of other classes has no part in it. A window with none of the classes gets 0.

        References
        ----------
        Shannon (1948), Bell System Technical Journal 27, 379-423.

        Examples
        --------
        >>> MovingWindow(1).shannon(np.array([[[0.2, 0.9, 0]], [[0.2, 0, 0]]])) / np.log(2)
        array([[1., 0., 0.]])
        """
        total, entropy = np.zeros((2, *shares.shape[1:]))
        for share in shares:
            mean = self.mean(share.astype(np.float64))
            total += mean
            entropy += entr(mean)
        index = np.maximum(ratio(entropy - entr(total), total), 0)
        return np.where(total == 0, 0, index)

    def anomaly(self, areas: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The mean, over each cell's pixels, of a value less the window's mean for their class.

        Parameters
        ----------
        areas, sums : (class, y, x) arrays
            How much of each cell a class covers, and the value summed over that area.

        References
        ----------
        Bubnicki et al. (2024), doi 10.1038/s43247-024-01325-7.

        Examples
        --------
        Pines of 10 and 20 m, and a birch of 5 m.

        >>> areas, sums = np.array([[[[1, 1, 0]], [[0, 0, 1]]], [[[10, 20, 0]], [[0, 0, 5]]]])
        >>> MovingWindow(3).anomaly(areas, sums)
        array([[-5.,  5.,  0.]])
        """
        excess, covered = np.zeros((2, *areas.shape[1:]))
        for area, total in zip(areas, sums, strict=True):
            usual = ratio(self.mean(total), self.mean(area))
            excess += np.where(area > 0, total - area * usual, 0)
            covered += area
        return ratio(excess, covered)

    def _moments(self, values: np.ndarray, count: int) -> np.ndarray:
        values = np.ascontiguousarray(values, "f4" if values.dtype == np.float32 else "f8")
        moments = np.empty((count, *values.shape), values.dtype)
        _fill_moments(values, self.cells, moments)
        return moments


def ratio(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Divide, with NaN where there is no weight."""
    return totals / np.where(weights > 0, weights, np.nan)


@njit(nogil=True, cache=True, error_model="numpy")
def _fill_moments(values: np.ndarray, width: int, moments: np.ndarray) -> None:
    """Fill (moment, y, x) with the means and, if it has a second plane, the deviations."""
    (height, columns), half = values.shape, width // 2
    band = min(max(2 * width, 16), height)
    # The values and their squares are summed down a band of rows, and then across each row.
    down = np.zeros((len(moments), band, columns + width - 1))
    across, spare = np.empty((len(moments), columns)), np.empty((2, columns + width))
    by_column, counts = np.zeros(columns + width - 1, np.int32), np.empty(columns, np.int32)
    for row in range(-half, height):
        _count(values, row, width, by_column, counts)
        if row < 0:
            continue
        if row % band == 0:
            _sum_down(values, row, width, down)
        for power in range(len(moments)):
            _sum_runs(down[power, row % band], width, 1, across[power], spare)
        _divide(across, counts, moments, row)


@njit(nogil=True, cache=True)
def _count(
    values: np.ndarray, row: int, width: int, by_column: np.ndarray, counts: np.ndarray
) -> None:
    """Move the windows down to a row, and count their values. Running totals of these are exact."""
    half = width // 2
    inner, ahead = by_column[half:], by_column[width - 1 :]
    for edge, change in ((row + half, 1), (row - half - 1, -1)):
        if 0 <= edge < len(values):
            for column in range(len(counts)):
                inner[column] += change * (abs(values[edge, column]) < np.inf)
    total = by_column[: width - 1].sum()
    for column in range(len(counts)):
        counts[column] = total + ahead[column]
        total += ahead[column] - by_column[column]


@njit(nogil=True, cache=True)
def _sum_down(values: np.ndarray, top: int, width: int, down: np.ndarray) -> None:
    """Fill (power, y, x), inside a margin at each side, with sums down the columns from `top`."""
    (height, columns), half, rows = values.shape, width // 2, min(down.shape[1], len(values) - top)
    strip = min(max(_CACHED_CELLS // (rows + width), 8), columns)
    terms = np.zeros((rows + width - 1, strip))
    sums, spare = np.empty((rows, strip)), np.empty((2, terms.size))
    for left in range(0, columns, strip):
        taken = min(strip, columns - left)
        for row in range(max(top - half, 0), min(top + rows + half, height)):
            line, copy = values[row, left:], terms[row - top + half]
            for i in range(taken):
                copy[i] = line[i] if abs(line[i]) < np.inf else 0
        for power in range(len(down)):
            if power:
                np.square(terms.ravel(), terms.ravel())
            _sum_runs(terms.ravel(), width, strip, sums.ravel(), spare)
            for row in range(rows):
                target = down[power, row, half + left :]
                for i in range(taken):
                    target[i] = sums[row, i]


@njit(nogil=True, cache=True)
def _sum_runs(terms: np.ndarray, width: int, step: int, out: np.ndarray, spare: np.ndarray) -> None:
    """Sum `width` terms that lie `step` apart, from each position of `out` on.

    Runs double in length, and take one more term where the width's binary digits say so. Unlike a
    running total this subtracts nothing, so a huge value spoils no window that it is not in.
    """
    if width == 1:
        out[:] = terms[: len(out)]
    runs, length = terms, 1
    for digit in range(int(np.log2(width)) - 1, -1, -1):
        longer = width >> digit
        size = len(out) + (width - longer) * step
        sums, second = spare[digit % 2] if digit else out, runs[length * step :]
        if longer % 2:
            last = terms[2 * length * step :]
            for i in range(size):
                sums[i] = runs[i] + second[i] + last[i]
        else:
            for i in range(size):
                sums[i] = runs[i] + second[i]
        runs, length = sums, longer


@njit(nogil=True, cache=True, error_model="numpy")
def _divide(sums: np.ndarray, counts: np.ndarray, moments: np.ndarray, row: int) -> None:
    """Turn a row's sums of powers into its moments. A count of 0 gives NaN."""
    totals, means = sums[0], moments[0, row]
    if len(moments) == 1:
        for column in range(len(means)):
            means[column] = totals[column] / counts[column]
        return
    squares, deviations = sums[1], moments[1, row]
    for column in range(len(means)):
        mean, square = totals[column] / counts[column], squares[column] / counts[column]
        variance = square - mean * mean
        means[column] = mean
        deviations[column] = 0.0 if variance < _ROUNDING * square else np.sqrt(variance)
