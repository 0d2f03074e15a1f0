import fsspec
import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

from ogfcloud.errors import InputError
from tests.parcels.forest import CRS, SOUTH, WEST, listed, load, strip, write


@pytest.fixture
def stands(tmp_path):
    return write(tmp_path / "stands.gpkg", kind=["old", "young", None, "old"])


def road(north_m):
    return shapely.LineString([(WEST - 50, SOUTH + north_m), (WEST + 450, SOUTH + north_m)])


def atlas(path, bands, *, west=WEST, **profile):
    """A raster of 50 m cells whose first two rows hold the stands."""
    cells = np.array(bands, np.uint8)
    profile = dict(zip(["count", "height", "width"], cells.shape, strict=True), crs=CRS) | profile
    transform = Affine(50, 0, west, 0, -50, SOUTH + 100)
    with rasterio.open(path, "w", dtype="uint8", transform=transform, **profile) as raster:
        raster.write(cells)
    return str(path)


def hectares(parcels):
    return (shapely.area(parcels.training_shapes) / 10_000).round(3).tolist()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.75, 0.75, 1, 0.75]),
        ({"classes": "positive"}, [0.75, 1, 1, 0.75]),
        ({"road_buffer_m": 4}, [0.92, 0.92, 1, 0.92]),
    ],
)
def test_roads_are_cut_from_training_but_not_from_the_map(tmp_path, stands, options, expected):
    roads = write(tmp_path / "roads.gpkg", [road(50), road(105), road(900)], crs="EPSG:4326")
    parcels = load(stands, clip={"roads": roads} | options)
    assert hectares(parcels) == expected
    assert (parcels.frame.area == 10_000).all()


def test_a_roadless_forest_stays_whole(tmp_path, stands):
    parcels = load(stands, clip={"roads": write(tmp_path / "roads.gpkg", [road(900)])})
    assert hectares(parcels) == [1, 1, 1, 1]


def test_disturbance_counts_up_to_the_study_year(tmp_path, stands):
    bands = np.zeros((3, 2, 8))
    bands[0, 0, 0] = bands[1, 0, :3] = bands[2, :, 6:] = 1
    bands[0, 1, 3] = 255
    path = atlas(tmp_path / "atlas.tif", bands, nodata=255)
    dated = load(stands, year=2020, clip={"disturbance": {"path": path, "first_year": 2019}})
    assert hectares(dated) == [0.5, 0.75, 1, 1]
    whole = load(stands, clip={"disturbance": path})
    assert listed(whole.frame.label) == [1, 0, None, None]
    assert whole.audit.reason[3].endswith("but clipping left nothing")


def test_a_remote_raster_is_read_across_its_windows(tmp_path, stands):
    bands = np.zeros((1, 2, 600))
    bands[0, 0, 511:513] = 1
    path = atlas(tmp_path / "atlas.tif", bands, west=WEST - 511 * 50)
    fsspec.filesystem("memory").put_file(path, "/clip/atlas.tif")
    assert hectares(load(stands, clip={"disturbance": "memory://clip/atlas.tif"})) == [0.5, 1, 1, 1]


def test_a_raster_of_other_codes_needs_its_values_listed(tmp_path, stands):
    path = atlas(tmp_path / "atlas.tif", [[[17, 0, 22, 0, 0, 0, 0, 0]] * 2])
    with pytest.raises(InputError, match="holds 17, 22, not only 0 and 1"):
        load(stands, clip={"disturbance": path})
    parcels = load(stands, clip={"disturbance": {"path": path, "values": 17}})
    assert hectares(parcels) == [0.5, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"), [({"crs": None}, "has no CRS"), ({"west": WEST + 150}, "reach 1 of")]
)
def test_a_raster_that_cannot_be_laid_over_the_parcels_is_refused(
    tmp_path, stands, options, message
):
    path = atlas(tmp_path / "atlas.tif", np.zeros((1, 2, 8)), **options)
    with pytest.raises(InputError, match=message):
        load(stands, clip={"disturbance": path})


def test_a_missing_raster_is_refused(tmp_path, stands):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.tif"):
        load(stands, clip={"disturbance": tmp_path / "absent.tif"})


def test_clipping_away_a_whole_class_is_refused(tmp_path, stands):
    with pytest.raises(InputError, match="clipping left nothing"):
        load(stands, clip={"roads": write(tmp_path / "roads.gpkg", [strip(100, 200)])})


def assert_clipped_like_one_big_overlay(parcels, roads):
    labelled = parcels.frame.label.notna().to_numpy()
    shapes = parcels.frame.geometry[labelled]
    expected = shapes.difference(roads.to_crs(shapes.crs).buffer(10).union_all())
    assert expected.area.sum() < shapes.area.sum() - 10_000
    assert shapely.area(parcels.training_shapes[labelled]) == pytest.approx(expected.area, abs=5)


def test_ontario_goes_through_rules_and_its_own_roads(real_data, tmp_path):
    """The inventory has no ages, so these are simulated, and so is the virgin forest."""
    stands = gpd.read_file(real_data / "ontario/inventory_polygons.shp")
    stands["age"] = np.random.default_rng(0).integers(0, 200, len(stands))
    stands.to_file(tmp_path / "stands.shp")
    stands[::3].to_file(tmp_path / "virgin.shp")
    rules = {
        "age": "age",
        "virgin_forest": tmp_path / "virgin.shp",
        "exclude": {"column": "polytype", "values": "ucl"},
    }
    roads = real_data / "ontario/access.shp"
    parcels = load(tmp_path / "stands.shp", crs="EPSG:32617", rules=rules, clip={"roads": roads})
    old = (stands.index % 3 == 0) & ~stands.age.between(1, 79) & (stands.POLYTYPE != "UCL")
    assert parcels.audit.label.eq(1).fillna(False).tolist() == old.tolist()
    assert_clipped_like_one_big_overlay(parcels, gpd.read_file(roads))


def test_british_columbia_goes_through_rules_and_simulated_roads(real_data, tmp_path):
    path = real_data / "british_columbia/stands.shp"
    corners = gpd.read_file(path).total_bounds.reshape(2, 2)
    ends = np.random.default_rng(0).uniform(*corners, (6, 4, 2))
    roads = gpd.GeoSeries(shapely.linestrings(ends), crs=3005).to_crs(4326)
    roads.to_file(tmp_path / "roads.gpkg")
    rules, clip = {"age": "age", "old_min_age": 140}, {"roads": tmp_path / "roads.gpkg"}
    assert_clipped_like_one_big_overlay(load(path, crs="EPSG:3005", rules=rules, clip=clip), roads)
