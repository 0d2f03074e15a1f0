"""One predictor at a time: whether to keep it, and how the mean score changes with it."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError, some
from ogfcloud.validation.bootstrap import draw_blocks, interval
from ogfcloud.validation.metrics import as_binary, compute_metrics

MARGIN = 0.01
"""The least difference in ROC-AUC, or else in Pearson's r, that decides between two bands."""

_NEGLIGIBLE = 1e-9
_POINTS = 20


def decorrelate(
    rows: np.ndarray,
    labels: ArrayLike,
    folds: np.ndarray,
    bands: Sequence[str],
    *,
    max_correlation: float = 0.7,
) -> pd.DataFrame:
    """Choose bands so that no two are correlated, in either direction, beyond a limit.

    Each band is scored alone by cross-validation, with `forest_of_one_band`. Pairs are then
    visited from the highest ROC-AUC down. A band that never varies is dropped.

    Parameters
    ----------
    rows : (sample, band) array
        The training rows alone: the choice uses the labels, so held-out rows would leak.
    labels : (sample,) array
    folds : (sample,) array
        The spatial fold of each of those rows. A fold with one class is only trained on.
    bands : sequence of str
    max_correlation : float

    Returns
    -------
    DataFrame
        For each band, in the order given: `band`, its mean `roc_auc` and `pearson` over the
        folds, whether it is `kept`, and if it lost to another band, `beaten_by`.

    References
    ----------
    Bubnicki et al. (2024), Communications Earth & Environment 5, doi 10.1038/s43247-024-01325-7.

    Examples
    --------
    >>> rows = np.array([[9, 9], [1, 1], [8, 4], [2, 5]])
    >>> folds = np.array([1, 1, 2, 2])
    >>> decorrelate(rows, [1, 0, 1, 0], folds, ["height", "cover"])["kept"].tolist()
    [True, False]
    """
    rows, present = np.asarray(rows, float), as_binary(labels)
    if gappy := np.flatnonzero(~np.isfinite(rows).all(axis=0)).tolist():
        raise InputError(f"{some(bands[k] for k in gappy)} has missing values. Drop those samples.")
    tests = [
        test
        for test in (folds == fold for fold in np.unique(folds))
        if len(set(present[test])) == len(set(present[~test])) == 2
    ]
    if not tests:
        raise InputError(
            "Pruning needs a training fold with both classes inside it and outside it. Draw more "
            "samples, or use fewer folds."
        )
    auc, pearson = np.array([_skill(values, present, tests) for values in rows.T]).T
    kept, winner = np.ptp(rows, axis=0) > 0, np.full(len(bands), None)
    for first, second in _collinear_pairs(rows, kept, auc, max_correlation):
        if kept[first] and kept[second]:
            if auc[first] - auc[second] < MARGIN and pearson[second] - pearson[first] >= MARGIN:
                first, second = second, first
            kept[second], winner[second] = False, bands[first]
    table = {"band": bands, "roc_auc": auc, "pearson": pearson, "kept": kept, "beaten_by": winner}
    return pd.DataFrame(table)


def forest_of_one_band(values: np.ndarray, present: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The scores for `new` values of a balanced random forest on one band, with endless trees.

    A fully grown tree on one band votes as the nearest sample that it drew. The chance that each
    sample is that one is known, so no tree need be grown and no seed matters. Samples of equal
    value share a leaf, which is taken to hold each class in its expected proportion.

    References
    ----------
    Steele (2009), Exact bootstrap k-nearest neighbor learners. Machine Learning 74, 235-255.

    Examples
    --------
    Each tree draws the one presence and one of the two others. It wins if that is the far one.

    >>> forest_of_one_band(np.array([0.0, 1, 9]), np.array([True, False, False]), np.array([0.9]))
    array([0.5])
    """
    levels, level = np.unique(values, return_inverse=True)
    counts = np.array([np.bincount(level, side) for side in (~present, present)])
    return _nearest_votes(levels.astype(float), counts, np.array(new, float))


def _skill(values: np.ndarray, present: np.ndarray, tests: list[np.ndarray]) -> np.ndarray:
    found = []
    for test in tests:
        scores = forest_of_one_band(values[~test], present[~test], values[test])
        found.append([*compute_metrics(present[test], scores, ["roc_auc", "pearson"]).values()])
    return np.mean(found, axis=0)


def _collinear_pairs(
    rows: np.ndarray, varying: np.ndarray, auc: np.ndarray, limit: float
) -> np.ndarray:
    """(pair, 2) bands, with the higher ROC-AUC first within each pair and among pairs."""
    ranked = np.argsort(-auc, kind="stable")
    ranked = ranked[varying[ranked]]
    standard = (rows[:, ranked] - rows[:, ranked].mean(axis=0)) / rows[:, ranked].std(axis=0)
    correlation = np.minimum(np.abs(standard.T @ standard) / len(rows), 1)
    return ranked[np.argwhere(np.triu(correlation > limit, k=1))]


@njit(nogil=True, cache=True)
def _nearest_votes(levels: np.ndarray, counts: np.ndarray, new: np.ndarray) -> np.ndarray:
    n_absent, n_present = counts[0].sum(), counts[1].sum()
    draws, votes = min(n_absent, n_present), np.zeros(len(new))
    for index, above in enumerate(np.searchsorted(levels, new)):
        value, below = new[index], above - 1
        absent_left, present_left, undecided = n_absent, n_present, 1.0
        while undecided > _NEGLIGIBLE:
            if above == len(levels) or (
                below >= 0 and value - levels[below] <= levels[above] - value
            ):
                level, below = below, below - 1
            else:
                level, above = above, above + 1
            absent, present = counts[0, level], counts[1, level]
            absent_left, present_left = absent_left - absent, present_left - present
            none_drawn = (absent_left / n_absent * present_left / n_present) ** draws
            share = present * n_absent / (present * n_absent + absent * n_present)
            votes[index] += (undecided - none_drawn) * share
            undecided = none_drawn
    return votes


def partial_dependence(
    score: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    band: int,
    blocks: np.ndarray,
    *,
    replicates: int = 500,
    seed: int = 42,
) -> pd.DataFrame:
    """The mean score of the samples when one band is set to each of a range of values.

    The interval is that of this mean under one fitted model. It does not show how the curve would
    change if the model were trained on other samples.

    Parameters
    ----------
    score : callable
        Gives a score for each of some rows.
    rows : (sample, band) array
    band : int
        The column to vary, over its own quantiles from 5% to 95%.
    blocks : (sample,) array
        Each sample's spatial block, such as its square. The bootstrap draws whole blocks.
    replicates, seed : int

    Returns
    -------
    DataFrame
        For each distinct `value`: the `mean` score, and the `low` and `high` of a 95% interval.

    References
    ----------
    Friedman (2001), Greedy function approximation. Annals of Statistics 29, 1189-1232.

    Examples
    --------
    >>> rows = np.array([[0, 10], [1, 20]])
    >>> partial_dependence(lambda rows: rows.sum(axis=1), rows, 0, np.array([1, 2]))
       value  mean   low  high
    0    0.0  15.0  10.0  20.0
    1    1.0  16.0  11.0  21.0
    """
    altered = np.array(rows, np.result_type(rows, np.float32))
    shares = np.linspace(0.05, 0.95, _POINTS)
    values = np.unique(np.nanquantile(altered[:, band], shares, method="nearest"))
    _, block, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    counts = draw_blocks(len(sizes), replicates, seed=seed)
    curve = []
    for value in values:
        altered[:, band] = value
        sums = np.bincount(block, score(altered))
        bounds = interval(counts @ sums / (counts @ sizes)) if len(sizes) > 1 else (np.nan, np.nan)
        curve.append((float(value), sums.sum() / len(rows), *bounds))
    return pd.DataFrame(curve, columns=["value", "mean", "low", "high"])
