"""Intervals for skill, from leaving out each of a few large zones in turn.

Neighbouring parcels share their errors, so only large pieces of a study are nearly independent.
Those are too few for a bootstrap's percentiles, while the jackknife with Student's t allows for
their number. ``benchmarks/bootstrap.py`` measures how often each kind of interval is right.
"""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy.special import expit, logit, stdtr, stdtrit

from ogfcloud.validation.metrics import METRICS, RANKING_METRICS, resampled_metrics
from ogfcloud.validation.partition import rotating_grids
from ogfcloud.validation.skill import Skill, as_columns, widen_to_exact

ZONES = 6


class Difference(NamedTuple):
    """A difference between metrics, its 95% interval, and the two-sided p-value for none."""

    value: float
    low: float
    high: float
    p_value: float


def assign_zones(shapes: np.ndarray, labels: ArrayLike, *, seed: int = 42) -> np.ndarray:
    """Split parcels into six compact zones, each with as near a sixth of every class as can be.

    Parameters
    ----------
    shapes : (n,) array of shapely geometries
    labels : (n,) array
        Each parcel's class.
    seed : int
        Orders parcels that have equal coordinates.

    Returns
    -------
    (n,) array
        Each parcel's zone, from 1. There is at most one zone for every two parcels.

    Examples
    --------
    >>> assign_zones(shapely.points([0, 1, 2, 3], 0), [1, 0, 1, 0])
    array([1, 1, 2, 2])
    """
    centres = shapely.get_coordinates(shapely.centroid(shapes))
    classes = np.equal.outer(labels, np.unique(labels)).astype(float)
    n_zones = min(ZONES, max(len(centres) // 2, 1))
    return rotating_grids(centres, classes, n_zones, angles_deg=range(0, 180, 30), seed=seed)[0]


def leave_out_zones(
    labels: ArrayLike, scores: ArrayLike, zones: ArrayLike, *, predicted: ArrayLike | None = None
) -> dict[str, np.ndarray]:
    """Compute the metrics on all parcels, and then without each zone that holds any.

    Parameters
    ----------
    labels, scores, zones : (n,) arrays
    predicted : (n,) bool array, optional
        Whether each parcel was called old-growth. With it come precision, recall and F1.

    Returns
    -------
    dict of (1 + zones,) arrays
        NaN where one class is left, and throughout if a score is missing.

    Examples
    --------
    Zone 2 is ranked the wrong way round.

    >>> leave_out_zones([1, 0, 1, 0], [0.9, 0.1, 0.2, 0.8], [1, 1, 2, 2])["roc_auc"]
    array([0.75, 0.  , 1.  ])
    """
    names, zone = np.unique(zones, return_inverse=True)
    counts = 1 - np.eye(len(names) + 1, len(names), k=-1)
    metrics = RANKING_METRICS if predicted is None else METRICS
    return resampled_metrics(labels, scores, zone + 1, counts, predicted=predicted, metrics=metrics)


def skill_intervals(
    labels: ArrayLike, scores: ArrayLike, zones: ArrayLike, *, predicted: ArrayLike | None = None
) -> dict[str, Skill]:
    """Each metric of `leave_out_zones`, which takes the same arguments, with its 95% interval.

    An interval is symmetric in log-odds, so it stays in range and leans away from the nearer end.
    It is NaN if a class lies in a single zone.

    Zones can agree by chance, as they must when a metric is 0 or 1, so `widen_to_exact` has
    the last word.

    References
    ----------
    MacKinnon, Nielsen and Webb (2022), Leverage, influence, and the jackknife in clustered
    regression models. arXiv:2205.03288.

    Examples
    --------
    One parcel is called old-growth, and rightly, which says little about the next.

    >>> labels, zones = [1, 0] * 100, np.arange(200) // 40
    >>> first = np.arange(200) == 0
    >>> np.round(skill_intervals(labels, first, zones, predicted=first)["precision"], 3)
    array([1.   , 0.025, 1.   ])
    """
    found = leave_out_zones(labels, scores, zones, predicted=predicted)
    skills = {name: _in_log_odds(values) for name, values in found.items()}
    return widen_to_exact(skills, labels, predicted)


def _in_log_odds(values: np.ndarray) -> Skill:
    value, _, high, _ = difference_interval(values)
    if np.isnan(high):
        return Skill(value, np.nan, np.nan)
    if value in (0, 1):
        return Skill(value, value, value)
    reach = (high - value) / (value * (1 - value))
    return Skill(value, *expit(logit(value) + np.array([-reach, reach])).tolist())


def difference_interval(values: np.ndarray) -> Difference:
    """The interval and t-test of a difference between values from `leave_out_zones`.

    Examples
    --------
    The standard error is 0.01, and t is 12.7 for two zones.

    >>> np.round(difference_interval(np.array([0.01, 0, 0.02])), 3)
    array([ 0.01 , -0.117,  0.137,  0.5  ])
    """
    value, error, freedom = float(values[0]), standard_error(values[1:]), len(values) - 2
    reach = float(stdtrit(freedom, 0.975) * error)
    p_value = 2 * stdtr(freedom, -abs(value) / error) if error else value == 0
    return Difference(value, value - reach, value + reach, float(p_value))


def jackknife_skill(labels: np.ndarray, scores: np.ndarray, zones: np.ndarray) -> dict[str, float]:
    """PR-AUC and ROC-AUC as a table's columns, with a `_low` and a `_high` for each."""
    return as_columns(skill_intervals(labels, scores, zones))


def standard_error(left_out: np.ndarray) -> float:
    """The standard error of a figure, from its values without each zone in turn.

    >>> standard_error(np.array([4, 6]))
    1.0
    """
    return float(np.sqrt((len(left_out) - 1) * left_out.var()))
