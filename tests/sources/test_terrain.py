import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

from ogfcloud.features.terrain import heat_load_index
from ogfcloud.grid import Grid
from ogfcloud.sources.terrain import Terrain
from tests.sources.rasters import (
    NORTH,
    WEST,
    catalog,
    centres,
    corner,
    make_grid,
    read,
    read_tiles,
    scene,
    write,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore::PendingDeprecationWarning")

HILLS = (1000 + 20 * np.random.default_rng(0).random((40, 40))).astype("float32")


def test_aspect_is_from_true_north_on_a_geographic_dem(tmp_path):
    transform = Affine(1 / 3600, 0, 24.42, 0, -1 / 3600, 45.59)
    latitude = centres(transform, (200, 200))[1]
    facing_south = 1000 + (latitude - 45.57) * 111_143 * np.tan(np.radians(20))
    path = write(tmp_path / "dem.tif", facing_south, transform, "EPSG:4326")
    _, slope, heat = read(Terrain(path=path), make_grid(crs="EPSG:3035"))[1].values
    np.testing.assert_allclose(slope, 20, atol=0.1)
    np.testing.assert_allclose(heat, heat_load_index(20, 180, 45.57), atol=0.002)


@pytest.mark.parametrize("crs", ["EPSG:32635", "EPSG:3035"])
@pytest.mark.parametrize("cell_m", [10, 100])
def test_tiles_files_and_orientation_leave_no_trace(tmp_path, crs, cell_m):
    whole = Terrain(path=write(tmp_path / "whole.tif", HILLS, corner(30)))
    expected = read(whole, make_grid(cell_m, 1200, crs))[1].values
    halves = [
        write(tmp_path / "west.tif", HILLS[:, :21], corner(30)),
        write(tmp_path / "east.tif", HILLS[:, 20:], corner(30, east=600)),
    ]
    flipped = write(tmp_path / "up.tif", HILLS[::-1], Affine(30, 0, WEST, 0, 30, NORTH - 1200))
    grid = make_grid(cell_m, 1200, crs, tile_size=470 // cell_m)
    tiled = read_tiles(whole, grid)
    covered = np.isfinite(tiled)
    np.testing.assert_array_equal(tiled[covered], expected[covered])
    np.testing.assert_array_equal(read_tiles(Terrain(path=halves), grid), tiled)
    np.testing.assert_allclose(read_tiles(Terrain(path=flipped), grid), tiled, atol=0.01)


@pytest.mark.parametrize("crs", ["EPSG:32635", "EPSG:3035"])
def test_a_plane_keeps_its_slope_to_the_edge_and_beside_an_undeclared_void(tmp_path, crs):
    plane = np.indices((40, 40))[1] * 3.0
    plane[20, 20] = -9999
    path = write(tmp_path / "dem.tif", plane, corner(30))
    slope = read(Terrain(path=path), make_grid(10, 1200, crs))[1].values[1]
    np.testing.assert_allclose(slope[np.isfinite(slope)], 5.71, atol=0.05)
    assert np.isfinite(slope).sum() == pytest.approx(120**2, rel=0.01)


def test_a_real_dem_that_just_covers_the_area_loses_no_pixel(real_data):
    with rasterio.open(real_data / "slovenia/dem.tif") as file:
        grid = Grid("EPSG:32633", 10, shapely.box(*file.bounds).buffer(-5))
        assert read(Terrain(path=file.name), grid)[1].valid().all()


def test_a_catalogue_is_not_filtered_by_date(tmp_path):
    item = scene(tmp_path, "dem", "2021-04-22T00:00:00Z", {"data": HILLS})
    patch = read(Terrain(catalog=catalog(tmp_path, [item])), make_grid(), year=2020)[1]
    np.testing.assert_array_equal(patch.values[0], HILLS)


def test_one_origin_is_needed():
    with pytest.raises(ValueError, match="either `path` or `catalog`"):
        Terrain()
