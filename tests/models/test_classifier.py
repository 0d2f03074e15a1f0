"""Any of scikit-learn's classifiers as a model."""

import json
import os

import numpy as np
import pytest
import skops.io
import xgboost
from optuna.distributions import IntDistribution
from scipy.stats import loguniform
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from ogfcloud import InputError, Study
from ogfcloud.commands.package import pack
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.models.classifier import Classifier, Recipe
from ogfcloud.models.safe_files import seal
from tests import tiny

ROWS = np.random.default_rng(0).normal(size=(200, 3)).astype("float32")
LABELS = (ROWS[:, 1] > 0).astype("int8")


def fit(estimator, weights=None):
    weights = np.full(len(ROWS), 16.0) if weights is None else weights
    kind = Recipe.of("mine", estimator).kind
    return kind.fit(ROWS, LABELS, weights, bands="abc", parameters={}, seed=1)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=5),
        RandomForestClassifier(5, n_jobs=-1),
        KNeighborsClassifier(),
        MLPClassifier((4,), max_iter=30, learning_rate_init=0.1),
        RidgeClassifier(),
        make_pipeline(StandardScaler(), SelectKBest(k=2), LogisticRegression()),
        xgboost.XGBClassifier(n_estimators=5),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_it_learns_repeats_itself_and_is_saved_without_pickle(estimator):
    weights = np.linspace(1, 2, len(ROWS))
    model = fit(estimator, weights)
    scores = model.score(ROWS)
    assert np.mean((scores > 0.5) == LABELS) > 0.9
    assert model.importance().argmax() == 1
    np.testing.assert_array_equal(fit(estimator, weights).score(ROWS), scores)
    np.testing.assert_array_equal(Classifier.from_bytes(model.to_bytes()).score(ROWS), scores)


def test_equal_weights_give_the_classifiers_own_fit():
    alone = LogisticRegression(C=0.01).fit(ROWS, LABELS).predict_proba(ROWS)[:, 1]
    np.testing.assert_allclose(fit(LogisticRegression(C=0.01)).score(ROWS), alone, rtol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [KNeighborsClassifier(200), make_pipeline(StandardScaler(), DummyClassifier())],
)
def test_weights_count_even_where_fit_takes_none(estimator):
    weights = np.where(LABELS, 4.0, 1.0)
    share = np.average(LABELS, weights=weights)
    assert fit(estimator, weights).score(ROWS[:1]) == pytest.approx(share, abs=0.03)


def test_the_key_follows_every_parameter_and_the_search():
    def key(C=1.0, search=None):
        estimator = make_pipeline(StandardScaler(), LogisticRegression(C=C))
        return Recipe.of("mine", {"estimator": estimator, "search": search}).cache_key

    searches = [{"logisticregression__C": span} for span in ([1, 2], [1, 3], loguniform(1, 2))]
    assert key() == key()
    assert len({key(), key(C=1.0001), *(key(search=one) for one in searches)}) == 5


def test_the_key_follows_the_code_of_a_notebook():
    def key(function):
        recipe = Recipe.of("mine", make_pipeline(FunctionTransformer(function), RidgeClassifier()))
        assert not recipe.reusable
        return recipe.cache_key

    assert key(lambda rows: rows * 2) != key(lambda rows: rows * 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [(seal([], b"another session"), "did not write"), (skops.io.dumps(os.getcwd), "no class of")],
    ids=["pickle", "function"],
)
def test_a_file_that_could_run_code_is_not_opened(content, message):
    for kind in Classifier, Recipe.of("mine", RidgeClassifier()).kind:
        with pytest.raises(InputError, match=message):
            kind.from_bytes(content)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([{"mine": LinearRegression()}], "give a scikit-learn classifier"),
        ([{"mine": RidgeClassifier}], "give a scikit-learn classifier"),
        ([{"m": {"estimator": RidgeClassifier(), "search": {"alfa": [1]}}}], "mean 'alpha'"),
        ([{"m": {"estimator": RidgeClassifier(), "search": {"alpha": 1}}}], "list of values"),
        (["logistic", {"logistic": RidgeClassifier()}], "given twice"),
        (["classifier"], "there is no 'classifier'"),
    ],
)
def test_mistakes_are_named(tmp_path, models, message):
    with pytest.raises(InputError, match=message):
        tiny.from_dict(tmp_path, models=models)


def test_a_study_tunes_saves_caches_and_submits_it(tmp_path):
    def study(leaf):
        search = {"max_depth": IntDistribution(2, 3), "max_features": [None, "sqrt", 0.9]}
        tree = DecisionTreeClassifier(min_samples_leaf=leaf)
        models = [{"mine": {"estimator": tree, "search": search}}]
        return tiny.from_dict(tmp_path, models=models, context=False)

    first = study(5).run(progress=False)
    assert set(first.metrics["model"]) == {"mine"}
    assert first.summary["pr_auc"][0]["value"] > 0.95
    assert set(first.table("trials")["mine__max_features"]) <= {"None", "'sqrt'", "0.9"}
    saved = skops.io.loads(first.read("model/model.skops"), trusted=["sklearn.tree._tree.Tree"])
    assert (saved.min_samples_leaf, saved.max_depth) in [(5, 2), (5, 3)]
    stored = first.maps["probability"]
    predicted = first.predict(study(5).cube(progress=False))["probability"]
    assert predicted.where(stored.notnull()).equals(stored)

    package = pack(ParcelInputs(study(5).config))
    arrived = Study.from_submission(study(5).config.output, package, tmp_path / "job")
    assert arrived.run(progress=False).id == first.id
    assert tiny.computed(arrived) == {}
    study(6).run(until="validate", progress=False)
    assert "validate" in tiny.computed(arrived)


def test_a_notebooks_own_class_maps_and_is_marked_as_not_reusable(tmp_path):
    class Midpoint(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.cut_ = (X[y == 1, 0].mean() + X[y == 0, 0].mean()) / 2
            return self

        def decision_function(self, X):
            return X[:, 0] - self.cut_

    study = tiny.from_dict(tmp_path, models=[{"mine": Midpoint()}], context=False)
    result = study.run(progress=False)
    assert result.summary["classified_ha"] == 32 * tiny.PARCEL_HA
    assert not json.loads(result.read("model/model.json"))["reusable"]
    assert {file.suffix for file in (result.path / "model").iterdir()} == {".json", ".npz"}
    with pytest.raises(InputError, match="not reusable"):
        study.update()
    with pytest.raises(InputError, match="code of your own"):
        pack(ParcelInputs(study.config))
