"""Every model but a CNN sees each pixel's context, and every map gives it the same."""

import json

import geopandas as gpd
import numpy as np
import pytest
import shapely
import xgboost

from ogfcloud import InputError, Study
from ogfcloud.mapping.calibration import Platt
from tests import tiny
from tests.features.test_windows import slow_moments

HEIGHT = tiny.make_height(gap=0.5)
HEIGHT[np.random.default_rng(2).random(HEIGHT.shape) < 0.05] = np.nan
# An L, whose inner corner lies in a parcel and on the corner of a tile of 18 pixels.
INSIDE = np.ones(HEIGHT.shape, bool)
INSIDE[36:, 54:] = False
NO_REPLICATES = {"area_replicates": 0}


def write_study(folder, **changes):
    """The tiny study with holes and an area, and with a layer of each kind of context."""
    layers = {
        "species": {"source": "raster", "path": "species.tif", "categorical": True},
        "wide": {"source": "raster", "path": "wide.tif"},
        "xy": {"source": "coordinates"},
        "forest": {"source": "raster", "path": "forest.tif"},
    }
    sets = {"all": ["height", "species", "wide"]}
    settings = {"area": "area.gpkg", "layers": layers, "feature_sets": sets, "map": NO_REPLICATES}
    settings["context"] = "always"
    first, rng = not (folder / "area.gpkg").exists(), np.random.default_rng(3)
    study = tiny.write_study(folder, **settings | changes)
    if first:
        wide = rng.normal(size=(20, *HEIGHT.shape)) + tiny.make_height(gap=0.5)
        tiny.write_raster(folder / "height.tif", HEIGHT)
        tiny.write_raster(folder / "species.tif", rng.integers(1, 4, HEIGHT.shape, np.uint8))
        tiny.write_raster(folder / "wide.tif", wide.astype("float32"))
        tiny.write_raster(folder / "forest.tif", (rng.random(HEIGHT.shape) < 0.7).astype("uint8"))
        area = pixels(0, 0, 96, 64) - pixels(54, 36, 96, 64)
        gpd.GeoSeries([area], crs=tiny.CRS).to_file(folder / "area.gpkg")
    return study


def pixels(left, top, right, bottom):
    x, y = np.multiply([[left, right], [bottom, top]], tiny.STEP)
    return shapely.box(tiny.WEST + x[0], tiny.NORTH - y[0], tiny.WEST + x[1], tiny.NORTH - y[1])


def card_of(result):
    return json.loads(result.read("model/model.json"))


def pr_auc(result):
    rows = result.metrics.query("metric == 'pr_auc'")
    return dict(zip(rows["model"], rows["value"], strict=True))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    analyses = {"gain": True, "difficulty": True}
    aoa = {"resolution_m": 100, "forest": "forest", "map": True}
    changes = {"aoa": aoa, "map": {"area_replicates": 3}, "analyses": analyses}
    return changes, write_study(folder, grid={"tile_size": 18}, **changes).run(progress=False)


def test_the_map_equals_windows_taken_one_by_one_at_tile_edges_holes_and_the_areas_edge(tmp_path):
    changes = {"grid": {"tile_size": 18}, "validation": {"trials": 1, "max_trees": 100}}
    study = write_study(tmp_path, feature_sets={"one": ["height"]}, **changes)
    result, height = study.run(progress=False), np.where(INSIDE, HEIGHT, np.nan)
    card, mapped = card_of(result), tiny.read_map(result, "probability")
    assert card["features"][1:3] == ["height:band_1:mean3x3", "height:band_1:sd3x3"]
    planes = np.float32([height, *slow_moments(height, 3), *slow_moments(height, 7)])
    booster = xgboost.Booster(model_file=bytearray(result.read("model/model.ubj")))
    assert set(booster.get_score()) >= set(card["features"][1:])
    scores = booster.inplace_predict(planes[:, ~mapped.mask].T)
    expected = Platt(card["pixel"]["slope"], card["pixel"]["intercept"])(scores)
    assert mapped.count() > 2500
    np.testing.assert_allclose(mapped.compressed(), expected, atol=1e-5)
    assert list(study.cube(progress=False)["height"]["height_band"]) == ["band_1"]


def test_the_tiling_changes_nothing(whole, tmp_path):
    changes, result = whole
    other = write_study(tmp_path, grid={"tile_size": 128}, **changes).run(progress=False)
    tiny.assert_same_results(result, other)
    assert result.table("drivers").equals(other.table("drivers"))


def test_the_streamed_region_sees_what_the_cube_does_forest_or_not(whole):
    region, parcels = (tiny.read_map(whole[1], f"{name}probability") for name in ("region_", ""))
    assert 1500 < (region - parcels).count() < parcels.count()
    assert np.abs(region - parcels).max() == 0


def test_importance_drivers_and_the_aoa_speak_of_the_users_bands(whole):
    result = whole[1]
    card, gain = card_of(result), result.table("gain_by_band")
    assert len(card["bands"]) == len(card["importance"]) == 22
    assert len(card["features"]) == 22 + 4 + 6 + 32
    assert sum(card["importance"]) == pytest.approx(1)
    assert gain["band"].tolist() == card["bands"]
    assert list(result.table("drivers"))[2:] == ["shap_height", "shap_species", "shap_wide"]
    with np.load(result.path / "model/applicability.npz") as reference:
        np.testing.assert_allclose(reference["weights"], card["importance"])
    assert result.summary["applicable_ha"] > 10 * result.summary["not_applicable_ha"]


def test_every_kind_of_model_finds_a_texture_that_no_pixel_shows(tmp_path):
    """Each plot is half 10 m and half 30 m: in a chequerboard if old, and else in two blocks."""
    rows, columns = np.indices(HEIGHT.shape)
    old = np.kron(tiny.make_parcels()["old"].to_numpy().reshape(8, 12), np.ones((8, 8), bool))
    height = np.where(old, (rows + columns) % 2, columns % 8 < 4) * np.float32(20) + 10
    models, sets = ["xgboost", "random_forest", "logistic"], {"one": ["noise", "height"]}
    results = {}
    for context in (True, False):
        changes = {"models": models, "feature_sets": sets, "map": NO_REPLICATES}
        study = tiny.write_study(tmp_path, context=context, analyses={"gain": True}, **changes)
        tiny.write_raster(tmp_path / "height.tif", height.astype("float32"))
        results[context] = study.run(progress=False)
    assert pr_auc(results[True]) == dict.fromkeys(models, pytest.approx(1))
    assert max(pr_auc(results[False]).values()) < 0.6
    assert results[True].table("gain_by_layer").query("layer == 'height'")["gain"].min() > 0.6
    drivers = results[True].table("drivers").filter(like="shap").abs().mean()
    assert drivers["shap_height"] > 10 * drivers["shap_noise"]
    assert card_of(results[False])["context"] == {}


def test_context_that_only_adds_noise_is_left_out(tmp_path):
    study = write_study(tmp_path, context=True, feature_sets={"one": ["height"]})
    means = np.random.default_rng(4).normal(size=(tiny.ROWS, tiny.COLUMNS))
    means += tiny.make_parcels()["old"].to_numpy().reshape(means.shape)
    tiny.write_raster(tmp_path / "height.tif", np.kron(means, np.ones((tiny.SIDE, tiny.SIDE))))
    result = study.run(progress=False)
    assert card_of(result)["features"] == ["height:band_1"]
    assert any("sees single pixels" in note for note in result.summary["notes"])


@pytest.mark.parametrize("context", ["always", False])
def test_an_update_sees_what_its_model_was_fitted_on_when_the_study_does_not_say(tmp_path, context):
    changes = {"map": {"area_replicates": 2}}
    first = write_study(tmp_path, context=context, **changes).run(progress=False)
    changed = HEIGHT.copy()
    changed[:, :8] += 5
    tiny.write_raster(tmp_path / "height.tif", changed)
    second = write_study(tmp_path, context=None, **changes).update(progress=False)
    difference = tiny.read_map(second, "probability") - tiny.read_map(first, "probability")
    assert np.flatnonzero(difference.any(axis=0).filled(False)).max() == (10 if context else 6)
    assert card_of(second)["context"] == card_of(first)["context"]
    assert second.summary["area_replicates"] == 2


def test_the_control_of_coordinates_has_no_context(tmp_path):
    sets = {"one": ["xy", "height"]}
    study = write_study(tmp_path, feature_sets=sets, map=NO_REPLICATES | {"feature_set": "one"})
    card = card_of(study.run(progress=False))
    assert list(card["context"]) == ["height"]
    assert len(card["features"]) == 3 + 4


def test_a_plan_counts_the_context(tmp_path):
    with_it, without = (write_study(tmp_path, context=on).plan() for on in (True, False))
    assert with_it.layers["context"].tolist() == [4, 32, 32]
    assert not without.layers["context"].any()
    for figure in ("stored_bytes", "memory_bytes"):
        assert getattr(with_it, figure) > getattr(without, figure)


def test_a_presence_only_study_refuses_the_key(tmp_path):
    settings = {"output": "out", "presences": {"path": "sites.gpkg"}, "context": True}
    with pytest.raises(InputError, match="`context` does not go with `presences`"):
        Study.from_dict(settings, tmp_path)
