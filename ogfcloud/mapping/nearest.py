"""Exact nearest-row search that works out few of the distances.

Rows are turned to their principal axes. A row's *sketch* is its leading coordinates and the length
of the rest, so two sketches are never further apart than their rows. Rows and queries are cut into
blocks of neighbours. A query skips each block whose bounding box is further off than its best row
so far. For the other blocks, a product of 16-bit codes bounds the distances between sketches, and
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
from ogfcloud.mapping.products import LANES, interleave, multiply
from ogfcloud.simd import aligned_bytes
from ogfcloud.threads import map_slices, single_threaded_blas

_KD_TREE_BANDS = 4  # a k-d tree is faster up to this many bands
_BOX_AXES = 8  # blocks are cut and bounded along this many leading axes
_SKETCH_VARIANCE = 0.95  # the share of the variance that a sketch's coordinates hold
_AXES_SAMPLE_ROWS = 8192
_SKETCH_ROWS = 512  # sketched at once, so that they stay in the processor's cache
_building = Lock()  # threads that need the same index wait for one copy
BLOCK_ROWS = 256
_TILE = 4  # points that are multiplied by a block at once; `search_batch` is written for 4
_CODE_LENGTH = 32_000  # of a sketch, in its own steps, so that no product overflows
# Float32 rounding moves a bound or a gap by less than this times (|point|^2 + best), for any row
# that could win. A row is ruled out only if it is above the best by more than that.
_SLACK = 64 * float(np.finfo(np.float32).eps)


class Sketches(NamedTuple):
    """Those of some points."""

    codes: np.ndarray  # (points, pairs): the values in whole steps, as two int16 to an int32
    steps: np.ndarray  # (points,)
    squares: np.ndarray  # (points,): squared distances from the centre
    leading: np.ndarray  # (points, box axes): the first values, not rounded to steps


class SearchIndex(NamedTuple):
    """Rows, cut into blocks of neighbours."""

    rows: np.ndarray  # (rows, bands), as given
    scale: np.ndarray  # (bands,)
    order: np.ndarray  # (rows,): each run of BLOCK_ROWS is a block's members
    codes: np.ndarray  # of the members' sketches, from `interleave`
    steps: np.ndarray  # (blocks, BLOCK_ROWS)
    squares: np.ndarray
    lows: np.ndarray  # (box axes, blocks): one corner of each bounding box
    highs: np.ndarray


class Batch(NamedTuple):
    """Neighbouring points that are searched together."""

    points: np.ndarray  # (points, bands)
    codes: np.ndarray  # as in `Sketches`
    steps: np.ndarray
    squares: np.ndarray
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
            order = self._index.order
            order = order[groups[order] >= 0]
            map_slices(search, len(order), CHUNK_ROWS)
        return result

    @np.errstate(over="ignore")
    def _centred(self, points: np.ndarray) -> np.ndarray:
        # Rows lie within 1 of the centre, so clipping only brings a far point nearer to them all.
        centred = (points - self._centre) * self._unit_scale
        return np.clip(centred, -1e12, 1e12, out=centred)

    def _sketch(self, points: np.ndarray) -> Sketches:
        count, box_axes = len(points), min(_BOX_AXES, self._axes.shape[1])
        codes = np.empty((count, (self._axes.shape[1] + 1) // 2), np.int32)
        steps, squares = np.empty((2, count), np.float32)
        leading = np.empty((count, box_axes), np.float32)
        for start in range(0, count, _SKETCH_ROWS):
            part = slice(start, start + _SKETCH_ROWS)
            centred = self._centred(points[part])
            turned, whole = centred @ self._axes, np.einsum("ij,ij->i", centred, centred)
            rest = np.sqrt(np.maximum(whole - np.einsum("ij,ij->i", turned, turned), 0))
            steps[part] = np.maximum(np.sqrt(whole) / _CODE_LENGTH, 1e-20)
            codes[part].view(np.int16)[:] = np.rint(np.c_[turned, rest] / steps[part, None])
            squares[part], leading[part] = whole, turned[:, :box_axes]
        return Sketches(codes, steps, squares, leading)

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
    def _index(self) -> SearchIndex:
        codes, steps, squares, leading = self._sketch(self.rows)
        order = _block_order(leading)
        # The last block is filled up with copies of its last row.
        members = np.pad(order, (0, -len(order) % BLOCK_ROWS), "edge").reshape(-1, BLOCK_ROWS)
        boxed = leading.T.take(members, axis=1)
        sketches = interleave(codes[members.ravel()]), steps[members], squares[members]
        boxes = boxed.min(axis=2), boxed.max(axis=2)
        return SearchIndex(self.rows, self._unit_scale, order, *sketches, *boxes)

    def _ask_blocks(
        self,
        points: np.ndarray,
        point_groups: np.ndarray | None = None,
        row_groups: np.ndarray | None = None,
    ) -> np.ndarray:
        """The nearest rows, leaving out those of a point's own group if there are groups."""
        with _building:
            index = self._index
        if point_groups is None or row_groups is None:
            point_groups = row_groups = np.empty(0, np.int64)
        codes, steps, squares, leading = self._sketch(points)
        nearest = np.empty(len(points), np.int64)
        queue = _block_order(leading)
        for own in np.split(queue, range(BLOCK_ROWS, len(queue), BLOCK_ROWS)):
            columns = leading[own].T.copy()
            sketches = codes[own], steps[own], squares[own], columns
            batch = Batch(points[own], *sketches, *_route(columns, index))
            groups = point_groups[own] if len(row_groups) else point_groups
            nearest[own] = search_batch(batch, index, groups, row_groups)
        return nearest


def _leading_axes(centred: np.ndarray) -> np.ndarray:
    """The principal axes that hold most of the variance, as columns. Any axes would be exact."""
    variances, axes = np.linalg.eigh(centred.T @ centred)
    held = np.cumsum(variances[::-1])
    count = max(int(np.searchsorted(held, _SKETCH_VARIANCE * held[-1])) + 1, _BOX_AXES)
    count = min(count, len(axes))
    count += 1 - count % 2  # with the length of the rest, a sketch fills whole pairs
    return np.pad(axes[:, ::-1], ((0, 0), (0, 1)))[:, :count].copy()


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


def _route(leading: np.ndarray, index: SearchIndex) -> tuple[np.ndarray, np.ndarray]:
    """The order in which a batch visits the blocks, and the squared gap from its box to each.

    Near blocks come first, so that far ones meet a tight limit.
    """
    low, high = leading.min(axis=1, keepdims=True), leading.max(axis=1, keepdims=True)
    gaps = np.maximum(index.lows - high, low - index.highs).clip(0)
    offsets = index.lows + index.highs - (low + high)
    return np.argsort((offsets**2).sum(axis=0)), (gaps**2).sum(axis=0)


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def search_batch(
    batch: Batch, index: SearchIndex, point_groups: np.ndarray, row_groups: np.ndarray
) -> np.ndarray:
    """The nearest row to each point, outside its own group unless the groups are empty."""
    points, codes, steps, squares, leading, visits, batch_gaps = batch
    rows, scale, order, row_codes, row_steps, row_squares, lows, highs = index
    count, width = len(codes), 2 * codes.shape[1]
    # Each code is off by up to half a step, which takes less than this from a product of codes.
    rounding = np.int32(1.01 * np.sqrt(width) * _CODE_LENGTH + width)
    nearest, live = np.full(count, len(rows)), np.full(count + _TILE, 0)
    best, limits = np.full(count, np.inf), np.full(count, np.inf)
    gaps = aligned_bytes(4 * count).view(np.float32)
    bounds = aligned_bytes(4 * BLOCK_ROWS).view(np.float32)
    products = aligned_bytes(4 * _TILE * BLOCK_ROWS).view(np.int32).reshape(_TILE, BLOCK_ROWS)
    flags, found = np.empty(BLOCK_ROWS, np.uint8), np.empty(BLOCK_ROWS, np.int64)
    words = flags.view(np.uint64)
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
        members = order[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]
        for slot in range(alive):
            point, place = live[slot], slot % _TILE
            if place == 0:
                tile = live[slot], live[slot + 1], live[slot + 2], live[slot + 3]
                first_run = block * (BLOCK_ROWS // LANES)
                multiply(codes, tile, row_codes, first_run, products)  # type: ignore[call-arg]
            # |p - r|^2 - |p|^2 is |r|^2 - 2 p.r
            limit, twice = np.float32(limits[point] - squares[point]), np.float32(2 * steps[point])
            any_within = False
            for member in range(BLOCK_ROWS):
                product = np.float32(np.int32(products[place, member] + rounding))
                bound = row_squares[block, member] - product * row_steps[block, member] * twice
                bounds[member], flags[member] = bound, bound <= limit
                any_within |= bound <= limit
            for hit in range(_list_flagged(flags, words, found) if any_within else 0):
                member = found[hit]
                if bounds[member] > limit or member >= len(members):
                    continue
                row = members[member]
                if len(row_groups) and row_groups[row] == point_groups[point]:
                    continue
                square = 0.0
                for band in range(len(scale)):
                    square += ((points[point, band] - rows[row, band]) * scale[band]) ** 2
                if square < best[point] or (square == best[point] and row < nearest[point]):
                    best[point], nearest[point] = square, row
                    limits[point] = square + _SLACK * (squares[point] + square) + 1e-30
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


@njit(nogil=True, cache=True)
def _list_flagged(flags: np.ndarray, words: np.ndarray, found: np.ndarray) -> int:
    """List in `found` the flagged members, and count them. They are rare, so eight are a word."""
    hits = 0
    for word in range(BLOCK_ROWS // 8):
        if words[word]:
            for member in range(8 * word, 8 * word + 8):
                found[hits] = member
                hits += flags[member]
    return hits
