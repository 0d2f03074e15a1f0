import tracemalloc

import numpy as np
import pandas as pd
import pytest
import rasterio
from scipy.spatial.distance import cdist, pdist

from ogfcloud.errors import InputError
from ogfcloud.mapping import band_table
from ogfcloud.mapping.applicability import Applicability, outlier_threshold
from ogfcloud.threads import limit_cores
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS


def frame(length, seed):
    values = np.random.default_rng(seed).normal(size=(length, 3))
    return pd.DataFrame(values, columns=["red", "nir", "slope"])


TRAIN, QUERY = frame(50, seed=0), frame(20, seed=1)


def brute_force(train, query, weights, folds):
    """The mean distance, training DI and query DI, straight from their definitions."""
    train, query = train.astype(float), query.astype(float)
    scale = weights / np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1)
    train, query = (train - train[0]) * scale, (query - train[0]) * scale
    mean = pdist(train).mean()
    held_out = np.where(folds[:, None] == folds, np.inf, cdist(train, train)).min(axis=1)
    return mean, held_out / mean, cdist(query, train).min(axis=1) / mean


@pytest.mark.parametrize(
    ("rule", "threshold", "inside"), [("fence", 0.52872, 3377), ("whisker", 0.42862, 2995)]
)
def test_cook_farm_gives_the_values_of_cast(real_data, rule, threshold, inside):
    aoa = Applicability(threshold=rule).fit(pd.read_csv(real_data / "cast" / "train.csv"))
    di = aoa.dissimilarity(pd.read_csv(real_data / "cast" / "query.csv"))
    assert aoa.threshold_ == pytest.approx(threshold, abs=5e-6)
    assert np.count_nonzero(di <= aoa.threshold_) == inside
    quantiles = np.quantile(di, [0.25, 0.5, 0.75, 1])
    assert quantiles == pytest.approx([0.1759, 0.2642, 0.4051, 2.6631], abs=5e-5)


@pytest.mark.parametrize("bands", [3, 40])
@pytest.mark.parametrize("fold_count", [None, 2, 50])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float64, 1e9)])
def test_rows_with_copies_give_the_brute_force_figures(bands, fold_count, dtype, offset):
    random = np.random.default_rng(bands)
    pool = (offset + random.normal(size=(900, bands))).astype(dtype)
    train, query = pool[random.integers(700, size=1000)], pool[600:]
    weights = random.random(bands)
    folds = random.integers(fold_count, size=1000) if fold_count else None
    aoa = Applicability(weights).fit(train, folds=folds)
    mean, train_di, di = brute_force(
        train, query, weights, folds if fold_count else np.arange(1000)
    )
    assert aoa.mean_distance_ == pytest.approx(mean, rel=1e-9)
    np.testing.assert_allclose(aoa.train_di_, train_di, rtol=1e-9)
    np.testing.assert_allclose(aoa.dissimilarity(query), di, rtol=1e-9)


def test_real_embeddings_give_the_brute_force_figures(real_data):
    with rasterio.open(real_data / "alphaearth" / "aef_wisconsin_10m.tif") as tile:
        pixels = tile.read().reshape(64, -1).T
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    train, query, folds = pixels[:2000], pixels[::10], np.arange(2000) // 500
    aoa = Applicability().fit(train, folds=folds)
    _, train_di, di = brute_force(train, query, np.ones(64), folds)
    np.testing.assert_allclose(aoa.train_di_, train_di, rtol=1e-9)
    np.testing.assert_allclose(aoa.dissimilarity(query), di, rtol=1e-9)


@pytest.mark.parametrize(("last", "whisker", "fence"), [(100, 4, 7), (5, 5, 5), (7, 7, 7)])
def test_threshold_rules(last, whisker, fence):
    di = np.array([1, 2, 3, 4, last])
    assert (outlier_threshold(di, "whisker"), outlier_threshold(di, "fence")) == (whisker, fence)


def test_a_copy_counts_as_a_neighbour_only_from_another_fold():
    aoa = Applicability().fit([[0], [0], [4], [4], [5]], folds=["a", "a", "a", "b", "a"])
    assert aoa.train_di_ * 2.8 == pytest.approx([4, 4, 0, 0, 1])  # ten pairs, 28 apart in all


def test_nearest_names_the_first_of_equal_rows_in_the_input():
    di, index = Applicability().fit([[9], [9], [4], [0], [4]]).nearest([[4], [2], [np.nan], [-1]])
    assert index.tolist() == [2, 2, -1, 3]
    assert di[0] == 0


def test_hash_collisions_change_nothing(monkeypatch):
    train, folds = TRAIN.iloc[np.arange(80) % 50], np.arange(80) % 4
    expected = Applicability().fit(train, folds=folds)
    monkeypatch.setattr(band_table, "_hash", lambda values: np.zeros(len(values)))
    aoa = Applicability().fit(train, folds=folds)
    np.testing.assert_allclose(aoa.train_di_, expected.train_di_)
    np.testing.assert_allclose(aoa.nearest(QUERY), expected.nearest(QUERY))


def test_a_band_of_weight_zero_has_no_effect():
    di = Applicability([1, 0, 2]).fit(TRAIN).dissimilarity(QUERY.assign(nir=1e9))
    expected = Applicability([1, 2]).fit(TRAIN[["red", "slope"]]).dissimilarity(QUERY)
    np.testing.assert_array_equal(di, expected)


def test_a_constant_band_is_measured_in_its_own_units():
    aoa = Applicability([1, 1, 1, 2]).fit(TRAIN.assign(snow=0.1))
    assert aoa.dissimilarity(TRAIN.assign(snow=3.1)) == pytest.approx(6 / aoa.mean_distance_)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_weights_and_columns_are_matched_by_name(kind):
    aoa = Applicability(kind({"slope": 3, "red": 1, "nir": 2})).fit(TRAIN)
    di = aoa.dissimilarity(QUERY.assign(note="text").iloc[:, ::-1])
    expected = Applicability([1, 2, 3]).fit(TRAIN.to_numpy()).dissimilarity(QUERY.to_numpy())
    np.testing.assert_array_equal(di, expected)


@pytest.mark.parametrize(
    "query",
    [
        [[0, np.nan, 0], [0, 0, 0]],
        [[0, 0, np.inf], [0, 0, 0]],
        np.ma.masked_equal([[-9999, 0, 0], [0, 0, 0]], -9999),
        pd.DataFrame({"red": pd.array([None, 0], "Int64"), "nir": 0.0, "slope": False}),
    ],
)
def test_a_missing_band_gives_no_di(query):
    assert np.isnan(Applicability([1, 0, 1]).fit(TRAIN).dissimilarity(query)).tolist() == [1, 0]


@pytest.mark.parametrize("bands", [2, 12])
@pytest.mark.parametrize("length", [0, 3])
def test_a_query_may_have_no_valid_row(bands, length):
    _, index = Applicability().fit(np.eye(bands)).nearest(np.full((length, bands), np.nan))
    assert index.tolist() == [-1] * length


@pytest.mark.parametrize("outlier", [0, 1e6])
def test_the_estimated_mean_distance_is_within_its_stated_error(outlier):
    train = np.random.default_rng(0).normal(size=(200_000, 1)).round(4)
    train[0] = outlier
    # On a line, the gap above the i-th lowest of n rows lies between i * (n - i) pairs.
    below = np.arange(1, len(train))
    total = np.diff(np.sort(train[:, 0])) @ (below * (len(train) - below)) / train.std()
    exact = total / (len(train) * (len(train) - 1) / 2)
    aoa = Applicability().fit(train)
    assert abs(aoa.mean_distance_ - exact) < 4 * aoa.mean_distance_error_ < 0.016 * exact


def test_results_do_not_depend_on_cores_or_memory_order():
    values = np.random.default_rng(0).normal(size=(20_000, 10)).astype(np.float32)
    results = []
    for count, data in [(1, values), (2, np.asfortranarray(values))]:
        with limit_cores(count):
            aoa = Applicability().fit(data[:9000])
            results.append(np.concatenate([aoa.train_di_, *aoa.nearest(data)]))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_a_band_major_query_is_not_copied_whole(kind):
    random = np.random.default_rng(0)
    aoa = Applicability(0.5 ** np.arange(40)).fit(random.random((100, 40)))
    query = kind(random.random((40, 300_000), np.float32).T)
    aoa.dissimilarity(query[:1])
    tracemalloc.start()
    with limit_cores(1):
        aoa.dissimilarity(query)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40 * 300_000 * 4 / 2


@pytest.mark.parametrize("train", [TRAIN, TRAIN.to_numpy(np.float32)])
def test_the_fitted_state_survives_a_file_without_pickles(tmp_path, train):
    aoa = Applicability([1, 0, 2], "fence").fit(train)
    np.savez(tmp_path / "aoa.npz", allow_pickle=False, **aoa.to_arrays())
    with np.load(tmp_path / "aoa.npz") as arrays:
        loaded = Applicability.from_arrays(arrays)
    np.testing.assert_equal(loaded.to_arrays(), aoa.to_arrays())
    np.testing.assert_array_equal(*(a.nearest(QUERY.iloc[:, ::-1]) for a in (loaded, aoa)))


def test_another_stored_format_is_refused():
    arrays = Applicability().fit(TRAIN).to_arrays() | {"format_version": np.array(2)}
    with pytest.raises(InputError, match="format 2"):
        Applicability.from_arrays(arrays)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"red": 1, "nri": 1, "slope": 1}, "lack 'nir'. Did you mean 'nri'"),
        ({"red": 1, "nir": 1}, "lack 'slope'"),
        ({"red": 1, "nir": 1, "slope": 1, "blue": 1}, "'blue'"),
        ([1, 1], "Give 3 weights"),
        ([1, -1, np.nan], "nir, slope must be finite"),
        ([0, 0, 0], "All the weights are 0"),
        (["a", 1, 1], "must be numbers"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        Applicability(weights).fit(TRAIN)


@pytest.mark.parametrize(
    ("train", "folds", "message"),
    [
        (TRAIN.assign(nir=np.nan), None, "missing or infinite values in nir"),
        (TRAIN.assign(owner="state"), None, "not numbers: owner"),
        (TRAIN[["red", "red"]], None, "repeat 'red'"),
        (TRAIN[:1], None, "at least two rows"),
        (TRAIN * 0, None, "all the same"),
        ([1, 2, 3], None, r"shape \(rows, bands\)"),
        (TRAIN, [0, 1], "each of 50 rows"),
        (TRAIN, [0] * 50, "in one fold"),
        (TRAIN, [0, 1] * 24 + [None] * 2, "2 training rows have no fold"),
    ],
)
def test_bad_training_data_is_refused(train, folds, message):
    with pytest.raises(InputError, match=message):
        Applicability().fit(train, folds=folds)


@pytest.mark.parametrize(
    ("query", "message"), [(QUERY[["red", "nir"]], "lack 'slope'"), (np.ones((3, 20)), "20 bands")]
)
def test_a_query_with_other_bands_is_refused(query, message):
    with pytest.raises(InputError, match=message):
        Applicability().fit(TRAIN).dissimilarity(query)


def test_named_weights_need_named_bands():
    with pytest.raises(InputError, match="as a DataFrame"):
        Applicability({"red": 1}).fit([[0], [1]])


def test_an_unknown_rule_is_refused():
    with pytest.raises(InputError, match="Did you mean 'whisker'"):
        Applicability(threshold="whiskers").fit(TRAIN)
