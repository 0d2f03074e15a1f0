"""How much old-growth there is: the labelled hectares, and an estimate for all the others."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.spatial import KDTree
from scipy.special import expit, stdtrit

from ogfcloud.mapping.calibration import Platt, intercept_for, log_odds
from ogfcloud.mapping.likeness import far_from_labels, held_out_likeness
from ogfcloud.mapping.prevalence import Evidence, resample, unlabelled_share

_NOTABLE_REGION = 0.1
_FEWEST_GROUPS, _MOST_GROUPS = 10, 1000
_ANY_MARGIN = 30.0
"""In log-odds: one fold alone says nothing of how regions differ."""


@dataclass(frozen=True)
class Hectares:
    """An estimate of the old-growth in some parcels.

    Attributes
    ----------
    parcels_ha : (3, n) array
        Each parcel's part of the low end, the best estimate and the high end. The parts of a zone
        add up to its own figures, whose range leaves out the errors that are local to it.
    labelling : str
        What the labels look like: `random`, `by_class`, `clear_cases`, from one `region`,
        `complete` or `unclear`.
    far : (n,) bool array
        Whether a parcel lies in a region without labels.
    """

    parcels_ha: np.ndarray
    labelling: str
    far: np.ndarray

    @property
    def total_ha(self) -> np.ndarray:
        """The low end, the best estimate and the high end."""
        return self.parcels_ha.sum(axis=1)


@dataclass(frozen=True)
class _Forest:
    """The parcels, scored."""

    log_odds: np.ndarray
    labels: np.ndarray
    area_ha: np.ndarray
    centres: np.ndarray
    folds: np.ndarray

    def intercepts(self, part: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Those at which the probabilities in a part of the forest have these means."""
        return np.array([intercept_for(self.log_odds[part], self.area_ha[part], s) for s in shares])

    def spread(self, part: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Divide shares of a part of the forest among its parcels, by their probabilities."""
        return self.at(part, self.intercepts(part, shares)) * (shares > 0)[:, None]

    def at(self, part: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """The hectares of old-growth in each parcel of a part, at each intercept."""
        return self.area_ha[part] * expit(self.log_odds[part] + intercepts[:, None])


def estimate_hectares(
    features: np.ndarray,
    labels: np.ndarray,
    *,
    area_ha: np.ndarray,
    centres: np.ndarray,
    folds: np.ndarray,
    map_log_odds: np.ndarray | None = None,
    seed: int = 42,
) -> Hectares:
    """Estimate the area of old-growth, with a range that holds what the labels cannot settle.

    A labelled parcel counts as labelled. The labelled old-growth must be typical of all
    old-growth; the other labels may have been chosen in any way. A "parcel" may be any piece of
    forest, such as a field plot, or a sampled pixel with the area that it stands for.

    Parameters
    ----------
    features : (n, bands) array
        One row for each parcel, labelled or not.
    labels : (n,) array
        1 for old-growth, 0 for other forest, NaN for unlabelled. Both classes must occur.
    area_ha : (n,) array
        Above 0.
    centres : (n, 2) array
        In a projected CRS.
    folds : (n,) array
        Spatial folds, from 1. A parcel with 0 joins the nearest that has a fold.
    map_log_odds : (n,) array, optional
        Those of a map, by which the hectares are to be divided among the unlabelled parcels. They
        change no total.

    Examples
    --------
    A tenth of this forest is old-growth, but half of its labels are.

    >>> rng = np.random.default_rng(0)
    >>> old, centres = np.arange(2000) < 200, rng.random((2000, 2))
    >>> labels = np.where((np.arange(2000) - 100) // 200 == 0, old, np.nan)
    >>> found = estimate_hectares(
    ...     rng.normal(5 * old[:, None], 1, (2000, 2)), labels,
    ...     area_ha=np.ones(2000), centres=centres, folds=1 + (4 * centres[:, 0]).astype(int),
    ... )
    >>> found.labelling, float(found.total_ha[1].round(-2))
    ('by_class', 200.0)
    """
    labelled = ~np.isnan(labels)
    parcels_ha = np.tile(np.where(labels == 1, area_ha, 0.0), (3, 1))
    if labelled.all():
        return Hectares(parcels_ha, "complete", ~labelled)
    far = far_from_labels(centres, labelled)
    nearest = KDTree(centres[folds > 0]).query(centres)[1]
    folds = np.where(folds > 0, folds, folds[folds > 0][nearest])
    scores = held_out_likeness(features, labels, folds, centres=centres, seed=seed)
    slope = Platt.fit(scores[labelled], labels[labelled]).slope
    forest = _Forest(slope * log_odds(scores), labels, area_ha, centres, folds)
    mapped = forest if map_log_odds is None else replace(forest, log_odds=map_log_odds)
    near, evidence = ~labelled & ~far, None
    if near.any():
        shares, evidence = _compare(forest, near, seed)
        parcels_ha[:, near] = mapped.spread(near, shares)
    if far.any():
        near_shares = parcels_ha.sum(axis=1) / area_ha[~far].sum()
        parcels_ha[:, far] = mapped.spread(far, _extrapolate(forest, far, near_shares, seed))
    return Hectares(parcels_ha, _name(evidence, np.average(far, weights=area_ha)), far)


def _compare(forest: _Forest, part: np.ndarray, seed: int) -> tuple[np.ndarray, Evidence]:
    """The shares of old-growth in an unlabelled part, from its scores and the labelled ones."""
    labelled = ~np.isnan(forest.labels)
    weights, groups = forest.area_ha.copy(), np.arange(len(part))
    weights[labelled] = _size_weights(forest.area_ha[labelled], forest.area_ha[part])
    groups[labelled] = _neighbourhoods(forest, labelled, part)
    groups = groups % _MOST_GROUPS + _MOST_GROUPS * part
    both = labelled | part
    found = resample(
        forest.log_odds[both], forest.labels[both], weights[both], groups[both], seed=seed
    )
    return unlabelled_share(found)


def _size_weights(labelled_ha: np.ndarray, unlabelled_ha: np.ndarray) -> np.ndarray:
    """Weigh labelled parcels by area, or by a lower power of it if large ones were preferred.

    Small parcels have noisier scores, so the two sides must be alike in size to be compared.
    """
    wanted = np.average(np.log(unlabelled_ha), weights=unlabelled_ha)

    def too_large(power: float) -> float:
        return np.average(np.log(labelled_ha), weights=labelled_ha**power) - wanted

    if too_large(1) <= 0:
        return labelled_ha
    return labelled_ha ** (brentq(too_large, 0, 1) if too_large(0) < 0 else 0)


def _neighbourhoods(forest: _Forest, labelled: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Group labels that are nearer to each other than to the forest that they must speak for.

    Scattered labels then count one by one, and a cluster of them counts about as one.
    """
    centres, old = forest.centres[labelled], forest.labels[labelled] == 1
    side = 2 * np.median(KDTree(centres).query(forest.centres[part])[0])
    for _ in range(10 if side else 0):
        _, groups = np.unique((centres - centres.min(axis=0)) // side, axis=0, return_inverse=True)
        if min(len(set(groups[old])), len(set(groups[~old]))) >= _FEWEST_GROUPS:
            return groups
        side /= 2
    return np.arange(len(centres))


def _extrapolate(
    forest: _Forest, far: np.ndarray, near_shares: np.ndarray, seed: int
) -> np.ndarray:
    """The shares of old-growth far from the labels, if a score means there what it does near them.

    The range adds how much that meaning differs between folds. It also holds the other view, that
    each class scores there as it does near the labels.
    """
    intercepts = forest.intercepts(~far, near_shares)
    margin = regional_margin(forest.log_odds, forest.labels, forest.area_ha, forest.folds)
    reach = np.hypot(intercepts - intercepts[1], margin) * [-1, 0, 1]
    low, best, high = forest.at(far, intercepts[1] + reach).sum(axis=1) / forest.area_ha[far].sum()
    (other_low, _, other_high), _ = _compare(forest, far, seed)
    return np.array([min(low, other_low), best, max(high, other_high)])


def regional_margin(
    log_odds: np.ndarray, labels: np.ndarray, areas: np.ndarray, folds: np.ndarray
) -> float:
    """The 95% margin of the intercept of held-out log-odds, in a region like one more fold."""
    labelled, intercepts = ~np.isnan(labels), []
    for fold in np.unique(folds[labelled]):
        part = labelled & (folds == fold)
        old = np.average(labels[part], weights=areas[part]) * part.sum()
        intercepts.append(
            intercept_for(log_odds[part], areas[part], (old + 0.5) / (part.sum() + 1))
        )
    if (count := len(intercepts)) < 2:
        return _ANY_MARGIN
    return float(stdtrit(count - 1, 0.975) * np.std(intercepts, ddof=1) * np.sqrt(1 + 1 / count))


def _name(evidence: Evidence | None, far_share: float) -> str:
    """Call labels random, or not, only at odds of three to one."""
    if evidence is None or far_share >= _NOTABLE_REGION:
        return "region"
    if evidence.random >= 0.75:
        return "random"
    if evidence.random > 0.25:
        return "unclear"
    return "by_class" if evidence.by_class > evidence.clear_cases else "clear_cases"
