"""Turn a model's scores into probabilities, and measure how well those match the labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from ogfcloud.errors import InputError

_CLIP = 1e-6
_LEAST_SHARE = 1e-15
_TALLY_STEP = 1 / 1024
_RIDGE = 1e-6
_LEAST_SLOPE = 1e-3
_FIT_BINS = 1 << 14
_CURVE_EDGES = np.arange(11) / 10


@dataclass(frozen=True)
class Platt:
    """A logistic curve on the logit of the score. A higher score never gets a lower probability.

    References
    ----------
    Platt (1999), Probabilistic outputs for support vector machines and comparisons to regularized
    likelihood methods. Advances in Large Margin Classifiers, 61-74.

    Examples
    --------
    A quarter of the parcels that score 0.1 are old-growth, and half of those that score 0.9.

    >>> platt = Platt.fit([0.1] * 4 + [0.9] * 2, [1, 0, 0, 0, 1, 0])
    >>> platt([0.1, 0.9, np.nan]).round(3)
    array([0.25, 0.5 ,  nan])
    """

    slope: float
    intercept: float

    def __call__(self, scores: ArrayLike) -> np.ndarray:
        """The probability for each score. NaN stays NaN."""
        return expit(self.slope * log_odds(scores) + self.intercept)

    @classmethod
    def fit(cls, scores: ArrayLike, labels: ArrayLike) -> Self:
        """Fit by maximum likelihood, so that the mean probability is the share of old-growth.

        Scores without skill get an almost flat curve. Scores that separate the classes perfectly
        would get a step, so there the slope is fitted to Platt's softened labels.

        Parameters
        ----------
        scores : (n,) array
            Held-out scores between 0 and 1.
        labels : (n,) array
            1 for old-growth, 0 for other forest.
        """
        scores, old = _checked(scores, labels)
        if old.all() or not old.any():
            raise InputError("Calibration needs scores of both old-growth and other forest.")
        x_old, n_old = _grouped(log_odds(scores[old]))
        x_other, n_other = _grouped(log_odds(scores[~old]))
        targets = [1.0, 0.0]
        if x_old.min() >= x_other.max():
            targets = [1 - 1 / (n_old.sum() + 2), 1 / (n_other.sum() + 2)]
        x, counts = np.concatenate([x_old, x_other]), np.concatenate([n_old, n_other])
        slope = _likeliest_slope(x, np.repeat(targets, [len(x_old), len(x_other)]), counts)
        slope = max(slope, _LEAST_SLOPE)
        return cls(slope, intercept_for(slope * x, counts, old.mean()))


def intercept_for(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """What to add to some log-odds, for the weighted mean of their probabilities to be `share`."""
    share = float(np.clip(share, _LEAST_SHARE, 1 - _LEAST_SHARE))

    def excess(intercept: float) -> float:
        return np.average(expit(values + intercept), weights=weights) - share

    reach = np.abs(values).max() + 50
    return float(brentq(excess, -reach, reach))


def tally(scores: np.ndarray, counts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Any number of scores as at most 30,000 values, and how often each occurs. Tallies add up.

    Examples
    --------
    >>> tally(np.array([0.5, 0.500001]), np.array([2, 3]))
    (array([0.5]), array([5.]))
    """
    steps, places = np.unique(np.round(log_odds(scores) / _TALLY_STEP), return_inverse=True)
    return expit(steps * _TALLY_STEP), np.bincount(places, counts)


def threshold_for(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """The cut, halfway between two scores, that most nearly passes a share of the weight.

    Examples
    --------
    >>> threshold_for(np.array([0.25, 0.5, 0.75]), np.array([6, 1, 3]), 0.3)
    0.625
    """
    values, places = np.unique(scores, return_inverse=True)
    below = np.cumsum([0, *np.bincount(places, weights)]) / weights.sum()
    cuts = [0, *(values[:-1] + values[1:]) / 2, (values[-1] + 1) / 2]
    return float(cuts[np.abs(1 - below - share).argmin()])


def all_or_none(cut: float) -> float:
    """A cut as it is, or one for all scores or none if it lies beyond the clip of `log_odds`.

    Trees and neighbours give scores of exactly 0 and 1, whose probabilities are not 0 and 1.
    """
    return 0.0 if cut <= _CLIP else 1 + _CLIP if cut > 1 - _CLIP else cut


def log_odds(scores: ArrayLike) -> np.ndarray:
    """The logit of scores, which is finite for 0 and 1 too."""
    return logit(np.clip(np.asarray(scores, dtype=float), _CLIP, 1 - _CLIP))


@dataclass(frozen=True)
class ReliabilityDiagram:
    """How often forest given each probability is in fact old-growth.

    Attributes
    ----------
    curve : DataFrame
        A row for each tenth of the probability scale that is in use: its edges `low` and `high`,
        the `count` in it, their mean `probability`, and the share `observed` to be old-growth.
    ece, mce : float
        The expected and maximum calibration error: the gap between `probability` and `observed`,
        averaged by `count` and at its largest.
    """

    curve: pd.DataFrame
    ece: float
    mce: float


def reliability(probabilities: ArrayLike, labels: ArrayLike) -> ReliabilityDiagram:
    """Compare probabilities with labels, in ten equal bins.

    Parameters
    ----------
    probabilities : (n,) array
        Made without these labels: raw held-out scores, or the result of `cross_calibrate`.
    labels : (n,) array

    References
    ----------
    Naeini, Cooper and Hauskrecht (2015), Obtaining well calibrated probabilities using Bayesian
    binning. AAAI 29, 2901-2907.

    Examples
    --------
    Four parcels are right on average, and one is off by 0.5.

    >>> found = reliability([0.25, 0.25, 0.25, 0.25, 0.5], [1, 0, 0, 0, 1])
    >>> found.ece, found.mce
    (0.1, 0.5)
    """
    probabilities, old = _checked(probabilities, labels)
    bins = np.digitize(probabilities, _CURVE_EDGES[1:-1])
    used = np.flatnonzero(counts := np.bincount(bins))
    claimed, observed = (np.bincount(bins, of)[used] / counts[used] for of in (probabilities, old))
    edges = {"low": _CURVE_EDGES[used], "high": _CURVE_EDGES[used + 1]}
    curve = pd.DataFrame(edges).assign(count=counts[used], probability=claimed, observed=observed)
    gaps = np.abs(claimed - observed)
    return ReliabilityDiagram(
        curve, float(np.average(gaps, weights=counts[used])), float(gaps.max())
    )


def cross_calibrate(scores: ArrayLike, labels: ArrayLike, folds: ArrayLike) -> np.ndarray:
    """Calibrate each fold's scores with a `Platt` curve fitted to the other folds.

    The `reliability` of the result shows how well calibration carries over to new ground.

    Parameters
    ----------
    scores, labels, folds : (n,) arrays

    Examples
    --------
    The scores say nothing, so each fold gets the other's share of old-growth.

    >>> cross_calibrate([0.9] * 6, [1, 0, 1, 0, 0, 0], [1, 1, 2, 2, 2, 2]).round(3)
    array([0.25, 0.25, 0.5 , 0.5 , 0.5 , 0.5 ])
    """
    scores, old = _checked(scores, labels)
    probabilities = np.empty(len(scores))
    for fold in np.unique(folds):
        held_out = np.asarray(folds) == fold
        probabilities[held_out] = Platt.fit(scores[~held_out], old[~held_out])(scores[held_out])
    return probabilities


def _checked(scores: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.shape != labels.shape or not ((labels == 0) | (labels == 1)).all():
        raise InputError("Calibration needs a label of 1 or 0 for each score.")
    if not scores.size or not ((scores >= 0) & (scores <= 1)).all():
        raise InputError("Calibration needs scores between 0 and 1, with none missing.")
    return scores, labels == 1


def _grouped(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace near-equal values by their mean and count, so that millions fit as fast as thousands.

    The likelihood changes only with the square of the bins' width: by less than one in a million.
    """
    bins = ((values - values.min()) / (np.ptp(values) or 1) * _FIT_BINS).astype(np.intp)
    counts = np.bincount(bins)
    return np.bincount(bins, values)[counts > 0] / counts[counts > 0], counts[counts > 0]


def _likeliest_slope(x: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> float:
    """The slope of a weighted logistic regression. The slight ridge settles it for constant `x`."""
    centred = x - np.average(x, weights=counts)
    # A soft target counts as some of each class.
    weights = np.concatenate([counts * (1 - targets), counts * targets])
    fitted = LogisticRegression(C=1 / _RIDGE, tol=1e-9)
    return fitted.fit(np.tile(centred, 2)[:, None], np.repeat([0, 1], len(x)), weights).coef_.item()
