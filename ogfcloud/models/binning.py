"""Turn bands into bytes, so that a split is one byte comparison with no case for NaN.

A value's rank is the number of the model's cuts in its band that it reaches. A *column* is a byte
for each pixel: its rank among one run of up to 255 cuts, with NaN as 0 for the splits that send it
left, or as 255 for those that send it right. Most bands need one column or two.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ogfcloud.models.trees import Trees

BLOCK = 2048
"""Pixels scored together. Their columns stay in the processor's second-level cache."""

_RUN = 255
_MOST_PIVOTS = 32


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
