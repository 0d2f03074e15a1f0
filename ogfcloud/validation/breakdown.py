"""Skill as the columns of a table: overall, or within groups such as forest types."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ogfcloud.validation.bootstrap import bootstrap_intervals
from ogfcloud.validation.jackknife import jackknife_skill
from ogfcloud.validation.metrics import compute_metrics
from ogfcloud.validation.skill import as_columns


def ranking_skill(labels: ArrayLike, scores: ArrayLike) -> dict[str, float]:
    """PR-AUC and ROC-AUC.

    >>> ranking_skill([1, 0, 0, 1], [0.9, 0.8, 0.7, 0.6])
    {'pr_auc': 0.75, 'roc_auc': 0.5}
    """
    return compute_metrics(labels, scores)


def skill_with_intervals(
    labels: np.ndarray, scores: np.ndarray, blocks: np.ndarray, counts: np.ndarray
) -> dict[str, float]:
    """Like `jackknife_skill`, with the paper's intervals from the `counts` of `draw_blocks`."""
    return as_columns(bootstrap_intervals(labels, scores, blocks, counts))


def skill_by_stratum(
    labels: np.ndarray, scores: np.ndarray, strata: pd.DataFrame, *, zones: np.ndarray
) -> pd.DataFrame:
    """Measure skill among the parcels of each stratum.

    ROC-AUC is the one to compare between strata, since PR-AUC moves with their prevalence.

    Parameters
    ----------
    labels, scores : (n,) arrays
    strata : DataFrame
        A row for each parcel, and a column for each way of grouping them.
    zones : (n,) array
        From `assign_zones`.

    Returns
    -------
    DataFrame
        `by`, `stratum`, `parcels`, `prevalence`, and the figures of `skill_intervals`, which are
        NaN for a stratum of one class. The fewer zones a stratum spans, the wider its intervals.
        It has none if a class lies in a single zone.

    Examples
    --------
    >>> strata = pd.DataFrame({"type": ["beech", "beech", "fir", "fir"]})
    >>> labels, scores = np.array([1, 0, 1, 0]), np.array([0.9, 0.1, 0.2, 0.8])
    >>> found = skill_by_stratum(labels, scores, strata, zones=np.ones(4))
    >>> found["roc_auc"].tolist()
    [1.0, 0.0]
    """
    return pd.DataFrame(
        {
            "by": by,
            "stratum": str(name),
            "parcels": len(rows),
            "prevalence": labels[rows].mean(),
            **jackknife_skill(labels[rows], scores[rows], zones[rows]),
        }
        for by in strata
        for name, rows in strata.groupby(by, observed=True).indices.items()
    )


def tertiles(values: ArrayLike, unit: str) -> pd.Categorical:
    """Cut values into thirds of equal count, named by their ranges. Equal values stay together.

    >>> tertiles([100, 200, 300, 400, 500, 600], " m").categories.tolist()
    ['100 to 200 m', '300 to 400 m', '500 to 600 m']
    """
    series = pd.Series(values).round(1)
    third = np.searchsorted(series.quantile([1 / 3, 2 / 3]), series)
    spans = series.groupby(third).agg(["min", "max"])
    names = [f"{low:,g} to {high:,g}{unit}" for low, high in spans.to_numpy()]
    return pd.Categorical.from_codes(np.searchsorted(spans.index, third), names, ordered=True)
