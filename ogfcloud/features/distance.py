"""Exact distances from a grid's cells to lines, and to the flagged pixels of a finer raster."""

import numpy as np
import shapely
from numba import njit

_LEAF_CELLS = 16


def distance_to_lines(lines: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The distance from each point of a grid to the nearest line, inside the grid or not.

    The grid is halved again and again, and each half keeps only the segments that can be the
    nearest to one of its points. Nothing is rasterised, so the answer is exact.

    Parameters
    ----------
    lines : numpy.ndarray
        Shapely geometries. Parts that are not lines are ignored.
    x, y : numpy.ndarray
        The coordinates of the columns and of the rows, each in order.

    Returns
    -------
    numpy.ndarray
        (y, x). Infinite if there is no line.

    Examples
    --------
    >>> road = shapely.LineString([(0, 0), (0, 10)])
    >>> distance_to_lines(np.array([road]), np.array([0.0, 3]), np.array([14.0, 5]))
    array([[4., 5.],
           [0., 3.]])
    """
    parts = shapely.get_parts(shapely.get_parts(lines))  # a collection may hold multiple lines
    parts = parts[shapely.get_dimensions(parts) == 1]
    points, line = shapely.get_coordinates(parts, return_index=True)
    segments = np.hstack([points[:-1], np.diff(points, axis=0)])[line[:-1] == line[1:]]
    out = np.full((len(y), len(x)), np.inf)
    if len(segments):
        _fill(segments, x.astype(float), y.astype(float), out)
    return out


@njit(nogil=True, cache=True)
def _squared(segments: np.ndarray, k: int, x: float, y: float) -> float:
    east, north, dx, dy = x - segments[k, 0], y - segments[k, 1], segments[k, 2], segments[k, 3]
    along = min(max((east * dx + north * dy) / max(dx * dx + dy * dy, 1e-30), 0.0), 1.0)
    return (east - along * dx) ** 2 + (north - along * dy) ** 2


@njit(nogil=True, cache=True)
def _nearest(segments: np.ndarray, candidates: np.ndarray, x: float, y: float) -> float:
    least = np.inf
    for k in candidates:
        least = min(least, _squared(segments, k, x, y))
    return np.sqrt(least)


@njit(nogil=True, cache=True)
def _fill(segments: np.ndarray, x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    # A block's candidates are the first `count` of `order`. Its halves only shuffle those.
    order = np.arange(len(segments))
    waiting = [(0, len(y), 0, len(x), len(segments))]
    while waiting:
        top, bottom, left, right, count = waiting.pop()
        centre_x, centre_y = (x[left] + x[right - 1]) / 2, (y[top] + y[bottom - 1]) / 2
        diagonal = np.hypot(x[right - 1] - x[left], y[bottom - 1] - y[top])
        limit = (_nearest(segments, order[:count], centre_x, centre_y) + diagonal + 1e-6) ** 2
        kept = 0
        for k in range(count):
            if _squared(segments, order[k], centre_x, centre_y) <= limit:
                order[kept], order[k] = order[k], order[kept]
                kept += 1
        if (bottom - top) * (right - left) <= _LEAF_CELLS:
            for i in range(top, bottom):
                for j in range(left, right):
                    out[i, j] = _nearest(segments, order[:kept], x[j], y[i])
        elif bottom - top >= right - left:
            waiting.append((top, (top + bottom) // 2, left, right, kept))
            waiting.append(((top + bottom) // 2, bottom, left, right, kept))
        else:
            waiting.append((top, bottom, left, (left + right) // 2, kept))
            waiting.append((top, bottom, (left + right) // 2, right, kept))


@njit(nogil=True, cache=True)
def flag_subcells(
    flags: np.ndarray, corner: tuple[int, int], padded: np.ndarray, split: int
) -> np.ndarray:
    """Cut cells into `split` by `split` subcells, and give each the bits of all its pixels.

    `padded` is (2, y, x): the cells' centres as rows and columns of the raster, whose block starts
    at `corner`, with one more cell below and to the right. A subcell's pixels are those centred in
    it, or the one under its centre, so that a thin feature is never skipped.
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
