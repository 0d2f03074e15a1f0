"""Exact nearest-row search that works out few of the distances.

Rows are turned to their principal axes. A row's *sketch* is its leading coordinates and the length
of the rest, so two sketches are never further apart than their rows. Rows and queries are cut into
blocks of neighbours. A query skips each block whose bounding box is further off than its best row
so far. For the other blocks, a float32 matrix product gives the distances between sketches, and
only rows that might still win are measured, in float64 and from the values as given.

The compiled loops over a block's members have a fixed length and no branches, so they vectorise.
"""

from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.spatial import KDTree

from ogfcloud.mapping.band_table import CHUNK_ROWS
from ogfcloud.threads import map_slices, single_threaded_blas

_KD_TREE_BANDS = 4  # a k-d tree is faster up to this many bands
_BOX_AXES = 8  # blocks are cut and bounded along this many leading axes
_SKETCH_VARIANCE = 0.95  # the share of the variance that a sketch's coordinates hold
_AXES_SAMPLE_ROWS = 8192
_building = Lock()  # threads that need the same index wait for one copy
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


@np.errstate(over="ignore")
def distances(first: np.ndarray, second: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Euclidean distances between paired rows, in float64, with each band multiplied by `scale`.

    >>> distances(np.array([[0, 0]]), np.array([[3, 2]]), scale=np.array([1, 2]))
    array([5.])
    """
    steps = np.subtract(first, second, dtype=np.float64, order="C")
    steps *= scale
    return np.sqrt(np.einsum("ij,ij->i", steps, steps))


class NearestRows:
    """Finds the nearest of a fixed set of rows, as float64 brute force would.

    Parameters
    ----------
    rows
        Finite float32 or float64 values, shape (rows, bands). They are kept, not copied.
    scale
        What each band is multiplied by before distances are taken.

    Examples
    --------
    >>> search = NearestRows(np.array([[0.0], [10.0]]), scale=np.array([2.0]))
    >>> search.query(np.array([[9.0], [5.0]]))
    (array([ 2., 10.]), array([1, 0]))
    """

    def __init__(self, rows: np.ndarray, scale: np.ndarray) -> None:
        self.rows = np.ascontiguousarray(rows)
        self.scale = np.asarray(scale, dtype=np.float64)
        self._centre = self.rows.mean(axis=0, dtype=np.float64)
        spans = (self.rows.max(axis=0).astype(np.float64) - self.rows.min(axis=0)) * self.scale
        self._few_bands = np.count_nonzero(spans) <= _KD_TREE_BANDS
        # No span exceeds 1 in this scale, which suits float32. A power of two keeps ties tied.
        self._unit_scale = np.ldexp(self.scale, -np.frexp(spans.max())[1])
        with single_threaded_blas():
            sample = self.rows[:: -(-len(self.rows) // _AXES_SAMPLE_ROWS)]
            self._axes = _leading_axes(self._centred(sample))

    def query(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance from each finite point to its nearest row, and that row's index.

        Ties go to the first row. Runs on one core, in memory proportional to `points`.
        """
        points = np.ascontiguousarray(points, dtype=np.float64)
        with single_threaded_blas():
            index = self._ask_tree(points) if self._few_bands else np.full(len(points), -1)
            if (pending := np.flatnonzero(index < 0)).size:
                index[pending] = self._ask_blocks(points[pending])
        return distances(points, self.rows[index], self.scale), index

    def distance_to_other_groups(self, groups: np.ndarray) -> np.ndarray:
        """The distance from each row to the nearest row of another group, which must exist.

        A row of group -1 is in no group: every row may use it, itself included.
        """
        groups = np.asarray(groups, dtype=np.int64)
        result = np.zeros(len(self.rows))

        def search(part: slice) -> None:
            own = order[part]
            points = self.rows[own].astype(np.float64)
            index = self._ask_blocks(points, groups[own], groups)
            result[own] = distances(points, self.rows[index], self.scale)

        with single_threaded_blas():
            order = self._blocks.order
            order = order[groups[order] >= 0]
            map_slices(search, len(order), CHUNK_ROWS)
        return result

    @np.errstate(over="ignore")
    def _centred(self, points: np.ndarray) -> np.ndarray:
        # Rows lie within 1 of the centre, so clipping only brings a far point nearer to them all.
        centred = (points - self._centre) * self._unit_scale
        return np.clip(centred, -1e12, 1e12, out=centred)

    def _sketch(self, points: np.ndarray) -> np.ndarray:
        """Leading coordinates, length of the rest, and squared length of the whole."""
        centred = self._centred(points)
        leading = centred @ self._axes
        whole = np.einsum("ij,ij->i", centred, centred)
        rest = np.sqrt(np.maximum(whole - np.einsum("ij,ij->i", leading, leading), 0))
        return np.column_stack([leading, rest, whole]).astype(np.float32)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._centred(self.rows), balanced_tree=False)

    def _ask_tree(self, points: np.ndarray) -> np.ndarray:
        """The nearest rows, or -1 where the runner-up is so close that it may be a tie."""
        with _building:
            tree = self._tree
        distance, index = tree.query(self._centred(points), k=2)
        clear = distance[:, 1] - distance[:, 0] > 1e-10 * (1 + distance[:, 0])
        return np.where(clear, index[:, 0], -1)

    @cached_property
    def _blocks(self) -> Blocks:
        box_axes = min(_BOX_AXES, self._axes.shape[1])
        corners = np.empty((len(self.rows), box_axes), np.float32)
        for start in range(0, len(self.rows), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            corners[part] = self._sketch(self.rows[part])[:, :box_axes]
        order = _block_order(corners)
        # The last block is filled up with copies of its last row.
        members = np.pad(order, (0, -len(order) % BLOCK_ROWS), "edge").reshape(-1, BLOCK_ROWS)
        width = self._axes.shape[1] + 2
        sketches = aligned_empty(members.size * width).reshape(-1, width, BLOCK_ROWS)
        for sketch, block in zip(sketches, members, strict=True):
            sketch[:] = self._sketch(self.rows[block]).T
        boxed = sketches[:, :box_axes]
        lows, highs = boxed.min(axis=2).T.copy(), boxed.max(axis=2).T.copy()
        flat = sketches.reshape(len(members), -1)
        return Blocks(self.rows, self._unit_scale, order, flat, lows, highs)

    def _ask_blocks(
        self,
        points: np.ndarray,
        point_groups: np.ndarray | None = None,
        row_groups: np.ndarray | None = None,
    ) -> np.ndarray:
        """The nearest rows, leaving out those of a point's own group if there are groups."""
        with _building:
            blocks = self._blocks
        if point_groups is None or row_groups is None:
            point_groups = row_groups = np.empty(0, np.int64)
        probes = self._sketch(points)
        leading = probes[:, : len(blocks.lows)].copy()
        squares = probes[:, -1].astype(np.float64)
        # |p - r|^2 - |p|^2 is the product of (-2p, 1) and (r, |r|^2).
        probes *= -2
        probes[:, -1] = 1
        nearest = np.empty(len(points), np.int64)
        queue = _block_order(leading)
        for own in np.split(queue, range(BLOCK_ROWS, len(queue), BLOCK_ROWS)):
            columns = leading[own].T.copy()
            batch = Batch(points[own], probes[own], squares[own], columns, *_route(columns, blocks))
            groups = point_groups[own] if len(row_groups) else point_groups
            nearest[own] = search_batch(batch, blocks, groups, row_groups)
        return nearest


def _leading_axes(centred: np.ndarray) -> np.ndarray:
    """The principal axes that hold most of the variance, as columns. Any axes would be exact."""
    variances, axes = np.linalg.eigh(centred.T @ centred)
    held = np.cumsum(variances[::-1])
    count = max(int(np.searchsorted(held, _SKETCH_VARIANCE * held[-1])) + 1, _BOX_AXES)
    count = min(count, len(axes))
    count += -(count + 2) % TILE  # a sketch has two more values, and fills whole tiles
    return np.pad(axes[:, ::-1], ((0, 0), (0, TILE)))[:, :count].copy()


def _block_order(points: np.ndarray) -> np.ndarray:
    """An order in which each run of `BLOCK_ROWS` points is a leaf of a k-d tree."""
    order = np.arange(len(points))
    pending = [order]
    while pending:
        node = pending.pop()
        if len(node) > BLOCK_ROWS:
            widest = points[node[:: 1 + len(node) // 128]].var(axis=0).argmax()
            half = -(-len(node) // (2 * BLOCK_ROWS)) * BLOCK_ROWS
            node[:] = node[np.argpartition(points[node, widest], half)]
            pending += [node[:half], node[half:]]
    return order


def _route(leading: np.ndarray, blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """The order in which a batch visits the blocks, and the squared gap from its box to each.

    Near blocks come first, so that far ones meet a tight limit.
    """
    low, high = leading.min(axis=1, keepdims=True), leading.max(axis=1, keepdims=True)
    gaps = np.maximum(blocks.lows - high, low - blocks.highs).clip(0)
    offsets = blocks.lows + blocks.highs - (low + high)
    return np.argsort((offsets**2).sum(axis=0)), (gaps**2).sum(axis=0)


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
