import json
from collections import Counter

import numpy as np
import pystac
import pytest
import rasterio
import shapely

from ogfcloud.errors import InputError, ReadError
from ogfcloud.grid import Grid
from ogfcloud.io.stac import declared_band, find_band
from ogfcloud.sources import composite
from ogfcloud.sources.stac import Stac
from tests.marks import NO_WARNINGS
from tests.sources.rasters import catalog, corner, frozen, make_grid, read, scene

pytestmark = NO_WARNINGS

CLOUD = {"asset": "cloud", "keep": [0]}


def flat(value, dtype="uint16"):
    return np.full((40, 40), value, dtype)


def daily(folder, values):
    return [
        scene(folder, f"s{day}", f"2020-06-{day:02}T09:00:00Z", {"red": flat(value)})
        for day, value in enumerate(values, start=1)
    ]


def test_slovenias_two_cloudy_scenes_are_masked_out(real_data):
    folder = real_data / "slovenia"
    grid = Grid("EPSG:32633", 10, shapely.box(465_180, 5_079_950, 465_480, 5_080_250))
    source = Stac(catalog=folder / "catalog.json", assets="nir", mask=CLOUD, resampling="nearest")
    layout, patch = read(source, grid)
    clear = []
    for day in ("07-11", "08-30", "09-09"):
        with rasterio.open(next(folder.glob(f"*/*{day}/nir.tif"))) as file:
            clear.append(file.read(1)[:30, :30] / 10_000)
    np.testing.assert_allclose(patch.values[0], np.median(clear, axis=0), rtol=1e-6)
    assert (patch.quality == 3).all()
    assert layout.attribution == "sentinel-2-l1c-slovenia (licence: other)."


def test_each_item_is_decoded_by_its_own_metadata_in_either_stac_form(tmp_path):
    forms = [
        (2000, {"raster:bands": [{"scale": 1e-4}]}),
        (3000, {"raster:scale": 1e-4, "raster:offset": -0.1}),
        (30, {"bands": [{"raster:scale": 0.01, "raster:offset": -0.1}]}),
        (9, {"raster:bands": [{"nodata": 9}]}),
    ]
    for stored, fields in forms:
        item = scene(tmp_path, "s", "2020-06-01T09:00:00Z", {"red": flat(stored)}, {"red": fields})
        values = read(Stac(catalog=catalog(tmp_path, [item])), make_grid())[1].values
        np.testing.assert_allclose(values, np.nan if stored == 9 else 0.2, rtol=1e-6)
    overridden = Stac(catalog=catalog(tmp_path, [item]), nodata=0, scale=2)
    assert (read(overridden, make_grid())[1].values == 18).all()


def test_recorded_items_give_their_bands_by_common_name(real_data):
    def first(name):
        found = json.loads((real_data / "stac" / name).read_text())
        return pystac.Item.from_dict(found.get("features", [found])[0])

    assert find_band(first("pc_s2_l2a_pb0212.json"), "red") == ("B04", 1)
    band = declared_band(first("earthsearch_s2_c1_l2a_pb0511.json"), "red")
    assert (band.nodata, band.scale, band.offset) == (0, 1e-4, -0.1)


def test_twins_count_once_and_fill_each_others_gaps(tmp_path):
    half = flat(100)
    half[:, 20:] = 0
    twins = [
        scene(tmp_path, "a", "2020-07-01T23:59:00Z", {"red": half}, nodata=0),
        scene(tmp_path, "b", "2020-07-02T00:01:00Z", {"red": flat(200)}),
    ]
    patch = read(Stac(catalog=catalog(tmp_path, daily(tmp_path, [10]) + twins)), make_grid())[1]
    assert patch.values[0, 0, [0, -1]].tolist() == [55, 105]
    assert (patch.quality == 2).all()


@pytest.mark.parametrize("mask_m", [5, 10, 20])
@pytest.mark.parametrize("cell_m", [7, 100])
def test_no_cloud_leaks_through_resampling(tmp_path, mask_m, cell_m):
    cloud = np.random.default_rng(0).random((20, 20)) < 0.3
    red = np.where(cloud, 9, 1).repeat(2, 0).repeat(2, 1).astype("float32")
    mask = cloud.repeat(20 // mask_m, 0).repeat(20 // mask_m, 1).astype("uint8")
    arrays, transforms = {"red": red, "cloud": mask}, {"cloud": corner(mask_m)}
    item = scene(tmp_path, "s", "2020-06-01T09:00:00Z", arrays, transforms=transforms, nodata=0)
    patch = read(Stac(catalog=catalog(tmp_path, [item]), mask=CLOUD), make_grid(cell_m))[1]
    assert set(patch.values[0, patch.valid()]) == {1}


def test_strips_give_the_same_composite(tmp_path, monkeypatch):
    stack = np.random.default_rng(0).random((5, 2, 40, 40), "float32")
    items = [
        scene(tmp_path, f"s{k}", f"2020-06-0{k + 1}T09:00:00Z", {"both": values})
        for k, values in enumerate(stack)
    ]
    monkeypatch.setattr(composite, "STACK_BYTES", stack.nbytes // 3)
    layout, patch = read(Stac(catalog=catalog(tmp_path, items)), make_grid())
    assert layout.bands == ("both_1", "both_2")
    np.testing.assert_array_equal(patch.values, np.median(stack, axis=0))


def test_int8_is_kept_at_its_own_resolution_and_averaged_on_a_coarser_grid(tmp_path):
    codes = np.random.default_rng(0).integers(-127, 128, (3, 40, 40), "int8")
    codes[:, 0, 0] = -128
    fields = {"data": {"raster:scale": 0.5, "nodata": -128}}
    items = [
        scene(tmp_path, name, "2020-01-01T00:00:00Z", {"data": part}, fields, {"data": where})
        for name, part, where in [
            ("a", codes[:, :20], None),
            ("b", codes[:, 20:], corner(south=200)),
        ]
    ]
    source = Stac(catalog=catalog(tmp_path, items), space="v1")
    expected = np.where(codes == -128, np.nan, codes / 2)
    layout, patch = read(source, make_grid())
    assert (patch.values.dtype, layout.space, layout.quality) == (np.int8, "v1", ())
    decoded = np.array(layout.codebook)[patch.values.astype(int) + 128] * patch.scale
    np.testing.assert_array_equal(decoded, expected)
    layout, patch = read(source, make_grid(100))
    assert layout.codebook is None
    means = np.nanmean(expected.reshape(3, 4, 10, 4, 10), axis=(2, 4))
    np.testing.assert_allclose(patch.values, means, atol=1e-5)


def test_an_api_is_paged_retried_and_checked(server, tmp_path):
    items = daily(tmp_path, [1, 2, 3, 4, 5])
    far = {"red": corner(east=9000)}
    strays = [
        scene(tmp_path, "late", "2021-01-01T09:00:00Z", {"red": flat(9)}),
        scene(tmp_path, "far", "2020-08-01T09:00:00Z", {"red": flat(9)}, transforms=far),
        scene(tmp_path, "other", "2020-08-01T09:00:00Z", {"red": flat(9)}, collection="other"),
    ]
    about = {"id": "scenes", "license": "CC-BY-4.0", "providers": [{"name": "An agency"}]}
    server.publish([*items, items[0], *strays], collections=[about])
    server.fail("search", 503, times=2, after=1)
    source = Stac(catalog=server.api, collection="scenes")
    found, layout = frozen(source, make_grid(), 2020)
    assert [item.id for item in found] == [item["id"] for item in items]
    assert layout.attribution == "scenes by An agency (licence: CC-BY-4.0)."
    server.reset()
    assert (source.read(found, layout, make_grid().geobox).values == 3).all()
    opened = Counter(request["path"] for request in server.requests() if request["method"] == "GET")
    assert list(opened.values()) == [2] * 5, "one to see that it has no tiles, and one by GDAL"
    server.fail("s2_red", 404)
    with pytest.raises(ReadError, match="s2_red"):
        source.read(found, layout, make_grid().geobox)
    server.fail("search", 500)
    with pytest.raises(ReadError, match="HTTP 500"):
        source.search(make_grid(), 2020)


def test_a_remote_static_catalogue_is_read(server, tmp_path):
    catalog(tmp_path, daily(tmp_path, [1, 2, 9]))
    source = Stac(catalog=f"{server.url}/items.json", end="2020-06-02")
    assert (read(source, make_grid())[1].values == 1.5).all()


@pytest.mark.parametrize(
    ("settings", "year", "message"),
    [
        ({"assets": "rde"}, None, "Did you mean 'red'"),
        ({"assets": ["red", "nir"]}, None, "Item s1 .* no asset 'nir'"),
        ({"mask": CLOUD}, None, "no asset 'cloud'"),
        ({"collection": "scene"}, None, "Did you mean 'scenes'"),
        ({}, 2019, "has items there on 2020-06-01"),
    ],
)
def test_a_mistake_is_named(tmp_path, settings, year, message):
    with pytest.raises(InputError, match=message):
        Stac(catalog=catalog(tmp_path, daily(tmp_path, [1])), **settings).search(make_grid(), year)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"type": "Feature"}', "<html>"])
def test_a_file_that_is_not_stac_is_named(tmp_path, text):
    (tmp_path / "odd.json").write_text(text)
    with pytest.raises(InputError, match=r"odd\.json"):
        Stac(catalog=tmp_path / "odd.json").search(make_grid(), None)


def test_an_unreadable_date_is_named(tmp_path):
    item = scene(tmp_path, "s", "1 June", {"red": flat(1)})
    with pytest.raises(InputError, match="not valid STAC"):
        Stac(catalog=catalog(tmp_path, [item])).search(make_grid(), None)
