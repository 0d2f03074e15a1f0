import dask
import geopandas as gpd
import numpy as np
import pytest
import shapely

from ogfcloud.cube.table import PixelIndex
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


def test_samples_stay_in_their_parcels_and_small_parcels_give_everything():
    index, mask = PixelIndex(np.array([2, 5, 9]), None, []), np.array([True, False, True])
    rows, taken = index.sample(mask, 4)
    assert (rows.tolist(), taken.tolist()) == ([0, 1, 7, 8, 9, 10], [2, 4])
    draws = [index.sample(mask, 4, (seed,))[0].tolist() for seed in range(20)]
    assert all(draw[:2] == [0, 1] and len(set(draw)) == 6 for draw in draws)
    assert {row for draw in draws for row in draw[2:]} == set(range(7, 16))
