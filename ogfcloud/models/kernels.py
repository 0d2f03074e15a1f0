"""Send blocks of binned pixels down trees, with no branch that depends on a pixel.

The top of a tree is *swept*. Every pixel starts in slot 0, and each split, parents first, moves the
pixels of its slot that go right into a new slot. That tests all pixels at all splits, but on bytes,
32 or 64 to an instruction, so it beats following paths. A byte names 256 slots, which is the whole
of most trees. In a larger tree, the pixels that are not yet at a leaf *walk* the rest of the way.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit, typeof, types
from numpy.typing import NDArray

from ogfcloud.models.binning import BLOCK, Binning, bin_block, plan_bins
from ogfcloud.models.trees import Trees

_PASS = 4  # Splits swept in one pass over the slots.
_SLOTS = 256
_NEVER = 255  # A test that sends no byte right.
_CACHE_LINE = 64


class Routes(NamedTuple):
    """Trees laid out for sweeping and walking. A node is a split's index, or ``~leaf``."""

    swept: NDArray[np.int64]  # For each tree, how many splits are swept.
    walked: NDArray[np.bool_]  # For each tree, whether it has further splits.
    sweep_test: NDArray[np.uint32]  # (tree, split)
    sweep_slot: NDArray[np.uint8]  # (tree, split): the slot split. Split i opens slot i + 1.
    slot_node: NDArray[np.int32]  # (tree, slot): where its pixels stand after the sweep.
    slot_value: NDArray[np.float32]  # (tree, slot): the value of that node, if it is a leaf.
    nodes: NDArray[np.int32]  # (split, 3): left child, right child, test.
    value: NDArray[np.float32]  # For each leaf.


class TreeSum:
    """Adds up the leaves that pixels reach, in float32 and in the trees' order."""

    def __init__(self, trees: Trees) -> None:
        self._base = trees.base
        self._binning, tests = plan_bins(trees)
        self._routes = _plan_routes(trees, tests)

    def __call__(
        self, pixels: NDArray[np.float32], tree_counts: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """The sum for each row of `pixels` after each count of trees, as (count, pixel)."""
        sums = np.empty((len(tree_counts), len(pixels)), np.float32)
        planned = (self._binning, self._routes, self._base, tree_counts, sums)
        _compiled(typeof(planned))(pixels, *planned)
        return sums


def _plan_routes(trees: Trees, tests: NDArray[np.uint32]) -> Routes:
    n_trees = len(trees.sizes)
    roots = np.cumsum(trees.sizes) - trees.sizes
    # Numbering splits and leaves apart halves the memory that a walk goes through.
    splits, leaves = np.flatnonzero(trees.left >= 0), np.flatnonzero(trees.left < 0)
    name = np.empty(len(trees.left), np.int32)
    name[splits], name[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))
    root = np.repeat(roots, trees.sizes)[splits]
    children = [name[root + side[splits]] for side in (trees.left, trees.right)]
    nodes = np.stack([*children, tests.view(np.int32)], axis=1)
    value = trees.value[leaves]

    # The last pass over a tree is filled up with splits that move no pixel.
    width = min(trees.sizes.max() // 2 + _PASS, _SLOTS)
    sweep_test = np.full((n_trees, width), _NEVER, np.uint32)
    sweep_slot = np.zeros((n_trees, width), np.uint8)
    slot_node = np.full((n_trees, width), ~0, np.int32)
    slot_node[:, 0] = name[roots]
    swept = np.empty(n_trees, np.int64)
    _order_sweeps(nodes, sweep_test, sweep_slot, slot_node, swept)
    return Routes(
        swept=swept,
        walked=(slot_node >= 0).any(axis=1),
        sweep_test=sweep_test,
        sweep_slot=sweep_slot,
        slot_node=slot_node,
        slot_value=value[~slot_node],
        nodes=nodes,
        value=value,
    )


@njit(nogil=True, cache=True)
def _order_sweeps(
    nodes: NDArray[np.int32],
    sweep_test: NDArray[np.uint32],
    sweep_slot: NDArray[np.uint8],
    slot_node: NDArray[np.int32],
    swept: NDArray[np.int64],
) -> None:
    """Split the slots of each tree level by level, until all hold leaves or there is no room."""
    for tree in range(len(swept)):
        count, before = 0, -1
        while count > before:
            before = count
            for slot in range(before + 1):
                node = slot_node[tree, slot]
                if node >= 0 and count + 1 < _SLOTS:
                    sweep_test[tree, count] = nodes[node, 2]
                    sweep_slot[tree, count] = slot
                    count += 1
                    slot_node[tree, slot] = nodes[node, 0]
                    slot_node[tree, count] = nodes[node, 1]
        swept[tree] = count


@cache
def _compiled(planned: types.BaseTuple) -> Callable[..., None]:
    """Compile on first use, and once for pixels of every memory layout, writable or not."""
    pixels = types.Array(types.float32, 2, "A", readonly=True)
    return njit((pixels, *planned), nogil=True, cache=True)(_sum_trees)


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
    tests, parents = routes.sweep_test[tree], routes.sweep_slot[tree]
    for i in range(0, routes.swept[tree], _PASS):
        a = tests[i], parents[i], np.uint8(i + 1)
        b = tests[i + 1], parents[i + 1], np.uint8(i + 2)
        c = tests[i + 2], parents[i + 2], np.uint8(i + 3)
        d = tests[i + 3], parents[i + 3], np.uint8(i + 4)
        for pixel in range(BLOCK):
            slot = _split(a, columns, pixel, slots[pixel])
            slot = _split(b, columns, pixel, slot)
            slot = _split(c, columns, pixel, slot)
            slots[pixel] = _split(d, columns, pixel, slot)


@njit(nogil=True, cache=True)
def _split(split: tuple, columns: NDArray[np.uint8], pixel: int, slot: np.uint8) -> np.uint8:
    test, parent, opened = split
    return opened if (slot == parent) & _goes_right(test, columns, pixel) else slot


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
    """Step the unfinished pixels down a level at a time, then add the leaves to `total`."""
    at = np.empty(BLOCK, np.int32)
    walking = np.empty(BLOCK, np.uint32)
    # Unsigned indices spare Numba's check for negative ones.
    count = np.uint32(0)
    for pixel in range(BLOCK):
        node = routes.slot_node[tree, slots[pixel]]
        at[pixel] = node
        walking[count] = pixel
        count = np.uint32(count + (node >= 0))
    while count:
        before, count = count, np.uint32(0)
        for index in range(before):
            walker = walking[index]
            split = np.uint32(at[walker])
            test = np.uint32(routes.nodes[split, 2])
            node = routes.nodes[split, np.uint8(_goes_right(test, columns, walker))]
            at[walker] = node
            walking[count] = walker
            count = np.uint32(count + (node >= 0))
    for pixel in range(BLOCK):
        total[pixel] += routes.value[np.uint32(~at[pixel])]
