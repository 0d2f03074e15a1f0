import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

from ogfcloud import InputError, TreeScorer
from ogfcloud.models.trees import _base_log_odds, read_trees
from ogfcloud.threads import limit_cores

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NAMES = ["red", "nir", "høyde", "slope"]


def table(n_rows=2000, *, n_bands=4, missing=0.1, seed=0):
    """Simulated rows whose label depends on their values and on which are missing."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_bands), np.float32)
    absent = rng.random(X.shape) < missing
    y = X[:, 0] + X[:, -1] ** 2 + 2 * absent[:, 0] + rng.normal(size=n_rows) > 1
    return np.where(absent, np.nan, X), y


def train(X, y, n_trees=10, **settings):
    data = xgboost.DMatrix(X, y, enable_categorical=True, nthread=1)
    return xgboost.train({"objective": "binary:logistic", "nthread": 1} | settings, data, n_trees)


def awkward_rows(booster, n_rows=3000):
    """Rows made of each band's cuts, the floats on either side of them, and extreme values."""
    trees, rng = read_trees(booster), np.random.default_rng(0)
    extremes = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 3e38, -3e38, 1e-45])
    bands = []
    for band in range(trees.n_bands):
        cuts = trees.cut[(trees.left >= 0) & (trees.band == band)]
        with np.errstate(over="ignore"):
            near = [extremes, cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)]
        usual = rng.choice(np.concatenate(near), n_rows)
        bands.append(np.where(rng.random(n_rows) < 0.1, rng.choice(extremes, n_rows), usual))
    return np.stack(bands, axis=1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6, strict=True)


def assert_equals_xgboost(booster, X):
    for rows in (X, awkward_rows(booster)):
        assert_close(TreeScorer(booster).predict(rows), booster.inplace_predict(rows))


@pytest.fixture(scope="module")
def booster():
    return train(*table(), n_trees=20)


@pytest.fixture(scope="module")
def named():
    X, y = table()
    frame = pd.DataFrame(X, columns=NAMES)
    return train(frame, y), frame


def test_a_tie_goes_right_and_nan_goes_where_training_sent_it():
    X, y = np.float32([[10], [np.nan], [30], [30]]), [0, 0, 1, 1]
    stump = train(X, y, n_trees=1, eta=1, reg_lambda=0, min_child_weight=0)
    low, high = 1 / (1 + np.exp(2)), 1 / (1 + np.exp(-2))
    scores = TreeScorer(stump).predict([[29.999], [30], [np.nan], [-np.inf], [np.inf]])
    assert_close(scores, np.float32([low, high, low, low, high]))


@given(
    n_rows=st.integers(2, 2500),
    n_bands=st.integers(1, 7),
    missing=st.sampled_from([0, 0.05, 0.6]),
    max_depth=st.integers(1, 14),
    max_bin=st.sampled_from([2, 33, 255, 256, 257, 2000]),
    tree_method=st.sampled_from(["hist", "exact"]),
)
def test_generated_models_equal_xgboost(n_rows, n_bands, missing, **settings):
    X, y = table(n_rows, n_bands=n_bands, missing=missing)
    assert_equals_xgboost(train(X, y, min_child_weight=0, **settings), X)


@pytest.mark.parametrize("n_leaves", [2, 4, 5, 6, 253, 255, 256, 257, 258, 900])
def test_trees_on_either_side_of_the_slot_limit_equal_xgboost(n_leaves):
    X, y = table(6000)
    shape = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": n_leaves}
    model = train(X, y, n_trees=2, min_child_weight=0, reg_lambda=0, **shape)
    assert read_trees(model).sizes.max() == 2 * n_leaves - 1
    assert_equals_xgboost(model, X)


def test_a_band_with_more_cuts_than_a_byte_holds_equals_xgboost():
    X, y = table(5000, n_bands=1)
    model = train(X, y, n_trees=30, max_depth=14, max_bin=5000, min_child_weight=0)
    trees = read_trees(model)
    assert len(np.unique(trees.cut[trees.left >= 0])) > 3 * 255
    assert_equals_xgboost(model, X)


def test_single_leaf_trees_equal_xgboost():
    X, y = table()
    model = train(X, y, gamma=1e9, base_score=0.2)
    assert (read_trees(model).sizes == 1).all()
    assert_equals_xgboost(model, X)


def test_pruned_nodes_are_ignored():
    X, y = table()
    model = train(X, y, tree_method="exact", gamma=4, max_depth=8)
    trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    assert any(int(tree["tree_param"]["num_deleted"]) for tree in trees)
    assert_equals_xgboost(model, X)


@pytest.mark.parametrize(
    "settings",
    [
        {"base_score": 0.03},
        {"base_score": 1e-8},
        {"base_score": 0.9999999},
        {"objective": "reg:logistic"},
        {"scale_pos_weight": 9},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"n_trees": 1000, "max_depth": 3},
    ],
    ids=str,
)
def test_training_settings_equal_xgboost(settings):
    X, y = table(500)
    assert_equals_xgboost(train(X, y, **settings), X)


@pytest.mark.parametrize("label", [0, 1])
def test_a_model_of_one_class_equals_xgboost(label):
    X, _ = table(100)
    assert_equals_xgboost(train(X, np.full(100, label)), X)


@pytest.mark.parametrize("text", ["2E-1", "[2E-1]"])
def test_base_score_is_read_as_a_number_or_a_list(text):
    assert _base_log_odds(text) == pytest.approx(np.log(1 / 4))


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_a_saved_model_equals_xgboost(booster, form):
    assert_equals_xgboost(xgboost.Booster(model_file=booster.save_raw(form)), table()[0])


def test_notes_on_a_model_are_not_mistaken_for_trees(booster):
    noted = booster.copy()
    noted.set_attr(left_children="left_children[$l#L12345678", weight_drop="split_type")
    assert_equals_xgboost(noted, table()[0])


def test_a_classifier_that_stopped_early_is_scored_as_it_predicts():
    X, y = table()
    model = xgboost.XGBClassifier(early_stopping_rounds=5, n_jobs=1)
    model.fit(X, y, eval_set=[table(seed=1)], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_close(TreeScorer(model).predict(X), model.predict_proba(X)[:, 1])
    assert_equals_xgboost(model.get_booster(), X)


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        lambda X: X.astype(np.float64),
        lambda X: X.astype(">f4"),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: np.frombuffer(b" " + X.tobytes(), np.float32, offset=1).reshape(X.shape),
        lambda X: np.ma.masked_equal(np.where(np.isnan(X), -9999, X), -9999),
        lambda X: X.tolist(),
        pd.DataFrame,
        lambda X: pd.DataFrame(X).astype("Float64"),
    ],
)
def test_the_way_rows_are_stored_does_not_matter(booster, store):
    X = awkward_rows(booster)
    assert_close(TreeScorer(booster).predict(store(X)), booster.inplace_predict(X))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float64])
def test_other_numbers_are_rounded_as_xgboost_rounds_them(booster, dtype):
    X = np.abs(np.nan_to_num(table()[0]) * 2).astype(dtype)
    if dtype is np.float64:
        X = awkward_rows(booster).astype(dtype) * (1 - 1e-12)
        X[0] = 1e300
    assert_close(TreeScorer(booster).predict(X), booster.inplace_predict(X))


def test_no_rows_give_no_scores(booster):
    scorer = TreeScorer(booster)
    assert_close(scorer.predict(np.empty((0, 4))), np.empty(0, np.float32))
    assert scorer.predict_stages(np.empty((0, 4)), [1, 2]).shape == (2, 0)


@pytest.mark.parametrize(("order", "dtype"), [("C", "f4"), ("F", "f4"), ("C", "f8")])
def test_the_pixels_are_not_copied_whole(order, dtype):
    scorer = TreeScorer(train(*table(200, n_bands=40)))
    X = np.zeros((100_000, 40), dtype, order)
    scorer.predict(X[:1])
    tracemalloc.start()
    with limit_cores(1):
        scorer.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 5


def test_stages_equal_shorter_models(booster):
    X, counts = table(20_000)[0], [1, 2, 7, 19]
    expected = [booster.inplace_predict(X, iteration_range=(0, count)) for count in counts]
    assert_close(TreeScorer(booster).predict_stages(X, counts), np.stack(expected))


@pytest.mark.parametrize(
    "counts", [[], [0], [-1], [21], [5, 5], [7, 3], [1.5], 5, np.uint8([7, 3])]
)
def test_tree_counts_must_increase_within_the_model(booster, counts):
    with pytest.raises(InputError, match="from 1 to the model's 20 trees"):
        TreeScorer(booster).predict_stages(table(5)[0], counts)


def test_threads_and_pickling_do_not_change_the_scores(booster):
    X, scorer = table(40_000)[0], TreeScorer(booster)
    with limit_cores(1):
        alone = scorer.predict(X)
    with limit_cores(3):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(scorer)).predict(X), alone)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(scorer.predict, [X] * 4)), [alone] * 4)


def test_columns_are_picked_by_name(named):
    model, frame = named
    shuffled = frame[NAMES[::-1]].assign(parcel="a")
    assert_close(TreeScorer(model).predict(shuffled), model.inplace_predict(frame))


def test_numbered_columns_are_picked_by_name_too():
    X, y = table()
    model = train(pd.DataFrame(X), y)
    assert_close(TreeScorer(model).predict(pd.DataFrame(X)[[3, 1, 0, 2]]), model.inplace_predict(X))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame.rename(columns={"nir": "NIR"}), "lacks the model's bands nir"),
        (lambda frame: frame[[*NAMES, "red"]], "several columns named red"),
        (lambda frame: frame.assign(slope="steep"), "not numbers: slope"),
        (lambda frame: frame.astype({"nir": "category"}), "not numbers: nir"),
        (lambda frame: frame.to_numpy()[:, :3], r"\(2000, 3\), but the model takes \(pixels, 4\)"),
        (lambda frame: frame.to_numpy().T, r"shape \(4, 2000\)"),
        (lambda frame: frame.to_numpy()[0], r"shape \(4,\)"),
        (lambda frame: frame.to_numpy().astype(str), "Give numbers"),
    ],
)
def test_rows_that_do_not_fit_the_model_are_refused(named, spoil, message):
    model, frame = named
    with pytest.raises(InputError, match=message):
        TreeScorer(model).predict(spoil(frame))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda X, y: train(X, y, objective="multi:softprob", num_class=3), "multi:softprob"),
        (lambda X, y: train(X, y, objective="reg:squarederror"), "reg:squarederror"),
        (lambda X, y: train(X, y, objective="binary:logitraw"), "binary:logitraw"),
        (lambda X, y: train(X, np.stack([y, ~y], axis=1)), "2 targets"),
        (lambda X, y: train(X, y, booster="dart", rate_drop=0.5), "dart"),
        (lambda X, y: train(X, y, booster="gblinear"), "gblinear"),
        (lambda X, y: train(pd.DataFrame({"soil": pd.Categorical(y * 1)}), y), "categorical"),
        (lambda X, y: xgboost.XGBClassifier(n_estimators=2, missing=0).fit(X, y), "missing=0"),
        (lambda X, y: xgboost.XGBClassifier(), "no trees yet"),
        (lambda X, y: xgboost.Booster(), "no trees yet"),
        (lambda X, y: train(X, y, n_trees=0), "no trees yet"),
        (lambda X, y: "model.ubj", "cannot score a str"),
    ],
)
def test_models_that_would_be_scored_wrongly_are_refused(make, message):
    model = make(*table(200))
    with pytest.raises(InputError, match=message):
        TreeScorer(model)
