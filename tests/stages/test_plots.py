"""Labels apart from the ground, maps from wall to wall, patches, zones and a travelling model."""

import json
import shutil
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import yaml
from scipy import ndimage

from ogfcloud import InputError, Study
from ogfcloud.parcels.settings import ZoneFile
from ogfcloud.parcels.zones import read_zones
from ogfcloud.pipeline import read_inputs
from ogfcloud.report.headline import as_text
from ogfcloud.survey.design import design_survey
from ogfcloud.survey.estimate import estimate_survey
from ogfcloud.survey.zones import estimate_zones
from tests import tiny

SHAPE, CELL_HA = (tiny.ROWS * tiny.SIDE, tiny.COLUMNS * tiny.SIDE), 0.25
OLD = np.kron(tiny.make_parcels()["old"].to_numpy().reshape(tiny.ROWS, -1), np.ones((8, 8))) > 0
LABELS = {"path": "plots.csv", "label": {"column": "kind", "positive": "old", "negative": "young"}}
ZONES = {"counties": {"path": "counties.gpkg", "column": "name"}, "parks": "parks.gpkg"}


def box(left, top, right, bottom):
    """From columns and rows."""
    x, y = (
        tiny.WEST + tiny.STEP * np.array([left, right]),
        tiny.NORTH - tiny.STEP * np.array([top, bottom]),
    )
    return shapely.box(x[0], y[1], x[1], y[0])


def make_plots(count=240, seed=0):
    rows, columns = np.divmod(np.random.default_rng(seed).choice(OLD.size, count, False), SHAPE[1])
    x, y = tiny.WEST + (columns + 0.3) * tiny.STEP, tiny.NORTH - (rows + 0.6) * tiny.STEP
    points = gpd.points_from_xy(x, y, crs=tiny.CRS).to_crs(4326)
    kinds = np.where(OLD[rows, columns], "old", "young")
    return pd.DataFrame({"lon": points.x, "lat": points.y, "kind": kinds})


def write_study(folder, plots=None, **changes):
    tiny.write_study(folder)
    (make_plots() if plots is None else plots).to_csv(folder / "plots.csv", index=False)
    counties = [box(0, 0, 44, 64), box(44, 0, 90, 64)]
    for name, shapes in ("counties", counties), ("parks", [box(0, 0, 20, 20), box(10, 10, 30, 30)]):
        if not (folder / f"{name}.gpkg").exists():
            frame = gpd.GeoDataFrame({"name": ["West", "=East"]}, geometry=shapes, crs=tiny.CRS)
            frame.to_file(folder / f"{name}.gpkg")
    return tiny.write_study(folder, **{"parcels": None, "labels": LABELS, "zones": ZONES} | changes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("plots")


@pytest.fixture(scope="module")
def result(folder):
    existing = {"existing_maps": {"parks": {"vector": "parks.gpkg"}}}
    return write_study(folder, analyses=existing).run(progress=False)


def test_plots_give_a_map_of_all_the_ground_and_hectares_that_hold_the_truth(result):
    summary, probability = result.summary, tiny.read_map(result, "probability")
    assert probability.count() == OLD.size
    assert summary["mapped_ha"] == OLD.size * CELL_HA
    assert summary["old_growth_ha_low"] < OLD.sum() * CELL_HA < summary["old_growth_ha_high"]
    assert summary["old_growth_ha_high"] < 1.4 * summary["old_growth_ha_low"]
    assert probability.sum() * CELL_HA == pytest.approx(summary["old_growth_ha"], rel=1e-3)
    assert summary["classified_ha"] == tiny.read_map(result, "old_growth").sum() * CELL_HA
    assert summary["classified_ha_low"] < summary["classified_ha_high"]
    assert len(result.labels) == result.held_out["plot_id"].nunique() == 240
    assert {"distances", "existing_metrics"} <= set(result.tables)
    with pytest.raises(InputError, match="has no parcels"):
        _ = result.parcels


def test_patches_are_scipys_for_any_tile_size(result, tmp_path):
    classes, probability = (tiny.read_map(result, name) for name in ("old_growth", "probability"))
    labels, _ = ndimage.label(classes.filled(0))
    sizes, sums = (np.bincount(labels.ravel(), w)[1:] for w in (None, probability.ravel()))
    patches = result.patches
    np.testing.assert_allclose(sorted(patches["area_ha"]), np.sort(sizes[sizes >= 4]) * CELL_HA)
    np.testing.assert_allclose(
        sorted(patches["probability"]), np.sort((sums / sizes)[sizes >= 4]), 1e-5
    )
    np.testing.assert_allclose(patches.area / 10_000, patches["area_ha"])
    assert patches["rank"].tolist() == list(range(1, len(patches) + 1))
    inside = gpd.points_from_xy(patches["longitude"], patches["latitude"], crs=4326)
    assert patches.contains(gpd.GeoSeries(inside).to_crs(patches.crs)).all()
    other = write_study(tmp_path, grid={"tile_size": 20}).run(progress=False)
    pd.testing.assert_frame_equal(other.patches, patches)
    pd.testing.assert_frame_equal(other.table("zones"), result.table("zones"))


def test_patches_name_their_zones_and_their_labels(result):
    patches, old = result.patches, result.labels.query("label == 1").union_all()
    west, parks = box(0, 0, 44, 64), box(0, 0, 20, 20).union(box(10, 10, 30, 30))
    in_west = patches["counties"].fillna("").str.contains("West")
    assert in_west.equals(patches.intersection(west).area > 0)
    assert patches["parks"].isna().equals(patches.intersection(parks).area == 0)
    assert "=East; West" in set(patches["counties"])
    np.testing.assert_allclose(patches["labelled_old_ha"], patches.intersection(old).area / 1e4)
    assert "'=East" in result.read("patches.csv").decode()
    waypoints = gpd.read_file(result.path / "patches.gpx", layer="waypoints")
    np.testing.assert_allclose(waypoints.geometry.y, patches["latitude"])


def test_zones_add_up_to_the_headline_and_overlapping_ones_count_all_their_ground(result):
    zones = result.table("zones").set_index(["zoning", "zone"])
    counties, parks = zones.loc["counties"], zones.loc["parks"]
    assert counties["forest_ha"].to_dict() == {"=East": 736, "West": 704, "Outside every zone": 96}
    assert counties["old_growth_ha"].sum() == pytest.approx(result.summary["old_growth_ha"])
    assert counties["classified_ha"].sum() == result.summary["classified_ha"]
    truth = np.array([OLD[:, 44:90].sum(), OLD[:, :44].sum(), OLD[:, 90:].sum()]) * CELL_HA
    assert (
        (counties["old_growth_ha_low"] < truth) & (truth < counties["old_growth_ha_high"])
    ).all()
    assert parks["forest_ha"].tolist() == [100, 100, 1536 - 175]
    assert any(
        "parks overlap" in note and "25.0 ha more" in note for note in result.summary["notes"]
    )


def test_a_survey_of_a_map_without_parcels_gives_hectares_by_zone(result):
    survey = design_survey(result, sites=400)
    sites = survey.sites.to_crs(tiny.CRS)
    rows = ((tiny.NORTH - sites.geometry.y) // tiny.STEP).astype(int)
    columns = ((sites.geometry.x - tiny.WEST) // tiny.STEP).astype(int)
    assert len(set(zip(rows, columns, strict=True))) == 400
    assert (tiny.read_map(result, "old_growth")[rows, columns] == sites["mapped_old_growth"]).all()
    sheet = pd.read_csv(survey.sheet).assign(old_growth=np.where(OLD[rows, columns], "yes", "no"))
    sheet.to_csv(survey.sheet, index=False)
    found = estimate_survey(result)
    summary, counties = found.summary, found.zones.query("zoning == 'counties'").set_index("zone")
    assert summary["old_growth_ha_low"] < OLD.sum() * CELL_HA < summary["old_growth_ha_high"]
    assert counties["old_growth_ha"].sum() == pytest.approx(summary["old_growth_ha"])
    west = counties.loc["West"]
    assert west["old_growth_ha_low"] < OLD[:, :44].sum() * CELL_HA < west["old_growth_ha_high"]
    assert west["sites"] == (columns < 44).sum()


def test_a_surveyed_zone_holds_no_more_old_growth_than_forest():
    sites = gpd.GeoDataFrame(
        {"stratum": "all", "found": [1, 0] * 5},
        geometry=shapely.centroid([box(column, 0, column + 1, 1) for column in range(10)]),
        crs=tiny.CRS,
    )
    names = {"zoning": "owners", "zone": ["small", "Outside every zone"]}
    table = pd.DataFrame(names | {"forest_ha": [0.25, 999.75]})
    outlines = gpd.GeoDataFrame(table[:1], geometry=[box(0, 0, 1, 1)], crs=tiny.CRS)
    result = SimpleNamespace(table=lambda _: table, vector=lambda _: outlines)
    strata = pd.DataFrame({"area_ha": [1000.0]}, ["all"])
    zones = estimate_zones(result, sites, strata, np.array([[5.0, 5.0]]))
    assert zones["old_growth_ha"].tolist() == pytest.approx([0.25, 400])
    assert (zones["old_growth_ha_high"] <= zones["forest_ha"]).all()


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (["NA", "01", "1", " "], ["NA", "01", "1", "Unnamed"]),
        (["Cluj", "CLUJ ", "no", "0"], ["Cluj", "Cluj", "no", "0"]),
        ([1.0, None, 10, 2], ["1", "Unnamed", "10", "2"]),
        ([None] * 4, ["Unnamed"] * 4),
    ],
)
def test_zones_are_one_only_if_their_names_differ_in_case_or_spacing(tmp_path, values, names):
    shapes = [box(column, 0, column + 1, 1) for column in range(4)]
    frame = gpd.GeoDataFrame({"name": values}, geometry=shapes, crs=tiny.CRS)
    frame.to_crs(4326).to_file(path := tmp_path / "zones.gpkg")
    zones = read_zones(ZoneFile(path=str(path), column="name"), tiny.CRS, box(0, 0, 9, 9))
    assert zones["zone"].tolist() == names


def test_parcels_without_labels_are_the_units_and_a_forest_layer_limits_them(tmp_path):
    tiny.write_raster(tmp_path / "trees.tif", (np.indices(SHAPE)[0] < 32).astype("uint8"))
    study = write_study(
        tmp_path,
        parcels={"label": None},
        forest="trees",
        layers={"trees": {"source": "raster", "path": "trees.tif"}},
        zones={"strips": {"column": "strip"}},
    )
    result = study.run(progress=False)
    parcels, zones = result.parcels, result.table("zones")
    assert parcels["mapped_ha"].tolist() == [9] * 48 + [0] * 48
    assert parcels["old_growth"][:48].tolist() == tiny.make_parcels()["old"][:48].tolist()
    assert parcels["old_growth_ha"].sum() == pytest.approx(result.summary["old_growth_ha"])
    by_strip = parcels.groupby(tiny.make_parcels()["strip"])["old_growth_ha"].sum()
    np.testing.assert_allclose(zones["old_growth_ha"], [*by_strip, 0])
    assert result.summary["old_growth_ha_low"] < 16 * 9 < result.summary["old_growth_ha_high"]


def test_training_polygons_count_as_labelled_within_a_forest_file(tmp_path):
    gpd.GeoSeries([box(0, 0, 96, 40)], crs=tiny.CRS).to_file(tmp_path / "forest.gpkg")
    study = write_study(tmp_path, labels=LABELS | {"path": "parcels.gpkg"}, forest="forest.gpkg")
    summary = study.run(progress=False).summary
    assert summary["mapped_ha"] == 96 * 40 * CELL_HA
    assert summary["plots"] == 72
    assert summary["old_growth_ha_low"] < OLD[:40].sum() * CELL_HA < summary["old_growth_ha_high"]


def test_plots_at_one_place_become_one_or_none(tmp_path):
    plots = make_plots(20)
    flipped = {"old": "young", "young": "old"}
    more = plots.iloc[:3].assign(lon=plots["lon"] + 1e-5)
    more["kind"] = [plots["kind"][0], flipped[plots["kind"][1]], None]
    study = write_study(tmp_path, pd.concat([plots, more]))
    labels = study.labels()
    assert labels["plot_id"].tolist() == [1, *range(3, 21)]
    assert (labels.area == tiny.STEP**2).all()
    assert any("disagrees: 2 (plot_id 2, 22)" in note for note in study.plan().notes)


def test_each_kind_of_shape_gets_its_pixels_or_a_note(tmp_path):
    a, b, c = shapely.centroid([box(column, 1, column + 1, 2) for column in (1, 3, 12)])
    shapes = [
        shapely.GeometryCollection([shapely.MultiPoint([a, a, b])]),
        shapely.LineString([a, b]),
        None,
        box(10, 0, 14, 4),
        c,
    ]
    frame = gpd.GeoDataFrame({"kind": ["old"] * 4 + ["young"]}, geometry=shapes, crs=tiny.CRS)
    frame.to_file(tmp_path / "shapes.gpkg")
    inputs = read_inputs(write_study(tmp_path, labels=LABELS | {"path": "shapes.gpkg"}).config)
    assert (inputs.labels.frame.area / tiny.STEP**2).tolist() == [2, 15, 1]
    assert inputs.labels.notes == [
        "Labels overlapped by 0.25 ha, which went to the smaller ones.",
        "Labels that were left out because it is no point or polygon: 2 (plot_id 2, 3).",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parcels": {}}, "both `labels` and `parcels` have labels"),
        ({"labels": LABELS | {"x": "lat", "y": "lon"}}, "seem to be swapped"),
        ({"forest": "hieght"}, "forest: there is no 'hieght'"),
        ({"forest": "height.tif"}, "forest: put a raster under `layers`"),
        ({"zones": {"owners": {"column": "owner"}}}, "zones.owners: give a `path`"),
        ({"zones": {"Rank": "parks.gpkg"}}, "zones: rename 'Rank'"),
        ({"zones": {"a": {"path": "parks.gpkg", "column": "nmae"}}}, "zones.a: .*'name'"),
        ({"from_result": "nowhere"}, "from_result: .*not a finished result"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        write_study(tmp_path, **changes).plan()


def travel(result, folder, height=None, **changes):
    """A study of other files, which has nothing of the first but a copy of its result."""
    shutil.copytree(result.path, folder / "model", dirs_exist_ok=True)
    tiny.write_study(folder)
    if height is not None:
        tiny.write_raster(folder / "other.tif", height, west=tiny.WEST + 50_000)
        noise = np.random.default_rng(5).normal(size=(2, *SHAPE)).astype("float32")
        tiny.write_raster(folder / "more.tif", noise, west=tiny.WEST + 50_000)
        paths = {"height": "other.tif", "noise": "more.tif"}
        changes["layers"] = {name: {"source": "raster", "path": paths[name]} for name in paths}
    changes = {"labels": None, "zones": None, "from_result": "model"} | changes
    return write_study(folder, make_plots(100, seed=1), **changes)


def test_a_model_on_its_own_ground_gives_its_own_map_and_is_tested_on_new_labels(result, tmp_path):
    study = travel(result, tmp_path, labels=LABELS, validation={"buffers_km": [0, 50]})
    again = study.run(progress=False)
    assert not {"validate", "model"} & set(tiny.computed(study))
    for name in ("probability", "old_growth", "applicable"):
        np.testing.assert_array_equal(tiny.read_map(again, name), tiny.read_map(result, name))
    for key in ("old_growth_ha", "old_growth_ha_high", "classified_ha_low"):
        assert again.summary[key] == pytest.approx(result.summary[key], rel=1e-3)
    seen = again.labels.centroid.within(result.labels.union_all())
    assert seen.any()
    assert set(again.held_out["plot_id"]) == set(again.labels["plot_id"][~seen])
    assert again.metrics.set_index(["buffer_km", "metric"])["value"][0, "roc_auc"] > 0.95
    assert set(again.metrics["buffer_km"]) == {0}
    assert again.table("source_metrics").equals(result.metrics)


def test_a_model_travels_with_a_wider_range_and_on_again_and_updates(result, tmp_path):
    study = travel(result, tmp_path / "a", tiny.make_height()[::-1].copy())
    moved = study.run(progress=False)
    ours, theirs = moved.summary, result.summary
    assert ours["old_growth_ha"] == pytest.approx(OLD.sum() * CELL_HA, rel=0.1)
    widths = [one["old_growth_ha_high"] - one["old_growth_ha_low"] for one in (ours, theirs)]
    assert widths[0] > widths[1]
    assert "metrics" not in moved.tables
    assert moved.patches["area_ha"].sum() == pytest.approx(ours["classified_ha"], rel=0.02)
    home = travel(moved, tmp_path / "b").run(progress=False).summary
    assert home["from_result"]["name"] == "tiny"
    assert home["old_growth_ha_high"] == pytest.approx(theirs["old_growth_ha_high"], rel=1e-3)
    shutil.rmtree(tmp_path / "a" / "model")
    assert study.update(progress=False) is None
    tiny.write_raster(tmp_path / "a" / "other.tif", tiny.make_height(), west=tiny.WEST + 50_000)
    assert study.update(progress=False).summary["compared_with"] == moved.id


def test_a_model_of_fully_labelled_parcels_is_unsure_of_zones_and_of_other_ground(tmp_path):
    tiny.write_study(tmp_path)
    tiny.write_raster(tmp_path / "height.tif", tiny.make_height(0.5))
    gpd.GeoSeries([box(0, 0, 96, 64)], crs=tiny.CRS).to_file(tmp_path / "area.gpkg")
    label = {"column": "old", "positive": True, "negative": False}
    study = {"area": "area.gpkg", "map": {"area_replicates": 0}}
    tiny.write_study(tmp_path, parcels={"label": label}, **study).run(progress=False)
    study |= {"from_result": "out", "output": "again"}
    strips = {"strips": {"column": "strip"}}
    same = tiny.write_study(tmp_path, parcels={"label": None}, zones=strips, **study)
    zones = same.run(progress=False).table("zones")[:3]
    truth = tiny.make_parcels().groupby("strip")["old"].sum().to_numpy() * tiny.PARCEL_HA
    assert ((zones["old_growth_ha_low"] < truth) & (truth < zones["old_growth_ha_high"])).all()
    gpd.GeoSeries([box(0, 0, 84, 64)], crs=tiny.CRS).to_file(tmp_path / "most.gpkg")
    other = tiny.write_study(tmp_path, parcels=None, zones={"most": "most.gpkg"}, **study)
    wider = (moved := other.run(progress=False)).summary
    assert moved.table("zones")["old_growth_ha_high"].max() <= wider["old_growth_ha_high"]
    assert wider["old_growth_ha_low"] < 0.95 * wider["old_growth_ha_high"]


def test_a_travelling_model_needs_the_aoa_of_its_ground(result, tmp_path):
    gpd.GeoSeries([box(0, 0, 9, 9)], crs=tiny.CRS).to_file(tmp_path / "corner.gpkg")
    with pytest.raises(InputError, match=r"aoa\.area leaves out most"):
        travel(result, tmp_path, aoa={"area": "corner.gpkg"}).plan()


def test_a_travelling_cnn_asks_for_its_extra(result, tmp_path, monkeypatch):
    study = travel(result, tmp_path)
    card = tmp_path / "model" / "model" / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"kind": "cnn_3"}))
    monkeypatch.setattr("ogfcloud.models.cnn.find_spec", lambda _: None)
    with pytest.raises(InputError, match="a CNN needs PyTorch"):
        study.plan()


def test_no_hectares_are_given_where_the_model_does_not_apply(result, tmp_path):
    moved = travel(result, tmp_path, tiny.make_height() + 40).run(progress=False)
    assert moved.summary["old_growth_ha"] is moved.summary["classified_ha"] is None
    assert "100% of the ground is outside the area of applicability" in as_text(moved)


def test_a_travelling_model_refuses_other_layers_by_name(result, tmp_path):
    noise = {"source": "raster", "path": "noise.tif", "bands": [1]}
    with pytest.raises(InputError, match=r"layers\.noise: bands is"):
        travel(result, tmp_path, layers={"noise": noise}).plan()
    settings = yaml.safe_load((tmp_path / "study.yaml").read_text())
    del settings["layers"]["noise"]
    with pytest.raises(InputError, match="needs 'noise'"):
        Study.from_dict(settings, tmp_path).plan()


def test_a_study_of_plots_updates_with_its_labels_kept(folder, result):
    study = Study.from_file(folder / "study.yaml")
    tiny.write_raster(folder / "height.tif", tiny.make_height() + np.float32(0.1))
    updated = study.update(progress=False)
    assert updated.labels.equals(result.labels)
    assert updated.summary["old_growth_ha"] > result.summary["old_growth_ha"]
    make_plots(seed=3).to_csv(folder / "plots.csv", index=False)
    with pytest.raises(InputError, match="labels: this is not what the model"):
        study.update(progress=False)
