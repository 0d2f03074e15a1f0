"""Sum up each pixel's series of scenes: NDVI, quantiles over time, and the growing season."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numba import njit

from ogfcloud.threads import map_slices

_LANES = 128
MEASURES = (
    "start_day",
    "end_day",
    "at_start",
    "at_end",
    "peak",
    "base",
    "amplitude",
    "rise_per_day",
    "fall_per_day",
    "season_sum",
)
MIN_OBSERVATIONS = 5

_START_SHARE, _END_SHARE = 0.25, 0.15  # of the rise and of the fall, as in HR-VPP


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
                # With `if`, this compiles to masked stores, which take AMD's cores thrice as long.
                lower[k], upper[k] = np.minimum(a, b), np.maximum(a, b)
        for level in range(len(levels)):
            for k in range(width):
                value = np.nan
                if counts[k]:
                    rank = levels[level] * (counts[k] - 1)
                    below, above = lanes[int(rank), k], lanes[min(int(rank) + 1, counts[k] - 1), k]
                    value = below + (rank - int(rank)) * (np.float64(above) - below)
                out[level, first + k] = value


def season_measures(series: np.ndarray, days: Sequence[float]) -> np.ndarray:
    """The `MEASURES` of each pixel's highest season.

    A running median of three observations removes lone spikes, such as missed clouds, and straight
    lines join the rest. The season starts when the curve has made 25% of its rise from the lowest
    point before the peak, and ends when 15% of its fall to the lowest point after is left. The
    base is the mean of those two low points, slopes are taken between 20% and 80%, and the sum is
    the area under the curve from start to end. A side with no rise or fall, as in evergreen
    forest, has a slope of 0 and reaches to the first or last observation.

    Parameters
    ----------
    series : numpy.ndarray
        (date, ...) with NaN where there is no clear observation.
    days : sequence of float
        The day of each date, rising.

    Returns
    -------
    numpy.ndarray
        (measure, ...) float32. NaN where there are fewer than `MIN_OBSERVATIONS`.

    References
    ----------
    Jönsson and Eklundh (2004), Computers & Geosciences 30, for the kinds of measure. They fit
    smooth functions, so their values differ from these.

    Examples
    --------
    >>> season_measures(np.array([0, 0, 1, 1, 0, 0]), [0, 100, 140, 200, 300, 360])[:2].tolist()
    [110.0, 285.0]
    """
    times = np.array(days, float)
    if len(times) != len(series) or (np.diff(times) <= 0).any():
        raise ValueError("give one day for each date of the series, in rising order")
    flat = np.ascontiguousarray(series, np.float32).reshape(len(series), -1)
    out = np.full((len(MEASURES), flat.shape[1]), np.nan, np.float32)
    map_slices(lambda part: _measure(flat, times, part.start, part.stop, out), out.shape[1], 2**14)
    return out.reshape(len(MEASURES), *series.shape[1:])


@njit(nogil=True, cache=True)
def _measure(series: np.ndarray, days: np.ndarray, first: int, stop: int, out: np.ndarray) -> None:
    times, seen, curve = np.empty(len(days)), np.empty(len(days)), np.empty(len(days))
    for pixel in range(first, stop):
        count = 0
        for date in range(len(days)):
            times[count], seen[count] = days[date], series[date, pixel]
            count += not np.isnan(series[date, pixel])
        if count < MIN_OBSERVATIONS:
            continue
        _despike(seen, count, curve)
        top = int(np.argmax(curve[:count]))
        start, at_start, before, rise = _side(times, curve, 0, top, 1, _START_SHARE)
        end, at_end, after, fall = _side(times, curve, count - 1, top, -1, _END_SHARE)
        peak, base, area = curve[top], (before + after) / 2, _area(times, curve, count, start, end)
        values = (start, end, at_start, at_end, peak, base, peak - base, rise, fall, area)
        for measure, value in enumerate(values):
            out[measure, pixel] = value


@njit(nogil=True, cache=True)
def _despike(values: np.ndarray, count: int, out: np.ndarray) -> None:
    """The median of each value and its neighbours, with Tukey's rule at the two ends."""
    for k in range(1, count - 1):
        out[k] = _middle(values[k - 1], values[k], values[k + 1])
    for end, step in ((0, 1), (count - 1, -1)):
        near, far = out[end + step], out[end + 2 * step]
        out[end] = _middle(values[end], near, 3 * near - 2 * far)


@njit(nogil=True, cache=True)
def _middle(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@njit(nogil=True, cache=True)
def _side(
    times: np.ndarray, curve: np.ndarray, edge: int, top: int, step: int, share: float
) -> tuple[float, float, float, float]:
    """The day and value at `share` of one side's height, its lowest value, and its steepness."""
    low = edge
    for k in range(edge, top, step):
        low = k if curve[k] < curve[low] else low
    height = curve[top] - curve[low]
    if height == 0:
        return times[edge], curve[top], curve[top], 0.0
    day = _crossing(times, curve, low, step, curve[low] + share * height)
    lower = _crossing(times, curve, low, step, curve[low] + 0.2 * height)
    upper = _crossing(times, curve, low, step, curve[low] + 0.8 * height)
    return day, curve[low] + share * height, curve[low], 0.6 * height / abs(upper - lower)


@njit(nogil=True, cache=True)
def _crossing(times: np.ndarray, curve: np.ndarray, k: int, step: int, level: float) -> float:
    """When the curve, followed from point `k`, first reaches a level that its peak exceeds."""
    while curve[k + step] < level:
        k += step
    share = (level - curve[k]) / (curve[k + step] - curve[k])
    return times[k] + share * (times[k + step] - times[k])


@njit(nogil=True, cache=True)
def _area(times: np.ndarray, curve: np.ndarray, count: int, start: float, end: float) -> float:
    total = 0.0
    for k in range(count - 1):
        left, right = max(times[k], start), min(times[k + 1], end)
        if left < right:
            share = ((left + right) / 2 - times[k]) / (times[k + 1] - times[k])
            total += (right - left) * (curve[k] + share * (curve[k + 1] - curve[k]))
    return total
