"""The block bootstrap on simulated parcels: its speed, and how often its intervals are right.

Run with ``python -m benchmarks.bootstrap [--quick]``.
"""

import argparse

import numpy as np
import shapely
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score

from benchmarks.timing import compare
from ogfcloud.validation.bootstrap import METRICS, draw_blocks, resampled_metrics
from ogfcloud.validation.contrasts import contrasts
from ogfcloud.validation.folds import assign_blocks
from tests.validation.landscapes import gaussian_fields

N_PARCELS = 4825


def scikit_learn_loop(
    labels: np.ndarray,
    scores: np.ndarray,
    predicted: np.ndarray,
    blocks: np.ndarray,
    counts: np.ndarray,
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


def coverage(
    *, range_m: float, studies: int, n_parcels: int, replicates: int
) -> tuple[float, float]:
    """How often the 95% intervals of a contrast, and of its change with a buffer, cover zero.

    Each simulated study has clustered labels and equally good models. Half the variance of each
    model's errors is spatially correlated, up to `range_m`.
    """
    rng = np.random.default_rng(0)
    points = rng.random((n_parcels, 2)) * [70_000, 35_000]
    blocks = assign_blocks(shapely.points(points))
    fields = gaussian_fields(points, range_m, 5 * studies, rng).T.reshape(studies, 5, -1)
    covered = []
    for study, (truth, *errors) in enumerate((fields + rng.normal(size=fields.shape)) / 2**0.5):
        labels = truth > np.quantile(truth, 0.79)
        a, b, extra_a, extra_b = errors
        near = {"a": 2 * labels + a, "b": 2 * labels + b}
        far = {"a": near["a"] + extra_a / 2, "b": near["b"] + extra_b / 2}
        counts = draw_blocks(20, replicates, seed=study)
        first, last = contrasts(
            labels, {0: near, 10: far}, [("a", "b")], folds=blocks, blocks=blocks, counts=counts
        ).itertuples()
        covered.append([first.low <= 0 <= first.high, last.change_low <= 0 <= last.change_high])
    return tuple(np.mean(covered, axis=0))


def main(quick: bool) -> None:
    rng = np.random.default_rng(0)
    labels = rng.random(N_PARCELS) < 0.21
    scores = rng.normal(2 * labels)
    parcels = labels, scores, scores > 1, rng.integers(1, 21, N_PARCELS)
    counts = draw_blocks(20, 200 if quick else 5000)

    def check(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> None:
        np.testing.assert_allclose(list(ours.values()), list(theirs.values()), atol=1e-12)

    compare(
        f"Block bootstrap, {N_PARCELS:,} simulated parcels, {len(counts):,} replicates",
        lambda: resampled_metrics(*parcels, counts),
        "scikit-learn loop",
        lambda: scikit_learn_loop(*parcels, counts),
        check,
        repeats=2,
    )
    studies = 50 if quick else 1000
    for range_m in (1000, 6600, 20_000):
        lead, change = coverage(range_m=range_m, studies=studies, n_parcels=2000, replicates=1000)
        print(
            f"95% intervals that cover a true zero, {studies} simulated studies, range "
            f"{range_m / 1000:g} km: contrast {lead:.1%}; its change with a buffer {change:.1%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, as a check")
    main(parser.parse_args().quick)
