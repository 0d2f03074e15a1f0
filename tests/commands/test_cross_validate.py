"""Nested, buffered validation of a plain table."""

import geopandas as gpd
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import ogfcloud
from ogfcloud import InputError


@pytest.fixture(scope="module")
def plots():
    random = np.random.default_rng(0)
    x, y = random.uniform(0, 30_000, (2, 240))
    old = random.random(240) < 0.4
    columns = {"old": old, "height": old + random.normal(size=240), "noise": random.random(240)}
    points = gpd.points_from_xy(400_000 + x, 5_000_000 + y)
    return gpd.GeoDataFrame(columns, [f"p{k}" for k in range(240)], geometry=points, crs=32635)


def run(plots, features=("height", "noise"), **options):
    options = {"folds": 3, "models": {"mine": LogisticRegression()}, "buffers_km": [3]} | options
    return ogfcloud.cross_validate(plots, "old", features, progress=False, **options)


def test_it_agrees_with_scikit_learn_at_each_buffer(plots):
    found, rows = run(plots), plots[["height", "noise"]].astype("float32")
    for km in 0, 3:
        folds = ogfcloud.SpatialFolds(plots.assign(label=plots["old"]), 3, km * 1000)
        expected = cross_val_predict(
            LogisticRegression(), rows, plots["old"], cv=folds, method="predict_proba"
        )[:, 1]
        held_out = found.held_out.query("buffer_km == @km")
        assert list(held_out["parcel_id"]) == list(plots.index)
        np.testing.assert_allclose(held_out["score"], expected, atol=1e-5)
        (skill,) = found.metrics.query("buffer_km == @km and metric == 'roc_auc'").itertuples()
        assert skill.low < skill.value < skill.high
        assert skill.value == pytest.approx(roc_auc_score(plots["old"], expected))


@pytest.mark.parametrize("crs", [4326, 3857])
def test_buffers_are_kilometres_on_the_ground_in_any_crs(plots, crs):
    halves = plots.assign(half=np.where(plots.geometry.x < 415_000, "west", "east"))
    ours, theirs = (run(one, folds="half").held_out for one in (halves.to_crs(crs), halves))
    assert ours.equals(theirs)
    assert set(ours["fold"]) == {"west", "east"}


def test_sets_are_compared_on_the_plots_that_have_all_features(plots):
    gappy = plots.assign(noise=plots["noise"].mask(plots.index == "p7"))
    found = run(gappy, {"signal": ["height"], "none": ["noise"]}, models="xgboost", trials=1)
    skill = found.metrics.query("metric == 'roc_auc' and buffer_km == 0").set_index("feature_set")
    assert skill.loc["signal", "value"] > skill.loc["none", "value"] + 0.1
    assert "p7" not in set(found.held_out["parcel_id"])
    assert "1 of the 240 plots were left out, for lack of: noise (1)" in repr(found)


@pytest.mark.parametrize(
    ("change", "features", "message"),
    [
        (lambda plots: plots.drop(columns="geometry"), ["height"], "as a GeoDataFrame"),
        (lambda plots: plots, ["hieght"], "Did you mean 'height'"),
        (lambda plots: plots, ["height", "old"], "leave out 'old'"),
        (lambda plots: plots.assign(height="tall"), ["height"], "not numbers: height"),
        (lambda plots: plots.assign(old="yes"), ["height"], "must be 1"),
        (lambda plots: plots.assign(old=1), ["height"], "both classes"),
        (lambda plots: plots.set_crs(None, allow_override=True), ["height"], "no CRS"),
    ],
)
def test_mistakes_are_named(plots, change, features, message):
    with pytest.raises(InputError, match=message):
        run(change(plots), features)
