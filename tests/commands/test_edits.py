"""Whatever is edited or damaged, a rerun gives what a fresh run does, and no update ignores it."""

import random
import shutil

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely

from ogfcloud import InputError
from tests import tiny
from tests.commands.scenes import SCENES, add_scene, add_year, write_study

QUICK = {"validation": {"trials": 1}, "map": {"area_replicates": 2}}


def flip_a_label(folder, rng):
    parcels = gpd.read_file(folder / "parcels.gpkg")
    row = rng.choice(list(parcels.dropna().index))
    parcels.loc[row, "kind"] = {"old": "young", "young": "old"}[parcels.loc[row, "kind"]]
    parcels.to_file(folder / "parcels.gpkg")


def move_a_parcel(folder, rng):
    parcels = gpd.read_file(folder / "parcels.gpkg")
    row = [rng.randrange(13, 20)]
    parcels.loc[row, "geometry"] = parcels.loc[row].translate(tiny.STEP / 2)
    parcels.to_file(folder / "parcels.gpkg")


def write_area(folder, rng):
    east = tiny.WEST + rng.randrange(70, 96) * tiny.STEP
    box = shapely.box(tiny.WEST, tiny.NORTH - 64 * tiny.STEP, east, tiny.NORTH)
    gpd.GeoSeries([box], crs=tiny.CRS).to_file(folder / "area.gpkg")


def replace_a_member_of_the_vrt(folder, rng):
    tiny.write_raster(folder / "height.tif", tiny.make_height(rng.uniform(0.5, 2)))


def add_a_sidecar(folder, rng):
    scale = f"<PAMRasterBand band='1'><Scale>{rng.uniform(2, 9)}</Scale></PAMRasterBand>"
    (folder / "noise.tif.aux.xml").write_text(f"<PAMDataset>{scale}</PAMDataset>")


def replace_a_scene_with_another_type(folder, rng):
    values = tiny.make_height(rng.uniform(0.5, 2)).astype(rng.choice(["int8", "int16", "float64"]))
    tiny.write_raster(folder / "2020-04-10.tif", values)


def list_another_scene(folder, rng):
    add_scene(folder, f"2020-06-{rng.randrange(10, 30)}", columns=rng.randrange(8, 40))


def damage_the_cache(folder, rng):
    files = sorted(file for file in (folder / "out/cache").rglob("*") if file.is_file())
    for file in rng.sample(files, len(files) // 4):
        file.write_bytes(file.read_bytes()[: rng.choice([0, 20, file.stat().st_size // 2])])


EDITS = [
    flip_a_label,
    move_a_parcel,
    write_area,
    replace_a_member_of_the_vrt,
    add_a_sidecar,
    replace_a_scene_with_another_type,
    list_another_scene,
    damage_the_cache,
]


def test_after_any_edits_a_rerun_equals_a_fresh_run(tmp_path):
    rng, layers = (
        random.Random(0),
        {"scenes": SCENES, "height": {"source": "raster", "path": "h.vrt"}},
    )
    tiny.write_study(tmp_path)
    rasterio.shutil.copy(tmp_path / "height.tif", tmp_path / "h.vrt", driver="VRT")
    add_year(tmp_path, 2020)
    write_area(tmp_path, rng)
    settings = QUICK | {"year": 2020, "layers": layers, "area": "area.gpkg"}
    tiny.write_study(tmp_path, **settings).run(progress=False)
    edits = rng.sample(EDITS, len(EDITS))
    for step, some in enumerate(zip(edits[::2], edits[1::2], strict=True)):
        for edit in some:
            edit(tmp_path, rng)
        rerun, fresh = (
            tiny.write_study(tmp_path, **settings, output=output).run(progress=False)
            for output in ("out", f"fresh-{step}")
        )
        tiny.assert_same_results(rerun, fresh)
        assert rerun.read("inputs/noise.json") == fresh.read("inputs/noise.json")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    add_year(folder := tmp_path_factory.mktemp("edits"), 2020)
    write_area(folder, random.Random(0))
    write_study(folder, area="area.gpkg", **QUICK).run(progress=False)
    return folder


@pytest.fixture
def folder(published, tmp_path):
    return shutil.copytree(published, tmp_path / "copy")


def update(folder, **changes):
    return write_study(folder, area="area.gpkg", **QUICK | changes).update(progress=False)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"seed": 7}, "seed"),
        ({"context": False}, "context"),
        ({"validation": {"trials": 1, "folds": 4}}, "validation.folds"),
        ({"analyses": {"sweep": True}}, "analyses.sweep"),
        ({"feature_sets": {"scenes": ["scenes", "noise"]}}, "feature_sets"),
        ({"feature_sets": {"scenes": ["scenes"], "more": ["noise"]}}, "feature_sets"),
        ({"year": 2019}, "year"),
    ],
)
def test_an_update_refuses_a_setting_that_its_model_never_had(folder, changes, named):
    with pytest.raises(InputError, match=f"^{named}.*ogfcloud run"):
        update(folder, **changes)


@pytest.mark.parametrize("edit", [flip_a_label, move_a_parcel])
def test_edited_labels_are_refused_or_retrained_on(folder, edit):
    edit(folder, random.Random(0))
    with pytest.raises(InputError, match=r"^parcels: .*retrain"):
        update(folder)
    if edit is flip_a_label:
        labels = update(folder, update={"retrain": True}).parcels["label"]
        assert labels.sum() == (gpd.read_file(folder / "parcels.gpkg")["kind"] == "old").sum()


def test_an_update_follows_an_edited_area_once_and_then_says_why_it_rests(folder, caplog):
    before = write_study(folder).latest().summary["mapped_ha"]
    write_area(folder, random.Random(1))
    assert update(folder).summary["mapped_ha"] < before
    add_scene(folder, "2021-04-10")
    assert update(folder) is None
    assert "2021 is not complete: layer scenes has scenes from day 100 to 100" in caplog.text


def test_an_update_maps_the_later_year_that_the_study_now_names(folder):
    add_scene(folder, "2021-04-10")
    summary = update(folder, year=2021).summary
    assert (summary["year"], summary["model_year"]) == (2021, 2020)
    assert np.isfinite(summary["old_growth_ha"])


def test_parcels_that_have_only_moved_are_no_edit(tmp_path):
    tiny.write_study(tmp_path).run(progress=False)
    (tmp_path / "moved.gpkg").write_bytes((tmp_path / "parcels.gpkg").read_bytes())
    assert tiny.write_study(tmp_path, parcels={"path": "moved.gpkg"}).update(progress=False) is None
