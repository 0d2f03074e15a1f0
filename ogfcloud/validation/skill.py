"""A metric with its interval, which is never narrower than its number of trials allows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from ogfcloud.validation.metrics import RANKING_METRICS, as_binary


class Skill(NamedTuple):
    """A metric and its 95% interval."""

    value: float
    low: float
    high: float


def as_columns(skills: Mapping[str, Skill]) -> dict[str, float]:
    """Each metric under its name, followed by a `_low` and a `_high` for each."""
    columns = {name: skill.value for name, skill in skills.items()}
    for name, skill in skills.items():
        columns |= {f"{name}_low": skill.low, f"{name}_high": skill.high}
    return columns


def widen_to_exact(
    skills: Mapping[str, Skill], labels: ArrayLike, predicted: ArrayLike | None
) -> dict[str, Skill]:
    """Widen intervals from resampling to hold those that independent parcels would give.

    Resampling sees only the errors that happened, so it finds no doubt in one hit out of one. Each
    proportion gets the exact binomial interval of its own trials: the parcels called old-growth
    for precision, those labelled so for recall, those that are either for F1, and all for accuracy.
    TSS joins those of its two rates. An AUC of 0 or 1 counts the rarer class as its trials. Other
    metrics, and intervals that are NaN, stay as they are.

    References
    ----------
    Clopper and Pearson (1934), Biometrika 26, 404-413. Newcombe (1998), Statistics in Medicine 17,
    873-890, for joining two intervals.

    Examples
    --------
    >>> widen_to_exact({"precision": Skill(1, 1, 1)}, [1, 1, 0], [1, 0, 0])["precision"]
    Skill(value=1, low=0.025, high=1.0)
    """
    old = as_binary(labels)
    exact = {} if predicted is None else _of_classes(old, as_binary(predicted))
    widened = {}
    for name, skill in skills.items():
        if name in RANKING_METRICS and skill.value in (0, 1):
            exact[name] = _binomial(np.full(min(old.sum(), (~old).sum()), skill.value))
        _, low, high = exact.get(name, skill)
        ends = np.minimum(skill.low, low), np.maximum(skill.high, high)
        widened[name] = Skill(skill.value, *map(float, ends))
    return widened


def _of_classes(old: np.ndarray, called: np.ndarray) -> dict[str, np.ndarray]:
    right = called == old
    recall, specificity, jaccard = (_binomial(right[some]) for some in (old, ~old, old | called))
    reach = np.hypot(recall - recall[0], specificity - specificity[0])
    return {
        "precision": _binomial(right[called]),
        "recall": recall,
        "f1": 2 * jaccard / (1 + jaccard),
        "accuracy": _binomial(right),
        "tss": recall[0] + specificity[0] - 1 + reach * [0, -1, 1],
    }


def _binomial(successes: np.ndarray) -> np.ndarray:
    """The share of successes, and its low and high. With no trials, it could be anything."""
    hits, misses = successes.sum(), len(successes) - successes.sum()
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1
    return np.array([hits / max(len(successes), 1), low, high])
