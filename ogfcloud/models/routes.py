"""Lay trees out so that blocks of pixels go down them with no branch that depends on a pixel.

A tree is *swept*. Every pixel starts in slot 0, and each split, parents first, moves the pixels of
its slot that go right into a new slot. That tests all pixels at all splits, but on bytes, 32 or 64
to an instruction, so it beats following paths. A byte names 256 slots, which is the whole of most
trees. In a larger tree the busiest splits are swept, and pixels not yet at a leaf *walk* the rest.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ogfcloud.models.trees import Trees

_SLOTS = 256
_SPLITS_PER_PASS = 4
_NEVER = 255  # A test that sends no byte right, for the spare places in a pass.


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
