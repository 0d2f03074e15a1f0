"""What each pixel looks like in leaf, and when it is in leaf, from one year of scenes."""

from collections.abc import Sequence
from datetime import date

import numpy as np
from numba import njit

from ogfcloud.alerts.spectra import BLUE, MISSING, NIR, RED, REFLECTANCE, SWIR, contrast, haze

BASELINE = np.dtype(
    [
        ("moisture", "f4"),  # NDMI in leaf; NaN where there is no forest to watch
        ("noise", "f4"),  # its robust standard deviation from scene to scene
        ("haze", "f4"),
        ("swir", "f4"),
        ("last_standing", "f8"),  # the day of the year, from 0, of its last good view
        ("season", "u8"),  # a bit for each week in which the pixel can be judged
        ("midseason", "u8"),  # and for each in which a loss can be confirmed
    ]
)

FEWEST_SCENES = 3
HAZE_RISE = 0.03
"""More haze than this, above a pixel's usual, is missed cloud or snow."""
SHADOW = 0.6
"""Less than this share of a pixel's usual swir16 is shadow or snow. Felling does not darken it."""

_FOREST_NDVI, _FOREST_MOISTURE, _FOREST_RED = 0.6, 0.15, 0.06
_IN_LEAF = 0.1
"""How far NDVI or NDMI may lie from its summer level in a canopy that is in full leaf."""
_SEASON_MARGIN_DAYS, _MIDSEASON_MARGIN_DAYS = 14, 28
"""Leaves come and go a week or two earlier or later from year to year, and seldom four."""
_LONGEST_GAP_DAYS = 120
"""A longer time without a clear view could hide a whole winter."""
_REACH_DAYS = 15
"""How far into such a gap a pixel is taken to stay in leaf."""
_YEAR_DAYS = 364
_MAD_TO_SD = 1.4826


def learn_baseline(scenes: np.ndarray, days: Sequence[date]) -> np.ndarray:
    """Describe each pixel's year.

    Parameters
    ----------
    scenes
        (day, band, ...) codes from `spectra.encode`.
    days
        Their dates, in order and within one year.

    Returns
    -------
    numpy.ndarray
        A `BASELINE` record for each pixel. Forest is ground that is green, moist and dark in leaf.
    """
    baseline = np.zeros(scenes.shape[2:], BASELINE)
    baseline["moisture"] = baseline["last_standing"] = np.nan
    flat = scenes.reshape(*scenes.shape[:2], baseline.size)
    _learn(flat, np.array([_day_of_year(day) for day in days], np.float32), baseline.reshape(-1))
    return baseline


def week_bit(day: date) -> np.uint64:
    """A day's bit in `season` and `midseason`."""
    return np.uint64(1 << _day_of_year(day) // 7)


def _day_of_year(day: date) -> int:
    return min(day.timetuple().tm_yday, _YEAR_DAYS) - 1


@njit(inline="always")
def is_clear(usual: np.void, blue: int, red: int, swir: int) -> bool:
    """Whether a view is free of the cloud, snow and shadow that the scene's own mask missed."""
    return (
        (swir != MISSING)
        & (haze(blue, red) - usual["haze"] <= np.float32(HAZE_RISE))
        & (REFLECTANCE[swir] >= np.float32(SHADOW) * usual["swir"])
    )


@njit(nogil=True, cache=True, error_model="numpy")
def _learn(scenes: np.ndarray, days: np.ndarray, baseline: np.ndarray) -> None:
    views, seen_on = np.empty((len(days), 4), np.uint8), np.empty(len(days), np.float32)
    work = np.empty((6, len(days)), np.float32)
    for pixel in range(len(baseline)):
        count = 0
        for day in range(len(days)):
            for band in range(4):
                views[count, band] = scenes[day, band, pixel]
            seen_on[count] = days[day]
            count += views[count, SWIR] != MISSING
        if count >= FEWEST_SCENES and _describe(views[:count], baseline[pixel], work):
            _find_season(views[:count], seen_on, baseline[pixel], work)


@njit(nogil=True, cache=True, error_model="numpy")
def _describe(views: np.ndarray, usual: np.void, work: np.ndarray) -> bool:
    """Fill in the medians of a pixel's greenest views, and say whether it is forest."""
    ndvi, moisture, hazes, swir, red, spare = work[0], work[1], work[2], work[3], work[4], work[5]
    for at in range(len(views)):
        spare[at] = REFLECTANCE[views[at, SWIR]]
    darkest = SHADOW * _quantile(spare, len(views), 0.75)
    for at in range(len(views)):  # shadow would pass for lush
        sunlit = REFLECTANCE[views[at, SWIR]] >= darkest
        ndvi[at] = spare[at] = contrast(views[at, NIR], views[at, RED]) if sunlit else 0
    greenest, count = _quantile(spare, len(views), 0.85), 0
    for at in range(len(views)):
        moisture[count] = contrast(views[at, NIR], views[at, SWIR])
        hazes[count] = haze(views[at, BLUE], views[at, RED])
        swir[count], red[count] = REFLECTANCE[views[at, SWIR]], REFLECTANCE[views[at, RED]]
        count += ndvi[at] >= greenest - _IN_LEAF
    if count < 2 or greenest < _FOREST_NDVI or _quantile(red, count, 0.5) > _FOREST_RED:
        return False
    level = _quantile(moisture, count, 0.5)
    if level < _FOREST_MOISTURE:
        return False
    for at in range(count):
        spare[at] = abs(moisture[at] - level)
    usual["moisture"], usual["noise"] = level, _MAD_TO_SD * _quantile(spare, count, 0.5)
    usual["haze"], usual["swir"] = _quantile(hazes, count, 0.5), _quantile(swir, count, 0.5)
    return True


@njit(nogil=True, cache=True, error_model="numpy")
def _find_season(views: np.ndarray, seen_on: np.ndarray, usual: np.void, work: np.ndarray) -> None:
    """Mark the weeks that lie well inside the times when a pixel was seen in leaf."""
    days, in_leaf, count = work[0], work[1], 0
    for at in range(len(views)):
        departure = contrast(views[at, NIR], views[at, SWIR]) - usual["moisture"]
        days[count], in_leaf[count] = seen_on[at], departure >= -_IN_LEAF
        clear = is_clear(usual, views[at, BLUE], views[at, RED], views[at, SWIR])
        count += clear and departure <= _IN_LEAF
        if clear and abs(departure) <= _IN_LEAF / 2:
            usual["last_standing"] = seen_on[at]
    for at in range(1, count - 1):  # leaves do not go and come back within weeks
        if in_leaf[at - 1] and in_leaf[at + 1] and days[at + 1] - days[at - 1] <= 60:
            in_leaf[at] = True
    seen = unsafe = doubtful = np.uint64(0)
    for at in range(count):
        following = (at + 1) % count
        start, end = days[at], days[following] + _YEAR_DAYS * (following == 0)
        if in_leaf[at] and in_leaf[following] and end - start <= _LONGEST_GAP_DAYS:
            seen |= _weeks(start, end)
        if in_leaf[at]:
            seen |= _weeks(start - _REACH_DAYS, start + _REACH_DAYS)
        if not (in_leaf[at] and in_leaf[following]):
            middle = (start + end) / 2  # the best guess of when the leaves came or went
            first = min(middle, start + 2 * _REACH_DAYS) if in_leaf[at] else start
            last = max(middle, end - 2 * _REACH_DAYS) if in_leaf[following] else end
            unsafe |= _weeks(first - _SEASON_MARGIN_DAYS, last + _SEASON_MARGIN_DAYS)
            doubtful |= _weeks(first - _MIDSEASON_MARGIN_DAYS, last + _MIDSEASON_MARGIN_DAYS)
    if seen & ~doubtful and not np.isnan(usual["last_standing"]):
        usual["season"], usual["midseason"] = seen & ~unsafe, seen & ~doubtful


@njit(inline="always")
def _weeks(first_day: float, last_day: float) -> np.uint64:
    """The bits of the weeks that some days touch, round the turn of the year."""
    first, last = int(first_day + _YEAR_DAYS) // 7, int(last_day + _YEAR_DAYS) // 7
    run = (np.uint64(1) << np.uint64(min(last - first + 1, 52))) - np.uint64(1)
    turned = (run << np.uint64(first % 52)) | (run >> np.uint64(52 - first % 52))
    return turned & np.uint64(2**52 - 1)


@njit(inline="always")
def _quantile(values: np.ndarray, count: int, level: float) -> float:
    """That of the first `count` values, which it sorts. For so few, insertion is fastest."""
    for at in range(1, count):
        value, place = values[at], at
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value
    position = level * (count - 1)
    low = int(position)
    return values[low] + (position - low) * (values[min(low + 1, count - 1)] - values[low])
