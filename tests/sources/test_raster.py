import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.shutil import copy

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid
from ogfcloud.io.assets import EXTRA_FILES
from ogfcloud.sources import SOURCES
from ogfcloud.sources.coordinates import Coordinates
from ogfcloud.sources.raster import Raster
from tests.marks import NO_WARNINGS
from tests.sources.rasters import CRS, centres, corner, make_grid, read, read_tiles, write

pytestmark = NO_WARNINGS

NOISE = np.random.default_rng(0).random((40, 40), "float32")


def test_each_source_is_registered_under_its_own_name():
    assert all(kind.model_fields["source"].default == name for name, kind in SOURCES.items())


def test_coordinates_are_pixel_centres():
    grid = make_grid(tile_size=16)
    np.testing.assert_array_equal(read_tiles(Coordinates(), grid), centres(corner(), (40, 40)))


def test_real_values_are_unchanged_on_an_aligned_grid(real_data):
    with rasterio.open(real_data / "norway/H_dm.tif") as file:
        grid = Grid("EPSG:25832", 16, shapely.box(*file.bounds))
        np.testing.assert_array_equal(read_tiles(Raster(path=file.name), grid), file.read())


def test_no_class_is_invented_and_uncovered_ground_is_missing(tmp_path):
    path = write(tmp_path / "a.tif", np.where(NOISE > 0.5, 10, 80).astype("uint8"))
    values = read(Raster(path=path), make_grid(crs="EPSG:3035"))[1].values
    np.testing.assert_array_equal(np.unique(values), [10, 80, np.nan])


@pytest.mark.parametrize(("categorical", "expected"), [(False, 27.5), (True, 10)])
def test_a_coarser_grid_takes_the_mean_or_the_commonest_class(tmp_path, categorical, expected):
    path = write(tmp_path / "a.tif", np.tile(np.array([[10, 10], [10, 80]], "uint8"), (20, 20)))
    assert (
        read(Raster(path=path, categorical=categorical), make_grid(20))[1].values == expected
    ).all()


def test_nodata_scale_and_offset_come_from_the_file_or_the_settings(tmp_path):
    stored = np.tile(np.array([0, 7, 100, -1], "int16"), (40, 10))
    path = write(tmp_path / "a.tif", stored, nodata=-1, scale=0.5, offset=3)
    own = read(Raster(path=path), make_grid())[1].values
    given = read(Raster(path=path, nodata=7, scale=2, offset=0), make_grid())[1].values
    np.testing.assert_array_equal(own[0, 0, :4], [3, 6.5, 53, np.nan])
    np.testing.assert_array_equal(given[0, 0, :4], [0, np.nan, 200, np.nan])


def test_an_unmarked_fill_value_is_not_averaged_in(tmp_path):
    path = write(tmp_path / "a.tif", np.tile(np.array([-9999, 30], "int16"), (40, 20)))
    assert (read(Raster(path=path), make_grid(20))[1].values == 30).all()
    assert (read(Raster(path=path, nodata=30), make_grid(20))[1].values == -9999).all()


def test_a_mask_band_is_honoured(tmp_path):
    path = write(tmp_path / "a.tif", NOISE)
    with rasterio.open(path, "r+") as file:
        file.write_mask(NOISE > 0.5)
    np.testing.assert_array_equal(read(Raster(path=path), make_grid())[1].valid(), NOISE > 0.5)


def test_bands_are_named_uniquely_and_chosen_by_name_or_number(tmp_path):
    path = write(tmp_path / "a.tif", np.stack([NOISE, NOISE + 1, NOISE + 2]), names=["h", "h", ""])
    assert read(Raster(path=path), make_grid())[0].bands == ("h", "h_2", "band_3")
    layout, patch = read(Raster(path=path, bands=[3, "h", "3"]), make_grid())
    assert layout.bands == ("band_3", "h")
    np.testing.assert_array_equal(patch.values, [NOISE + 2, NOISE])
    with pytest.raises(InputError, match="Did you mean 'h_2'"):
        read(Raster(path=path, bands="h2"), make_grid())


@pytest.mark.parametrize("cell_m", [7, 30])
@pytest.mark.parametrize("piece", [20, 5])
def test_a_mosaic_equals_the_file_that_it_was_cut_from(tmp_path, cell_m, piece):
    paths = [
        write(tmp_path / f"{i}_{j}.tif", NOISE[i:, j:][:piece, :piece], corner(10, j * 10, i * 10))
        for i in range(0, 40, piece)
        for j in range(0, 40, piece)
    ]
    grid = make_grid(cell_m, crs="EPSG:3035", tile_size=25)
    whole = read_tiles(Raster(path=write(tmp_path / "whole.tif", NOISE)), grid)
    np.testing.assert_array_equal(read_tiles(Raster(path=paths[::-1]), grid), whole)


def test_the_first_valid_value_wins_and_bands_match_by_name(tmp_path):
    holed = np.where(NOISE > 0.5, NOISE, np.nan)
    first = write(tmp_path / "a.tif", np.stack([holed, holed]), names=["a", "b"])
    second = write(tmp_path / "b.tif", np.stack([NOISE * 0 + 2, NOISE * 0 + 1]), names=["b", "a"])
    values = read(Raster(path=[first, second]), make_grid())[1].values
    np.testing.assert_array_equal(values, [np.nan_to_num(holed, nan=k) for k in (1, 2)])


def test_a_worldwide_raster_is_read(tmp_path):
    path = write(
        tmp_path / "a.tif", np.ones((18, 36)), Affine(10, 0, -180, 0, -10, 90), "EPSG:4326"
    )
    assert (read_tiles(Raster(path=path), make_grid()) == 1).all()


def test_a_vrt_lists_its_members(tmp_path):
    path = write(tmp_path / "a.tif", NOISE)
    copy(path, tmp_path / "b.vrt", driver="VRT")
    [item] = Raster(path=tmp_path / "b.vrt").search(make_grid(), None)
    assert item.assets["data"].extra_fields[EXTRA_FILES] == [path]


@pytest.mark.parametrize(
    ("crs", "transform", "keep", "message"),
    [
        (None, corner(), 1, "no CRS"),
        (CRS, corner(east=3000), 1, "study area"),
        (CRS, corner(), 0.9, "truncated"),
        (CRS, corner(), 0, "Cannot read"),
    ],
)
def test_a_bad_file_is_named_before_any_pixel_is_read(tmp_path, crs, transform, keep, message):
    path = tmp_path / "bad.tif"
    write(path, NOISE, transform, crs)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    with pytest.raises(InputError, match=message) as caught:
        Raster(path=path).search(make_grid(), None)
    assert "bad.tif" in str(caught.value)


def test_a_remote_file_keeps_its_sidecar_mask(server, tmp_path):
    path = write(tmp_path / "a.tif", NOISE)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(NOISE > 0.5)
    patch = read(Raster(path=f"{server.url}/a.tif"), make_grid())[1]
    np.testing.assert_array_equal(patch.valid(), NOISE > 0.5)
