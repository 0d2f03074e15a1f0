import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from ogfcloud.report.headline import as_text
from tests import tiny


def test_distances_in_space_are_those_that_shapely_measures(tiny_result):
    parcels, found = tiny_result.parcels, tiny_result.table("distances")
    shapes, fold = parcels.geometry.to_numpy(), parcels["fold"].fillna(0).to_numpy(int)
    km = shapely.distance(shapes[:, None], shapes) / 1000
    mapped = found.query("group == 'mapped'")["distance_km"]
    assert sorted(mapped) == pytest.approx(sorted(km[fold == 0][:, fold > 0].min(axis=1)))
    assert set(found["buffer_km"].dropna()) == {0, 0.5}  # 50 km left nothing to train on
    for buffer_km, rows in found.groupby("buffer_km"):
        expected = []
        for k in (1, 2, 3):
            kept = (fold > 0) & (fold != k) & (km[fold == k].min(axis=0) >= buffer_km)
            expected += list(km[fold == k][:, kept].min(axis=1))
        assert sorted(rows["distance_km"]) == pytest.approx(sorted(expected))


def test_a_buffer_only_takes_neighbours_away_and_no_neighbour_means_outside(tiny_result):
    found, threshold = tiny_result.table("distances"), tiny_result.summary["aoa_threshold"]
    near, far = (found[found["buffer_km"] == km].reset_index() for km in (0, 0.5))
    assert (far["dissimilarity"] >= near["dissimilarity"]).all()
    assert far["point_density"].sum() < near["point_density"].sum()
    clear = found[~np.isclose(found["dissimilarity"], threshold)]
    assert ((clear["point_density"] == 0) == (clear["dissimilarity"] > threshold)).all()


def test_a_mapped_pixel_has_the_di_of_the_published_map(tiny_result):
    sampled = tiny_result.table("distances").query("group == 'mapped'")["dissimilarity"]
    assert np.isin(sampled.astype("float32"), tiny.read_map(tiny_result, "dissimilarity")).all()


def test_skill_is_given_for_each_fifth_of_the_tested_parcels(tiny_result):
    bins = tiny_result.table("skill_by_dissimilarity")
    assert sorted(bins["parcels"]) == [14, 14, 14, 15, 15]
    assert (bins["high"][:-1].to_numpy() < bins["low"][1:].to_numpy()).all()
    assert bins["roc_auc"].min() > 0.9


def test_parcels_among_the_labels_match_no_buffer_and_far_ground_the_widest(tmp_path):
    options = {"aoa": {"area": "wide.gpkg", "resolution_m": 100}, "map": {"area_replicates": 0}}
    study = tiny.write_study(tmp_path, validation={"buffers_km": [0, 0.5]}, **options)
    tiny.write_raster(tmp_path / "height.tif", np.tile(tiny.make_height(), 3))
    tiny.write_raster(tmp_path / "noise.tif", np.tile(tiny.make_height(gap=0)[::-1], 3))
    area = shapely.box(tiny.WEST, tiny.NORTH - 3200, tiny.WEST + 3 * 4800, tiny.NORTH)
    gpd.GeoSeries([area], crs=tiny.CRS).to_file(tmp_path / "wide.gpkg")
    result = study.run(progress=False)
    closest = result.table("buffer_match").query("closest and measure == 'distance_km'")
    assert closest.set_index("group")["buffer_km"].to_dict() == {"mapped": 0, "region": 0.5}
    assert "every test is easier" in result.read("report.html").decode()
    assert "Note: Every test is easier than the wider area" in as_text(result)


def test_a_map_of_labelled_parcels_alone_has_nothing_to_match(tmp_path):
    study = tiny.write_study(tmp_path, map={"area_replicates": 0})
    tiny.make_parcels().dropna().to_file(tmp_path / "parcels.gpkg")
    result = study.run(progress=False)
    assert "buffer_match" not in result.tables
    assert "no new ground to compare" in result.read("report.html").decode()


def test_the_order_of_the_parcels_changes_nothing(plain_result, tmp_path):
    study = tiny.write_study(tmp_path, map={"area_replicates": 0})
    tiny.make_parcels().sample(frac=1, random_state=0).to_file(tmp_path / "parcels.gpkg")
    result = study.run(progress=False)
    for table in ("distances", "skill_by_dissimilarity"):
        pd.testing.assert_frame_equal(result.table(table), plain_result.table(table))
    drivers = result.table("drivers").sort_values("parcel_id", ignore_index=True)
    pd.testing.assert_frame_equal(drivers, plain_result.table("drivers"))
