"""Other people's maps, in the forms that they come in, scored against a known truth."""

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from odc.geo.geobox import GeoBox
from odc.geo.xr import wrap_xr
from rasterio.enums import Resampling

from tests import tiny

PERFECT = ["binary", "blanks", "degrees", "fine", "gappy", "polygons"]


def write_maps(folder, parcels):
    plots = np.ones((tiny.SIDE, tiny.SIDE), "uint8")
    old = np.kron(parcels["old"].to_numpy().reshape(tiny.ROWS, -1), plots)
    tiny.write_raster(folder / "binary.tif", old)
    tiny.write_raster(folder / "gappy.tif", np.where(old, 7, 255).astype("uint8"), nodata=255)
    # Every fifth row is young, so averaged overviews hold neither class.
    fine = np.kron(np.where(old, 12, 40), np.ones((5, 5))).astype("uint8")
    fine[::5] = 40
    tiny.write_raster(folder / "fine.tif", fine, step=tiny.STEP / 5)
    with rasterio.open(folder / "fine.tif", "r+") as raster:
        raster.build_overviews([2, 4], Resampling.average)
    with rasterio.open(folder / "binary.tif") as raster:
        binary = wrap_xr(old, GeoBox.from_rio(raster), nodata=255)
    degrees = binary.odc.reproject(4326, resolution=1e-4)
    degrees.odc.write_cog(folder / "degrees.tif", overview_levels=[])
    score, text = np.where(parcels["strip"] == 1, 0.7, 0.1), np.where(parcels["old"], "1", "")
    parcels.assign(score=score, text=text).to_crs(4326).to_file(folder / "others.gpkg")
    return {
        "binary": {"raster": "binary.tif"},
        "degrees": {"raster": "degrees.tif"},
        "fine": {"raster": "fine.tif", "values": 12},
        "gappy": {"raster": "gappy.tif", "values": 7},
        "polygons": {"vector": "others.gpkg", "column": "old", "values": True},
        "blanks": {"vector": "others.gpkg", "column": "text"},
        "two scores": {"vector": "others.gpkg", "column": "score"},
    }


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """The area's edge runs through parcels and through pixels, so parcels differ in size."""
    folder, parcels = tmp_path_factory.mktemp("existing"), tiny.make_parcels()
    tiny.write_study(folder)
    area = shapely.box(*parcels.total_bounds).centroid.buffer(2000)
    gpd.GeoSeries([area], crs=tiny.CRS).to_file(folder / "area.gpkg")
    study = tiny.write_study(
        folder,
        area="area.gpkg",
        validation={"trials": 1},
        map={"area_replicates": 0},
        analyses={"existing_maps": write_maps(folder, parcels)},
    )
    return study.run(progress=False)


def scores_of(result, name):
    rows = result.table("existing_scores").query("map == @name").dropna(subset="tested_score")
    return rows.merge(tiny.make_parcels(), left_on="parcel_id", right_on="name")


@pytest.mark.parametrize("name", PERFECT)
def test_a_perfect_map_gives_each_parcel_its_label(result, name):
    rows = scores_of(result, name)
    assert len(rows) > 30
    assert rows["tested_score"].tolist() == rows["old"].astype(float).tolist()


def test_only_missing_data_is_reported_as_such(result):
    shares = result.table("existing_maps").set_index("map")["no_data_share"]
    assert shares["gappy"] == shares["blanks"] == pytest.approx(2 / 3, abs=0.03)
    assert (shares.drop(["gappy", "blanks"]) == 0).all()


def test_parcels_with_one_score_stay_tied_whatever_their_size(result):
    scores = scores_of(result, "two scores")
    for column in ("score", "tested_score"):
        assert sorted(set(scores[column].dropna())) == pytest.approx([0.1, 0.7])


def test_a_raster_made_by_ogfcloud_is_cut_at_its_own_threshold(tmp_path):
    ours = tiny.write_study(tmp_path, map={"threshold": 0.05}).run(progress=False)
    maps = {name: {"raster": f"{ours.path}/{name}.tif"} for name in ("probability", "old_growth")}
    maps["half"] = maps["probability"] | {"threshold": 0.5}
    again = tiny.write_study(tmp_path, analyses={"existing_maps": maps}).run(progress=False)
    table = again.table("existing_maps").set_index("map").loc[list(maps)]
    assert table["threshold"].tolist() == pytest.approx([0.05, 0.5, 0.5])
    own, classes, half = table["old_growth_pixel_ha"]
    assert own == classes == ours.summary["old_growth_pixel_ha"] > half
