"""What a model that looks at neighbours is given: each pixel once, and an index into them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Compact(NamedTuple):
    """One layer's pixels, in the type in which the cube stores them."""

    values: np.ndarray
    """(pixel, band): float32, or int8 codes that stand for ``codebook[code + 128] * scale``."""
    scale: np.ndarray | None = None
    codebook: Sequence[float] | None = None


@dataclass(frozen=True)
class Windows:
    """Equal squares of an image. A model scores the cells that lie a halo inside their edges.

    A training patch is a window with one such cell, and a block of a map is one with thousands.
    """

    layers: Sequence[Compact]
    """Pixels that have every band."""
    index: np.ndarray
    """(window, y, x) int32: each cell's pixel, or -1 where there is no data."""
    wanted: np.ndarray | None = None
    """A (window, y, x) mask of the inner cells whose scores are returned. Default: all."""
