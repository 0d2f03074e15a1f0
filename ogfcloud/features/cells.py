"""Kernels that sum up the fine pixels under each cell of a grid.

`centres` and `sizes` are (2, y, x): each cell's position and extent in rows and columns of the
fine raster, whose block starts at `corner`. A class is a number from 0, or -1 where missing.
"""

import numpy as np
from numba import njit

from ogfcloud.features.resample import span

_SLIVER = 2.0**-13  # of a pixel: positions are rounded, so a thinner overlap is not real


@njit(nogil=True, cache=True)
def sum_by_class(
    classes: np.ndarray,
    values: np.ndarray | None,
    corner: tuple[int, int],
    centres: np.ndarray,
    sizes: np.ndarray,
    n_classes: int,
) -> np.ndarray:
    """For each class, its area in each cell, then the sums of `values` and of their squares.

    A pixel counts by how much of it lies in the cell, and not at all if its value is NaN.

    Returns
    -------
    numpy.ndarray
        (3, class, y, x), or without values (1, class, y, x).
    """
    sums = np.zeros((centres.shape[1], centres.shape[2], n_classes, 1 if values is None else 3))
    for y in range(centres.shape[1]):
        for x in range(centres.shape[2]):
            y0, y1 = span(centres[0, y, x] - corner[0], sizes[0, y, x], classes.shape[0])
            x0, x1 = span(centres[1, y, x] - corner[1], sizes[1, y, x], classes.shape[1])
            dy, dx = min(_SLIVER, sizes[0, y, x] / 4), min(_SLIVER, sizes[1, y, x] / 4)
            for i in range(int(y0 + dy), int(np.ceil(y1 - dy)) if y1 else 0):
                tall = min(i + 1, y1) - max(i, y0)
                for j in range(int(x0 + dx), int(np.ceil(x1 - dx)) if x1 else 0):
                    kind, area = classes[i, j], tall * (min(j + 1, x1) - max(j, x0))
                    if kind < 0:
                        continue
                    if values is not None:
                        if np.isnan(values[i, j]):
                            continue
                        sums[y, x, kind, 1] += area * values[i, j]
                        sums[y, x, kind, 2] += area * values[i, j] * values[i, j]
                    sums[y, x, kind, 0] += area
    return sums.transpose(3, 2, 0, 1)


@njit(nogil=True, cache=True)
def flag_subcells(
    flags: np.ndarray, corner: tuple[int, int], padded: np.ndarray, split: int
) -> np.ndarray:
    """Cut cells into `split` by `split` subcells, and give each the bits of all its pixels.

    `padded` holds the centres, with one more cell below and to the right. A subcell's pixels are
    those centred in it, or the one under its centre, so that a thin feature is never skipped.
    """
    height, width = padded.shape[1] - 1, padded.shape[2] - 1
    out = np.zeros((height * split, width * split), np.uint8)
    for y in range(height):
        for x in range(width):
            row, column = padded[0, y, x], padded[1, y, x]
            down = (padded[0, y + 1, x] - row) / split, (padded[1, y + 1, x] - column) / split
            along = (padded[0, y, x + 1] - row) / split, (padded[1, y, x + 1] - column) / split
            tall, wide = np.hypot(down[0], along[0]), np.hypot(down[1], along[1])
            if np.isnan(tall + wide):
                continue
            for v in range(split):
                for u in range(split):
                    dv, du = v - (split - 1) / 2, u - (split - 1) / 2
                    i0, i1 = _pixels(row + dv * down[0] + du * along[0], tall, corner[0])
                    j0, j1 = _pixels(column + dv * down[1] + du * along[1], wide, corner[1])
                    bits = 0
                    for i in range(i0, min(i1, flags.shape[0])):
                        for j in range(j0, min(j1, flags.shape[1])):
                            bits |= flags[i, j]
                    out[y * split + v, x * split + u] = bits
    return out


@njit(nogil=True, cache=True)
def _pixels(centre: float, size: float, first: int) -> tuple[int, int]:
    half = max(size, 1.0) / 2
    start, stop = np.floor(centre - half + 0.5), np.floor(centre + half + 0.5)
    return max(int(start) - first, 0), int(stop) - first


@njit(nogil=True, cache=True)
def mean_distance(flags: np.ndarray, bit: int, split: int, halo: int, limit: float) -> np.ndarray:
    """Each cell's mean, over its subcells, of the distance to the nearest subcell with `bit` set.

    Distances are exact, in subcells, and at most `limit`. The `halo` outer cells are only searched.

    References
    ----------
    Felzenszwalb and Huttenlocher (2012), Theory of Computing 8, 415-428.

    Examples
    --------
    >>> mean_distance(np.uint8([[1, 0, 0, 0], [1, 0, 0, 0]]), 1, 2, 0, 9.0)
    array([[0.5, 2.5]])
    """
    height, width = flags.shape
    far, edge = int(limit) + 1, halo * split
    gaps, gap = np.empty((height, width), np.uint16), np.full(width, far, np.int32)
    for row in range(height - 1, -1, -1):
        for column in range(width):
            gap[column] = 0 if flags[row, column] & bit else min(gap[column] + 1, far)
            gaps[row, column] = gap[column]
    totals = np.zeros((height // split - 2 * halo, width // split - 2 * halo))
    gap[:] = far
    for row in range(height - edge):
        for column in range(width):
            gap[column] = min(gap[column] + 1, gaps[row, column])
        if row >= edge:
            distances = _across(gap, far)
            for x in range(totals.shape[1]):
                for column in range(edge + x * split, edge + (x + 1) * split):
                    totals[(row - edge) // split, x] += min(distances[column], limit)
    return totals / split**2


@njit(nogil=True, cache=True)
def _across(gap: np.ndarray, far: int) -> np.ndarray:
    """Distances along a row, given each column's distance up or down to a feature."""
    # Each column is a parabola of squared distances; keep those that are lowest somewhere.
    owners, starts, count = np.empty(len(gap), np.int64), np.empty(len(gap)), 0
    for column in range(len(gap)):
        if gap[column] >= far:
            continue
        start = -np.inf
        while count:
            last = owners[count - 1]
            start = (gap[column] ** 2 - gap[last] ** 2) / (2 * (column - last)) + (
                column + last
            ) / 2
            if start > starts[count - 1]:
                break
            count -= 1
        owners[count], starts[count] = column, start
        count += 1
    distances, index = np.full(len(gap), float(far)), 0
    for column in range(len(gap) if count else 0):
        while index + 1 < count and starts[index + 1] < column:
            index += 1
        distances[column] = np.sqrt((column - owners[index]) ** 2 + gap[owners[index]] ** 2)
    return distances
