"""Set labelled and unlabelled forest on one scale: how like the labelled old-growth it is.

The map's own scores do not serve. Its model has seen the labelled parcels, and was never asked to
tell old-growth from a kind of forest that nobody labelled.
"""

import numpy as np
import xgboost
from scipy.spatial import KDTree
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

_MOST_ROWS = 3000
"""Of each of labelled old-growth, other labelled forest and unlabelled forest, in one fit."""
_ROUNDS, _BINS = 50, 32
_TREES = {"max_depth": 3, "eta": 0.15, "reg_lambda": 5, "colsample_bynode": 0.5, "max_bin": _BINS}
_OUTLIER = 4
"""Standard deviations at which a feature is clipped, so that no stray value sways the line."""

_LABELS_EXPECTED = 7
"""Ground that would hold so many random labels holds none only once in a thousand times."""
_SMALLEST_REGION = 0.02
_PROBES_PER_LABEL = 10


def far_from_labels(centres: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Find the parcels that lie in a region without labels.

    Such a parcel is the middle of a circle with no label in it, which holds a fiftieth of all
    parcels or more, and is too large to have been missed by chance.

    Parameters
    ----------
    centres : (n, 2) array
    labelled : (n,) bool array

    Examples
    --------
    >>> centres = np.column_stack([np.arange(100), np.zeros(100)])
    >>> int(far_from_labels(centres, np.arange(100) < 50).sum())
    43
    """
    share = max(_LABELS_EXPECTED / labelled.sum(), _SMALLEST_REGION)
    count = min(len(centres), round(_LABELS_EXPECTED * _PROBES_PER_LABEL / share))
    probes = np.random.default_rng(0).permutation(centres)[:count]
    radii, _ = KDTree(probes).query(centres, [round(share * count) + 1])
    distances, _ = KDTree(centres[labelled]).query(centres)
    return distances > radii[:, 0]


def held_out_likeness(
    features: np.ndarray, labels: np.ndarray, folds: np.ndarray, *, centres: np.ndarray, seed: int
) -> np.ndarray:
    """Score each parcel from 0 to 1 with a model that saw nothing of its fold.

    The model tells labelled old-growth from all other parcels, labelled or not. It is small
    boosted trees on top of half a logistic regression, which keeps the highest scores in order.
    It learns only near labelled old-growth, so that it does not take a region for a kind of forest.

    Parameters
    ----------
    features : (n, bands) array
    labels : (n,) array
        1 for old-growth, 0 for other forest, NaN for unlabelled.
    folds : (n,) array
    centres : (n, 2) array
    """
    rng, log_odds = np.random.default_rng(seed), np.zeros(len(labels))
    usable = ~far_from_labels(centres, labels == 1) & ~far_from_labels(centres, ~np.isnan(labels))
    spread = np.nanstd(features, axis=0)
    standard = (features - np.nanmean(features, axis=0)) / np.where(spread > 0, spread, 1)
    standard = np.nan_to_num(standard).clip(-_OUTLIER, _OUTLIER)
    for fold in np.unique(folds):
        held_out = folds == fold
        old, *others = (
            rng.permutation(np.flatnonzero(kind & usable & ~held_out))[:_MOST_ROWS]
            for kind in (labels == 1, labels == 0, np.isnan(labels))
        )
        rows = np.concatenate([old, *others])
        if 0 < len(old) < len(rows):
            log_odds[held_out] = _log_ratio(standard[rows], labels[rows] == 1, standard[held_out])
    return expit(log_odds)


def _log_ratio(rows: np.ndarray, old: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Log-odds less those of the training rows, so that all folds share one scale."""
    line = LogisticRegression(C=10 / rows.shape[1], max_iter=1000).fit(rows, old)
    prior = logit(old.mean())
    start, scored_start = ((line.decision_function(x) + prior) / 2 for x in (rows, scored))
    table = xgboost.QuantileDMatrix(rows, old, base_margin=start, max_bin=_BINS, nthread=1)
    trees = xgboost.train({"objective": "binary:logistic", "nthread": 1, **_TREES}, table, _ROUNDS)
    return trees.inplace_predict(scored, predict_type="margin", base_margin=scored_start) - prior
