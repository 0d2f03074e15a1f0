"""Decision trees as flat arrays, whichever library grew them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Trees:
    """Binary trees whose leaves add up to a score, stored node by node, one tree after another.

    Attributes
    ----------
    sizes
        The number of nodes in each tree. A tree's first node is its root.
    left, right
        Each node's children, counted from its tree's root; negative at a leaf.
    band, cut
        A pixel goes left where its value in `band` is below `cut`, and otherwise right.
    missing_left
        Whether NaN goes left.
    value
        What a leaf adds to the score.
    weight
        How much of the training data reached the node. It guides speed and changes no score.
    base
        The score before the first tree.
    n_bands
        The number of bands in the training table, used or not.
    """

    sizes: NDArray[np.int64]
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    band: NDArray[np.int32]
    cut: NDArray[np.float32]
    missing_left: NDArray[np.bool_]
    value: NDArray[np.float32]
    weight: NDArray[np.float32]
    base: float
    n_bands: int
