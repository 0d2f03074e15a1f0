"""The habits of ordinary raster files and catalogues, each with the value that is right."""

import numpy as np
import pytest
import rasterio
import shapely
import xarray as xr
from affine import Affine

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid
from ogfcloud.sources.base import NOTES
from ogfcloud.sources.raster import Raster
from ogfcloud.sources.stac import Stac
from ogfcloud.sources.statistics import Statistics
from ogfcloud.sources.terrain import Terrain
from tests.sources.rasters import CRS, NORTH, WEST, catalog, corner, item_of, make_grid, read, write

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


@pytest.mark.parametrize("band", [0, 1])
@pytest.mark.parametrize(
    ("tags", "dtype", "value"),
    [
        ({"valid_range": "0, 100"}, "uint8", 10),
        ({"flag_values": "250 252", "scale_factor": "2"}, "uint8", 20),
        ({"valid_max": "100", "scale_factor": "0.5"}, "int16", 5),
        ({"missing_value": "{250,252}", "units": "US ft"}, "uint8", 3.048),
        ({"_FillValue": "250", "valid_min": "200", "scale_factor": "0.5"}, "float32", 131),
    ],
)
def test_tags_in_the_words_of_netcdf_are_heeded(tmp_path, source, band, tags, dtype, value):
    stored = flat(10, dtype=dtype)
    stored[0, ::2], stored[0, 1::2, ::2] = 250, 252
    path = write(tmp_path / "a.tif", stored)
    with rasterio.open(path, "r+") as file:
        file.update_tags(band, **tags)
    layout, patch = read(source(path), make_grid(20, 200))
    np.testing.assert_allclose(patch.values, value, 1e-4)
    assert not layout.categorical


def test_classic_netcdf_has_unsigned_bytes_and_a_valid_range(tmp_path):
    stored = flat(200, dtype="uint8")[0]
    stored[::2], stored[1::2, ::2] = 255, 251
    limits = np.array([0, 250], "uint8").view("int8")
    said = {"_Unsigned": "true", "valid_range": limits, "crs": CRS}
    steps = np.arange(5.0, 200, 10)
    place = {"y": NORTH - steps, "x": WEST + steps}
    cover = xr.DataArray(stored.view("int8"), place, name="cover", attrs=said)
    cover.to_netcdf(path := tmp_path / "a.nc", engine="scipy")
    assert means(Raster(path=path), make_grid(20, 200)) == {"cover": 200}


def write_vrt(path, *bands):
    """Each band is its type, and the name, first row and height of each of its members."""
    text = "".join(
        f"<VRTRasterBand dataType='{kind}'>"
        + "".join(
            f"<SimpleSource><SourceFilename relativeToVRT='1'>{name}</SourceFilename>"
            f"<SrcRect xOff='0' yOff='0' xSize='20' ySize='{rows}'/>"
            f"<DstRect xOff='0' yOff='{top}' xSize='20' ySize='{rows}'/></SimpleSource>"
            for name, top, rows in members
        )
        + "</VRTRasterBand>"
        for kind, *members in bands
    )
    place = f"<SRS>{CRS}</SRS><GeoTransform>{WEST},10,0,{NORTH},0,-10</GeoTransform>"
    path.write_text(f"<VRTDataset rasterXSize='20' rasterYSize='20'>{place}{text}</VRTDataset>")
    return path


def test_the_gaps_between_the_members_of_a_vrt_are_missing_and_their_zeros_are_not(tmp_path):
    write(tmp_path / "a.tif", flat(0))
    path = write_vrt(tmp_path / "a.vrt", ("Float32", ("a.tif", 0, 5), ("a.tif", 12, 8)))
    valid = read(Raster(path=path), make_grid(side_m=200, inset_m=20))[1].valid()
    assert np.flatnonzero(~valid[:, 0]).tolist() == list(range(3, 10))


def test_a_vrt_may_stack_bands_of_several_types(tmp_path):
    write(tmp_path / "a.tif", flat(3, dtype="uint8"))
    write(tmp_path / "b.tif", flat(0.5))
    path = write_vrt(tmp_path / "a.vrt", ("Byte", ("a.tif", 0, 20)), ("Float32", ("b.tif", 0, 20)))
    assert list(means(Raster(path=path)).values()) == [3, 0.5]


def test_tiles_that_share_an_id_are_all_read_and_a_scene_without_files_stops_none(tmp_path):
    halves = [
        write(tmp_path / f"{k}.tif", flat(k)[..., :10], corner(east=100 * k - 100)) for k in (1, 2)
    ]
    items = [item_of("map", "2020-06-01", data=half) for half in halves]
    items += [item_of("blank", "2020-06-02", data={}), item_of("bare", "2020-06-03")]
    del items[-1]["assets"]
    assert means(Stac(catalog=catalog(tmp_path, items))) == {"data": 1.5}
