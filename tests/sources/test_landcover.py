import numpy as np
import pytest
from affine import Affine
from pydantic import ValidationError
from scipy import ndimage
from scipy.stats import entropy

from ogfcloud.errors import InputError
from ogfcloud.io import warp
from ogfcloud.io.rasters import RasterFile
from ogfcloud.sources.landcover import LandCover
from tests.marks import NO_WARNINGS
from tests.sources.rasters import NORTH, WEST, corner, make_grid, read, read_tiles, write

pytestmark = NO_WARNINGS

CODES = np.random.default_rng(0).choice(5, (200, 200), p=[0.1, 0.4, 0.3, 0.1998, 0.0002])
CODES = CODES.astype("uint8")
CODES[50:70, 50:60] = 0
EVERYTHING = {
    "shares": {"forest": "1-2"},
    "diversity": {"trees": [1, 2, 3]},
    "distances": {"built": 4},
    "max_distance_km": 0.35,
    "windows_km": [0.3, 1.1],
}


def by_cell(pixels):
    return pixels.reshape(20, 10, 20, 10).mean(axis=(1, 3))


def bands(source, grid=None):
    layout, patch = read(source, grid or make_grid(100, 2000))
    return dict(zip(layout.bands, patch.values, strict=True))


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "cover.tif", CODES, nodata=0)


def test_shares_and_their_windows_leave_out_missing_pixels(path):
    found = bands(LandCover(path=path, **EVERYTHING))
    mapped = np.where(by_cell(CODES > 0) > 0, by_cell(CODES > 0), np.nan)
    share = by_cell(np.isin(CODES, [1, 2])) / mapped
    np.testing.assert_allclose(found["forest"], share, rtol=1e-6)
    expected = ndimage.generic_filter(share, np.nanmean, 11, mode="constant", cval=np.nan)
    np.testing.assert_allclose(found["forest_1100m"], expected, rtol=1e-6)
    counts = np.bincount(CODES[:10, :10].ravel())[1:4]
    assert found["shannon_trees"][0, 0] == pytest.approx(entropy(counts), rel=1e-6)


def test_a_cell_that_is_not_over_half_mapped_is_missing_and_sways_no_window(tmp_path):
    codes = np.zeros((10, 40), "uint8")
    codes[0, 0] = codes[:5, 10:20] = codes[:6, 20:30] = 1
    codes[:, 30:] = 2
    path = write(tmp_path / "a.tif", codes, nodata=0)
    found = bands(LandCover(path=path, shares={"forest": 1}, windows_km=0.3), make_grid(100, 400))
    np.testing.assert_array_equal(found["forest"][0], [np.nan, np.nan, 1, 0])
    assert found["forest_300m"][0, 2] == 0.5


def test_distances_are_cell_means_of_scipy_s_at_the_source_s_pixels(path):
    expected = by_cell(np.minimum(ndimage.distance_transform_edt(CODES != 4, 10), 350))
    expected[5:7, 5] = np.nan
    found = bands(LandCover(path=path, **EVERYTHING))["dist_built_m"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_feature_thinner_than_a_subcell_is_found(tmp_path):
    codes = np.ones((200, 200), "uint8")
    codes[:, 1] = 4
    source = LandCover(path=write(tmp_path / "a.tif", codes, corner(1)), distances={"road": 4})
    assert bands(source, make_grid(100, 200))["dist_road_m"].tolist() == [[45, 145]] * 2


@pytest.mark.parametrize("crs", ["EPSG:32635", "EPSG:3035"])
def test_values_do_not_depend_on_tiles_or_blocks(path, crs, monkeypatch):
    source = LandCover(path=path, **EVERYTHING)
    whole = read_tiles(source, make_grid(100, 2000, crs))
    monkeypatch.setattr(warp, "BLOCK_BYTES", 300_000)
    np.testing.assert_array_equal(read_tiles(source, make_grid(100, 2000, crs, tile_size=9)), whole)


def test_a_mosaic_or_a_south_up_file_gives_the_same_and_files_outside_count(path, tmp_path):
    west = write(tmp_path / "w.tif", CODES[:, :43], nodata=0)
    east = write(tmp_path / "e.tif", CODES[:, 43:], corner(east=430), nodata=0)
    upward = Affine(10, 0, WEST, 0, 10, NORTH - 2000)
    flipped = write(tmp_path / "f.tif", CODES[::-1], upward, nodata=0)
    whole = read_tiles(LandCover(path=path, **EVERYTHING), make_grid(100, 2000))
    for paths in [west, east], flipped:
        inner = read_tiles(LandCover(path=paths, **EVERYTHING), make_grid(100, 2000, inset_m=500))
        np.testing.assert_array_equal(inner, whole[:, 5:15, 5:15])


def test_loss_and_gain_count_once_where_they_overlap(tmp_path):
    loss, gain = np.zeros((2, 10, 20), "uint8")
    loss[:3], loss[9], gain[2:5] = 17, 23, 1
    paths = write(tmp_path / "loss.tif", loss), write(tmp_path / "gain.tif", gain[:, :10])
    source = LandCover(path=paths[0], merge=paths[1], shares={"changed": "1-20"})
    np.testing.assert_array_equal(bands(source, make_grid(100, 200))["changed"][0], [0.5, np.nan])


def test_each_pixel_is_read_once_for_all_bands_and_windows(path, monkeypatch):
    sizes, real = [], RasterFile.read

    def counted(*arguments):
        sizes.append((values := real(*arguments)).size)
        return values

    monkeypatch.setattr(RasterFile, "read", counted)
    assert len(bands(LandCover(path=path, **EVERYTHING))) == 7
    assert sum(sizes) == CODES.size


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "give `shares`"),
        ({"shares": {"a": "5-2"}}, "not a class code"),
        ({"shares": {"a": 1.5}}, "not a class code"),
        ({"shares": {"a": 1, "a_300m": 2}, "windows_km": 0.3}, "same name"),
        ({"shares": {"a": 1}, "windows_km": 300}, "less than or equal to 50"),
        ({"diversity": {"a": "1-60000"}}, "more than 100 classes"),
        ({"diversity": {"a": 1}, "merge": "b.tif"}, "cannot go with"),
    ],
)
def test_mistaken_keys_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        LandCover(path="a.tif", **keys)


@pytest.mark.parametrize(
    ("values", "windows_km", "resolution_m", "message"),
    [
        (CODES / 3, [], 100, "class codes are whole numbers"),
        (np.stack([CODES] * 2), [], 100, "has 2 bands"),
        (CODES, [0.1], 100, "only one cell"),
        (CODES, [50], 10, "GB a tile"),
    ],
)
def test_unusable_files_and_windows_are_refused(
    tmp_path, values, windows_km, resolution_m, message
):
    path = write(tmp_path / "a.tif", values)
    with pytest.raises(InputError, match=message):
        read(LandCover(path=path, shares={"a": 1}, windows_km=windows_km), make_grid(resolution_m))
