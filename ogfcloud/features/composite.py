"""NDVI, and quantiles over time, for every pixel of a stack of scenes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numba import njit

from ogfcloud.threads import map_slices

_LANES = 128


def ndvi(red: np.ndarray, nir: np.ndarray) -> np.ndarray:
    """The normalised difference vegetation index, from -1 to 1.

    Atmospheric correction leaves some dark pixels just below zero. They count as zero, or the
    index would have no bounds.

    Parameters
    ----------
    red, nir : numpy.ndarray
        Reflectance, with NaN where missing.

    Returns
    -------
    numpy.ndarray
        NaN where a band is missing or both are zero.

    References
    ----------
    Tucker (1979), Remote Sensing of Environment 8.

    Examples
    --------
    >>> ndvi(np.array([0.125, -0.01, 0]), np.array([0.375, 0.02, 0])).tolist()
    [0.5, 1.0, nan]
    """
    red, nir = np.maximum(red, 0), np.maximum(nir, 0)
    difference = nir - red
    with np.errstate(invalid="ignore"):
        return np.divide(difference, np.add(nir, red, out=nir), out=difference)


def quantiles(stack: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Quantiles along the first axis, leaving out NaN, all from one sort.

    Parameters
    ----------
    stack : numpy.ndarray
        (date, ...) with finite values or NaN.
    levels : sequence of float
        Between 0 and 1.

    Returns
    -------
    numpy.ndarray
        (level, ...) float32. NaN where no date has a value.

    References
    ----------
    Hyndman and Fan (1996), The American Statistician 50, definition 7, which is NumPy's default.

    Examples
    --------
    >>> quantiles(np.array([[4.0], [np.nan], [1.0], [2.0]]), [0.25, 0.5]).tolist()
    [[1.5], [2.0]]
    """
    shares = np.array(levels, float)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"quantile levels must lie between 0 and 1, not {levels}")
    flat = np.ascontiguousarray(stack, np.float32).reshape(len(stack), -1)
    out = np.empty((len(shares), flat.shape[1]), np.float32)
    network = _sorting_network(len(stack))
    map_slices(
        lambda part: _quantiles(flat, part.start, part.stop, network, shares, out),
        flat.shape[1],
        step=512 * _LANES,
    )
    return out.reshape(len(shares), *stack.shape[1:])


@lru_cache
def _sorting_network(count: int) -> np.ndarray:
    """Pairs of places to compare and swap: Batcher's merge exchange (Knuth, algorithm 5.2.2M)."""
    pairs = []
    powers = [2**k for k in reversed(range((count - 1).bit_length()))]
    for p in powers:
        for gap, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            pairs += [(i, i + gap) for i in range(count - gap) if i & p == bit]
    return np.array(pairs, np.int64).reshape(-1, 2)


@njit(nogil=True, cache=True)
def _quantiles(
    stack: np.ndarray, start: int, stop: int, pairs: np.ndarray, levels: np.ndarray, out: np.ndarray
) -> None:
    # A network sorts without branches, so each comparison runs on many pixels at once.
    lanes = np.empty((len(stack), _LANES), np.float32)
    counts = np.empty(_LANES, np.int32)
    for first in range(start, stop, _LANES):
        width = min(_LANES, stop - first)
        counts[:] = 0
        for date in range(len(stack)):
            values = stack[date, first : first + width]
            for k in range(width):
                seen = not np.isnan(values[k])
                lanes[date, k] = values[k] if seen else np.float32(np.inf)
                counts[k] += seen
        for pair in range(len(pairs)):
            lower, upper = lanes[pairs[pair, 0]], lanes[pairs[pair, 1]]
            for k in range(width):
                a, b = lower[k], upper[k]
                lower[k], upper[k] = (a if a < b else b), (b if a < b else a)
        for level in range(len(levels)):
            for k in range(width):
                value = np.nan
                if counts[k]:
                    rank = levels[level] * (counts[k] - 1)
                    below, above = lanes[int(rank), k], lanes[min(int(rank) + 1, counts[k] - 1), k]
                    value = below + (rank - int(rank)) * (np.float64(above) - below)
                out[level, first + k] = value
