import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from ogfcloud import InputError
from ogfcloud.core.map_model import Calibration
from ogfcloud.mapping.calibration import Platt, cross_calibrate, reliability


def overconfident(n, seed=0):
    """Scores whose true calibration has slope 0.5 and intercept -1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 3, n)
    return expit(x), (rng.random(n) < expit(0.5 * x - 1)).astype(int)


@pytest.mark.parametrize("n", [40, 50_000])
def test_the_fit_equals_scikit_learns(n):
    scores, labels = overconfident(n)
    x = logit(scores.clip(1e-6, 1 - 1e-6))[:, None]
    theirs = LogisticRegression(C=1e6, tol=1e-10).fit(x, labels).predict_proba(x)[:, 1]
    np.testing.assert_allclose(Platt.fit(scores, labels)(scores), theirs, atol=1e-6)


@given(st.floats(0, 1), st.floats(0, 1), st.lists(st.tuples(st.floats(0, 1), st.booleans())))
def test_any_scores_give_a_rising_curve_with_the_right_mean(low, high, more):
    scores, labels = np.array([(low, 0), (high, 1), *more]).T
    platt = Platt.fit(scores, labels)
    assert 0 < platt.slope < np.inf
    assert platt(scores).mean() == pytest.approx(labels.mean(), abs=1e-6)


@pytest.mark.parametrize("scores", [[0.3] * 4, [0.1, 0.7, 0.8, 0.9], [0, 1, 1, 1]])
def test_scores_without_skill_give_the_prevalence(scores):
    assert Platt.fit(scores, [1, 0, 0, 0])([0, 0.5, 1]) == pytest.approx(0.25, abs=0.01)


def test_a_few_separable_scores_do_not_give_certainty():
    scores = [0.1, 0.1, 0.9, 0.9]
    assert Platt.fit(scores, [0, 0, 1, 1])([0.1, 0.9]) == pytest.approx([0.25, 0.75], abs=1e-5)


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([0.1, 0.2], [1, 1], "both"),
        ([0.1, np.nan], [0, 1], "none missing"),
        ([0.1, 20], [0, 1], "between 0 and 1"),
        ([0.1, 0.2], [np.nan, 1], "label of 1 or 0"),
    ],
)
def test_unusable_input_is_refused(scores, labels, message):
    with pytest.raises(InputError, match=message):
        Platt.fit(scores, labels)


def test_the_curve_equals_scikit_learns():
    scores, labels = overconfident(500)
    curve = reliability(scores, labels).curve[["observed", "probability"]]
    np.testing.assert_allclose(curve.T, calibration_curve(labels, scores, n_bins=10))


def test_bins_hold_their_lower_edge_and_the_last_holds_one():
    assert reliability([0, 0.3, 1], [0, 0, 1]).curve["low"].tolist() == [0, 0.3, 0.9]


def test_calibration_carries_over_to_other_folds():
    scores, labels = overconfident(20_000)
    calibrated = cross_calibrate(scores, labels, np.arange(20_000) % 6)
    assert reliability(calibrated, labels).ece < 0.015 < 0.1 < reliability(scores, labels).ece


def test_a_folds_labels_do_not_reach_its_probabilities():
    scores, labels = overconfident(300)
    folds = np.arange(300) % 3
    flipped = cross_calibrate(scores, np.where(folds == 0, 1 - labels, labels), folds)
    assert (flipped == cross_calibrate(scores, labels, folds))[folds == 0].all()


@pytest.mark.parametrize(("rule", "passing"), [(0.1, 20), (0.5, 10), (0.9, 0)])
def test_scores_of_exactly_0_and_1_are_classed_by_their_probabilities(rule, passing):
    scores, labels = np.repeat(np.float32([0, 1]), 10), np.repeat([0, 1, 0, 1], [7, 3, 3, 7])
    curve = Calibration.fit(scores, labels).for_ground(scores, np.ones(20), np.full(3, 0.5), rule)
    assert (scores >= curve.threshold).sum() == passing
    assert (curve.probability(scores) >= curve.probability_threshold).sum() == passing
