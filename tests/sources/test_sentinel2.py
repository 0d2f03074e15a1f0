import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from ogfcloud.errors import InputError, ReadError
from ogfcloud.io.bands import Band
from ogfcloud.sources import composite
from ogfcloud.sources.base import NOTES
from ogfcloud.sources.sentinel2 import Sentinel2
from tests.marks import NO_WARNINGS
from tests.providers.sentinel2 import write_scene, write_year
from tests.sources.optical import (
    BOUNDS,
    assert_in_place,
    flat,
    grid_inside,
    june,
    position_m,
    small_grid,
)
from tests.sources.rasters import catalog, frozen, read

pytestmark = NO_WARNINGS

FOREST = flat(red=0.03, nir=0.3)
DOUBTFUL = {"layout": "legacy", "baseline": "04.00", "flag": False}


@pytest.fixture
def scene(tmp_path):
    def write(day, values=FOREST, bounds=BOUNDS, **options):
        return write_scene(tmp_path, tmp_path, bounds, june(day), values, **options)

    return write


@pytest.fixture
def source(tmp_path):
    def make(items, bands=("red", "nir"), **settings):
        return Sentinel2(catalog=catalog(tmp_path, items), bands=bands, **settings)

    return make


def west_only(**bands):
    return lambda lon, *_: {key: np.where(lon < 24, value, np.nan) for key, value in bands.items()}


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "c1"},
        {"layout": "pc", "baseline": "02.12"},
        {"layout": "pc", "baseline": "05.10"},
        {"layout": "legacy", "baseline": "02.13"},
        {"layout": "legacy", "baseline": "05.00"},
    ],
)
def test_each_layout_gives_true_reflectance_and_no_value_for_a_stored_zero(scene, source, options):
    layout, patch = read(
        source([scene(1, west_only(red=0.03, nir=0.3), **options)]), small_grid(), 2020
    )
    assert layout.bands == ("red", "nir", "ndvi_p10", "ndvi_p50", "ndvi_p90")
    assert "Copernicus Sentinel data 2020" in layout.attribution
    assert 0.4 < patch.valid().mean() < 0.6
    assert np.allclose(patch.values[:, patch.valid()].T, [0.03, 0.3, *[9 / 11] * 3])


def test_baselines_are_decoded_apart_within_one_composite(scene, source):
    items = [scene(1, layout="pc", baseline="02.12"), scene(2, layout="pc", baseline="05.00")]
    assert np.allclose(read(source(items), small_grid(), 2020)[1].values[0], 0.03)


@pytest.mark.parametrize("holds_offset", [True, False])
def test_a_scene_of_unknown_offset_is_never_used(scene, source, holds_offset):
    doubtful = scene(2, holds_offset=holds_offset, **DOUBTFUL)
    layer = source([scene(1, layout="legacy"), doubtful])
    patch = read(layer, small_grid(), 2020)[1]
    assert np.allclose(patch.values[0], 0.03)
    assert (patch.quality == 1).all()
    assert doubtful["id"] in layer.search(small_grid(), 2020)[0].properties[NOTES][0]
    with pytest.raises(InputError, match="sentinel-2-c1-l2a"):
        source([doubtful]).search(small_grid(), 2020)


def test_a_scene_that_would_lose_its_offset_twice_is_left_out_and_named(scene, source):
    wrong = scene(2, holds_offset=False)
    patch = read(source([scene(1), wrong]), small_grid(), 2020)[1]
    assert np.allclose(patch.values[1], 0.3)
    assert (patch.quality == 1).all()
    assert [name for _, name in patch.faults] == [wrong["id"]]


@pytest.mark.parametrize(("red", "flagged"), [(-0.005, False), (-0.03, True)])
def test_many_negative_values_are_flagged_but_noise_is_not(scene, source, red, flagged):
    patch = read(source([scene(1, flat(red=red))], "red"), small_grid(), 2020)[1]
    assert np.allclose(patch.values, red)
    assert bool(patch.faults) == flagged


@pytest.mark.parametrize(
    ("name", "collection", "offset"),
    [
        ("earthsearch_s2_c1_l2a_pb0511", None, -0.1),
        ("earthsearch_s2_l2a_pb0001", None, 0),
        ("earthsearch_s2_l2a_pb0213_no_offset", None, 0),
        ("earthsearch_s2_l2a_pb0400_flag_true", None, 0),
        ("earthsearch_s2_l2a_pb0400_flag_false", None, None),
        ("earthsearch_s2_l2a_pb0511_offset_applied", None, 0),
        ("earthsearch_search_page1_mixed_pb0511", "sentinel-2-c1-l2a", -0.1),
        ("earthsearch_search_page1_mixed_pb0511", "sentinel-2-l2a", 0),
        ("pc_s2_l2a_pb0212", None, 0),
        ("pc_s2_l2a_items", None, -0.1),
    ],
)
def test_recorded_items_get_the_right_decoding(real_data, name, collection, offset):
    path = real_data / "stac" / f"{name}.json"
    found = json.loads(path.read_text())
    found = found if isinstance(found, list) else found.get("features", [found])
    source = Sentinel2(catalog=path, collection=collection)
    for recorded in (one for one in found if collection in (None, one["collection"])):
        query = grid_inside(recorded), int(recorded["properties"]["datetime"][:4])
        if offset is None:
            with pytest.raises(InputError, match="offset"):
                source.search(*query)
            continue
        [item] = [item for item in source.search(*query) if item.id == recorded["id"]]
        assert list(item.assets) == [*source.bands, "scl"]
        assert "B08" in item.assets["nir"].href
        assert all(asset.href.endswith(".tif") for asset in item.assets.values())
        assert {source.decoding(item, key, 1) for key in source.bands} == {Band(1, 0, 1e-4, offset)}
        assert item.geometry == recorded["geometry"]


def test_medians_and_ndvi_quantiles_use_clear_dates_only(scene, source):
    clear = [
        scene(k, flat(red=0.1, nir=nir, swir16=nir)) for k, nir in [(1, 0.1), (2, 0.3), (3, 0.9)]
    ]
    masked = [
        scene(10 + k, flat(red=1, nir=1, swir16=1, scl=k)) for k in (1, 2, 3, 7, 8, 9, 10, 11)
    ]
    layout, patch = read(source(clear + masked, ["B8", "swir16", "B04"]), small_grid(), 2020)
    assert layout.bands[:3] == ("nir", "swir16", "red")
    assert np.allclose(patch.values.T, [0.3, 0.3, 0.1, 0.1, 0.5, 0.74], atol=1e-6)
    assert layout.quality == ("clear_count",)
    assert (patch.quality == 3).all()


def test_a_reprocessed_scene_replaces_its_older_version(scene, source):
    old = scene(1, flat(red=0.05), layout="legacy", baseline="02.14")
    new = scene(1, layout="legacy", sequence=1)
    found = source([old, new], "red").search(small_grid(), 2020)
    assert [item.id for item in found] == [new["id"]]


@pytest.mark.parametrize("second", [{"sensed": "092050", "baseline": "02.14"}, {}, {"zone": 34}])
def test_pieces_and_twins_of_one_day_make_one_observation(scene, source, second):
    first = scene(1, west_only(red=0.03), layout="legacy", sequence=1)
    items = [first, scene(1, flat(red=0.05), layout="legacy", **second)]
    patch = read(source(items, "red"), small_grid(), 2020)[1]
    np.testing.assert_allclose(patch.values[0, 20, [0, -1]], [0.03, 0.05], rtol=1e-6)
    assert (patch.quality == 1).all()


@pytest.mark.parametrize(("cell_m", "zone"), [(10, 34), (10, 35), (7, 35), (50, 34)])
def test_pixels_land_in_place(scene, source, cell_m, zone):
    def values(lon, lat, _):
        x, y = position_m(lon, lat)
        return {"red": x / 2000, "swir16": y / 2000}

    layer = source([scene(1, values, zone=zone)], ["red", "swir16"])
    assert_in_place(layer, small_grid(cell_m), lambda values: values * 2000, 2)


def test_a_search_pages_and_filters_for_itself_and_ignores_revised_metadata(server, tmp_path):
    items = write_year(tmp_path, server.url, BOUNDS, 2020, FOREST, every_days=90)
    items[1]["properties"]["eo:cloud_cover"] = 57
    source = Sentinel2(catalog=server.api, bands="red", max_cloud_percent=40)
    server.publish(items)
    server.fail("search", 500, times=1, after=1)
    first = [item.to_dict() for item in source.search(small_grid(), 2020)]
    assert len(first) == 3
    bodies = [request["body"] for request in server.requests() if request["method"] == "POST"]
    assert all(body["limit"] <= 100 and "filter" not in body for body in bodies)
    assert not any(".tif" in request["path"] for request in server.requests())
    items[0]["properties"]["updated"] = "2026-01-01T00:00:00Z"
    server.publish(items[::-1])
    assert [item.to_dict() for item in source.search(small_grid(), 2020)] == first


def test_a_file_is_fetched_once_without_keys_and_a_failure_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{server.url}/own-store")
    server.publish(write_year(tmp_path, server.url, BOUNDS, 2020, FOREST, every_days=180))
    source = Sentinel2(catalog=server.api, bands=["red", "nir"])
    items, layout = frozen(source, small_grid(), 2020)
    server.reset()
    source.read(items, layout, small_grid().geobox)
    assert not any(request["signed"] for request in server.requests())
    server.reset()
    source.read(items, layout, small_grid().geobox)
    # Once GDAL has seen such tags, a file costs a request for its header and one for its block.
    assert list(Counter(one["path"] for one in server.requests()).values()) == [2] * 6
    for failure in (404, 429, "cut"):
        server.reset()
        server.fail("20200708.*B08", failure)
        with pytest.raises(ReadError, match=r"20200708.*B08"):
            source.read(items, layout, small_grid().geobox)


def test_the_bands_of_an_overcast_scene_are_not_opened(server, tmp_path):
    server.publish(
        write_year(tmp_path, server.url, BOUNDS, 2020, flat(red=1, scl=9), every_days=200)
    )
    patch = read(Sentinel2(catalog=server.api, bands="red"), small_grid(), 2020)[1]
    assert not patch.valid().any()
    assert not any("B04" in request["path"] for request in server.requests())


def test_memory_is_bounded_by_the_strip_and_not_by_the_dates(scene, source, monkeypatch):
    layer, grid = source([scene(day) for day in range(1, 21)]), small_grid(1)
    items, layout = frozen(layer, grid, 2020)
    whole_bytes = 20 * 2 * 4 * grid.geobox.width * grid.geobox.height
    monkeypatch.setattr(composite, "STACK_BYTES", whole_bytes // 6)
    layer.read(items, layout, grid.geobox)  # compiles
    tracemalloc.start()
    layer.read(items, layout, grid.geobox)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole_bytes


def test_months_without_a_scene_are_named(scene, source):
    [item] = source([scene(1)]).search(small_grid(), 2020)
    assert "2020-05, 2020-07" in item.properties[NOTES][0]
    [item] = source([scene(1)]).ongoing().search(small_grid(), 2020)
    assert NOTES not in item.properties


def test_a_year_is_needed_unless_both_dates_are_given(scene, source):
    layer = source([scene(1)])
    assert layer.years == (2015, None)
    for year, message in [(None, "Add `year`"), (2012, "2015 onward, not 2012")]:
        with pytest.raises(InputError, match=message):
            layer.search(small_grid(), year)
    fixed = source([scene(1)], start=june(1), end=june(2))
    assert (fixed.years, len(fixed.search(small_grid(), None))) == (None, 1)


def test_a_misspelt_band_is_named(source):
    with pytest.raises(ValueError, match="Did you mean 'nir'"):
        source([], "nri")
