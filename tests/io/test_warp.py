import numpy as np
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.enums import Resampling
from rasterio.warp import reproject

from ogfcloud.features import resample
from ogfcloud.io import warp as warping
from ogfcloud.io.positions import Lattice, locate
from ogfcloud.io.warp import Image, warp
from tests.sources.rasters import CRS, NORTH, WEST, centres, corner, make_grid

SOURCES = {
    "shifted": GeoBox((150, 150), corner(10, -303, -297), CRS),
    "south-up": GeoBox((150, 150), Affine(10, 0, WEST - 300, 0, 10, NORTH - 1200), CRS),
    "rotated": GeoBox((200, 200), corner(10, -300, -700) @ Affine.rotation(15), CRS),
    "degrees": GeoBox((400, 400), Affine(1 / 9000, 0, 24.42, 0, -1 / 11000, 45.59), "EPSG:4326"),
}


def image(values, geobox, method):
    values = values.astype("float32")
    return Image(geobox, len(values), lambda rows, columns: values[:, rows, columns], method)


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize(
    ("method", "cell_m", "error_m"),
    [("nearest", 10, 7.2), ("bilinear", 4, 0.02), ("average", 50, 0.3)],
)
def test_a_raster_of_its_own_coordinates_lands_in_place(name, method, cell_m, error_m):
    source, window = SOURCES[name], make_grid(cell_m, crs="EPSG:3035").geobox
    expected = centres(window.transform, window.shape)
    origin = expected[:, :1, :1]
    values = centres(source.transform, source.shape, str(source.crs), "EPSG:3035") - origin
    assert np.abs(warp(image(values, source, method), window) + origin - expected).max() < error_m


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("method", ["nearest", "bilinear", "surface", "average", "mode"])
def test_neither_the_window_nor_streaming_changes_a_value(name, method, monkeypatch):
    rng = np.random.default_rng(0)
    values = rng.choice([1, 2, 5, 9, np.nan], (2, *SOURCES[name].shape))
    noise, grid = image(values, SOURCES[name], method), make_grid(17, 1400, "EPSG:3035").geobox
    whole = warp(noise, grid)
    for top, left in rng.integers(0, 60, (4, 2)).tolist():
        window = np.s_[top : top + 23, left : left + 9]
        np.testing.assert_array_equal(warp(noise, grid[window]), whole[:, *window])
    monkeypatch.setattr(warping, "BLOCK_BYTES", 50_000)
    np.testing.assert_array_equal(warp(noise, grid), whole)


@pytest.mark.parametrize(("method", "cell_m"), [("nearest", 10), ("bilinear", 5), ("average", 25)])
def test_values_equal_gdals_within_one_crs(method, cell_m):
    source, window = SOURCES["shifted"], make_grid(cell_m).geobox
    values = np.random.default_rng(0).random((1, *source.shape), "float32")
    values[values < 0.1] = np.nan
    expected = np.empty((1, *window.shape), "float32")
    options = {"src_crs": CRS, "dst_crs": CRS, "src_nodata": np.nan, "dst_nodata": np.nan}
    options |= {"src_transform": source.transform, "dst_transform": window.transform}
    reproject(values, expected, resampling=Resampling[method], **options)
    np.testing.assert_allclose(warp(image(values, source, method), window), expected, atol=2e-4)


def test_an_aligned_window_never_shares_memory_with_its_image():
    values, geobox = np.ones((1, 150, 150), "float32"), SOURCES["shifted"]
    out = warp(Image(geobox, 1, lambda *window: values[:, *window]), geobox[3:9, :])
    np.testing.assert_array_equal(out, values[:, 3:9], strict=True)
    assert not np.shares_memory(out, values)


def test_a_fine_source_is_read_in_bounded_blocks():
    sizes = []

    def read(rows, columns):
        block = np.ones((8, rows.stop - rows.start, columns.stop - columns.start), "float32")
        sizes.append(block.nbytes)
        return block

    fine = Image(GeoBox((2000, 2000), corner(1), CRS), 8, read, "average")
    assert (warp(fine, make_grid(100, 2000).geobox) == 1).all()
    assert max(sizes) <= warping.BLOCK_BYTES < sum(sizes)


@pytest.mark.parametrize("cell_m", [10, 100])
def test_positions_are_within_two_centimetres_in_the_far_north(cell_m):
    window = GeoBox((120, 120), Affine(cell_m, 0, 4_900_000, 0, -cell_m, 5_250_000), "EPSG:3035")
    rows, columns = locate(Lattice("EPSG:4326", Affine.scale(1e-5)), window).centres
    back = centres(window.transform, window.shape, "EPSG:3035", "EPSG:4326")
    east_m = (columns * 1e-5 - back[0]) * 111_320 * np.cos(np.radians(back[1]))
    assert np.hypot(east_m, (rows * 1e-5 - back[1]) * 111_320).max() < 0.02


@pytest.mark.parametrize("bands", [1, 4, 7, 9])
def test_nearest_copies_every_band_and_leaves_ground_outside_alone(bands):
    rng = np.random.default_rng(0)
    block, centres = rng.random((bands, 6, 5), "float32"), rng.uniform(0, 8, (2, 4, 9))
    found = np.full((bands, 4, 9), -1, "float32")
    resample.nearest(block, 1, 2, centres, found)
    padded = np.pad(block, [(0, 0), (1, 1), (2, 1)], constant_values=-1)
    np.testing.assert_array_equal(found, padded[:, *centres.astype(int)])
