"""Studies that share an output, with each other and with the user's own files, harm neither."""

import shutil

import geopandas as gpd
import numpy as np
import pytest
import shapely
import yaml

from ogfcloud import InputError, Study, design_survey, estimate_survey
from ogfcloud.engine.lease import Lease
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.store import Store
from ogfcloud.pipeline import read_inputs
from tests import tiny
from tests.commands.scenes import add_scene, add_year, write_study

QUICK = {"validation": {"trials": 1}, "map": {"area_replicates": 0}}
KEY = "0123456789abcdef" * 2


def unnamed(file, output, **changes):
    settings = yaml.safe_load(write_settings(file.parent, **changes))
    file.write_text(yaml.safe_dump(settings | {"name": None, "output": str(output)}))
    return Study.from_file(file)


def write_settings(folder, **changes):
    tiny.write_study(folder, **QUICK | changes)
    return (folder / "study.yaml").read_text()


@pytest.mark.parametrize(
    ("file", "output", "name"),
    [
        ("a/quick.yaml", "out", "quick"),
        ("a/study.yaml", "../out", "a/study"),
        ("a/study.yaml", ".", "study"),
        ("a/study.yaml", "s3://bucket/out", "a/study"),
    ],
)
def test_a_study_without_a_name_is_called_after_its_file(tmp_path, file, output, name):
    assert unnamed(tmp_path / file, output).config.name == name


def test_folders_further_up_part_studies_and_stay_private(tmp_path):
    names = {unnamed(tmp_path / top / "a/study.yaml", "../../out").config.name for top in "xy"}
    assert len(names) == 2
    assert all(name.endswith("/a/study") and "x/" not in name for name in names)


def test_settings_without_a_file_are_called_after_their_labels(tmp_path):
    settings = yaml.safe_load(write_settings(tmp_path)) | {"name": None}
    assert Study.from_dict(settings, tmp_path).config.name == "parcels.gpkg"


def test_each_study_has_its_own_results_status_and_surveys(tmp_path):
    north, south = (
        unnamed(tmp_path / d / "study.yaml", "../out", seed=len(d)) for d in ("n", "so")
    )
    first = north.run(progress=False)
    assert south.status()["state"] == "not started"
    second = south.run(progress=False)
    assert north.prune(1) == south.prune(1) == []
    assert [[r.id for r in one.results()] for one in (north, south)] == [[first.id], [second.id]]
    assert north.latest().id == first.id
    design_survey(first, margin=0.5)
    with pytest.raises(InputError, match="no survey of this study"):
        estimate_survey(second)
    store = Store(north.config.output)
    Progress(store, "n/study", show=False).__enter__()  # and was killed
    with Lease(store, "so/study"):
        assert north.status()["state"] == "interrupted"


def test_the_users_own_files_in_the_output_stay_as_they_are(tmp_path):
    names = ["status.json", "lease/2020.json", f"cache/osm/{KEY}.zip", "results/a/summary.json"]
    own = [tmp_path / "out" / name for name in names]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("[1]")
    study = tiny.write_study(tmp_path, **QUICK)
    study.run(progress=False)
    study.prune(1, cache=True)
    assert [file.read_text() for file in own] == ["[1]"] * len(own)
    assert [file for file in (tmp_path / "out/cache").rglob("*") if file.is_file()] == own[2:3]
    (tmp_path / "out/latest.json").write_text('{"mine": true}')
    with pytest.raises(InputError, match="not written by ogfcloud"):
        study.run(progress=False)


def test_a_lazy_cube_stays_what_it_was_and_a_new_one_reads_only_what_changed(tmp_path):
    add_year(tmp_path, 2020)
    study = write_study(tmp_path, grid={"tile_size": 16})
    lazy = study.cube(progress=False)["scenes"]
    before, tiles = lazy.values, tiny.computed(study)["cube"]
    add_scene(tmp_path, "2020-07-01", columns=8)
    shutil.rmtree(tmp_path / "out/items", ignore_errors=True)
    after = study.cube(progress=False)["scenes"].values
    assert 0 < tiny.computed(study)["cube"] < tiles
    np.testing.assert_array_equal(lazy.values, before)
    fresh = write_study(tmp_path, grid={"tile_size": 16}, output="fresh").cube(progress=False)
    np.testing.assert_array_equal(after, fresh["scenes"].values)
    assert not np.array_equal(after, before, equal_nan=True)


def test_a_run_after_an_update_costs_no_year(tmp_path):
    add_year(tmp_path, 2020)
    study = write_study(tmp_path, **QUICK)
    study.run(progress=False)
    add_year(tmp_path, 2021)
    newer = study.update(progress=False)
    assert study.run(progress=False).id == study.latest().id == newer.id
    edited = write_study(tmp_path, seed=1, **QUICK)
    assert edited.run(progress=False).summary["year"] == 2020
    edited.prune(1)
    assert newer.id in [result.id for result in edited.results()]


def test_prune_spares_a_result_in_which_the_user_has_saved_a_file(tmp_path, plain_result, caplog):
    shutil.copytree(plain_result.path.parents[2], tmp_path, dirs_exist_ok=True)
    old = [tmp_path / f"out/results/20200101T00000{k}.000Z-{KEY[:8]}" for k in range(2)]
    for folder, name in zip(old, ["tables/mine.csv", "probability.tif.aux.xml"], strict=True):
        shutil.copytree(plain_result.path, folder)
        (folder / name).write_text("saved by a GIS")
    assert tiny.write_study(tmp_path).prune(1) == [str(old[1])]
    assert (old[0] / "tables/mine.csv").exists()
    assert "your own tables/mine.csv" in caplog.text


def test_settings_show_no_secret(tmp_path):
    layer = {"source": "raster", "path": "https://ann:HIDDEN@example.org/a.tif?it's-HIDDEN"}
    config = tiny.write_study(tmp_path, layers={"height": layer}).config
    for shown in str(config), repr(config.layers):
        assert "example.org/a.tif" in shown
        assert "HIDDEN" not in shown


def test_an_area_whose_hole_has_moved_is_another(tmp_path):
    def fingerprint(east):
        hole = shapely.Point(tiny.WEST + east, tiny.NORTH - 1000).buffer(30)
        area = shapely.box(*tiny.make_parcels().total_bounds) - hole
        gpd.GeoSeries([area], crs=tiny.CRS).to_file(tmp_path / "area.gpkg")
        return read_inputs(tiny.write_study(tmp_path, area="area.gpkg").config).fingerprints["area"]

    assert fingerprint(1000) == fingerprint(1000 + 1e-7) != fingerprint(1100)
