"""What a finished run holds, against the tiny study's known truth."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import xgboost
from sklearn import metrics

from ogfcloud import InputError, Result
from tests import tiny
from tests.features.test_windows import slow_moments


def test_hectares_are_those_of_the_truly_old_parcels(tiny_result):
    truth, parcels = tiny.make_parcels(), tiny_result.parcels
    sure = parcels["probability"].sub(tiny_result.summary["parcel_threshold"]).abs() > 0.4
    assert (parcels["old_growth"] == truth["old"])[sure].all()
    assert tiny_result.summary["classified_ha"] == parcels["old_growth"].sum() * tiny.PARCEL_HA
    assert parcels["old_growth"].sum() == truth["old"].sum()
    assert tiny_result.summary["mapped_ha"] == len(truth) * tiny.PARCEL_HA


def test_parcels_keep_their_ids_and_only_labelled_ones_have_folds(tiny_result):
    parcels = tiny_result.parcels
    assert parcels["parcel_id"].tolist() == tiny.make_parcels()["name"].tolist()
    assert parcels["fold"].notna().equals(parcels["label"].notna())
    assert parcels["block"].notna().equals(parcels["label"].notna())
    assert parcels["zone"].notna().equals(parcels["label"].notna())
    assert (parcels["area_ha"] == tiny.PARCEL_HA).all()


def test_metrics_are_scikit_learns_on_the_held_out_scores(tiny_result):
    values = tiny_result.metrics.set_index(["feature_set", "buffer_km", "metric"])["value"]
    for (name, km), part in tiny_result.held_out.dropna().groupby(["feature_set", "buffer_km"]):
        expected = metrics.average_precision_score(part["label"], part["score"])
        assert values[name, km, "pr_auc"] == pytest.approx(expected)
        expected = metrics.roc_auc_score(part["label"], part["score"])
        assert values[name, km, "roc_auc"] == pytest.approx(expected)


def test_a_buffer_that_empties_a_fold_has_no_figure_and_says_why(tiny_result):
    wide = tiny_result.metrics.query("buffer_km == 50")
    assert wide["value"].isna().all()
    assert wide["note"].str.contains("no training parcels").all()
    assert tiny_result.metrics.query("buffer_km < 50")["value"].notna().all()


def test_the_saved_model_gives_the_map_through_xgboost_alone(tiny_result):
    card = json.loads((tiny_result.path / "model/model.json").read_text())
    booster = xgboost.Booster(model_file=tiny_result.path / "model/model.ubj")
    assert card["feature_set"] == "full"
    assert booster.feature_names == card["features"]
    with rasterio.open(tiny_result.path.parents[2] / "noise.tif") as raster:
        bands = np.concatenate([tiny.make_height()[None], raster.read()])[:, 1:-1, 1:-1]
    context = [slow_moments(band, width) for band in bands for width in (3, 7)]
    features = np.concatenate([bands, *context], dtype="float32")
    scores = booster.inplace_predict(features.reshape(15, -1).T).reshape(bands.shape[1:])
    logits = card["pixel"]["slope"] * np.log(scores / (1 - scores)) + card["pixel"]["intercept"]
    mapped = tiny.read_map(tiny_result, "probability")
    assert mapped.count() == tiny.ROWS * tiny.COLUMNS * 36
    assert np.abs(mapped - 1 / (1 + np.exp(-logits))).max() < 1e-5


def test_classes_follow_from_probabilities_and_the_stated_thresholds(tiny_result):
    summary = tiny_result.summary
    probability, classes = (tiny.read_map(tiny_result, n) for n in ("probability", "old_growth"))
    assert probability[classes == 1].min() >= summary["pixel_threshold"] - 1e-6
    assert probability[classes == 0].max() <= summary["pixel_threshold"] + 1e-6
    index, inside = (tiny.read_map(tiny_result, n) for n in ("dissimilarity", "applicable"))
    assert index[inside == 1].max() <= summary["aoa_threshold"] + 1e-6
    assert index[inside == 0].min() >= summary["aoa_threshold"] - 1e-6
    assert summary["applicable_ha"] == (inside == 1).sum() * 0.25


def test_results_name_no_folder_of_the_machine(tiny_result):
    folder = str(tiny_result.path.parents[2]).encode()
    assert not [f for f in tiny_result.path.rglob("*") if f.is_file() and folder in f.read_bytes()]


def test_missing_ground_is_counted_apart_and_its_parcels_are_reported(tmp_path):
    study = tiny.write_study(tmp_path)
    height = tiny.make_height()
    height[:8, :12] = -1  # all of the first parcel and half of the second
    tiny.write_raster(tmp_path / "height.tif", height, nodata=-1)
    result = study.run(progress=False)
    assert result.summary["unmapped_ha"] == 1.5 * tiny.PARCEL_HA
    assert result.summary["parcels_unmapped"] == result.summary["parcels_without_pixels"] == 1
    assert pd.isna(result.parcels["old_growth"][0])
    assert result.parcels["mapped_ha"][1] == tiny.PARCEL_HA / 2
    assert "000" not in set(result.held_out["parcel_id"])


def test_applicability_on_a_larger_coarser_grid_flags_unlike_ground(tmp_path):
    study = tiny.write_study(
        tmp_path, feature_sets={"one": ["height"]}, aoa={"area": "wide.gpkg", "resolution_m": 100}
    )
    height = tiny.make_height()
    tiny.write_raster(tmp_path / "height.tif", np.hstack([height, height + 50]))
    wide = tiny.make_parcels().dissolve().envelope.buffer(50, join_style="mitre")
    wide.scale(2, 1, origin=(tiny.WEST, tiny.NORTH)).to_file(tmp_path / "wide.gpkg")
    inside = tiny.read_map(study.run(progress=False), "applicable")
    assert inside.shape == (32, 96)
    assert inside[:, :48].mean() > 0.85
    assert inside[:, 48:].max() == 0


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_threshold_suits_the_final_model_whatever_the_outer_folds_chose(tmp_path, seed):
    validation = {"search": "paper", "trials": 2, "max_trees": 300}
    sets = {"height": ["height"]}
    study = tiny.write_study(tmp_path, seed=seed, feature_sets=sets, validation=validation)
    tiny.write_raster(tmp_path / "height.tif", tiny.make_height(gap=10))
    assert study.run(progress=False).summary["classified_ha"] == 32 * tiny.PARCEL_HA


def test_two_folds_still_map_the_better_feature_set(tmp_path):
    sets = {"noise": ["noise"], "height": ["height"]}
    result = tiny.write_study(tmp_path, feature_sets=sets, validation={"folds": 2}).run(
        progress=False
    )
    assert result.summary["feature_set"] == "height"


def test_hectares_stop_at_the_edge_of_the_area(tmp_path):
    study, parcels = tiny.write_study(tmp_path, area="area.gpkg"), tiny.make_parcels()
    disc = parcels.dissolve().centroid.buffer(1300)
    disc.to_file(tmp_path / "area.gpkg")
    inside_ha = parcels.clip(disc).area.sum() / 10_000
    assert study.run(progress=False).summary["mapped_ha"] == pytest.approx(inside_ha, rel=0.01)


def test_a_layer_that_is_not_mapped_has_no_say_in_applicability(tmp_path):
    sets = {"noise": ["noise"], "height": ["height"]}
    study = tiny.write_study(tmp_path, feature_sets=sets, map={"feature_set": "height"})
    tiny.write_raster(tmp_path / "noise.tif", tiny.make_height()[:40])
    assert tiny.read_map(study.run(progress=False), "applicable").count() == 62 * 94


def test_a_model_with_no_skill_is_called_out(tmp_path):
    result = tiny.write_study(tmp_path, feature_sets={"noise": ["noise"]}).run(progress=False)
    assert any("not shown to beat chance" in note for note in result.summary["notes"])


@pytest.mark.parametrize("folds", [2, 3, 5])
def test_twenty_parcels_are_enough(tmp_path, folds):
    study = tiny.write_study(tmp_path, validation={"folds": folds}, map={"area_replicates": 0})
    tiny.make_parcels().dropna().head(20).to_file(tmp_path / "parcels.gpkg")
    result = study.run(progress=False)
    assert result.held_out["fold"].nunique() == folds
    assert result.summary["classified_ha_low"] is None
    assert result.held_out["score"].notna().all()


def test_text_that_looks_like_a_formula_stays_text(tmp_path):
    study = tiny.write_study(tmp_path)
    tiny.make_parcels().replace({"name": {"000": "=1+1"}}).to_file(tmp_path / "parcels.gpkg")
    result = study.run(progress=False)
    assert result.held_out["parcel_id"].iloc[-1] == "=1+1"
    assert (result.path / "tables/held_out.csv").read_text().splitlines()[-1].startswith("'=1+1,")


def test_an_unfinished_or_newer_result_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a finished result"):
        Result(tmp_path)
    (tmp_path / "summary.json").write_text('{"format": 99, "version": "7.0"}')
    with pytest.raises(InputError, match=r"Upgrade to version 7\.0"):
        Result(tmp_path)


def test_a_terrain_layer_that_is_not_mapped_does_no_harm(tmp_path):
    layers = {"terrain": {"source": "terrain", "path": "height.tif"}}
    sets = {"terrain": ["terrain"], "height": ["height"]}
    study = tiny.write_study(
        tmp_path, layers=layers, feature_sets=sets, map={"feature_set": "height"}
    )
    assert "applicable_hectares" in study.run(progress=False).tables
