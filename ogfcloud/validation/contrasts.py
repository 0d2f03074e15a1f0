"""Whether one model beats another, and whether a buffer changes the answer."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from ogfcloud.errors import InputError, suggest
from ogfcloud.validation.jackknife import difference_interval, leave_out_zones
from ogfcloud.validation.metrics import average_precision, roc_auc

_Z_FOR_LARGE_LEAD, _Z_FOR_SMALL_LEAD = 1.645, 3.09
_LARGE_LEAD = 0.1
_METRICS = {"pr_auc": average_precision, "roc_auc": roc_auc}
_COLUMNS = [
    *("first", "second", "buffer_km", "difference", "low", "high", "p_value"),
    *("folds_won", "folds_compared", "change", "change_low", "change_high", "change_p_value"),
]


def clearly_ranks_better(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether some scores rank perfectly, or beat others in ROC-AUC by a one-sided test.

    It takes the labels as independent and each fit as exact, so it serves to choose, and not to
    report. Between weak models that is too lenient. So its level is 5% only for a lead that closes
    a tenth of the gap to a perfect PR-AUC, and otherwise 0.1%.

    References
    ----------
    DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, 837-845.

    Examples
    --------
    >>> labels, noise = np.arange(400) % 2, np.random.default_rng(0).normal(size=(2, 400))
    >>> [clearly_ranks_better(labels, gap * labels + noise[0], labels + noise[1]) for gap in (1, 2)]
    [False, True]
    """
    classes = labels == 1, labels == 0
    if min(map(np.sum, classes)) < 2 or roc_auc(labels, first) == 1:
        return True
    leads = []
    for own in classes:
        beaten = [rankdata(scores)[own] - rankdata(scores[own]) for scores in (first, second)]
        leads.append(np.subtract(*beaten) / (~own).sum())
    error = np.sqrt(sum(lead.var(ddof=1) / len(lead) for lead in leads))
    gap, other_gap = (1 - average_precision(labels, scores) for scores in (first, second))
    z = _Z_FOR_LARGE_LEAD if gap <= (1 - _LARGE_LEAD) * other_gap else _Z_FOR_SMALL_LEAD
    return bool(leads[0].mean() > z * error)


def contrasts(
    labels: np.ndarray,
    scores: Mapping[float, Mapping[str, np.ndarray]],
    pairs: Sequence[tuple[str, str]],
    *,
    folds: np.ndarray,
    zones: np.ndarray,
    metric: str = "pr_auc",
) -> pd.DataFrame:
    """Compare pairs of models at each buffer, leaving out the same zones for both.

    A lead that is significant without a buffer and not with one has not thereby been shown to
    shrink. The `change` columns test that directly.

    Parameters
    ----------
    labels, folds : (n,) arrays
    scores : mapping
        ``scores[buffer_km][name]`` holds a model's held-out scores of the n parcels. If any is NaN,
        as when a buffer left a fold untrainable, the pooled figures that need it are NaN.
    pairs : sequence of (name, name)
        At each buffer, these are the family for Holm's correction.
    zones : (n,) array
        From `assign_zones`.
    metric : "pr_auc" or "roc_auc"

    Returns
    -------
    DataFrame
        A row for each pair (`first`, `second`) and `buffer_km`, with:

        - `difference` (first minus second), its 95% interval `low` and `high`, `p_value` and
          `p_holm`;
        - `folds_won` by the first, out of the `folds_compared` that have both classes;
        - `change`, the difference here minus that at the smallest buffer (where it is NaN), with
          `change_low`, `change_high` and `change_p_value`.

    References
    ----------
    As for `skill_intervals` and `holm`.

    Examples
    --------
    A perfect model against a blind one, whose PR-AUC is 0.5. The buffer blinds both.

    >>> labels, halves, blind = np.array([1, 0, 1, 0]), np.array([1, 1, 2, 2]), np.zeros(4)
    >>> scores = {0: {"a": labels, "b": blind}, 10: {"a": blind, "b": blind}}
    >>> table = contrasts(labels, scores, [("a", "b")], folds=halves, zones=halves)
    >>> table[["buffer_km", "difference", "folds_won", "change"]]
       buffer_km  difference  folds_won  change
    0          0         0.5          2     NaN
    1         10         0.0          0    -0.5
    """
    if metric not in _METRICS:
        raise InputError(f"Contrasts have no metric {metric!r}. {suggest(metric, _METRICS)}")
    in_fold = [folds == fold for fold in np.unique(folds)]

    @cache
    def skill(buffer_km: float, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name not in scores[buffer_km]:
            hint = suggest(name, scores[buffer_km])
            raise InputError(f"There are no scores for {name!r} at {buffer_km} km. {hint}")
        own = scores[buffer_km][name]
        pooled = leave_out_zones(labels, own, zones)[metric]
        return pooled, np.array([_METRICS[metric](labels[rows], own[rows]) for rows in in_fold])

    def row(first: str, second: str, buffer_km: float) -> tuple[object, ...]:
        lead, by_fold = map(np.subtract, skill(buffer_km, first), skill(buffer_km, second))
        nearest = min(scores)
        change = lead - (skill(nearest, first)[0] - skill(nearest, second)[0])
        return (
            *(first, second, buffer_km, *difference_interval(lead)),
            *(np.sum(by_fold > 0), np.isfinite(by_fold).sum()),
            *(difference_interval(change) if buffer_km > nearest else [np.nan] * 4),
        )

    table = pd.DataFrame(
        [row(*pair, buffer_km) for pair in pairs for buffer_km in sorted(scores)], columns=_COLUMNS
    )
    adjusted = table.groupby("buffer_km")["p_value"].transform(holm)
    table.insert(_COLUMNS.index("p_value") + 1, "p_holm", adjusted)
    return table


def holm(p_values: ArrayLike) -> np.ndarray:
    """Adjust a family of p-values for testing them all. NaN stays NaN and is not counted.

    References
    ----------
    Holm (1979), A simple sequentially rejective multiple test procedure. Scandinavian Journal of
    Statistics 6, 65-70.

    Examples
    --------
    >>> holm([0.04, 0.01, 0.03])
    array([0.06, 0.03, 0.06])
    """
    adjusted = np.array(p_values, dtype=float)
    ascending = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    scaled = adjusted[ascending] * np.arange(len(ascending), 0, -1)
    adjusted[ascending] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted
