"""The share of old-growth in unlabelled forest, from its scores and those of labelled forest.

The answer depends on how the labels were chosen. Each of three accounts assumes less than the last:

- *Random.* The labelled forest is a sample of all forest, so calibrated scores add up.
- *By class.* Each class was sampled, in any proportion. The unlabelled forest mixes the two.
- *Clear cases.* It also holds forest between the classes, which nobody labelled.

The scores tell the accounts apart, and each is weighed by its evidence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, logit, softmax

from ogfcloud.mapping.calibration import intercept_for

REPLICATES = 400
_QUANTILES = (np.arange(64) + 0.5) / 64
_PRIOR = np.array([0.5, 0.25, 0.25])
"""Even odds that the labels are random and, if not, that they are clear cases."""
_DEPARTURE = 0.25
"""Labels that depart from an account misjudge about this share of the forest."""
_KINDS = np.linspace(0, 1, 5)
"""Kinds of forest, by how far their scores lie from other forest's (0) to old-growth's (1)."""
_MIXTURE_BINS, _MIXTURES = 12, 100


class Evidence(NamedTuple):
    """The probability of each account of how the labels were chosen."""

    random: float
    by_class: float
    clear_cases: float


@dataclass(frozen=True)
class Histograms:
    """Shares of area in bins of log-odds. Row 0 is the data, and the others are replicates."""

    log_odds: np.ndarray
    other: np.ndarray
    old: np.ndarray
    unlabelled: np.ndarray
    labelled_share: np.ndarray
    """The share of old-growth in the labelled forest."""

    def excess(self, share: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By how much the unlabelled forest's mean weight passes that of a mix of the classes."""
        mix = self.other + share[:, None] * (self.old - self.other)
        return (self.unlabelled - mix) @ weights

    def quantiles(self, kind: np.ndarray, row: int = 0) -> np.ndarray:
        """The (kind, quantile) log-odds of kinds of forest between the two classes."""
        other, old = (
            np.interp(_QUANTILES, _ranks(shares[row]), self.log_odds)
            for shares in (self.other, self.old)
        )
        return other + np.multiply.outer(kind, old - other)


def resample(
    log_odds: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray, *, seed: int
) -> Histograms:
    """Bin the three sorts of parcel, and draw a Bayesian bootstrap of each.

    Every replicate also holds half a stray parcel, as in Jeffreys' interval, so that a score which
    was never seen in a class is not taken to be impossible.

    Parameters
    ----------
    log_odds : (n,) array
        Held out, and with a calibrated slope.
    labels : (n,) array
        1 for old-growth, 0 for other forest, NaN for unlabelled.
    weights : (n,) array
    groups : (n,) array
        From 0. The parcels of a group are drawn together.
    """
    rng, sorts = np.random.default_rng(seed), (labels == 0, labels == 1, np.isnan(labels))
    edges = np.unique([np.quantile(log_odds[sort], _QUANTILES) for sort in sorts])
    _, bins = np.unique(np.searchsorted(edges, log_odds), return_inverse=True)
    draws = rng.exponential(size=(1 + REPLICATES, groups.max() + 1))
    draws[0] = 1
    totals = np.zeros((len(sorts), groups.max() + 1, bins.max() + 1))
    np.add.at(totals, (np.argmax(sorts, axis=0), groups, bins), weights)
    totals = draws @ totals
    areas = totals.sum(axis=2)
    shares = totals / areas[:, :, None]
    strays = shares[1, 0], shares[0, 0], shares[:2, 0].mean(axis=0)
    for sort, share, stray in zip(sorts, shares, strays, strict=True):
        parcels = weights[sort].sum() ** 2 / (weights[sort] ** 2).sum()
        part = rng.beta(0.5, parcels, (REPLICATES, 1))
        share[1:] += part * (stray - share[1:])
    middles = np.bincount(bins, log_odds) / np.bincount(bins)
    other, old, unlabelled = shares
    return Histograms(middles, other, old, unlabelled, areas[1] / areas[:2].sum(axis=0))


def unlabelled_share(found: Histograms) -> tuple[np.ndarray, Evidence]:
    """The low, best and high share of old-growth in the unlabelled forest, and the evidence.

    The range is the 95% interval of the account by class. As random labels become likely, it
    narrows to that of prediction-powered inference. As clear cases do, it opens to all that they
    allow: from none, to all the forest that scores like the labelled old-growth.
    """
    labelled = found.labelled_share[0]
    mix = found.other[0] + labelled * (found.old[0] - found.other[0])
    log_odds = found.log_odds + intercept_for(found.log_odds, mix, labelled)
    summed = found.unlabelled[0] @ expit(log_odds)
    chance = _shifted(log_odds - logit(labelled), found.unlabelled[0], start=summed)
    counts = _adjusted_count(found, chance)
    by_class = np.nan_to_num(counts, nan=summed)
    evidence = _weigh(found, chance, by_class)
    # Unmixing is noisy and leans low, so it counts only as far as its account leads the last.
    lead = max(evidence.clear_cases - evidence.by_class, 0)
    weights = evidence.random, 1 - evidence.random - lead, lead
    best = np.dot(weights, [summed, by_class.mean(), _unmix(found).mean() if lead else 0])
    if_random = found.labelled_share + found.excess(found.labelled_share, expit(log_odds))
    # The tests easily miss a slight preference for one class, so chance alone must convince twice.
    low, high = _ends(if_random.clip(0, 1), counts, trust=evidence.random**2)
    low *= 1 - 2 * evidence.clear_cases
    high += evidence.clear_cases * (_ceiling(found) - high)
    return np.array([np.clip(low, 0, best), best, max(high, best)]), evidence


def _ends(if_random: np.ndarray, counts: np.ndarray, *, trust: float) -> tuple[float, float]:
    """The middle 95% of a mix of two accounts' replicates. A count of NaN may be anything."""
    weights = np.repeat([trust, 1 - trust], len(counts))

    def end(quantile: float) -> float:
        both = np.r_[if_random, np.nan_to_num(counts, nan=round(quantile))]
        return np.quantile(both, quantile, weights=weights, method="inverted_cdf")

    return end(0.025), end(0.975)


def _ranks(shares: np.ndarray) -> np.ndarray:
    """The share of a histogram that lies below the middle of each bin."""
    return np.cumsum(shares) - shares / 2


def _shifted(log_ratio: np.ndarray, unlabelled: np.ndarray, *, start: float) -> np.ndarray:
    """Each bin's chance of old-growth in the unlabelled forest, by expectation-maximisation."""
    share = start
    for _ in range(30):
        chance = expit(log_ratio + logit(np.clip(share, 0.01, 0.99)))
        share = unlabelled @ chance
    return chance


def _adjusted_count(found: Histograms, chance: np.ndarray) -> np.ndarray:
    """The mix of the classes whose mean chance is that of the unlabelled forest.

    This adjusted count needs no calibration to be right. It is NaN where the scores have no skill.
    """
    skill = (found.old - found.other) @ chance
    excess = (found.unlabelled - found.other) @ chance
    return (excess / np.where(skill > 1e-12, skill, np.nan)).clip(0, 1)


def _weigh(found: Histograms, chance: np.ndarray, by_class: np.ndarray) -> Evidence:
    """Test the labels' share of old-growth, and then for an excess between the classes."""
    other, old = found.other[0], found.old[0]
    between = _ranks(other) ** 2 * (1 - _ranks(old))
    midway = np.interp(found.quantiles(np.array(0.5)), found.log_odds, between).mean()
    shifted = _log_bayes_factor(found.excess(found.labelled_share, chance), (old - other) @ chance)
    missing = _log_bayes_factor(
        found.excess(by_class, between), midway - (old + other) @ between / 2
    )
    return Evidence(*softmax(np.log(_PRIOR) + np.cumsum([0, shifted, missing])).tolist())


def _log_bayes_factor(excess: np.ndarray, effect: float) -> float:
    """The evidence that an excess is real, if a departure of the whole forest would have `effect`.

    Both cases are normal, and differ in variance. A test without power gives 0, whatever it finds.
    """
    noise = excess[1:].var() + 1e-24
    either = noise + (_DEPARTURE * effect) ** 2
    return (excess[0] ** 2 * (1 / noise - 1 / either) - np.log(either / noise)) / 2


def _unmix(found: Histograms) -> np.ndarray:
    """For some replicates, the share of old-growth in the mix of `_KINDS` that fits best."""
    edges = np.quantile(found.quantiles(_KINDS), np.arange(1, _MIXTURE_BINS) / _MIXTURE_BINS)

    def binned(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return np.diff(np.interp(edges, values, ranks, 0, 1), prepend=0, append=1)

    seen = np.array([binned(found.log_odds, _ranks(row)) for row in found.unlabelled[:_MIXTURES]])
    noise, shares = np.sqrt(seen[0] + 0.005), []
    for row, unlabelled in enumerate(seen):
        kinds = np.array([binned(kind, _QUANTILES) for kind in found.quantiles(_KINDS, row)])
        amounts, _ = nnls((kinds / noise).T, unlabelled / noise)
        shares.append(amounts[-1] / (amounts.sum() or 1))
    return np.array(shares)


def _ceiling(found: Histograms) -> float:
    """The share if all that scores like the highest old-growth were old.

    Higher scores are purer but fewer, so the tightest of a few upper limits is taken.
    """
    ranks = _ranks(found.old[0])
    tops = np.array([np.minimum(10 * ranks, 1), ranks, ranks**2, ranks**4, ranks**8]).T
    return min(np.quantile(found.unlabelled @ tops / (found.old @ tops), 0.975, axis=0).min(), 1)
