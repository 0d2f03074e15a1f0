"""Updates to a simulated year whose imagery has drifted, or whose forest was heavily logged."""

import shutil
from functools import partial

import numpy as np
import pytest
import zarr
from rasterio.warp import transform_bounds

from ogfcloud import InputError
from tests import tiny
from tests.alerts import forest
from tests.commands.scenes import CUT, SCENES, add_scene, add_year, write_study
from tests.providers import tessera


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    add_year(folder := tmp_path_factory.mktemp("drift"), 2020)
    return folder, write_study(folder).run(progress=False)


@pytest.fixture
def update(begun, tmp_path):
    def to_2021(changes=(), **options):
        shutil.copytree(begun[0], tmp_path, dirs_exist_ok=True)
        add_year(tmp_path, 2021, **options)
        return write_study(tmp_path, **dict(changes)).update(progress=False)

    return to_2021


def test_a_shift_is_corrected_and_the_cut_under_it_is_found(begun, update, tmp_path):
    tiny.write_raster(tmp_path / "forest.tif", np.ones((64, 96), "uint8"))
    layers = {"scenes": SCENES, "forest": {"source": "raster", "path": "forest.tif"}}
    region = {"layers": layers, "aoa": {"forest": "forest", "map": True}}
    result = update(region, cut=True, alter=lambda height: 0.8 * height - 5)
    assert result.summary["drift_corrected"]
    assert result.table("drift")["gain"].item() == pytest.approx(1.25, abs=0.03)
    assert result.summary["classified_ha"] == begun[1].summary["classified_ha"] - tiny.PARCEL_HA
    assert result.table("declined")["parcel_id"].tolist() == [CUT]
    assert result.summary["not_applicable_ha"] < 0.1 * result.summary["applicable_ha"]
    for year, mapped in (2020, begun[1]), (2021, result):
        found = result.predict(write_study(tmp_path, year=year).cube(progress=False))
        stored = mapped.maps[list(found)]
        assert found.where(stored.notnull()).equals(stored)
    elsewhere = {"name": "other", "year": 2021, "from_result": str(begun[1].path)}
    borrowed = write_study(tmp_path, **elsewhere).run(progress=False)
    assert borrowed.table("drift").equals(result.table("drift"))
    own, wide = (tiny.read_map(result, f"{part}old_growth") for part in ("", "region_"))
    assert np.mean(own == wide) > 0.9


def test_imagery_that_cannot_be_corrected_publishes_nothing(update, tmp_path):
    with pytest.raises(InputError, match=r"2021 has drifted from that of 2020.*retrain: true"):
        update(alter=np.random.default_rng(0).permuted)
    assert len(write_study(tmp_path).results()) == 1


def test_heavy_logging_is_not_taken_for_drift(update):
    result = update(alter=lambda height: np.where(np.arange(64)[:, None] < 40, height / 10, height))
    felled = tiny.make_parcels().iloc[:60].query("old")["name"]
    assert sorted(result.table("declined")["parcel_id"]) == felled.tolist()
    assert any("has left the area of applicability" in note for note in result.summary["notes"])


def test_without_parcels_patches_decline_and_a_season_recurs(tmp_path):
    add_year(tmp_path, 2020)
    label = {"column": "kind", "positive": ["old"], "negative": ["young"]}
    labels = {"path": "parcels.gpkg", "label": label}
    seasonal = SCENES | {"season": ["04-01", "09-30"]}
    study = write_study(tmp_path, seasonal, parcels=None, labels=labels, context=False)
    study.run(progress=False)
    add_year(tmp_path, 2021, cut=True)
    add_scene(tmp_path, "2021-12-01", alter=lambda height: height + 1000)
    result = study.update(progress=False)
    [patch] = result.vector("declined").geometry
    assert patch.covers(tiny.make_parcels().geometry[int(CUT)].centroid)
    assert 10 < result.summary["declined_ha"] <= 16
    assert result.table("layers")["items"].tolist() == [2]


@pytest.mark.parametrize("by_parcel", [True, False])
def test_scores_judge_the_ground_that_the_alerts_cannot_see(tmp_path, by_parcel):
    """The scenes never show forest in `CUT`, and then a cut that is mostly in young forest."""
    unwatched, felled = np.s_[:8, 24:32], np.s_[1:7, 52:63]
    forest.add_scenes(tmp_path / "s2", forest.BASELINE, cuts=[unwatched])
    add_year(tmp_path, 2020)
    label = {"column": "kind", "positive": ["old"], "negative": ["young"]}
    plots = (
        {} if by_parcel else {"parcels": None, "labels": {"path": "parcels.gpkg", "label": label}}
    )
    layers = {"scenes": SCENES, "s2": forest.S2 | {"catalog": "s2/items.json"}}
    study = write_study(tmp_path, layers=layers, watch={"layer": "s2"}, context=False, **plots)
    study.run(progress=False)
    forest.add_scenes(tmp_path / "s2", ["2021-07-01", "2021-07-11"], cuts=[unwatched, felled])
    add_year(tmp_path, 2021, cut=True)
    lost = study.update(progress=False).table("declined")
    assert lost["first_seen"].notna().tolist() == [True, False]
    if by_parcel:
        assert lost[["parcel_id", "lost_ha"]].to_numpy().tolist() == [["006", 4.5], [CUT, 0]]
    else:
        assert lost["lost_ha"].tolist() == pytest.approx([6, 14], abs=2)


@pytest.mark.parametrize(("columns", "refused"), [(10, False), (50, True)])
def test_missing_radar_is_no_change_in_the_forest(tmp_path, columns, refused):
    box = tiny.WEST, tiny.NORTH - 640, tiny.WEST + 960, tiny.NORTH
    bounds = transform_bounds(tiny.CRS, 4326, *box)
    parcels = tiny.make_parcels()
    origin = tiny.WEST, tiny.NORTH
    parcels.set_geometry(parcels.scale(0.2, 0.2, origin=origin)).to_file(tmp_path / "parcels.gpkg")
    write = partial(tessera.write_zarr, tmp_path, str(tmp_path), bounds, shard=256)
    layer = write(2020, lambda lon, lat: np.ones((1, *lon.shape)))
    write(2021, lambda lon, lat: np.ones((1, *lon.shape)))
    zone = zarr.open_group(tmp_path / "zarr/v1.1-dclimate/utm35")
    _, _, west, _, _, north = zone.attrs["spatial:transform"]
    top, left = round((north - tiny.NORTH) / 10), round((tiny.WEST - west) / 10)
    radar = zone.create_array("s1_asc_obs_count", data=np.ones(zone["scales"].shape, "uint16"))
    years = [tessera.YEARS.index(year) for year in (2020, 2021)]
    for time in years:
        zone["scales"][time, top : top + 64, left : left + 96] = tiny.make_height() / 1000
    lacking = years[1], slice(top, top + 16), slice(left, left + columns)
    radar[lacking], zone["scales"][lacking] = 0, 0.002
    settings = {"grid": {"resolution_m": 10}, "context": False}
    study = write_study(tmp_path, layer, **settings)
    study.run(progress=False)
    if refused:
        with pytest.raises(InputError, match="had radar in one of the years only"):
            study.update(progress=False)
        return
    result = study.update(progress=False)
    assert result.table("declined").empty
    assert result.parcels["old_growth"].sum() < parcels["old"].sum()
    assert any("with radar in one of the two years" in note for note in result.summary["notes"])


@pytest.mark.parametrize(
    "season", ["06-01", ["06-01"], ["06-31", "09-30"], ["2020-06-01", "09-30"]]
)
def test_a_season_is_two_days(tmp_path, season):
    with pytest.raises(InputError, match=r"season: give two days"):
        write_study(tmp_path, SCENES | {"season": season})
