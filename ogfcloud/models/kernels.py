"""Add up the leaves that pixels reach, a block of pixels at a time."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit, typeof, types
from numpy.typing import NDArray

from ogfcloud.models.binning import BLOCK, Binning, bin_block, plan_bins
from ogfcloud.models.routes import Routes, plan_routes
from ogfcloud.models.trees import Trees

_CACHE_LINE = 64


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
