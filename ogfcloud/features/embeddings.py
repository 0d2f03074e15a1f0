"""Embeddings: their int8 codes, and the seams of their tiling."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

Pixels = tuple[np.ndarray, np.ndarray]
"""Rows and columns."""


def to_values(
    codes: np.ndarray,
    scale: np.ndarray,
    codebook: Sequence[float] | np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Turn (band, ...) int8 codes into float32 values, ``codebook[code + 128] * scale``.

    >>> to_values(np.int8([[-2, 3]]), np.float32([0.5, np.nan]), range(-128, 128))
    array([[-1., nan]], dtype=float32)
    """
    by_byte = np.roll(np.asarray(codebook, np.float32), 128)
    values = np.empty(codes.shape, np.float32) if out is None else out
    for band_codes, band in zip(codes.view(np.uint8), values, strict=True):
        np.multiply(by_byte.take(band_codes), scale, out=band)
    return values


def seam_jumps(vectors: Callable[[Pixels], np.ndarray], origin: np.ndarray) -> np.ndarray:
    """Sum the jumps between neighbouring pixels across each seam, and one pixel to either side.

    A seam comes from the provider's tiling, and a jump is the Euclidean distance between two
    vectors. Comparing with the ground right beside the seam keeps rough land from passing for one.

    Parameters
    ----------
    vectors : callable
        Gives the (band, pixel) values of some pixels.
    origin : numpy.ndarray
        (y, x): a number for the tile that each pixel came from, or NaN where it is missing.

    Returns
    -------
    numpy.ndarray
        (seam, 6): the two tiles, then the count and sum of jumps across, then those beside.
        Rows from several windows can be stacked and given to `seam_ratios`.

    Examples
    --------
    Values that rise by 1 a pixel, and by 5 where tile 7 meets tile 9:

    >>> values = np.array([[[0.0, 1, 6, 7]]])
    >>> seam_jumps(lambda pixels: values[:, *pixels], np.array([[7.0, 7, 9, 9]])).tolist()
    [[7.0, 9.0, 1.0, 5.0, 2.0, 2.0]]
    """
    along_rows = _crossings(vectors, origin)
    down_columns = _crossings(lambda pixels: vectors(pixels[::-1]), origin.T)
    return _by_seam(np.concatenate([along_rows, down_columns]))


def seam_ratios(jumps: np.ndarray) -> pd.DataFrame:
    """For each seam, the mean jump across it over the mean jump beside it, largest first.

    A ratio near 1 means that the seam cannot be seen.

    >>> seam_ratios(np.array([[7, 9, 1, 5, 2, 2]]))
       first  second  pixels  ratio
    0      7       9       1    5.0
    """
    first, second, crossings, across, steps, beside = _by_seam(jumps).T
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(across + beside, across / crossings / (beside / np.maximum(steps, 1)), 1)
    table = pd.DataFrame({"first": first, "second": second, "pixels": crossings}).astype(int)
    return table.assign(ratio=ratio).sort_values("ratio", ascending=False, ignore_index=True)


def _crossings(vectors: Callable[[Pixels], np.ndarray], origin: np.ndarray) -> np.ndarray:
    """A row for each run of four pixels along a row, of which two lie in each of two tiles."""
    a, b, c, d = origin[:, :-3], origin[:, 1:-2], origin[:, 2:-1], origin[:, 3:]
    rows, columns = np.nonzero((a == b) & (b != c) & (c == d))
    run = np.array([vectors((rows, columns + step)) for step in range(4)], float)
    before, across, after = np.linalg.norm(np.diff(run, axis=0), axis=1)
    # A fine grid repeats pixels. Repeats never cross a seam, so they must not count beside it.
    steps = np.count_nonzero([before, after], axis=0)
    tiles = np.sort([b[rows, columns], c[rows, columns]], axis=0)
    return np.column_stack([*tiles, np.ones(len(rows)), across, steps, before + after])


def _by_seam(jumps: np.ndarray) -> np.ndarray:
    seams, which = np.unique(jumps[:, :2], axis=0, return_inverse=True)
    sums = np.zeros((len(seams), 4))
    np.add.at(sums, which, jumps[:, 2:])
    return np.column_stack([seams, sums])
