"""Whether held-out skill depends on the folds, the weights, or the bounds of the search."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from ogfcloud.validation.metrics import average_precision

NEAR_BOUND = 0.05
"""A real number within this share of its range from an end counts as on that bound."""


def leave_one_fold_out(labels: np.ndarray, scores: np.ndarray, folds: np.ndarray) -> pd.Series:
    """The pooled PR-AUC without each fold's parcels in turn. Nothing is refitted.

    Examples
    --------
    Fold 2 is ranked the wrong way round.

    >>> labels, scores = np.array([1, 0, 1, 0]), np.array([0.9, 0.1, 0.2, 0.8])
    >>> leave_one_fold_out(labels, scores, np.array([1, 1, 2, 2])).to_dict()
    {1: 0.5, 2: 1.0}
    """
    others = {fold: folds != fold for fold in np.unique(folds)}
    return pd.Series(
        {k: average_precision(labels[rows], scores[rows]) for k, rows in others.items()}
    )


def balancing_weights(groups: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Weights by parcel with which all groups weigh the same, and the mean pixel weighs 1.

    Parameters
    ----------
    groups : (n,) array
        Each parcel's class, or its class and forest type as one code.
    pixels : (n,) array
        Its number of training pixels.

    Examples
    --------
    >>> balancing_weights(np.array([1, 0, 0]), np.array([10, 10, 30]))
    array([2.5  , 0.625, 0.625])
    """
    codes = np.unique(groups, return_inverse=True)[1]
    totals = np.bincount(codes, pixels)
    return totals.mean() / totals[codes]


def place_in_space(
    parameters: Mapping[str, Any], space: Mapping[str, BaseDistribution]
) -> pd.DataFrame:
    """Say where tuned hyper-parameters lie in the ranges that were searched.

    One that ends on the same bound in most folds might do better beyond it.

    Returns
    -------
    DataFrame
        For each number that was free to vary: `parameter`, `value`, `low`, `high`, and `bound`,
        which is "lower", "upper" or blank.

    Examples
    --------
    >>> space = {"depth": IntDistribution(3, 9), "rate": FloatDistribution(0.01, 1, log=True)}
    >>> place_in_space({"depth": 9, "rate": 0.03}, space)["bound"].tolist()
    ['upper', '']
    """
    rows = []
    for name, span in space.items():
        if isinstance(span, FloatDistribution | IntDistribution) and not span.single():
            numbers = np.array([parameters[name], span.low, span.high], float)
            value, low, high = np.log(numbers) if span.log else numbers
            slack = NEAR_BOUND * (high - low) if isinstance(span, FloatDistribution) else 0
            bound = "lower" if value <= low + slack else "upper" if value >= high - slack else ""
            rows.append((name, *numbers, bound))
    return pd.DataFrame(rows, columns=["parameter", "value", "low", "high", "bound"])
