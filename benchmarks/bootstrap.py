"""On simulated parcels: the block bootstrap's speed, and how often 95% intervals are right.

Run with ``python -m benchmarks.bootstrap [--quick]``.
"""

import argparse

import numpy as np
import pandas as pd
import shapely
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score

from benchmarks.timing import compare
from ogfcloud.validation.bootstrap import assign_blocks, draw_blocks, interval
from ogfcloud.validation.jackknife import (
    assign_zones,
    difference_interval,
    leave_out_zones,
    skill_intervals,
)
from ogfcloud.validation.metrics import METRICS, resampled_metrics
from tests.validation.landscapes import gaussian_fields

N_PARCELS = 4825


def scikit_learn_loop(
    labels: np.ndarray,
    scores: np.ndarray,
    blocks: np.ndarray,
    counts: np.ndarray,
    *,
    predicted: np.ndarray,
) -> dict[str, np.ndarray]:
    """The plain form of `resampled_metrics`: stack each replicate's parcels, and score them."""
    results = np.full((len(counts), len(METRICS)), np.nan)
    for result, drawn in zip(results, counts, strict=True):
        rows = np.repeat(np.arange(len(labels)), drawn[blocks - 1])
        y, score, called = labels[rows], scores[rows], predicted[rows]
        if y.any() and not y.all():
            result[:2] = average_precision_score(y, score), roc_auc_score(y, score)
            result[2:] = precision_recall_fscore_support(
                y, called, average="binary", zero_division=0
            )[:3]
    return dict(zip(METRICS, results.T, strict=True))


def coverage(*, range_m: float, studies: int, n_parcels: int, replicates: int) -> pd.DataFrame:
    """How often 95% intervals hold the truth, and their mean width, by figure and method.

    Each simulated study has clustered labels and two equally good models. Half the variance of each
    model's errors is spatially correlated, up to `range_m`. The true contrast is zero, and so is
    its change with a buffer. The true PR-AUC is the mean of all studies.
    """
    rng = np.random.default_rng(0)
    points = rng.random((n_parcels, 2)) * [70_000, 35_000]
    shapes = shapely.points(points)
    blocks = assign_blocks(shapes)
    fields = gaussian_fields(points, range_m, 5 * studies, rng).T.reshape(studies, 5, -1)
    rows = []
    for study, (truth, *errors) in enumerate((fields + rng.normal(size=fields.shape)) / 2**0.5):
        labels = truth > np.quantile(truth, 0.79)
        a, b, extra_a, extra_b = errors
        scores = 2 * labels + np.array([a, b, a + extra_a / 2, b + extra_b / 2])
        zones, counts = assign_zones(shapes, labels), draw_blocks(20, replicates, seed=study)
        left_out = _figures([leave_out_zones(labels, one, zones) for one in scores])
        drawn = _figures([resampled_metrics(labels, one, blocks, counts) for one in scores])
        for figure, values in left_out.items():
            found = (
                skill_intervals(labels, scores[0], zones)["pr_auc"]
                if figure == "PR-AUC"
                else difference_interval(values)
            )
            rows.append((figure, "jackknife", found.value, found.low, found.high))
            rows.append((figure, "bootstrap", found.value, *interval(drawn[figure])))
    table = pd.DataFrame(rows, columns=["figure", "method", "value", "low", "high"])
    is_skill = table["figure"] == "PR-AUC"
    true = is_skill * table["value"][is_skill].mean()
    table["covered"] = true.between(table["low"], table["high"])
    table["width"] = table["high"] - table["low"]
    return table.groupby(["figure", "method"])[["covered", "width"]].mean()


def _figures(metrics: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    a, b, far_a, far_b = (one["pr_auc"] for one in metrics)
    return {"PR-AUC": a, "contrast": a - b, "change": (far_a - far_b) - (a - b)}


def main(quick: bool) -> None:
    rng = np.random.default_rng(0)
    labels = rng.random(N_PARCELS) < 0.21
    scores = rng.normal(2 * labels)
    parcels = labels, scores, rng.integers(1, 21, N_PARCELS)
    counts = draw_blocks(20, 200 if quick else 5000)

    def check(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> None:
        np.testing.assert_allclose(list(ours.values()), list(theirs.values()), atol=1e-12)

    compare(
        f"Block bootstrap, {N_PARCELS:,} simulated parcels, {len(counts):,} replicates",
        lambda: resampled_metrics(*parcels, counts, predicted=scores > 1),
        "scikit-learn loop",
        lambda: scikit_learn_loop(*parcels, counts, predicted=scores > 1),
        check,
        goal=100,
        repeats=1,
    )
    studies = 50 if quick else 1000
    for range_m in (1000, 6600, 20_000):
        found = coverage(range_m=range_m, studies=studies, n_parcels=2000, replicates=1000)
        print(f"\n{studies} simulated studies, range {range_m / 1000:g} km\n{found.round(3)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, as a check")
    main(parser.parse_args().quick)
