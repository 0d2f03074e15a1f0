"""A rerun does only what changed, and never gives a stale answer."""

import shutil

import geopandas as gpd
import numpy as np
import pytest

from ogfcloud import InputError, Study
from ogfcloud.core.parcel_inputs import ParcelInputs
from tests import tiny


@pytest.fixture
def folder(tmp_path, plain_result):
    """A finished study, moved to another folder."""
    return shutil.copytree(plain_result.path.parents[2], tmp_path / "moved")


def test_a_second_run_computes_nothing_and_starts_no_cluster(folder, plain_result, monkeypatch):
    monkeypatch.delattr("ogfcloud.core.run.connect")
    study = Study.from_file(folder / "study.yaml")
    assert study.run(progress=False).path.name == plain_result.path.name
    assert tiny.computed(study) == {}
    assert all(stage["done"] == stage["total"] for stage in study.status()["stages"].values())


def test_a_study_skips_its_stages_until_any_file_that_it_names_changes(folder, monkeypatch):
    def write_zones(*names):
        halves = tiny.make_parcels().dissolve(np.arange(96) // 48).envelope
        gpd.GeoDataFrame({"name": names}, geometry=halves.values).to_file(folder / "zones.gpkg")

    write_zones("north", "south")
    study = tiny.write_study(folder, zones={"halves": {"path": "zones.gpkg", "column": "name"}})
    monkeypatch.setattr(ParcelInputs, "fingerprints", {"area": ""})  # as if it had no zones
    first = study.run(progress=False)
    with monkeypatch.context() as without_stages:
        without_stages.delattr("ogfcloud.study.run_pipeline")
        assert study.run(progress=False).id == first.id
    write_zones("upper", "lower")
    assert {"upper", "lower"} <= set(study.run(progress=False).table("zones")["zone"])


def test_a_new_buffer_costs_only_its_refits_and_leaves_the_old_result(folder, plain_result):
    study = tiny.write_study(folder, validation={"buffers_km": [0, 0.5]})
    result = study.run(progress=False)
    assert tiny.computed(study).keys() == {"validate", "pixel_metrics", "difficulty", "report"}
    assert tiny.computed(study)["validate"] == 3  # a refit per fold
    assert study.latest().path == result.path
    assert (folder / "out/results" / plain_result.path.name / "summary.json").exists()


def test_the_final_search_reuses_the_rough_fits_of_validation(folder):
    study = tiny.write_study(folder, context=False, validation={"folds": 5, "trials": 5})
    study.run(until="model", progress=False)
    # A finalist and a refit for each fold, the final fit and its AOA; the first round has 25.
    assert tiny.computed(study)["model"] <= 2 * 5 + 2


def test_a_changed_raster_is_read_again_and_so_is_its_return(folder, plain_result):
    study = Study.from_file(folder / "study.yaml")
    tiny.write_raster(folder / "height.tif", tiny.make_height(gap=0.2))
    assert not study.run(progress=False).held_out.equals(plain_result.held_out)
    assert tiny.computed(study)["cube"] == 2  # the other layer is kept
    tiny.write_raster(folder / "height.tif", tiny.make_height())
    tiny.assert_same_results(study.run(progress=False), plain_result)
    np.testing.assert_array_equal(study.cube()["height"][0], tiny.make_height()[1:-1, 1:-1])


def test_a_lost_shard_is_rebuilt(folder):
    next(folder.glob("out/cache/cube/height-*/*/layer.zarr/values/c/0/0/1")).unlink()
    study = Study.from_file(folder / "study.yaml")
    assert study.cube(progress=False)["height"].notnull().all()
    assert tiny.computed(study) == {"cube": 1}


def test_a_shard_with_other_values_is_made_again(folder):
    shards = next(folder.glob("out/cache/cube/height-*/*/layer.zarr/values/c/0/0"))
    shutil.copy(shards / "0", shards / "1")
    study = tiny.write_study(folder, context=False)
    study.run(until="map", progress=False)
    np.testing.assert_array_equal(study.cube()["height"][0], tiny.make_height()[1:-1, 1:-1])


def test_an_open_cube_keeps_its_values_when_the_file_changes(folder):
    study = Study.from_file(folder / "study.yaml")
    opened = study.cube(progress=False)["height"]
    tiny.write_raster(folder / "height.tif", tiny.make_height() + 100)
    assert float(study.cube(progress=False)["height"].mean() - opened.mean()) == pytest.approx(100)


def test_pruning_the_cache_spares_files_of_the_user(folder):
    (folder / "out/cache/cube/notes.txt").write_text("mine")
    Study.from_file(folder / "study.yaml").prune(1, cache=True)
    assert [file.name for file in folder.glob("out/cache/**/*") if file.is_file()] == ["notes.txt"]


def test_the_order_of_the_parcels_rows_changes_nothing(tmp_path, plain_result):
    study = tiny.write_study(tmp_path)
    tiny.make_parcels().sample(frac=1, random_state=0).to_file(tmp_path / "parcels.gpkg")
    result = study.run(progress=False)
    assert result.held_out.equals(plain_result.held_out)
    assert (
        tiny.read_map(result, "probability") == tiny.read_map(plain_result, "probability")
    ).all()


def test_bad_input_harms_no_earlier_result(folder, plain_result):
    before = {f: f.read_bytes() for f in (folder / "out").rglob("*") if f.is_file()}
    (folder / "height.tif").write_bytes((folder / "height.tif").read_bytes()[:5000])
    study = Study.from_file(folder / "study.yaml")
    with pytest.raises(InputError, match=r"layers\.height.*height\.tif"):
        study.run(progress=False)
    assert {f: f.read_bytes() for f in (folder / "out").rglob("*") if f.is_file()} == before
    tiny.assert_same_results(study.latest(), plain_result)


def test_studies_that_share_an_output_keep_their_own_results(folder, plain_result):
    one = Study.from_file(folder)
    other = tiny.write_study(folder, name="other", validation={"buffers_km": [0, 0.5]})
    with pytest.raises(InputError, match="no result of the study 'other', only of 'tiny'"):
        other.latest()
    theirs = other.run(progress=False)
    assert "cube" not in tiny.computed(other)
    assert one.prune(1) == other.prune(1) == []
    assert one.run(progress=False).id == one.latest().id == plain_result.id
    assert [result.id for result in one.results()] == [plain_result.id]
    assert [result.id for result in other.results()] == [other.latest().id] == [theirs.id]


def test_until_stops_early_and_publishes_nothing(tmp_path):
    study = tiny.write_study(tmp_path)
    assert study.run(until="table", progress=False) is None
    assert list(study.status()["stages"]) == ["cube", "table"]
    with pytest.raises(InputError, match="no result yet"):
        study.latest()


def test_only_the_files_of_a_study_are_looked_at_and_no_other_address(tmp_path):
    zones = {"a": "a.gpkg"}
    study = tiny.write_study(tmp_path, area="b.gpkg", zones=zones, forest="c.gpkg")
    assert "https://" in str(study.config.published)
    names = {"a.gpkg", "b.gpkg", "c.gpkg", "parcels.gpkg"}
    assert set(study.config.locations("output", "layers")) == {str(tmp_path / n) for n in names}
