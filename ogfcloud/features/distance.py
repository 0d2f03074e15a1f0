"""Exact distances from the centres of a grid's cells to lines."""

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
