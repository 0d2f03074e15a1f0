import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from ogfcloud import InputError
from ogfcloud.validation.metrics import (
    average_precision,
    f1_threshold,
    overlap_coefficient,
    roc_auc,
)

EVERY = [average_precision, roc_auc, f1_threshold, overlap_coefficient]


@st.composite
def tied_cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    n, levels = draw(st.integers(0, 60)), draw(st.integers(1, 12))
    scores = rng.integers(levels, size=n + 2) / levels
    return np.append(rng.integers(2, size=n), [0, 1]), scores.astype(draw(st.sampled_from("fd")))


@given(tied_cases())
def test_areas_equal_scikit_learns(case):
    assert average_precision(*case) == pytest.approx(average_precision_score(*case), abs=1e-12)
    assert roc_auc(*case) == pytest.approx(roc_auc_score(*case), abs=1e-12)


@given(tied_cases())
def test_the_threshold_is_the_lowest_score_with_the_best_f1(case):
    labels, scores = case
    best = max(np.unique(scores), key=lambda cut: round(f1_score(labels, scores >= cut), 12))
    assert f1_threshold(labels, scores) == best


def test_overlap_runs_from_separate_to_identical():
    assert overlap_coefficient([0, 0, 1], [0, 0.94, 1]) == 0
    assert overlap_coefficient([0, 0, 1, 1], [0.2, 1, 0.2, 1]) == 1


@pytest.mark.parametrize("metric", EVERY)
@pytest.mark.parametrize(
    "case", [([1, 1], [0.1, 0.2]), ([0, 0], [0.1, 0.2]), ([], []), ([0, 1], [0.1, np.nan])]
)
def test_one_class_or_a_missing_score_gives_nan(metric, case):
    assert np.isnan(metric(*case))


@pytest.mark.parametrize("metric", EVERY)
def test_a_missing_label_is_not_taken_for_a_class(metric):
    with pytest.raises(InputError, match="include nan"):
        metric([0, 1, np.nan], [0.1, 0.2, 0.3])
