import numpy as np
import pandas as pd
import pytest
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor

from ogfcloud import TreeScorer
from ogfcloud.errors import InputError
from ogfcloud.models.boosting import BoostedTrees
from ogfcloud.models.trees import BaggedTrees
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n_rows, 5), np.float32)
    return rows, rows[:, 0] + rng.logistic(size=n_rows) > 1


@pytest.mark.parametrize(
    "kind", [RandomForestClassifier, ExtraTreesClassifier, BalancedRandomForestClassifier]
)
def test_fully_grown_forests_score_exactly_as_predict_proba(kind):
    forest, (pixels, _) = kind(10, random_state=0).fit(*table(3000)), table(5000, seed=1)
    assert forest.estimators_[0].get_n_leaves() > 256
    expected = forest.predict_proba(pixels)[:, 1].astype(np.float32)
    np.testing.assert_array_equal(TreeScorer(forest).predict(pixels), expected)


def test_values_on_and_beside_each_threshold_take_the_same_side():
    forest = RandomForestClassifier(5, random_state=0).fit(table(300)[0][:, :1], table(300)[1])
    cuts = np.concatenate([tree.tree_.threshold for tree in forest.estimators_]).astype("f4")
    pixels = np.concatenate([cuts, np.nextafter(cuts, 99), np.nextafter(cuts, -99)])[:, None]
    expected = forest.predict_proba(pixels)[:, 1].astype(np.float32)
    np.testing.assert_array_equal(TreeScorer(forest).predict(pixels), expected)


@pytest.mark.parametrize("gaps_in_training", [False, True])
def test_mixed_leaves_weights_and_missing_values_agree(gaps_in_training):
    (rows, labels), (pixels, _) = table(1000), table(1000, seed=1)
    pixels[::3, 0] = pixels[::4, 1] = np.nan
    if gaps_in_training:
        rows[labels & (rows[:, 2] > 0), 1] = np.nan
    forest = RandomForestClassifier(20, min_samples_leaf=5, class_weight="balanced", random_state=0)
    expected = forest.fit(rows, labels).predict_proba(pixels)[:, 1]
    np.testing.assert_allclose(TreeScorer(forest).predict(pixels), expected, rtol=0, atol=1e-6)


def test_a_stage_is_the_mean_of_the_first_trees():
    rows, labels = table(200)
    forest = RandomForestClassifier(4, random_state=0).fit(rows, labels)
    votes = np.array([tree.predict(rows) for tree in forest.estimators_])
    stages = TreeScorer(forest).predict_stages(rows, [2, 4])
    np.testing.assert_array_equal(stages, [votes[:2].mean(axis=0), votes.mean(axis=0)])


def test_a_stored_forest_keeps_its_scores_importance_and_names():
    rows, labels = table(200)
    frame = pd.DataFrame(rows, columns=["höjd", *"bcde"])
    forest = BalancedRandomForestClassifier(8, random_state=0).fit(frame, labels)
    loaded = BaggedTrees.from_bytes(BaggedTrees.from_estimator(forest).to_bytes())
    np.testing.assert_array_equal(loaded.importance, forest.feature_importances_)
    scores = TreeScorer(loaded).predict(frame.iloc[:, ::-1])
    np.testing.assert_array_equal(scores, forest.predict_proba(frame)[:, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda X, y: RandomForestClassifier(), "no trees yet"),
        (lambda X, y: RandomForestClassifier(2).fit(X, np.arange(len(y)) % 3), "3 classes"),
        (lambda X, y: RandomForestClassifier(2).fit(X, y * 0), "1 classes"),
        (lambda X, y: RandomForestClassifier(2).fit(X, np.c_[y, y]), "one column"),
        (lambda X, y: RandomForestRegressor(2).fit(X, y), "cannot score a RandomForestRegressor"),
    ],
)
def test_other_forests_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        TreeScorer(make(*table(100)))


def test_boosting_with_fewer_trees_than_stops_scores_at_each():
    rows = np.random.default_rng(0).random((200, 2), np.float32)
    given = {"bands": "ab", "parameters": {"n_estimators": 2}, "seed": 0}
    model = BoostedTrees.fit(rows, rows[:, 0] > 0.5, np.ones(200), **given)
    quarter, half, whole = model.score_stages(rows, (0.25, 0.5, 1))
    assert (quarter == half).all()
    np.testing.assert_allclose(whole, model.score(rows), rtol=1e-6)
