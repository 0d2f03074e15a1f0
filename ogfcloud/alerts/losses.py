"""Follow each pixel from scene to scene: standing, provisionally lost, or lost for sure."""

from datetime import date, timedelta

import numpy as np
from numba import njit

from ogfcloud.alerts.baseline import HAZE_RISE, is_clear, week_bit
from ogfcloud.alerts.peers import SMALLEST_FALL, departure
from ogfcloud.alerts.spectra import BLUE, FRINGE, MISSING, NIR, RED, SWIR, contrast, haze

STATE = ("last_standing", "first_seen", "confirmed")
"""The planes of the state. Each holds days since 1970, or NaN."""
LAST_STANDING, FIRST_SEEN, CONFIRMED = range(3)
EPOCH = date(1970, 1, 1)

_SIGMAS = 3
_LOWEST_SHIFT, _HIGHEST_SHIFT = -0.15, 0.05
"""The most that peers may excuse or accuse. Shadow and snow raise NDMI, and blame no neighbour."""
_ALONE_DAYS = 28
"""Where all the forest in view has fallen, only lasting this long tells felling from weather."""


def new_state(baseline: np.ndarray, year: int) -> np.ndarray:
    """The (plane, y, x) state at the end of the baseline's year. Unwatched ground stays all NaN."""
    state = np.full((len(STATE), *baseline.shape), np.nan, np.float32)
    seen = (date(year, 1, 1) - EPOCH).days + baseline["last_standing"]
    state[LAST_STANDING] = np.where(baseline["midseason"], seen, np.nan)
    return state


def cohorts(state: np.ndarray) -> np.ndarray:
    """(y, x): the year in which a confirmed loss was first seen, 1 if provisional, and else 0.

    A patch holds one cohort, so that a new cut beside an old one keeps dates of its own.
    """
    cohort, sure = np.isfinite(state[FIRST_SEEN]).astype(np.int16), np.isfinite(state[CONFIRMED])
    days = state[FIRST_SEEN][sure].astype(int).astype("datetime64[D]")
    cohort[sure] = days.astype("datetime64[Y]").astype(int) + EPOCH.year
    return cohort


def unseen_after(state: np.ndarray, day: int) -> np.ndarray:
    """A (y, x) mask of the ground, not known to be lost, that no scene after a day could judge."""
    return np.isnan(state[CONFIRMED]) & ~(state > day).any(axis=0)


def as_numbers(days: np.ndarray) -> np.ndarray:
    """A plane of the state as numbers that read like dates, with 0 where it has none.

    >>> as_numbers(np.array([18063, np.nan])).tolist()
    [20190616.0, 0.0]
    """
    numbers, known = np.zeros(days.shape), np.isfinite(days)
    distinct, places = np.unique(days[known], return_inverse=True)
    spelt = [f"{EPOCH + timedelta(day):%Y%m%d}" for day in distinct.tolist()]
    numbers[known] = np.array(spelt, float)[places]
    return numbers


def judge_scene(
    state: np.ndarray,
    baseline: np.ndarray,
    scene: np.ndarray,
    day: date,
    peers: np.ndarray,
    blocks: tuple[np.ndarray, np.ndarray],
) -> None:
    """Bring the state up to one more scene, in place.

    A pixel looks lost if its NDMI lies further below its baseline than that of its peers does: by
    `SMALLEST_FALL`, and by three times both its own noise and their scatter, and by
    `SMALLEST_FALL` more near cloud, under haze and near the ends of its season. The first such view
    makes the loss provisional, and another in midseason confirms it for good. A view with under
    half of that fall withdraws a provisional loss, and so does one in full leaf out of season.

    Parameters
    ----------
    state
        From `new_state`, and then from the scenes before this one, in order.
    baseline
        (y, x), from `learn_baseline`.
    scene
        (band, y, x), from `spectra.encode`.
    peers
        From `PeerBlocks.compare`.
    blocks
        The place in `peers` of each row and of each column, as `PeerBlocks.within` gives them.
    """
    today = np.float32((day - EPOCH).days)
    _judge(state, baseline, scene, today, week_bit(day), peers, *blocks)


@njit(nogil=True, cache=True, error_model="numpy")
def _judge(
    state: np.ndarray,
    baseline: np.ndarray,
    scene: np.ndarray,
    today: np.float32,
    week: np.uint64,
    peers: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> None:
    for y in range(len(rows)):
        shifts, scatters = peers[0, rows[y]], peers[1, rows[y]]
        for x in range(len(columns)):
            if scene[SWIR, y, x] == MISSING:
                continue
            usual, blue, red = baseline[y, x], scene[BLUE, y, x], scene[RED, y, x]
            shift, scatter = shifts[np.uint64(columns[x])], scatters[np.uint64(columns[x])]
            own = departure(usual, blue, red, scene[NIR, y, x], scene[SWIR, y, x], week)
            if not np.isnan(state[CONFIRMED, y, x]):
                continue
            if np.isnan(own + shift):
                swir = scene[SWIR, y, x]
                if not np.isnan(state[FIRST_SEEN, y, x]) and is_clear(usual, blue, red, swir):
                    moisture = contrast(scene[NIR, y, x], swir)
                    if abs(moisture - usual["moisture"]) < SMALLEST_FALL / 2:
                        state[LAST_STANDING, y, x], state[FIRST_SEEN, y, x] = today, np.nan
                continue
            fall = min(max(shift, _LOWEST_SHIFT), _HIGHEST_SHIFT) - own
            limit = max(SMALLEST_FALL, _SIGMAS * max(scatter, usual["noise"]))
            if fall < limit / 2:
                state[LAST_STANDING, y, x], state[FIRST_SEEN, y, x] = today, np.nan
                continue
            midseason, alone = usual["midseason"] & week != 0, shift < _LOWEST_SHIFT
            veil = haze(blue, red) - usual["haze"]
            doubtful = scene[FRINGE, y, x] != 0 or veil > HAZE_RISE / 2 or not midseason
            if fall < limit + SMALLEST_FALL * doubtful or (alone and not midseason):
                continue
            if np.isnan(state[FIRST_SEEN, y, x]):
                state[FIRST_SEEN, y, x] = today
            elif midseason and today - state[FIRST_SEEN, y, x] >= _ALONE_DAYS * alone:
                state[CONFIRMED, y, x] = today
