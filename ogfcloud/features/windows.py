"""Statistics in square moving windows, at a cost that does not grow with the window."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.special import entr


@dataclass(frozen=True)
class MovingWindow:
    """A square of cells, centred on each cell of a (y, x) array in turn.

    NaN, and all that lies beyond the array, is left out.

    Examples
    --------
    >>> MovingWindow(3).mean(np.array([[1, 2, np.nan, 8]]))
    array([[1.5, 1.5, 5. , 8. ]])
    """

    cells: int
    """The width, which is odd."""
    origin: tuple[int, int] = (0, 0)
    """The row and column at which the array starts in the whole map. Sums are grouped by that
    position, so a tile with a halo gives the whole map's values to the last bit."""

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum, in float64, of values that have no NaN."""
        for first in self.origin:
            values = _sum_down(np.ascontiguousarray(values, np.float64), self.cells, first).T
        return values

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean, or NaN if the window holds no value."""
        if self.cells == 1:
            return values
        valid = ~np.isnan(values)
        return ratio(self.sum(np.where(valid, values, 0)), self.sum(valid))

    def variance(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The variance of all the ground in the window: that within cells and that between them.

        >>> MovingWindow(3).variance(np.array([[2.0, 6.0]]), np.array([[1.0, 3.0]]))
        array([[6., 6.]])
        """
        between = self.mean(means**2) - self.mean(means) ** 2
        return self.mean(variances) + np.maximum(between, 0)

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
            usual = ratio(self.sum(total), self.sum(area))
            excess += np.where(area > 0, total - area * usual, 0)
            covered += area
        return ratio(excess, covered)


def ratio(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Divide, with NaN where there is no weight."""
    return totals / np.where(weights > 0, weights, np.nan)


@njit(nogil=True, cache=True)
def _sum_down(values: np.ndarray, width: int, first: int) -> np.ndarray:
    """Sum `width` rows around each row, as the tail of one run of rows and the head of the next.

    This is van Herk's (1992) method. Unlike a running total it subtracts nothing, so a huge value
    spoils no window that it is not in, and a window of zeros sums to exactly zero.
    """
    height, columns = values.shape
    half, sums, run = width // 2, np.empty_like(values), np.zeros(columns)
    for top in range(height - 1, -half - 1, -1):
        if (first + top + 1) % width == 0:
            run[:] = 0
        if top >= 0:
            for column in range(columns):
                run[column] += values[top, column]
        if top + half < height:
            for column in range(columns):
                sums[top + half, column] = run[column]
    run[:] = 0
    for bottom in range(height + half):
        if (first + bottom) % width == 0:
            run[:] = 0
        if bottom < height:
            for column in range(columns):
                run[column] += values[bottom, column]
        if bottom >= half and (first + bottom + 1) % width:
            for column in range(columns):
                sums[bottom - half, column] += run[column]
    return sums
