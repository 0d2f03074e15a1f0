"""Every analysis, on a study whose answers are known."""

import re
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.metrics import average_precision_score, roc_auc_score

from ogfcloud import InputError, Study
from ogfcloud.analyses.contrasts import families
from ogfcloud.mapping.calibration import reliability
from ogfcloud.stages.model import FittedModel
from ogfcloud.validation.bootstrap import draw_blocks
from ogfcloud.validation.breakdown import skill_with_intervals
from tests import tiny

FULL = "feature_set == 'full' and buffer_km == 0"
NOISE = {"source": "raster", "path": "noise.tif"}  # on which searches pick different winners


def page(result):
    html = BeautifulSoup(result.read("report.html"), "html.parser")
    html.pre.decompose()
    return html


def pr_auc(result):
    rows = result.metrics.query("metric == 'pr_auc'")
    return rows.set_index(["feature_set", "buffer_km"])["value"]


def test_a_moved_study_computes_nothing_and_starts_no_cluster(result, tmp_path, monkeypatch):
    folder = shutil.copytree(result.path.parents[2], tmp_path / "moved")
    monkeypatch.delattr("ogfcloud.core.run.connect")
    study = Study.from_file(folder / "study.yaml")
    assert study.run(progress=False).id == result.id
    assert tiny.computed(study) == {}


def test_progress_ends_complete_and_the_plan_bounds_the_fits(study, result):
    stages, fits = study.status()["stages"], study.plan().fits
    assert all(stage["done"] == stage["total"] for stage in stages.values())
    assert stages["training_seeds"]["computed"] <= fits["training_seeds"]
    assert stages["pixel_weighting"]["computed"] <= fits["pixel_weighting"]
    assert stages["validate"]["computed"] <= fits["validate"]


def test_the_order_of_the_parcel_file_changes_no_table(result, tmp_path):
    folder = shutil.copytree(result.path.parents[2], tmp_path / "shuffled")
    parcels = gpd.read_file(folder / "parcels.gpkg")
    parcels.sample(frac=1, random_state=0).to_file(folder / "parcels.gpkg", index=False)
    shuffled = Study.from_file(folder / "study.yaml").run(progress=False)
    assert shuffled.parcels["parcel_id"].tolist() != result.parcels["parcel_id"].tolist()
    for name in result.tables:
        tables = [one.table(name) for one in (result, shuffled)]
        if name in ("label_audit", "existing_scores", "drivers"):
            tables = [t.sort_values("parcel_id", kind="stable", ignore_index=True) for t in tables]
        pd.testing.assert_frame_equal(*tables, obj=name)


def test_reliability_is_that_of_the_scores_that_calibrate_the_map(tmp_path):
    study = tiny.write_study(tmp_path, validation={"trials": 6}, layers={"height": NOISE})
    curve = study.run(progress=False).table("reliability")

    model = tiny.run_stages(study, "model")[0].of(FittedModel)
    expected = reliability(model.held_out, model.finals[0].fit.labels)
    raw = curve.query("level == 'parcel' and scores == 'raw'")
    assert raw["probability"].tolist() == pytest.approx(expected.curve["probability"].tolist())


def test_the_report_has_every_section_and_every_linked_file(result):
    html = page(result)
    assert {title.text for title in html.select("h2")} >= {
        *("Hectares", "Contrasts", "Buffer sweep", "Autocorrelation", "Scores", "Gain"),
        *("Folds and strata", "Existing maps", "Tuning", "Sensitivity"),
    }
    assert all((result.path / link["href"]).is_file() for link in html.select(".files a"))
    assert not re.search(r"\b(nan|None|NA|inf)\b", html.body.get_text(" "))


def test_the_automatic_buffer_is_recorded_and_used(result):
    choice = result.summary["auto_buffer"]
    assert set(result.metrics["buffer_km"]) == {0, 0.5, 50, choice["buffer_km"]}
    assert any(choice["reason"] in note for note in result.summary["notes"])


def test_the_sweep_agrees_with_validation_where_they_meet(result):
    sweep = result.table("sweep").set_index(["feature_set", "buffer_km"])
    for key in [("full", 0), ("blind", 0), ("blind", 0.5)]:
        assert sweep["buffered"][key] == pytest.approx(pr_auc(result)[key])
    assert sweep["gap"]["blind", 0.05] == 0  # no parcel is that near, so both arms are one fit
    assert sweep["buffered"]["coordinates only", 0] < 0.6


def test_the_sweep_and_validation_give_one_interval(result):
    chosen = "feature_set == 'blind' and buffer_km == 0"
    swept = result.table("sweep").query(chosen)[["buffered_low", "buffered_high"]]
    published = result.metrics.query(f"{chosen} and metric == 'pr_auc'")[["low", "high"]]
    assert swept.to_numpy() == pytest.approx(published.to_numpy())


def test_a_buffer_that_empties_one_fold_gives_no_pooled_figure(result):
    rows = result.table("sweep").query("buffer_km == 2")
    assert rows[["buffered", "control", "gap"]].isna().all(axis=None)
    assert rows["note"].str.endswith("for fold 2.").all()
    left = result.table("sweep_training")
    assert left.query("buffer_km == 2")["parcels"].astype(bool).tolist() == [True, False, True]
    assert left["parcels"].equals(left["control_parcels"])


def test_a_contrast_is_the_difference_of_the_published_metrics(result):
    rows, scores = result.table("contrasts").set_index("buffer_km"), pr_auc(result)
    assert rows["difference"][0] == pytest.approx(scores["full", 0] - scores["blind", 0])
    assert (rows["low"][0] > 0, rows["folds_won"][0]) == (True, 3)
    assert np.isnan(rows["difference"][50])


def test_families_are_those_of_the_paper(tmp_path):
    sets = {"xy": ["xy"], "base": ["noise"], **{name: ["height"] for name in "abc"}}
    study = tiny.write_study(tmp_path, layers={"xy": {"source": "coordinates"}}, feature_sets=sets)
    found = [
        [(a.feature_set, b.feature_set) for a, b in f] for f in families(study.config).values()
    ]
    assert found == [
        [("a", "base"), ("b", "base"), ("c", "base")],
        [("b", "a"), ("c", "a"), ("c", "b")],
        [("base", "xy")],
    ]


def test_folds_and_strata_match_scikit_learn(result):
    chosen = "feature_set == 'blind' and buffer_km == 0"
    scores = result.held_out.query(chosen)
    second = scores[scores["fold"] == 2]
    by_fold = result.table("fold_metrics").query(chosen).set_index("fold")["pr_auc"]
    assert by_fold[2] == pytest.approx(average_precision_score(second["label"], second["score"]))
    strata = result.table("stratum_metrics").query(chosen)
    fir = scores[scores["fold"] > 1]
    expected = roc_auc_score(fir["label"], fir["score"])
    assert strata.query("stratum == 'fir'")["roc_auc"].item() == pytest.approx(expected)
    # The ground rises eastward, so its thirds are the folds.
    assert strata.query("by == 'elevation'")["pr_auc"].tolist() == pytest.approx(by_fold.tolist())
    without = result.table("leave_one_fold_out").query(f"{chosen} and variant == 'Without 1'")
    assert without["pr_auc"].item() == pytest.approx(
        average_precision_score(fir["label"], fir["score"])
    )


def test_pixels_are_harder_than_parcels_and_height_has_the_gain(result):
    pixels = result.table("pixel_metrics").query(FULL).iloc[0]
    assert (pixels["pixels"], pixels["prevalence"]) == (72 * 36, 1 / 3)
    assert 0.983 < pixels["roc_auc"] < 1  # with context, it beats the best that one pixel allows
    shares = result.table("score_histograms").query(FULL)[["old_growth", "other"]]
    overlap = result.table("overlap").query(FULL)["overlap"].item()
    assert overlap == pytest.approx(shares.min(axis=1).sum())
    gain = result.table("gain_by_layer").query("feature_set == 'full'").set_index("layer")["gain"]
    assert (gain.sum(), gain.idxmax()) == (pytest.approx(1), "height")
    curves = result.table("reliability").query(FULL)
    assert set(curves.groupby(["level", "scores"])["count"].sum()) == {72, 72 * 36}


@pytest.mark.parametrize("name", ["pixel_weighting", "training_seeds", "leave_one_fold_out"])
def test_a_sensitivity_starts_from_the_published_figure_and_varies_it(result, name):
    values = result.table(name).query("feature_set == 'blind' and buffer_km == 0")["pr_auc"]
    assert values.iloc[0] == pytest.approx(pr_auc(result)["blind", 0])
    assert values.nunique() == len(values) > 2


def test_twenty_blocks_give_the_interval_of_the_published_blocks(result):
    chosen = "feature_set == 'blind' and buffer_km == 0"
    row = result.table("block_count").query(f"{chosen} and variant == '20 blocks'").iloc[0]
    rows = result.held_out.query(chosen).merge(result.parcels[["parcel_id", "block"]])
    expected = skill_with_intervals(rows["label"], rows["score"], rows["block"], draw_blocks(20))
    assert row[[*expected]].to_dict() == pytest.approx(expected)


def test_a_slope_is_autocorrelated_and_is_the_first_component(result):
    moran = result.table("morans_i").groupby("variable")["morans_i"].first()
    assert min(moran["dem:elevation_m"], moran["many:PC1"]) > 0.95
    assert abs(moran["many:PC2"]) < 0.05
    # The slope's variance is 7.4 in every band, against the noise's 1.
    assert result.table("components")["explained"][0] == pytest.approx(0.885, abs=0.01)
    assert set(result.table("variogram_fits")["group"]) == {
        *("label", "parcel residual", "pixel residual", "predictor", "embedding", "component")
    }


def test_existing_maps_get_their_known_skill_area_and_agreement(result):
    metrics = result.table("existing_metrics").set_index(["map", "metric"])["value"]
    assert (metrics["right", "pr_auc"], metrics["wrong", "roc_auc"]) == (1, 0)
    assert metrics["west", "precision"] == 1
    maps = result.table("existing_maps").set_index("map")
    assert maps["kind"].tolist() == ["binary", "continuous", "binary"]
    assert (maps["old_growth_ha"] / tiny.PARCEL_HA).tolist() == [32, 64, 11]
    agreement = result.table("existing_agreement").query("group == 'Unlabelled'").set_index("map")
    assert agreement["agreement"]["right"] == 1 - agreement["agreement"]["wrong"] > 0.9


def test_the_summaries_add_up_to_the_maps(result):
    for key in ("old_growth_ha", "classified_ha"):
        assert result.table("hectares_by_type")[key].sum() == pytest.approx(result.summary[key])
    hectares = result.table("applicable_hectares").groupby("by")[["inside_ha", "outside_ha"]].sum()
    forest = tiny.read_map(result, "applicable")[:, :47]  # the grid starts one column in
    expected = [(forest == value).sum() * tiny.STEP**2 / 10_000 for value in (1, 0)]
    assert hectares.to_numpy().tolist() == [expected] * 3
    assert "forest" not in set(result.table("layers")["layer"])


def test_every_analysis_runs_on_a_few_parcels_with_one_set_and_no_terrain(tmp_path):
    tiny.write_study(tmp_path)
    tiny.make_parcels().iloc[:14].to_file(tmp_path / "parcels.gpkg")
    validation = {"folds": 2, "trials": 1, "buffers_km": "auto"}
    result = tiny.write_study(tmp_path, validation=validation, analyses="all").run(progress=False)
    assert {"sweep", "variograms", "block_count"} <= set(result.tables)
    assert not {"contrasts", "stratum_metrics"} & set(result.tables)
    assert not re.search(r"\b(nan|None|NA|inf)\b", page(result).body.get_text(" "))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analyses": "some"}, "analyses: write `all`"),
        ({"analyses": {"swep": True}}, "Did you mean 'sweep'"),
        ({"validation": {"buffers_km": ["far"]}}, r"buffers_km\.0: .*number"),
        ({"aoa": {"forest": "trees"}}, "aoa.forest: there is no 'trees'"),
        ({"aoa": {"forest": "height"}}, "layer height holds values outside 0 to 1"),
        ({"aoa": {"forest": "noise"}}, "Give a layer of one band"),
        ({"aoa": {"forest": "noise"}, "feature_sets": {"a": ["noise"]}}, "also in a feature set"),
        *(
            ({"analyses": {"existing_maps": {"old": entry}}}, rf"existing_maps\.old: .*{message}")
            for entry, message in [
                ({}, "either `raster` or `vector`"),
                ({"raster": "gone.tif"}, "gone.tif"),
                ({"raster": "height.tif"}, "outside 0 to 1"),
                ({"raster": "noise.tif"}, "Choose one with `band`"),
                ({"vector": "parcels.gpkg", "column": "kind"}, "no scores"),
                ({"vector": "parcels.gpkg", "column": "kind", "values": "odl"}, "'odl'"),
            ]
        ),
    ],
)
@pytest.mark.parametrize("command", ["plan", "run"])
def test_a_mistake_is_named_before_any_heavy_work(tmp_path, changes, message, command):
    with pytest.raises(InputError, match=message):
        getattr(tiny.write_study(tmp_path, **changes), command)()
    assert not (tmp_path / "out/cache").exists()


def test_an_update_keeps_the_sections_about_the_model(result, tmp_path):
    folder = shutil.copytree(result.path.parents[2], tmp_path / "moved")
    tiny.write_raster(folder / "height.tif", tiny.make_height() + 0.1)
    updated = Study.from_file(folder / "study.yaml").update(progress=False)
    html = page(updated)
    titles = {title.text for title in html.select("h2")}
    assert {"Change", "Buffer sweep", "Autocorrelation", "Sensitivity"} <= titles
    assert "Existing maps" not in titles
    assert updated.table("calibration_errors").equals(result.table("calibration_errors"))
    assert all((updated.path / link["href"]).is_file() for link in html.select(".files a"))


def test_an_existing_map_with_none_of_its_classes_is_pointed_out(plain_result, tmp_path):
    folder = shutil.copytree(plain_result.path.parents[2], tmp_path / "moved")
    maps = {"typo": {"raster": "height.tif", "values": 999}}
    result = tiny.write_study(folder, analyses={"existing_maps": maps}).run(progress=False)
    assert any("typo calls no mapped pixel positive" in note for note in result.summary["notes"])


def test_norway_gives_contrasts_a_sweep_and_variograms(real_data, tmp_path):
    settings = {
        "output": tmp_path,
        "grid": {"crs": "EPSG:25832", "resolution_m": 16},
        "parcels": {
            "path": "stands.gpkg",
            "label": {"column": "age_class", "positive": "old", "negative": "young"},
        },
        "layers": {name: {"source": "raster", "path": f"{name}.tif"} for name in ("N", "H_dm")},
        "feature_sets": {"stems": ["N"], "height": ["N", "H_dm"]},
        "validation": {"folds": 3, "trials": 1, "buffers_km": [0, 1], "max_trees": 20},
        "map": {"area_replicates": 0},
        "analyses": {"autocorrelation": True, "sweep": True, "sweep_km": [1, 30]},
    }
    result = Study.from_dict(settings, real_data / "norway").run(progress=False)
    assert result.table("contrasts").query("buffer_km == 0")["difference"].item() > 0
    sweep = result.table("sweep").query("feature_set == 'height'")["buffered"]
    assert sweep.tolist() == pytest.approx([*pr_auc(result)["height"], np.nan], nan_ok=True)
    label = result.table("variogram_fits").query("best and group == 'label'")
    assert 1000 < label["range_m"].item() < 5000
