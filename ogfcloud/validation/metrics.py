"""Measures of how well scores separate old-growth (label 1) from other forest (label 0).

Each is NaN where it has no meaning: when a class is absent, or a score is missing.

Each is written once, for replicates. A replicate is a row of counts: how often each block of
parcels is taken. A bootstrap draws them, a jackknife sets one to 0, and the parcels as they are
have a single 1. The metrics follow from tables made once per block, so none is ever assembled.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError, some
from ogfcloud.features.windows import ratio

RANKING_METRICS = ("pr_auc", "roc_auc")
METRICS = (*RANKING_METRICS, "precision", "recall", "f1")
PRESENCE_METRICS = ("roc_auc", "pr_auc", "brier", "pearson", "mcc", "accuracy", "tss")

MAJORITY = 0.5
"""Unless the classes are given, a score above this is a positive, as in a forest's vote."""

_CACHED_VALUES = 1 << 15


def as_binary(labels: ArrayLike) -> np.ndarray:
    """Turn labels of 1 and 0 into booleans, refusing any other value."""
    labels = np.asarray(labels)
    old = labels == 1
    if not (known := old | (labels == 0)).all():
        strays = dict.fromkeys(map(repr, labels[~known].tolist()))
        raise InputError(f"Labels must be 1 (old-growth) or 0, but include {some(strays)}.")
    return old


def compute_metrics(
    labels: ArrayLike, scores: ArrayLike, metrics: Sequence[str] = RANKING_METRICS
) -> dict[str, float]:
    """Compute some of `METRICS` and `PRESENCE_METRICS` on the parcels as they are.

    Examples
    --------
    One of two presences is found, with no false alarm.

    >>> compute_metrics([1, 1, 0, 0], [1, 0, 0, 0], ["brier", "accuracy", "tss"])
    {'brier': 0.25, 'accuracy': 0.75, 'tss': 0.5}
    """
    blocks = np.ones(np.shape(labels), np.intp)
    found = resampled_metrics(labels, scores, blocks, np.ones((1, 1)), metrics=metrics)
    return {name: float(values[0]) for name, values in found.items()}


def average_precision(labels: ArrayLike, scores: ArrayLike) -> float:
    """The area under the step-wise precision-recall curve (PR-AUC).

    Random scores get about the share of labels that are 1, and perfect scores get 1. Here the
    precision is 1/1 at the first old-growth parcel and 2/4 at the second:

    >>> average_precision([1, 0, 0, 1], [0.9, 0.8, 0.7, 0.6])
    0.75
    """
    return compute_metrics(labels, scores, ["pr_auc"])["pr_auc"]


def roc_auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that an old-growth parcel outscores another, with ties counting half.

    Of these four pairs, three are won and one is tied:

    >>> roc_auc([1, 1, 0, 0], [0.9, 0.5, 0.5, 0.1])
    0.875
    """
    return compute_metrics(labels, scores, ["roc_auc"])["roc_auc"]


def resampled_metrics(
    labels: ArrayLike,
    scores: ArrayLike,
    blocks: ArrayLike,
    counts: np.ndarray,
    *,
    predicted: ArrayLike | None = None,
    metrics: Sequence[str] = METRICS,
) -> dict[str, np.ndarray]:
    """Compute metrics on every replicate, as if its blocks' parcels were stacked.

    Parameters
    ----------
    labels, scores : (n,) arrays
    blocks : (n,) array
        Each parcel's block, from 1.
    counts : (replicates, n_blocks) array
        How often each block is taken, as from `draw_blocks`.
    predicted : (n,) bool array, optional
        Whether each parcel was called old-growth. By default, whether it scores above `MAJORITY`.
    metrics : sequence of str
        Any of `METRICS` and `PRESENCE_METRICS`.

    Returns
    -------
    dict of (replicates,) arrays
        NaN for a replicate with one class, and throughout if a score is missing. Precision is 0
        where nothing was called old-growth, and a correlation is 0 if one side never varies.

    References
    ----------
    PR-AUC: Saito and Rehmsmeier (2015), PLoS ONE 10, e0118432. ROC-AUC: Hanley and McNeil (1982),
    Radiology 143, 29-36. Brier (1950), Monthly Weather Review 78, 1-3. MCC: Matthews (1975),
    Biochimica et Biophysica Acta 405, 442-451. TSS: Allouche et al. (2006), Journal of Applied
    Ecology 43, 1223-1232.

    Examples
    --------
    Block 1 has a hit and block 2 a false alarm.

    >>> counts = np.array([[1, 1], [3, 1], [2, 0]])
    >>> resampled_metrics([1, 0], [0.9, 0.8], [1, 2], counts)["precision"]
    array([0.5 , 0.75,  nan])
    """
    old, scores = _checked(labels, scores)
    called = scores > MAJORITY if predicted is None else as_binary(predicted)
    block, counts = np.asarray(blocks, np.intp) - 1, np.asarray(counts, float)
    n_blocks = counts.shape[1]
    if ((block < 0) | (block >= n_blocks)).any():
        raise InputError(f"Blocks must be numbered from 1 to {n_blocks}, as the counts are.")
    n_old, n_other = (counts @ np.bincount(block[side], minlength=n_blocks) for side in (old, ~old))
    usable = (n_old > 0) & (n_other > 0) & ~np.isnan(scores).any()
    found = {name: np.full(len(counts), np.nan) for name in metrics}
    if usable.any():
        replicates = _Replicates(old, scores, called, block, counts[usable])
        for name, values in found.items():
            values[usable] = getattr(replicates, name)()
    return found


class _Replicates:
    """A method for each metric, on replicates that all have both classes."""

    def __init__(
        self,
        old: np.ndarray,
        scores: np.ndarray,
        called: np.ndarray,
        block: np.ndarray,
        counts: np.ndarray,
    ) -> None:
        self.old, self.scores, self.called, self.block = old, scores, called, block
        self.counts, self.n_blocks = counts, counts.shape[1]
        self.n = counts @ np.bincount(block, minlength=self.n_blocks)
        self.n_old = self._total(old)

    def pr_auc(self) -> np.ndarray:
        hits, gained = self._old_by_cut
        reached = hits + self._reaching(self._others, "left")
        step = max(8, _CACHED_VALUES // hits.shape[1])
        sums = []
        for counts in np.split(self.counts, range(step, len(self.counts), step)):
            precision = counts @ hits
            precision /= np.maximum(counts @ reached, 1)
            sums.append(((precision @ gained) * counts).sum(axis=1))
        return np.concatenate(sums) / self.n_old

    def roc_auc(self) -> np.ndarray:
        reaching, above = (self._reaching(self._others, side) for side in ("left", "right"))
        # For each two blocks, the pairs in which old-growth loses. A tie counts half.
        losses = (reaching + above) / 2 @ self._old_by_cut[1]
        pairs = self.n_old * (self.n - self.n_old)
        return (pairs - ((self.counts @ losses) * self.counts).sum(axis=1)) / pairs

    def precision(self) -> np.ndarray:
        return self._total(self.old & self.called) / np.maximum(self._total(self.called), 1)

    def recall(self) -> np.ndarray:
        return self._total(self.old & self.called) / self.n_old

    def f1(self) -> np.ndarray:
        return 2 * self._total(self.old & self.called) / (self.n_old + self._total(self.called))

    def accuracy(self) -> np.ndarray:
        return self._total(self.called == self.old) / self.n

    def tss(self) -> np.ndarray:
        return self.recall() - self._total(self.called & ~self.old) / (self.n - self.n_old)

    def brier(self) -> np.ndarray:
        return self._total((self.scores.astype(float) - self.old) ** 2) / self.n

    def pearson(self) -> np.ndarray:
        return self._correlation(self.scores.astype(float))

    def mcc(self) -> np.ndarray:
        return self._correlation(self.called.astype(float))

    def _total(self, values: np.ndarray) -> np.ndarray:
        return self.counts @ np.bincount(self.block, values, self.n_blocks)

    def _correlation(self, values: np.ndarray) -> np.ndarray:
        values = values - values[0]  # so that equal values have no variance at all
        n, n_old, total = self.n, self.n_old, self._total(values)
        covariance = n * self._total(values * self.old) - total * n_old
        spread = (n * self._total(values**2) - total**2) * n_old * (n - n_old)
        return np.nan_to_num(ratio(covariance, np.sqrt(np.maximum(spread, 0))))

    @cached_property
    def _cuts(self) -> np.ndarray:
        """The distinct scores of old-growth, ascending. Only at these does recall change."""
        return np.unique(self.scores[self.old])

    @cached_property
    def _old_by_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """The old-growth at or above each cut, (block, cut), and that on it, (cut, block)."""
        hits = self._reaching(self._by_block(self.old), "left")
        return hits, np.ascontiguousarray(-np.diff(hits, append=0).T)

    @cached_property
    def _others(self) -> list[np.ndarray]:
        return self._by_block(~self.old)

    def _by_block(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [np.sort(self.scores[chosen & (self.block == k)]) for k in range(self.n_blocks)]

    def _reaching(self, blocks: list[np.ndarray], side: Literal["left", "right"]) -> np.ndarray:
        """(block, cut): how many sorted scores reach each cut, or from the right exceed it."""
        return np.array([len(own) - own.searchsorted(self._cuts, side) for own in blocks], float)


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
    hits, false_alarms = (len(side) - np.searchsorted(side, old) for side in classes)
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


def score_histogram(labels: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """The share of each class in the 20 bins of `overlap_coefficient`.

    >>> score_histogram(np.array([1, 0]), np.array([0.99, 0.01])).iloc[-1].round(2).to_dict()
    {'low': 0.95, 'high': 1.0, 'old_growth': 1.0, 'other': 0.0}
    """
    edges = np.linspace(0, 1, 21)
    classes = {"old_growth": scores[labels == 1], "other": scores[labels == 0]}
    shares = {name: np.histogram(own, edges)[0] / len(own) for name, own in classes.items()}
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:], **shares})


def _checked(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    old, scores = as_binary(labels), np.asarray(scores)
    if old.ndim != 1 or old.shape != scores.shape:
        raise InputError(f"Give one score for each label, not {scores.shape} for {old.shape}.")
    return old, scores


def _sorted_classes(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray] | None:
    """The ascending scores of old-growth and of the rest, or None if they cannot be compared."""
    old, scores = _checked(labels, scores)
    if old.all() or not old.any() or np.isnan(scores).any():
        return None
    return np.sort(scores[old]), np.sort(scores[~old])
