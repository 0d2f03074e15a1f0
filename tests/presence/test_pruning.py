import numpy as np
import pytest
from imblearn.ensemble import BalancedRandomForestClassifier

from ogfcloud.errors import InputError
from ogfcloud.presence import predictors
from ogfcloud.presence.predictors import decorrelate, forest_of_one_band
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS

RNG = np.random.default_rng(0)
DRIVER, NOISE, OTHER = RNG.normal(size=(3, 600))
LABELS = 3 * DRIVER + RNG.logistic(size=600) > 1.5
FOLDS = np.arange(600) % 5


@pytest.mark.parametrize("values", [DRIVER, np.maximum(DRIVER, 0).round(1)], ids=["free", "tied"])
def test_the_endless_forest_is_what_a_fitted_one_tends_to(values):
    forest = BalancedRandomForestClassifier(300, random_state=0)
    fitted = forest.fit(values[:400, None], LABELS[:400]).predict_proba(values[400:, None])[:, 1]
    errors = forest_of_one_band(values[:400], LABELS[:400], values[400:]) - fitted
    assert np.abs(errors).mean() < 0.015
    assert np.abs(errors).max() < 0.1


def test_the_weaker_of_a_correlated_pair_and_a_constant_are_dropped():
    rows = np.column_stack([-DRIVER - 0.8 * NOISE, DRIVER, OTHER, np.full(600, 0.1)])
    found = decorrelate(rows, LABELS, FOLDS, ["echo", "driver", "other", "flat"])
    assert found["kept"].tolist() == [False, True, True, False]
    assert found["beaten_by"].dropna().to_dict() == {0: "driver"}


@pytest.mark.parametrize(
    ("second", "kept"),
    [((0.78, 0.9), [True, False]), ((0.795, 0.52), [False, True]), ((0.795, 0.505), [True, False])],
)
def test_pearson_decides_only_a_close_auc(monkeypatch, second, kept):
    skills = iter([(0.8, 0.5), second])
    monkeypatch.setattr(predictors, "_skill", lambda *_: next(skills))
    assert decorrelate(np.c_[DRIVER, DRIVER], LABELS, FOLDS, ["a", "b"])["kept"].tolist() == kept


def test_gaps_and_folds_of_one_class_are_refused():
    with pytest.raises(InputError, match="b has missing values"):
        decorrelate(np.c_[DRIVER, DRIVER * np.nan], LABELS, FOLDS, ["a", "b"])
    with pytest.raises(InputError, match="both classes"):
        decorrelate(DRIVER[:, None], LABELS, LABELS * 1, ["a"])
