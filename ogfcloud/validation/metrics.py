"""Measures of how well scores separate old-growth (label 1) from other forest (label 0).

Each is NaN where it has no meaning: when a class is absent, or a score is missing.
"""

import numpy as np
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError, some


def as_binary(labels: ArrayLike) -> np.ndarray:
    """Turn labels of 1 and 0 into booleans, refusing any other value."""
    labels = np.asarray(labels)
    old = labels == 1
    if not (known := old | (labels == 0)).all():
        strays = dict.fromkeys(map(repr, labels[~known].tolist()))
        raise InputError(f"Labels must be 1 (old-growth) or 0, but include {some(strays)}.")
    return old


def average_precision(labels: ArrayLike, scores: ArrayLike) -> float:
    """The area under the step-wise precision-recall curve (PR-AUC).

    Random scores get about the share of labels that are 1, and perfect scores get 1.

    Parameters
    ----------
    labels, scores : (n,) arrays

    References
    ----------
    Saito and Rehmsmeier (2015), PLoS ONE 10, e0118432.

    Examples
    --------
    The precision is 1/1 at the first old-growth parcel and 2/4 at the second.

    >>> average_precision([1, 0, 0, 1], [0.9, 0.8, 0.7, 0.6])
    0.75
    """
    if (classes := _sorted_classes(labels, scores)) is None:
        return np.nan
    hits, false_alarms = _at_or_above(*classes)
    return float(np.mean(hits / (hits + false_alarms)))


def roc_auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that an old-growth parcel outscores another, with ties counting half.

    Parameters
    ----------
    labels, scores : (n,) arrays

    References
    ----------
    Hanley and McNeil (1982), Radiology 143, 29-36.

    Examples
    --------
    Of the four pairs, three are won and one is tied.

    >>> roc_auc([1, 1, 0, 0], [0.9, 0.5, 0.5, 0.1])
    0.875
    """
    if (classes := _sorted_classes(labels, scores)) is None:
        return np.nan
    old, other = classes
    twice_won = np.searchsorted(other, old, "left") + np.searchsorted(other, old, "right")
    return float(twice_won.mean() / (2 * len(other)))


def f1_threshold(labels: ArrayLike, scores: ArrayLike) -> float:
    """The score at or above which calling parcels old-growth gives the highest F1.

    Of several such scores, the lowest.

    Parameters
    ----------
    labels, scores : (n,) arrays

    Examples
    --------
    F1 is 2/3 at 0.9, 1/2 at 0.8, 4/5 at 0.7 and 2/3 at 0.6.

    >>> f1_threshold([1, 0, 1, 0], [0.9, 0.8, 0.7, 0.6])
    0.7
    """
    if (classes := _sorted_classes(labels, scores)) is None:
        return np.nan
    # Going below an old-growth score adds only false alarms, so only those scores can be best.
    old = classes[0]
    hits, false_alarms = _at_or_above(*classes)
    return float(old[np.argmax(hits / (hits + false_alarms + len(old)))])


def midway_threshold(labels: ArrayLike, scores: ArrayLike) -> float:
    """The cut of `f1_threshold`, moved halfway down to the next score.

    It classes these scores alike, and leaves a margin for those of a refitted model.

    >>> midway_threshold([1, 1, 0], [0.875, 0.75, 0.25])
    0.5
    """
    cut, values = f1_threshold(labels, scores), np.asarray(scores)
    lower = values[values < cut]
    return (cut + float(lower.max())) / 2 if len(lower) else cut


def overlap_coefficient(labels: ArrayLike, scores: ArrayLike) -> float:
    """The area that the two classes' histograms share, in 20 equal bins from 0 to 1.

    Parameters
    ----------
    labels, scores : (n,) arrays
        Scores lie between 0 and 1.

    References
    ----------
    Inman and Bradley (1989), Communications in Statistics: Theory and Methods 18, 3851-3874.

    Examples
    --------
    >>> overlap_coefficient([1, 1, 0, 0], [0.9, 0.51, 0.52, 0.1])
    0.5
    """
    if (classes := _sorted_classes(labels, scores)) is None:
        return np.nan
    if any(side[0] < 0 or side[-1] > 1 for side in classes):
        raise InputError("The overlap coefficient needs scores between 0 and 1. Rescale them.")
    old, other = (np.histogram(side, bins=20, range=(0, 1))[0] / len(side) for side in classes)
    return float(np.minimum(old, other).sum())


def _sorted_classes(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray] | None:
    """The ascending scores of old-growth and of the rest, or None if they cannot be compared."""
    old, scores = as_binary(labels), np.asarray(scores)
    if old.ndim != 1 or old.shape != scores.shape:
        raise InputError(f"Give one score for each label, not {scores.shape} for {old.shape}.")
    if old.all() or not old.any() or np.isnan(scores).any():
        return None
    return np.sort(scores[old]), np.sort(scores[~old])


def _at_or_above(old: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each old-growth score, how many scores of each class reach it."""
    return len(old) - np.searchsorted(old, old), len(other) - np.searchsorted(other, old)
