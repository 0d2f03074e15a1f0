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
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, typeof, types
from numba.core.cgutils import alloca_once_value, for_range
from numba.extending import intrinsic
from numpy.typing import NDArray

from ogfcloud.models.trees import Trees
from ogfcloud.simd import Intrinsic, aligned_bytes, arguments, broadcast

BLOCK = 512
"""Pixels scored together. With more, their columns leave the cache; with fewer, deep trees do."""

_RUN = 255
_ZERO = -128  # Bytes are stored from here up, since AVX2 compares only signed ones.
_MOST_PIVOTS = 32
_SLOTS = 256
_TREES_AT_ONCE = 4
_LANES, _VECTORS = 64, 4  # The slots that a sweep holds in registers: half of those of AVX2.


class Binning(NamedTuple):
    """Each band's cuts, and the columns made from it."""

    cuts: NDArray[np.float32]  # Distinct, in order of band and then value.
    first_cut: NDArray[np.int64]  # For each band, and one past the last.
    first_column: NDArray[np.int64]  # Likewise.
    lowest_rank: NDArray[np.int32]  # For each column, the rank that its 0 stands for.
    missing_byte: NDArray[np.int8]  # For each column.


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
        missing_byte=np.where(column_keys & 1, _ZERO, _ZERO + _RUN).astype(np.int8),
    )
    return binning, (column << 8 | (byte + _ZERO) & 0xFF).astype(np.uint32)


@njit(nogil=True, cache=True)
def bin_block(binning: Binning, pixels: NDArray[np.float32], columns: NDArray[np.int8]) -> None:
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
                rank = np.minimum(np.maximum(np.int32(ranks[pixel] - lowest), 0), _RUN)
                columns[column, pixel] = (
                    missing if np.isnan(values[pixel]) else np.int8(rank + _ZERO)
                )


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
    last = len(cuts) - 1
    for index in range(step - 1, len(cuts), 4 * step):
        a, b = cuts[index], cuts[min(index + step, last)]
        c, d = cuts[min(index + 2 * step, last)], cuts[min(index + 3 * step, last)]
        for pixel in range(BLOCK):
            value = values[pixel]
            ranks[pixel] += (value >= a) + (value >= b) + (value >= c) + (value >= d)
    for pixel in range(BLOCK):
        ranks[pixel] *= step
    while step > 1:
        step //= 2
        for pixel in range(BLOCK):
            probe = min(np.uint32(ranks[pixel] + step - 1), np.uint32(last))
            ranks[pixel] += step * (values[pixel] >= cuts[probe])


class Routes(NamedTuple):
    """Trees ready for sweeping and walking. A node is a split's index, or ``~leaf``."""

    moves: NDArray[np.uint32]  # (move, 3): a swept split's test, its slot and the slot it opens.
    first_move: NDArray[np.int64]  # For each tree, and one past the last.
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
    moves = np.empty((most_swept.sum(), 3), np.uint32)
    first_move = np.zeros(len(roots) + 1, np.int64)
    slot_node = np.full((len(roots), most_swept.max() + 1), ~0, np.int32)
    slot_node[:, 0] = node[roots]
    _fill_moves(splits, trees.weight[inner], moves, first_move, slot_node)

    leaf_value = trees.value[leaves]
    return Routes(
        moves=moves[: first_move[-1]],
        first_move=first_move,
        slot_node=slot_node,
        slot_value=leaf_value[np.maximum(~slot_node, 0)],
        walked=slot_node.max(axis=1) >= 0,
        splits=splits,
        leaf_value=leaf_value,
    )


@njit(nogil=True, cache=True)
def _fill_moves(
    splits: NDArray[np.int32],
    weight: NDArray[np.float32],
    moves: NDArray[np.uint32],
    first_move: NDArray[np.int64],
    slot_node: NDArray[np.int32],
) -> None:
    """Split the busiest slots of each tree, until all hold leaves or no slot is left to open."""
    count = 0
    for tree in range(len(slot_node)):
        nodes = slot_node[tree]
        waiting = np.empty(len(nodes), np.float32)  # The weight of each slot's split, or -1.
        slot = 0
        for opened in range(1, len(nodes)):
            for new in (slot, opened - 1):
                waiting[new] = abs(weight[nodes[new]]) if nodes[new] >= 0 else -1
            slot = int(waiting[:opened].argmax())
            if waiting[slot] < 0:
                break
            nodes[slot], nodes[opened], test = splits[nodes[slot]]
            moves[count, 0], moves[count, 1], moves[count, 2] = test, slot, opened
            count += 1
        first_move[tree + 1] = count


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
    columns = aligned_bytes(len(binning.missing_byte) * BLOCK).view(np.int8)
    columns = columns.reshape(len(binning.missing_byte), BLOCK)
    slots = aligned_bytes(_TREES_AT_ONCE * BLOCK).reshape(_TREES_AT_ONCE, BLOCK)
    total = np.empty(BLOCK, np.float32)
    for start in range(0, len(pixels), BLOCK):
        block = pixels[start : start + BLOCK]
        bin_block(binning, block, columns)
        for pixel in range(BLOCK):
            total[pixel] = base
        done = 0
        for stage in range(len(tree_counts)):
            for tree in range(done, tree_counts[stage], _TREES_AT_ONCE):
                _add_trees(routes, tree, columns, slots[: tree_counts[stage] - tree], total)
            done = tree_counts[stage]
            for pixel in range(len(block)):
                sums[stage, start + pixel] = total[pixel]


@njit(nogil=True, cache=True)
def _add_trees(
    routes: Routes,
    tree: int,
    columns: NDArray[np.int8],
    slots: NDArray[np.uint8],
    total: NDArray[np.float32],
) -> None:
    """Add to `total` the leaves of one tree for each row of `slots`, from `tree` on."""
    for row in range(len(slots)):
        first, last = routes.first_move[tree + row], routes.first_move[tree + row + 1]
        _sweep(routes.moves[first:last], columns, slots[row])  # type: ignore[call-arg]
    if len(slots) < _TREES_AT_ONCE or routes.walked[tree : tree + _TREES_AT_ONCE].any():
        _walk(routes, tree, columns, slots, total)
        return
    values = routes.slot_value[tree:]
    for pixel in range(BLOCK):
        value = total[pixel]
        for row in range(_TREES_AT_ONCE):
            value += values[row, slots[row, pixel]]
        total[pixel] = value


@intrinsic
def _sweep(typing: Any, moves: Any, columns: Any, slots: Any) -> Intrinsic:
    """Fill `slots` with those that a block's pixels are in after one tree's moves."""
    return types.void(types.uint32[:, ::1], types.int8[:, ::1], types.uint8[::1]), _write_sweep


def _write_sweep(context: Any, code: ir.IRBuilder, signature: Any, given: tuple) -> None:
    moves, columns, slots = arguments(context, code, signature, given)
    count, vector = code.extract_value(moves.shape, 0), ir.VectorType(ir.IntType(8), _LANES)
    number, strips = count.type, BLOCK // (_LANES * _VECTORS)

    def place(array: Any, row: ir.Value, strip: ir.Value, at: int) -> ir.Value:
        block = ir.ArrayType(ir.ArrayType(vector, _VECTORS), strips)
        return code.gep(code.bitcast(array.data, block.as_pointer()), [row, strip, number(at)])

    held = [alloca_once_value(code, vector(None)) for _ in range(_VECTORS)]
    with for_range(code, number(strips)) as strip:
        for own in held:
            code.store(vector(None), own)
        with for_range(code, count) as move:
            entry = code.gep(moves.data, [code.mul(move.index, number(3))])
            fields = [code.load(code.gep(entry, [number(at)])) for at in range(3)]
            column = code.lshr(fields[0], fields[0].type(8))
            byte, parent, opened = (broadcast(code, field, vector) for field in fields)
            for at, own in enumerate(held):
                values = code.load(place(columns, column, strip.index, at), align=1)
                old, right = code.load(own), code.icmp_signed(">", values, byte)
                moved = code.and_(right, code.icmp_signed("==", old, parent))
                code.store(code.select(moved, opened, old), own)
        for at, own in enumerate(held):
            code.store(code.load(own), place(slots, number(0), strip.index, at), align=1)


@njit(nogil=True, cache=True)
def _walk(
    routes: Routes,
    tree: int,
    columns: NDArray[np.int8],
    slots: NDArray[np.uint8],
    total: NDArray[np.float32],
) -> None:
    """Step the unfinished pixels down a level at a time, then add all leaves to `total`."""
    at, walking = np.empty(slots.size, np.int32), np.empty(slots.size, np.uint32)
    # Unsigned indices spare Numba's check for negative ones.
    count = np.uint32(0)
    for row in range(len(slots)):
        nodes = routes.slot_node[tree + row]
        for pixel in range(BLOCK):
            walking[count] = walker = np.uint32(row * BLOCK + pixel)
            at[walker] = node = nodes[slots[row, pixel]]
            count = np.uint32(count + (node >= 0))
    while count:
        for index in range(count):
            walker = walking[index]
            split = np.uint32(at[walker])
            test = np.uint32(routes.splits[split, 2])
            right = columns[np.uint32(test >> 8), walker % np.uint32(BLOCK)] > np.int8(test)
            at[walker] = routes.splits[split, np.uint8(right)]
        # Dropping the finished pixels in a loop of its own lets the steps above overlap.
        before, count = count, np.uint32(0)
        for index in range(before):
            walking[count] = walker = walking[index]
            count = np.uint32(count + (at[walker] >= 0))
    for row in range(len(slots)):
        for pixel in range(BLOCK):
            total[pixel] += routes.leaf_value[np.uint32(~at[np.uint32(row * BLOCK + pixel)])]
