"""The range of the hectares in a part of the map, which is less sure than the whole."""

import numpy as np
from scipy.special import expit, logit

_Z = 1.96
_TINY = 1e-9


def zone_ranges(
    hectares: np.ndarray,
    *,
    open_ha: np.ndarray,
    doubt_ha: np.ndarray,
    known_ha: np.ndarray,
    part: np.ndarray,
    margin: float,
    stand_ha: float,
) -> np.ndarray:
    """Add to each zone's part of the whole range the errors that cancel over the whole.

    The model errs in a zone as it does between folds, and stands are old-growth or not by chance.

    Parameters
    ----------
    hectares : (3, zone) array
        The zone's part of the low end, the best estimate and the high end.
    open_ha : (zone,) array
        The ground without a label.
    doubt_ha : (zone,) array
        The sum of p(1 - p) over that ground.
    known_ha : (zone,) array
        The labelled old-growth.
    part : (zone,) array
        The zone's share of all ground without a label.
    margin
        The 95% margin of the log-odds in a region.
    stand_ha
        The size of the pieces of ground that are old-growth or not as a whole.

    Returns
    -------
    (2, zone) array
        The low and the high ends.

    Examples
    --------
    The first zone is all of the map, and keeps its range. The second is a small part of it.

    >>> zone_ranges(
    ...     np.array([[80, 8], [100, 10], [120, 12]]), open_ha=np.array([1000, 100]),
    ...     doubt_ha=np.array([45, 4.5]), known_ha=np.zeros(2), part=np.array([1, 0.1]),
    ...     margin=0.5, stand_ha=1,
    ... ).round().tolist()
    [[80.0, 5.0], [120.0, 15.0]]
    """
    area = np.maximum(open_ha, _TINY)
    low, best, high = np.clip((hectares - known_ha) / area, _TINY, 1 - _TINY)
    apart = np.sqrt(np.clip(1 - part, 0, 1))
    # Ground whose probabilities are near 0 and 1 hardly moves with the intercept.
    local = apart * margin * np.minimum(doubt_ha / (area * best * (1 - best)), 1)
    chance = apart * _Z * np.sqrt(doubt_ha * np.minimum(stand_ha, area)) / area
    ends = []
    for sign, end in (-1, low), (1, high):
        moved = expit(logit(best) + sign * np.hypot(logit(end) - logit(best), local))
        ends.append(np.clip(best + sign * np.hypot(moved - best, chance), 0, 1))
    return hectares[1] + open_ha * (np.array(ends) - best)
