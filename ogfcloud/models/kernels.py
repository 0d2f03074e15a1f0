"""Add up the leaves that a block of pixels reaches, with no branch that depends on a pixel.

Bands are first turned into bytes, so that a split is one byte comparison with no case for NaN.
A value's rank is the number of the model's cuts in its band that it reaches. A *column* is a byte
for each pixel: its rank among one run of up to 255 cuts, with NaN as 0 for the splits that send it
left, or as 255 for those that send it right. Most bands need one column or two.

A tree is *swept*. Every pixel starts in slot 0, and each split, parents first, moves the pixels of
its slot that go right into a new slot. That tests all pixels at all splits, but on bytes, 32 or 64
to an instruction, so it beats following paths. A byte names 256 slots, which is the whole of most
trees. In a larger tree the busiest splits are swept, and pixels not yet at a leaf *walk* the rest.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit, typeof, types
from numpy.typing import NDArray

from ogfcloud.models.trees import Trees

BLOCK = 2048
"""Pixels scored together. Their columns stay in the processor's second-level cache."""

_RUN = 255
_MOST_PIVOTS = 32
_SLOTS = 256
_SPLITS_PER_PASS = 4
_NEVER = 255  # A test that sends no byte right, for the spare places in a pass.
_CACHE_LINE = 64


class Binning(NamedTuple):
    """Each band's cuts, and the columns made from it."""

    cuts: NDArray[np.float32]  # Distinct, in order of band and then value.
    first_cut: NDArray[np.int64]  # For each band, and one past the last.
    first_column: NDArray[np.int64]  # Likewise.
    lowest_rank: NDArray[np.int32]  # For each column, the rank that its 0 stands for.
    missing_byte: NDArray[np.uint8]  # For each column.


def plan_bins(trees: Trees) -> tuple[Binning, NDArray[np.uint32]]:
    """Choose the columns, and restate each split as a test, ``256 * column + byte``.

    A pixel goes right where its byte in that column is above the test's.
    """
    splits = np.flatnonzero(trees.left >= 0)
    band = trees.band[splits].astype(np.int64)
    bands = np.arange(trees.n_bands + 1)

    # Two numbers in one key sort several times as fast as pairs do.
    values, value_index = np.unique(trees.cut[splits], return_inverse=True)
    cut_keys, cut_index = np.unique(band << 32 | value_index, return_inverse=True)
    first_cut = np.searchsorted(cut_keys, bands << 32)
    run, byte = np.divmod(cut_index - first_cut[band], _RUN)
    column_keys, column = np.unique(
        band << 32 | run << 1 | trees.missing_left[splits], return_inverse=True
    )

    binning = Binning(
        cuts=values[cut_keys & 0xFFFFFFFF],
        first_cut=first_cut,
        first_column=np.searchsorted(column_keys, bands << 32),
        lowest_rank=((column_keys & 0xFFFFFFFF) // 2 * _RUN).astype(np.int32),
        missing_byte=np.where(column_keys & 1, 0, _RUN).astype(np.uint8),
    )
    return binning, (column << 8 | byte).astype(np.uint32)


@njit(nogil=True, cache=True)
def bin_block(binning: Binning, pixels: NDArray[np.float32], columns: NDArray[np.uint8]) -> None:
    """Fill `columns`, of shape (column, BLOCK), from up to BLOCK rows of `pixels`."""
    values = np.empty(BLOCK, np.float32)
    ranks = np.empty(BLOCK, np.uint32)
    for band in range(pixels.shape[1]):
        cuts = binning.cuts[binning.first_cut[band] : binning.first_cut[band + 1]]
        if len(cuts) == 0:
            continue
        for pixel in range(len(pixels)):
            values[pixel] = pixels[pixel, band]
        _rank(values, cuts, ranks)
        for column in range(binning.first_column[band], binning.first_column[band + 1]):
            lowest, missing = binning.lowest_rank[column], binning.missing_byte[column]
            for pixel in range(BLOCK):
                byte = np.uint8(np.minimum(np.maximum(np.int32(ranks[pixel] - lowest), 0), _RUN))
                columns[column, pixel] = missing if np.isnan(values[pixel]) else byte


@njit(nogil=True, cache=True)
def _rank(
    values: NDArray[np.float32], cuts: NDArray[np.float32], ranks: NDArray[np.uint32]
) -> None:
    """Count the cuts that each value reaches. For a value that reaches all, it may overshoot."""
    step = 1
    while len(cuts) > step * _MOST_PIVOTS:
        step *= 2
    for pixel in range(BLOCK):
        ranks[pixel] = 0
    # Comparing all values with a few pivots vectorises, which the first steps of a search do not.
    for index in range(step - 1, len(cuts), step):
        pivot = cuts[index]
        for pixel in range(BLOCK):
            ranks[pixel] += step * (values[pixel] >= pivot)
    last = np.uint32(len(cuts) - 1)
    while step > 1:
        step //= 2
        for pixel in range(BLOCK):
            probe = min(np.uint32(ranks[pixel] + step - 1), last)
            ranks[pixel] += step * (values[pixel] >= cuts[probe])


class Routes(NamedTuple):
    """Trees ready for sweeping and walking. A node is a split's index, or ``~leaf``."""

    # (pass, 4, 3): the test, the slot split and the slot opened, for splits that can run at once.
    passes: NDArray[np.uint32]
    first_pass: NDArray[np.int64]  # For each tree, and one past the last.
    slot_node: NDArray[np.int32]  # (tree, slot): where its pixels stand after the sweep.
    slot_value: NDArray[np.float32]  # (tree, slot): the value of that node, if it is a leaf.
    walked: NDArray[np.bool_]  # For each tree, whether it has splits that are not swept.
    splits: NDArray[np.int32]  # (split, 3): left child, right child, test.
    leaf_value: NDArray[np.float32]


def plan_routes(trees: Trees, tests: NDArray[np.uint32]) -> Routes:
    """Lay out `trees`, given the test of each of their splits."""
    inner, leaves = np.flatnonzero(trees.left >= 0), np.flatnonzero(trees.left < 0)
    node = np.empty(len(trees.left), np.int32)
    node[inner], node[leaves] = np.arange(len(inner)), ~np.arange(len(leaves))
    roots = np.cumsum(trees.sizes) - trees.sizes
    root = np.repeat(roots, trees.sizes)[inner]
    children = [node[root + side[inner]] for side in (trees.left, trees.right)]
    splits = np.stack([*children, tests.view(np.int32)], axis=1)

    most_swept = np.minimum(trees.sizes // 2, _SLOTS - 1)
    passes = np.full((most_swept.sum(), _SPLITS_PER_PASS, 3), _NEVER, np.uint32)
    first_pass = np.zeros(len(roots) + 1, np.int64)
    slot_node = np.full((len(roots), most_swept.max() + 1), ~0, np.int32)
    slot_node[:, 0] = node[roots]
    _fill_passes(splits, trees.weight[inner], passes, first_pass, slot_node)

    leaf_value = trees.value[leaves]
    return Routes(
        passes=passes[: first_pass[-1]].copy(),
        first_pass=first_pass,
        slot_node=slot_node,
        slot_value=leaf_value[np.maximum(~slot_node, 0)],
        walked=slot_node.max(axis=1) >= 0,
        splits=splits,
        leaf_value=leaf_value,
    )


@njit(nogil=True, cache=True)
def _fill_passes(
    splits: NDArray[np.int32],
    weight: NDArray[np.float32],
    passes: NDArray[np.uint32],
    first_pass: NDArray[np.int64],
    slot_node: NDArray[np.int32],
) -> None:
    """Split the busiest slots of each tree, until all hold leaves or no slot is left to open."""
    count = 0
    for tree in range(len(slot_node)):
        nodes, used = slot_node[tree], 1
        # The weight of each slot's split; negative for a leaf, or if this pass has split the slot.
        waiting = np.empty(_SLOTS, np.float32)
        while used < _SLOTS:
            ready = used
            for slot in range(ready):
                waiting[slot] = abs(weight[nodes[slot]]) if nodes[slot] >= 0 else -1
            for place in range(min(_SPLITS_PER_PASS, _SLOTS - used)):
                slot = int(waiting[:ready].argmax())
                if waiting[slot] < 0:
                    break
                left, right, test = splits[nodes[slot]]
                entry = passes[count, place]
                entry[0], entry[1], entry[2] = test, slot, used
                nodes[slot], nodes[used], waiting[slot] = left, right, -1
                used += 1
            if used == ready:
                break
            count += 1
        first_pass[tree + 1] = count


class TreeSum:
    """Adds up the leaves that pixels reach, in float32 and in the trees' order."""

    def __init__(self, trees: Trees) -> None:
        self._base = trees.base
        self._binning, tests = plan_bins(trees)
        self._routes = plan_routes(trees, tests)

    def __call__(
        self, pixels: NDArray[np.float32], tree_counts: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """The sum for each row of `pixels` after each count of trees, as (count, pixel)."""
        sums = np.empty((len(tree_counts), len(pixels)), np.float32)
        planned = (self._binning, self._routes, self._base, tree_counts, sums)
        _compiled(typeof(planned))(pixels, *planned)
        return sums


@cache
def _compiled(planned: types.Tuple) -> Callable[..., None]:
    """Compile on first use, and once for pixels of every memory layout, writable or not."""
    pixels = types.Array(types.float32, 2, "A", readonly=True)
    return njit((pixels, *planned.types), nogil=True, cache=True)(_sum_trees)


def _sum_trees(
    pixels: NDArray[np.float32],
    binning: Binning,
    routes: Routes,
    base: float,
    tree_counts: NDArray[np.int64],
    sums: NDArray[np.float32],
) -> None:
    n_columns = len(binning.missing_byte)
    # A vector that straddles two cache lines takes twice as long to load.
    space = np.empty((n_columns + 1) * BLOCK + _CACHE_LINE, np.uint8)
    space = space[-np.int64(space.ctypes.data) % _CACHE_LINE :]
    slots = space[:BLOCK]
    columns = space[BLOCK : (n_columns + 1) * BLOCK].reshape(n_columns, BLOCK)
    total = np.empty(BLOCK, np.float32)
    for start in range(0, len(pixels), BLOCK):
        block = pixels[start : start + BLOCK]
        bin_block(binning, block, columns)
        for pixel in range(BLOCK):
            total[pixel] = base
        done = 0
        for stage in range(len(tree_counts)):
            for tree in range(done, tree_counts[stage]):
                _sweep(routes, tree, columns, slots)
                if routes.walked[tree]:
                    _walk(routes, tree, columns, slots, total)
                else:
                    for pixel in range(BLOCK):
                        total[pixel] += routes.slot_value[tree, slots[pixel]]
            done = tree_counts[stage]
            for pixel in range(len(block)):
                sums[stage, start + pixel] = total[pixel]


@njit(nogil=True, cache=True)
def _sweep(routes: Routes, tree: int, columns: NDArray[np.uint8], slots: NDArray[np.uint8]) -> None:
    for pixel in range(BLOCK):
        slots[pixel] = 0
    for index in range(routes.first_pass[tree], routes.first_pass[tree + 1]):
        # Written out, the four splits stay in registers while the loop over pixels is vectorised.
        a, b = _read_split(routes.passes, index, 0), _read_split(routes.passes, index, 1)
        c, d = _read_split(routes.passes, index, 2), _read_split(routes.passes, index, 3)
        for pixel in range(BLOCK):
            old = slots[pixel]
            new = _move(a, columns, pixel, old, old)
            new = _move(b, columns, pixel, old, new)
            new = _move(c, columns, pixel, old, new)
            slots[pixel] = _move(d, columns, pixel, old, new)


@njit(nogil=True, cache=True)
def _read_split(passes: NDArray[np.uint32], index: int, place: int) -> tuple:
    test, parent, opened = passes[index, place]
    return test, np.uint8(parent), np.uint8(opened)


@njit(nogil=True, cache=True)
def _move(split: tuple, columns: NDArray[np.uint8], pixel: int, old: int, otherwise: int) -> int:
    test, parent, opened = split
    return opened if (old == parent) & _goes_right(test, columns, pixel) else otherwise


@njit(nogil=True, cache=True)
def _goes_right(test: np.uint32, columns: NDArray[np.uint8], pixel: int) -> bool:
    return columns[np.uint32(test >> 8), pixel] > np.uint8(test)


@njit(nogil=True, cache=True)
def _walk(
    routes: Routes,
    tree: int,
    columns: NDArray[np.uint8],
    slots: NDArray[np.uint8],
    total: NDArray[np.float32],
) -> None:
    """Step the unfinished pixels down a level at a time, then add all leaves to `total`."""
    at, walking = np.empty(BLOCK, np.int32), np.empty(BLOCK, np.uint32)
    # Unsigned indices spare Numba's check for negative ones.
    count = np.uint32(0)
    for pixel in range(BLOCK):
        at[pixel] = node = routes.slot_node[tree, slots[pixel]]
        walking[count] = pixel
        count = np.uint32(count + (node >= 0))
    while count:
        for index in range(count):
            walker = walking[index]
            split = np.uint32(at[walker])
            right = _goes_right(np.uint32(routes.splits[split, 2]), columns, walker)
            at[walker] = routes.splits[split, np.uint8(right)]
        # Dropping the finished pixels in a loop of its own lets the steps above overlap.
        before, count = count, np.uint32(0)
        for index in range(before):
            walking[count] = walker = walking[index]
            count = np.uint32(count + (at[walker] >= 0))
    for pixel in range(BLOCK):
        total[pixel] += routes.leaf_value[np.uint32(~at[pixel])]
