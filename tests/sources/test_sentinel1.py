import json

import numpy as np
import pytest

from ogfcloud.errors import InputError
from ogfcloud.io.bands import Band
from ogfcloud.sources.sentinel1 import Sentinel1
from tests.marks import NO_WARNINGS
from tests.providers.planetary_computer import write_rtc, write_rtc_year
from tests.sources.optical import (
    BOUNDS,
    assert_in_place,
    flat,
    grid_inside,
    june,
    position_m,
    small_grid,
)
from tests.sources.rasters import catalog, read

pytestmark = NO_WARNINGS


def source(folder, scenes, **settings):
    items = [
        write_rtc(folder, folder, BOUNDS, june(day), values, **options)
        for day, values, options in scenes
    ]
    return Sentinel1(catalog=catalog(folder, items), **settings)


def test_medians_are_in_decibels_and_leave_out_impossible_power(tmp_path):
    powers = [(1, 0.1), (0.1, 0.001), (0.01, 0.01), (0, 0), (-1, -1), (np.nan, np.nan)]
    scenes = [(day, flat(vv=vv, vh=vh), {}) for day, (vv, vh) in enumerate(powers, start=1)]
    layout, patch = read(source(tmp_path, scenes), small_grid(), 2020)
    assert layout.bands == ("vv", "vh", "vh_vv_ratio")
    assert "CC-BY-4.0" in layout.attribution
    assert np.allclose(patch.values.T, [-10, -20, -10])
    assert (patch.quality == 3).all()


def test_slices_of_a_pass_count_once_and_two_passes_of_a_day_twice(tmp_path):
    scenes = [
        (1, flat(vv=1, vh=1), {}),
        (1, flat(vv=1, vh=1), {"number": 1}),
        (1, flat(vv=0.01, vh=1), {"orbit": "ascending"}),
        (2, flat(hh=1, hv=1), {}),
    ]
    patch = read(source(tmp_path, scenes), small_grid(), 2020)[1]
    assert np.allclose(patch.values[0], -10)
    assert (patch.quality == 2).all()
    patch = read(source(tmp_path, scenes, orbit="ascending"), small_grid(), 2020)[1]
    assert np.allclose(patch.values[0], -20)


def test_a_coarse_cell_averages_power_and_not_decibels(tmp_path):
    def speckle(lon, *_):
        return {"vv": np.where(np.indices(lon.shape).sum(axis=0) % 2, 1.99, 0.01), "vh": 1}

    patch = read(source(tmp_path, [(1, speckle, {})]), small_grid(100), 2020)[1]
    assert np.allclose(patch.values[0], 0, atol=0.1)


@pytest.mark.parametrize("cell_m", [10, 50])
def test_pixels_land_in_place(tmp_path, cell_m):
    def values(lon, lat, _):
        return dict(zip(("vv", "vh"), position_m(lon, lat), strict=True))

    items = write_rtc_year(tmp_path, tmp_path, BOUNDS, 2020, values, every_days=200)
    layer = Sentinel1(catalog=catalog(tmp_path, items))
    assert_in_place(layer, small_grid(cell_m), lambda decibels: 10 ** (decibels[:2] / 10))


def test_recorded_items_get_the_right_decoding(real_data):
    path = real_data / "stac" / "pc_s1_rtc_items.json"
    layer = Sentinel1(catalog=path)
    for recorded in json.loads(path.read_text()):
        [item] = [i for i in layer.search(grid_inside(recorded), 2024) if i.id == recorded["id"]]
        assert [layer.decoding(item, key, 1) for key in item.assets] == [Band(1, -32768)] * 2


def test_uncalibrated_scenes_are_refused(tmp_path):
    item = write_rtc(tmp_path, tmp_path, BOUNDS, june(1), flat(vv=1, vh=1))
    layer = Sentinel1(catalog=catalog(tmp_path, [item | {"collection": "sentinel-1-grd"}]))
    with pytest.raises(InputError, match="uncalibrated"):
        layer.search(small_grid(), 2020)
