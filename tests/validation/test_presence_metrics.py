import numpy as np
import pytest
from sklearn import metrics

from ogfcloud.validation.metrics import PRESENCE_METRICS, compute_metrics, resampled_metrics
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS

RNG = np.random.default_rng(0)
SCORES = RNG.random(300).round(1)
LABELS = RNG.random(300) < SCORES**2


def measure(labels, scores):
    return compute_metrics(labels, scores, PRESENCE_METRICS)


def test_metrics_equal_scikit_learn_s():
    called = SCORES > 0.5
    assert measure(LABELS, SCORES) == pytest.approx(
        {
            "roc_auc": metrics.roc_auc_score(LABELS, SCORES),
            "pr_auc": metrics.average_precision_score(LABELS, SCORES),
            "brier": metrics.brier_score_loss(LABELS, SCORES),
            "pearson": np.corrcoef(LABELS, SCORES)[0, 1],
            "mcc": metrics.matthews_corrcoef(LABELS, called),
            "accuracy": metrics.accuracy_score(LABELS, called),
            "tss": metrics.balanced_accuracy_score(LABELS, called, adjusted=True),
        }
    )


def test_a_replicate_is_its_blocks_stacked():
    blocks, counts = np.arange(300) % 3 + 1, np.array([[2, 0, 1]])
    rows = np.repeat(np.arange(300), counts[0][blocks - 1])
    found = resampled_metrics(LABELS, SCORES, blocks, counts, metrics=PRESENCE_METRICS)
    assert {name: value[0] for name, value in found.items()} == pytest.approx(
        measure(LABELS[rows], SCORES[rows])
    )


def test_constant_scores_have_no_skill():
    found = measure(LABELS, np.full(300, 0.7))
    assert [found[name] for name in ("pearson", "mcc", "tss", "roc_auc")] == [0, 0, 0, 0.5]


@pytest.mark.parametrize(("labels", "scores"), [([1, 1], [0, 1]), ([1, 0], [np.nan, 1]), ([], [])])
def test_nothing_is_measured_without_both_classes_and_all_scores(labels, scores):
    assert np.isnan(list(measure(labels, scores).values())).all()
