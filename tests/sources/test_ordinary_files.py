"""The habits of ordinary raster files and catalogues, each with the value that is right."""

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid
from ogfcloud.sources.base import NOTES
from ogfcloud.sources.raster import Raster
from ogfcloud.sources.stac import Stac
from ogfcloud.sources.statistics import Statistics
from ogfcloud.sources.terrain import Terrain
from tests.sources.rasters import catalog, corner, item_of, make_grid, read, write

GRID = make_grid(side_m=200)
NOISE = np.random.default_rng(0).integers(1, 200, (4, 20, 20))


def flat(*values, dtype="float32"):
    return np.array(values, dtype)[:, None, None] * np.ones((20, 20), dtype)


def means(source, grid=GRID, year=None):
    layout, patch = read(source, grid, year)
    return dict(zip(layout.bands, patch.values.mean(axis=(1, 2)).tolist(), strict=True))


@pytest.fixture(params=["raster", "stac"])
def source(request, tmp_path):
    """Makes either source of one file."""

    def make(path, **settings):
        if request.param == "raster":
            return Raster(path=path, **settings)
        return Stac(catalog=catalog(tmp_path, [item_of("a", "2020-06-01", data=path)]), **settings)

    return make


@pytest.mark.parametrize("longitude", [0, -75, 179])
def test_a_world_from_0_to_360_degrees_is_whole(tmp_path, source, longitude):
    east = np.tile(np.cos(np.radians(np.arange(360) + 0.5), dtype="float32"), (180, 1))
    path = write(tmp_path / "a.tif", east, Affine(1, 0, 0, 0, -1, 90), "EPSG:4326")
    area = shapely.Point(0, 0).buffer(2000)
    grid = Grid(f"+proj=laea +lat_0=45 +lon_0={longitude} +datum=WGS84", 500, area)
    np.testing.assert_allclose(
        read(source(path), grid)[1].values, np.cos(np.radians(longitude)), 0, 1e-3
    )


@pytest.mark.parametrize("pattern", ["LC08_L2SP_SR_B{}.TIF", "T35_B0{}_10m.tif", "band_{}.tif"])
def test_a_file_for_each_band_is_a_stack_and_its_tiles_are_a_mosaic(tmp_path, pattern):
    paths = [
        write(tmp_path / f"{east}_{pattern.format(k)}", flat(k)[..., :10], corner(east=east))
        for east in (0, 100)
        for k in (2, 3, 4)
    ]
    assert list(means(Raster(path=paths)).values()) == [2, 3, 4]


def test_a_file_that_would_add_no_pixel_is_refused_and_one_that_fills_a_gap_is_not(tmp_path):
    first, second = (write(tmp_path / f"{name}.tif", flat(k)) for k, name in enumerate("ab", 1))
    for kind in Raster, Statistics:
        with pytest.raises(InputError, match=r"b\.tif would add no pixel"):
            read(kind(path=[first, second]), GRID)
    write(first, np.where(np.arange(20) < 10, flat(1), np.nan))
    assert means(Raster(path=[first, second])) == {"band_1": 1.5}


def test_near_infrared_is_not_taken_for_transparency(tmp_path, source):
    values = read(source(write(tmp_path / "a.tif", NOISE.astype("uint8"))), GRID)[1].values
    np.testing.assert_array_equal(values, NOISE)


def test_several_fill_codes_join_the_files_own(tmp_path, source):
    stored = flat(8, dtype="uint8")
    stored[0, 0, ::2], stored[0, 1, ::2], stored[0, 2, ::2] = 251, 253, 255
    path = write(tmp_path / "a.tif", stored, nodata=255)
    assert list(means(source(path, nodata=[251, 253]), make_grid(20, 200)).values()) == [8]


def test_a_block_of_zeros_in_every_band_needs_the_users_word(tmp_path, source):
    stored = NOISE[:3].astype("uint16")
    stored[:, :8] = 0
    path = write(tmp_path / "a.tif", stored)
    with pytest.raises(InputError, match="nodata: 0"):
        read(source(path), GRID)
    assert read(source(path, nodata=0), GRID)[1].valid().mean() == 0.6
    assert read(source(path, nodata=-9999), GRID)[1].valid().all()
    assert read(source(write(path, stored[0])), GRID)[1].valid().all()  # as the height of a field


def test_declared_classes_are_never_averaged(tmp_path, source):
    path = write(tmp_path / "a.tif", np.where(NOISE[0] < 60, 10, 30).astype("uint8"))
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {10: (0, 99, 0), 30: (99, 99, 0)})
    layout, patch = read(source(path), make_grid(20, 200))
    assert layout.categorical == layout.bands
    assert np.unique(patch.values).tolist() == [10, 30]


def test_the_users_word_beats_the_items_and_the_items_the_files(tmp_path):
    asset = {"href": write(tmp_path / "a.tif", flat(100, dtype="int16"), scale=2)}

    def value(fields, **settings):
        items = [item_of("a", "2020-06-01", data=asset | fields)]
        return means(Stac(catalog=catalog(tmp_path, items), **settings))["data"]

    assert value({}) == 200
    assert value({"bands": [{"raster:scale": 3}]}) == 300
    assert value({"raster:bands": [{"scale": 1, "unit": "foot"}]}) == pytest.approx(30.48)
    assert value({"raster:scale": 3, "unit": "foot"}, scale=4) == 400


def test_a_band_is_found_by_any_name_that_stac_gives_it(tmp_path):
    bands = [{"name": "B08", "eo:common_name": "nir"}, {"name": "B04", "eo:common_name": "red"}]
    asset = {"href": write(tmp_path / "a.tif", flat(8, 4)), "bands": bands}
    items = catalog(tmp_path, [item_of("a", "2020-06-01", image=asset)])
    assert means(Stac(catalog=items, assets=["Red", "b08"])) == {"Red": 4, "b08": 8}


def test_a_period_ends_before_its_last_moment_and_years_are_never_mixed_unasked(tmp_path):
    def yearly(year):
        first, last = (f"{one}-01-01T00:00:00+02:00" for one in (year, year + 1))
        span = {"datetime": None, "start_datetime": first, "end_datetime": last}
        return item_of(f"y{year}", span, data=write(tmp_path / f"{year}.tif", flat(year)))

    source = Stac(catalog=catalog(tmp_path, [yearly(2019), yearly(2020), yearly(2021)]))
    assert means(source, year=2020) == {"data": 2020}
    with pytest.raises(InputError, match="2019, 2020, 2021, which would be mixed"):
        read(source, GRID)


def test_incomplete_and_excluded_scenes_are_left_out_and_named(tmp_path):
    good, bad = (write(tmp_path / f"{value}.tif", flat(value)) for value in (1, 9))
    items = [
        item_of("whole", "2020-06-01", red=good, nir=good),
        item_of("half", "2020-06-02", red=bad),
        item_of("bare", "2020-06-03", preview=bad),
        item_of("lost", "2020-06-04", red=bad, nir=str(tmp_path / "gone.tif")),
    ]
    settings = {"catalog": catalog(tmp_path, items), "assets": ["red", "nir"]}
    with pytest.raises(InputError, match="add lost to `exclude`"):
        read(Stac(**settings), GRID)
    source = Stac(**settings, exclude="lost")
    assert means(source) == {"red": 1, "nir": 1}
    excluded, incomplete = source.search(GRID, None)[0].properties[NOTES]
    assert "lost" in excluded
    assert "half (no nir), bare (no red, nir)" in incomplete


def test_terrain_finds_the_heights_among_named_bands(tmp_path):
    path = write(tmp_path / "a.tif", flat(2, 800), names=["error", "Elevation"])
    assert means(Terrain(path=path))["elevation_m"] == 800
    with pytest.raises(InputError, match="none is named as elevation"):
        read(Terrain(path=write(path, flat(2, 800), names=["rain", "snow"])), GRID)


@pytest.mark.parametrize("field", ["classification:classes", "file:values"])
def test_an_item_can_declare_classes(tmp_path, field):
    asset = {"href": write(tmp_path / "a.tif", flat(10, dtype="uint8")), field: [{"value": 10}]}
    source = Stac(catalog=catalog(tmp_path, [item_of("a", "2020-06-01", cover=asset)]))
    assert read(source, GRID)[0].categorical == ("cover",)
