import dask
import geopandas as gpd
import numpy as np
import pytest
import shapely

from ogfcloud import InputError
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.stack import Stack
from ogfcloud.cube.table import PixelIndex
from ogfcloud.engine.store import Store
from ogfcloud.grid import Grid
from ogfcloud.sources.base import Layout, Patch
from tests import tiny


def test_the_cube_is_lazy_and_has_pixel_centres(tmp_path):
    study = tiny.write_study(tmp_path, layers={"xy": {"source": "coordinates"}})
    study.cube(progress=False)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("opening computed something")):
        cube = study.cube(progress=False)
    assert list(cube.data_vars) == ["height", "noise", "xy"]
    assert cube["noise"].dims == ("noise_band", "y", "x")
    assert cube["noise"].odc.geobox.crs == tiny.CRS
    assert cube["x"][0] == tiny.WEST + 1.5 * tiny.STEP
    assert (cube["xy"][0] == cube["x"]).all()
    assert (cube["xy"][1] == cube["y"]).all()


def test_an_area_needs_no_parcels_and_tiles_outside_it_cost_nothing(tmp_path):
    study = tiny.write_study(tmp_path, parcels=None, area="area.gpkg", grid={"tile_size": 16})
    corners = shapely.box([0, 4000], [-800, -3200], [800, 4800], [0, -2400])
    area = gpd.GeoSeries(corners, crs=tiny.CRS).translate(tiny.WEST, tiny.NORTH)
    area.to_file(tmp_path / "area.gpkg")
    height = study.cube(progress=False)["height"]
    assert height.shape == (1, 64, 96)
    assert height.count() == 2 * 16 * 16
    assert tiny.computed(study) == {"cube": 2 * 2}


def test_int8_codes_come_back_decoded_but_only_once_complete(tmp_path):
    store, grid = Store(str(tmp_path)), Grid(tiny.CRS, 10, shapely.box(5e5, 0, 5e5 + 20, 10))
    layout = Layout(("a", "b"), ("count",), tuple(c * abs(c) for c in range(-128, 128)))
    layer = Layer("e", "e", layout)
    patch = Patch(np.int8([[[-3, 1]], [[127, 0]]]), np.float32([[2, np.nan]]), np.ones((1, 1, 2)))
    layer.create(store, grid)
    layer.write(store, grid.window((0, 0)), patch)
    with pytest.raises(InputError, match="partly built"):
        layer.to_xarray(store, grid)
    store.write_json(layer.mark, {})
    array = layer.to_xarray(store, grid)
    np.testing.assert_array_equal(array, [[[-18, np.nan]], [[2 * 127**2, np.nan]]])
    assert array["e_count"].values.tolist() == [[1, 1]]
    rows = Stack([layout], [layer.read(store, grid.window((0, 0)))]).rows(np.array([0]))
    assert rows.tolist() == [[-18, 2 * 127**2]]


def test_samples_stay_in_their_parcels_and_small_parcels_give_everything():
    index, mask = PixelIndex(np.array([2, 5, 9]), None, []), np.array([True, False, True])
    rows, taken = index.sample(mask, 4)
    assert (rows.tolist(), taken.tolist()) == ([0, 1, 7, 8, 9, 10], [2, 4])
    draws = [index.sample(mask, 4, (seed,))[0].tolist() for seed in range(20)]
    assert all(draw[:2] == [0, 1] and len(set(draw)) == 6 for draw in draws)
    assert {row for draw in draws for row in draw[2:]} == set(range(7, 16))
