import numpy as np
import pytest

from ogfcloud.sources.statistics import Statistics
from tests.marks import NO_WARNINGS
from tests.sources.rasters import corner, make_grid, read, read_tiles, write

pytestmark = NO_WARNINGS

RNG = np.random.default_rng(0)
TYPES = RNG.integers(1, 4, (50, 50), "uint8")
FINE_TYPES = TYPES.repeat(2, axis=0).repeat(2, axis=1)
HEIGHTS = (2000 + 5.0 * FINE_TYPES + RNG.normal(size=(100, 100))).astype("float32")
HEIGHTS[:10, :10] = HEIGHTS[40:43, 40:50] = np.nan


@pytest.fixture
def source(tmp_path):
    types = {"path": write(tmp_path / "types.tif", TYPES, corner(20)), "codes": [1, 2]}
    path = write(tmp_path / "height.tif", HEIGHTS)
    return Statistics(path=path, windows_km=0.3, relative_to=types | {"window_km": 0.5})


def test_cells_and_windows_have_the_statistics_of_their_pixels(source):
    layout, patch = read(source, make_grid(100, 1000))
    found, pixels = dict(zip(layout.bands, patch.values, strict=True)), HEIGHTS.astype(float)
    assert found["mean"][4, 4] == pytest.approx(np.nanmean(pixels[40:50, 40:50]))
    assert found["variance"][4, 4] == pytest.approx(np.nanvar(pixels[40:50, 40:50]))
    assert found["variance_300m"][7, 7] == pytest.approx(pixels[60:90, 60:90].var())
    assert np.isnan(patch.values[:3, 0, 0]).all()


def test_an_unmarked_fill_value_is_missing(tmp_path):
    filled = write(tmp_path / "filled.tif", np.nan_to_num(HEIGHTS, nan=-9999))
    clean = write(tmp_path / "clean.tif", HEIGHTS)
    patches = [read(Statistics(path=path), make_grid(100, 1000))[1] for path in (filled, clean)]
    np.testing.assert_array_equal(patches[0].values, patches[1].values)


def test_relative_height_is_each_pixel_s_less_the_local_mean_of_its_type(source):
    cell, around, pixels = np.s_[40:50, 40:50], np.s_[20:70, 20:70], HEIGHTS.astype(float)
    excess = [
        pixels[cell][FINE_TYPES[cell] == code]
        - np.nanmean(pixels[around][FINE_TYPES[around] == code])
        for code in (1, 2)
    ]
    layout, patch = read(source, make_grid(100, 1000))
    found = patch.values[layout.bands.index("relative"), 4, 4]
    assert found == pytest.approx(np.nanmean(np.concatenate(excess)))


@pytest.mark.parametrize("crs", ["EPSG:32635", "EPSG:3035"])
def test_values_do_not_depend_on_the_tile_size(source, crs):
    whole, tiled = (read_tiles(source, make_grid(100, 1000, crs, tile_size=n)) for n in (99, 5))
    used = ~np.isnan(tiled).all(axis=0)
    assert used.sum() >= 100
    np.testing.assert_array_equal(tiled[:, used], whole[:, used])


def test_a_window_of_local_differences_is_as_wide_as_both(source):
    assert (source.widest_window_km, source.reach_m) == (0.8, 400)
    assert [name for name, km in source.bands.items() if not km] == ["mean", "variance", "relative"]


def test_a_coarse_raster_is_repeated_in_its_cells(tmp_path):
    path = write(tmp_path / "lights.tif", np.float32([[3, 7]]), corner(1000))
    values = read(Statistics(path=path), make_grid(100, 2000))[1].values
    np.testing.assert_allclose(values[:, 0], [[3] * 10 + [7] * 10, [0] * 20], atol=1e-12)
    assert np.isnan(values[:, 10:]).all()
