"""The compiled inner loops of `ogfcloud.mapping.nearest`, which explains the method.

The loops over a block's members have a fixed length and no branches, so that they vectorise.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

BLOCK_ROWS = 256
TILE = 4  # bounds are summed for this many points and axes at a time; `_bounds` is written for 4
_EPSILON = float(np.finfo(np.float32).eps)


class Blocks(NamedTuple):
    """Rows, cut into blocks of neighbours."""

    rows: np.ndarray  # (rows, bands), as given
    scale: np.ndarray  # (bands,)
    order: np.ndarray  # (rows,): each run of BLOCK_ROWS is a block's members
    sketches: np.ndarray  # (blocks, width * BLOCK_ROWS), axis by axis
    lows: np.ndarray  # (box axes, blocks): one corner of each bounding box
    highs: np.ndarray


class Batch(NamedTuple):
    """Neighbouring points that are searched together."""

    points: np.ndarray  # (points, bands)
    probes: np.ndarray  # (points, width): times a sketch, gives the bound less `squares`
    squares: np.ndarray  # (points,): squared distances from the centre
    leading: np.ndarray  # (box axes, points)
    visits: np.ndarray  # (blocks,): the order in which to try the blocks
    gaps: np.ndarray  # (blocks,): squared distances from the batch's box to each block's


@njit(nogil=True, cache=True)
def aligned_empty(length: int) -> np.ndarray:
    """A float32 array that starts on a cache line, so that no vector load spans two."""
    spare = np.empty(length + 16, np.float32)
    start = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[start : start + length]


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def search_batch(
    batch: Batch, blocks: Blocks, point_groups: np.ndarray, row_groups: np.ndarray
) -> np.ndarray:
    """The nearest row to each point, outside its own group unless the groups are empty."""
    points, probes, squares, leading, visits, batch_gaps = batch
    rows, scale, order, sketches, lows, highs = blocks
    count, width = probes.shape
    # Float32 rounding moves a bound by less than slack * (|point|^2 + best), for any row that
    # could win. A row is ruled out only if its bound is above the best by more than that.
    slack = 4 * (width + 8) * _EPSILON
    nearest, live = np.full(count, len(rows)), np.full(count + TILE, 0)
    best, limits = np.full(count, np.inf), np.full(count, np.inf)
    gaps, bounds = aligned_empty(count), aligned_empty(TILE * BLOCK_ROWS)
    flags, found = np.empty(BLOCK_ROWS, np.uint8), np.empty(BLOCK_ROWS, np.int64)
    scratch = flags, flags.view(np.uint64), found
    widest_limit = np.inf
    for block in visits:
        if batch_gaps[block] > widest_limit:
            continue
        _box_gaps(leading, lows[:, block], highs[:, block], gaps)
        alive, widest_limit = 0, 0.0
        for point in range(count):
            widest_limit = max(widest_limit, limits[point])
            live[alive] = point
            alive += gaps[point] <= limits[point]
        sketch = sketches[block]
        members = order[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]
        for slot in range(alive):
            point, start = live[slot], slot % TILE * BLOCK_ROWS
            if start == 0:
                _bounds(probes, live, slot, sketch, bounds)
            limit = np.float32(limits[point] - squares[point])
            for hit in range(_find_within(bounds, start, limit, scratch)):
                member = found[hit]
                if bounds[start + member] > limit or member >= len(members):
                    continue
                row = members[member]
                if len(row_groups) and row_groups[row] == point_groups[point]:
                    continue
                square = 0.0
                for band in range(len(scale)):
                    square += ((points[point, band] - rows[row, band]) * scale[band]) ** 2
                if square < best[point] or (square == best[point] and row < nearest[point]):
                    best[point], nearest[point] = square, row
                    limits[point] = square + slack * (squares[point] + square) + 1e-30
                    limit = np.float32(limits[point] - squares[point])
    return nearest


@njit(nogil=True, cache=True, fastmath=True)
def _box_gaps(leading: np.ndarray, low: np.ndarray, high: np.ndarray, gaps: np.ndarray) -> None:
    """Fill `gaps` with the squared distance from each point, a column of `leading`, to a box."""
    for point in range(len(gaps)):
        gaps[point] = 0
    for axis in range(len(low)):
        lowest, highest = low[axis], high[axis]
        for point in range(len(gaps)):
            value = leading[axis, point]
            gap = value - min(max(value, lowest), highest)
            gaps[point] += gap * gap


@njit(nogil=True, cache=True, fastmath={"contract"})
def _bounds(
    probes: np.ndarray, live: np.ndarray, slot: int, sketch: np.ndarray, out: np.ndarray
) -> None:
    """Multiply the probes of the four points from ``live[slot]`` on by a block's sketches.

    At this size a plain loop beats BLAS: sixteen probe values stay in registers while the sketches
    stream past. Unsigned indices spare Numba's check for negatives.
    """
    n = BLOCK_ROWS
    for place in range(TILE * n):
        out[place] = 0
    for axis in range(0, probes.shape[1], TILE):
        a, b = _four(probes, live[slot], axis), _four(probes, live[slot + 1], axis)
        c, d = _four(probes, live[slot + 2], axis), _four(probes, live[slot + 3], axis)
        for i in range(n):
            w, x, y, z = out[i], out[i + n], out[i + 2 * n], out[i + 3 * n]
            for k in range(TILE):
                value = sketch[np.uint64((axis + k) * n + i)]
                w, x, y, z = w + a[k] * value, x + b[k] * value, y + c[k] * value, z + d[k] * value
            out[i], out[i + n], out[i + 2 * n], out[i + 3 * n] = w, x, y, z


@njit(nogil=True, cache=True)
def _four(table: np.ndarray, row: int, start: int) -> tuple[float, float, float, float]:
    return table[row, start], table[row, start + 1], table[row, start + 2], table[row, start + 3]


@njit(nogil=True, cache=True)
def _find_within(bounds: np.ndarray, start: int, limit: np.float32, scratch: tuple) -> int:
    """List in `found` the members whose bounds, from `start` on, are within `limit`; count them."""
    flags, words, found = scratch  # hits are rare, so flags are read eight to a word
    any_within = False
    for member in range(BLOCK_ROWS):
        within = bounds[np.uint64(start + member)] <= limit
        flags[member] = within
        any_within |= within
    hits = 0
    if any_within:
        for word in range(BLOCK_ROWS // 8):
            if words[word]:
                for member in range(8 * word, 8 * word + 8):
                    found[hits] = member
                    hits += flags[member]
    return hits
