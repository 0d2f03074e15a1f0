import json
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

from ogfcloud.features.terrain import heat_load_index
from ogfcloud.grid import Grid
from ogfcloud.io.bands import Band
from ogfcloud.io.footprints import reproject
from ogfcloud.io.stac import declared_band
from ogfcloud.sources import terrain
from ogfcloud.sources.terrain import Terrain
from tests.marks import NO_WARNINGS
from tests.providers.dem import write_copernicus, write_fabdem
from tests.sources.optical import grid_inside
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

pytestmark = NO_WARNINGS

CORNER = (23.98, 44.985, 24.02, 45.015)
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


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("earthsearch_search_cop_dem_glo30", "s3.eu-central-1.amazonaws.com/copernicus-dem-30m/"),
        ("pc_cop_dem_glo30_items", "elevationeuwest.blob.core.windows.net/"),
    ],
)
def test_recorded_tiles_are_metres_at_a_public_address(real_data, monkeypatch, name, host):
    path = real_data / "stac" / f"{name}.json"
    found = json.loads(path.read_text())
    recorded = (found if isinstance(found, list) else found["features"])[0]
    lon, lat = shapely.geometry.shape(recorded["geometry"]).centroid.coords[0]
    recorded["properties"]["proj:epsg"] = (32600 if lat > 0 else 32700) + int(lon + 186) // 6
    grid = grid_inside(recorded)
    file = SimpleNamespace(geobox=grid.geobox, descriptions={})  # the real one is out of reach
    monkeypatch.setattr(terrain, "inspect", lambda assets, *_, **__: [file] * len(assets))
    [item] = [one for one in Terrain(catalog=path).search(grid, 2020) if one.id == recorded["id"]]
    assert item.assets["data"].href.startswith(f"https://{host}")
    assert declared_band(item, "data") in (Band(), Band(unit="meter"))
    assert all(key.startswith("ogfcloud:") for key in item.properties.keys() - {"datetime"})


def test_two_origins_are_refused():
    with pytest.raises(ValueError, match="either `path` or `catalog`"):
        Terrain(path="dem.tif", catalog="items.json")


def eastward_ramp(lon, lat):
    return 1000 + (lon - 24) * 78_850 * np.tan(np.radians(10))


def check_ramp(source):
    """The elevation, which tells the position, is right within 1 m across four tiles' corner."""
    area = reproject(shapely.box(23.995, 44.996, 24.005, 45.004), "EPSG:4326", "EPSG:3035")
    grid = Grid("EPSG:3035", 10, area)
    layout, patch = read(source, grid, year=2020)
    place = centres(grid.geobox.transform, grid.geobox.shape, grid.crs, "EPSG:4326")
    np.testing.assert_allclose(patch.values[0], eastward_ramp(*place), atol=0.17)
    np.testing.assert_allclose(patch.values[1], 10, atol=0.05)
    return layout.attribution


def test_copernicus_tiles_are_read_without_the_users_keys(tmp_path, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    items, settings = write_copernicus(tmp_path, server.url, CORNER, 2020, eastward_ramp)
    server.publish(items)
    assert "DLR" in check_ramp(Terrain(**settings, catalog=server.api))
    assert not any(request["signed"] for request in server.requests())


def test_catalogue_tiles_are_signed_when_they_are_read(tmp_path, server, monkeypatch):
    monkeypatch.setattr(terrain, "sign_planetary_computer", lambda href: f"{href}?sig=1")
    items, settings = write_copernicus(tmp_path, server.url, CORNER, 2020, eastward_ramp)
    check_ramp(Terrain(**settings, catalog=catalog(tmp_path, items)))
    assert {request["query"] for request in server.requests()} == {"sig=1"}


@pytest.mark.parametrize("remote", [False, True])
def test_fabdem_is_read_inside_its_zip_and_flagged(tmp_path, server, remote):
    settings = write_fabdem(tmp_path, server.url if remote else tmp_path, CORNER, 0, eastward_ramp)
    with ZipFile(next(tmp_path.glob("*.zip")), "a") as archive:
        archive.writestr("N49E029_FABDEM_V1-2.tif", "far away, so never opened")
    assert "non-commercial" in check_ramp(Terrain(**settings, attribution="Ours."))
