from datetime import date

import numpy as np
import pytest
import shapely

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid
from ogfcloud.sources.phenology import Phenology
from tests.marks import NO_WARNINGS
from tests.providers.hrvpp import BANDS, write_hrvpp
from tests.providers.sentinel2 import write_year
from tests.sources.optical import BOUNDS, assert_in_place, flat, position_m, small_grid
from tests.sources.rasters import catalog, make_grid, read

pytestmark = NO_WARNINGS

TRUTH = dict(zip(BANDS, [1.5, 290, 0.3, 0.02, 1.6, 0.1, 0.01, 122, 0.4, 180.5], strict=True))


def files(folder, values=None, year=2020, **options):
    write_hrvpp(folder, folder, BOUNDS, year, values or flat(**TRUTH), **options)
    return Phenology(path=folder)


def test_a_folder_gives_the_first_season_of_the_studys_year(tmp_path):
    other = flat(**dict.fromkeys(BANDS, 1))
    files(tmp_path, other, season=2), files(tmp_path, other, year=2021)
    layout, patch = read(files(tmp_path), small_grid(), 2020)
    assert layout.bands == tuple(TRUTH)
    assert "Copernicus Land Monitoring Service" in layout.attribution
    assert np.allclose(patch.values.T, list(TRUTH.values()))


def test_dates_either_side_of_new_year_average_as_days(tmp_path):
    def values(lon, _):
        odd = np.indices(lon.shape).sum(axis=0) % 2
        return TRUTH | {"vpp_sosd": np.where(odd, -10, 20), "vpp_eosd": np.where(odd, 360, 370)}

    layer = files(tmp_path, values)
    assert set(read(layer, small_grid(), 2020)[1].values[7].flat) == {-10, 20}
    coarse = read(layer, small_grid(100), 2020)[1].values
    assert np.allclose(coarse[[7, 1]].T, [5, 365], atol=0.2)


def test_a_second_zone_fills_the_gaps_of_the_first(tmp_path):
    def western(lon, _):
        return {name: np.where(lon < 24, value, np.nan) for name, value in TRUTH.items()}

    layer = files(tmp_path, western, zone=34)
    assert np.isnan(read(layer, small_grid(), 2020)[1].values[:, :, -1]).all()
    assert np.allclose(read(files(tmp_path), small_grid(), 2020)[1].values.T, list(TRUTH.values()))


@pytest.mark.parametrize("cell_m", [10, 50])
def test_pixels_land_in_place(server, tmp_path, cell_m):
    def values(lon, lat):
        x, y = position_m(lon, lat)
        return TRUTH | {"vpp_ampl": x / 2000, "vpp_eosv": y / 2000}

    layer = Phenology(**write_hrvpp(tmp_path, server.url, BOUNDS, 2020, values))
    assert_in_place(layer, small_grid(cell_m), lambda bands: bands[[0, 2]] * 2000)


def test_mistakes_with_files_are_named(tmp_path):
    layer = files(tmp_path, flat(**TRUTH | {"vpp_sosd": -2000}))
    assert (layer.years, layer.catalogued) == ((2017, None), False)
    for grid, year, message in [
        (small_grid(), None, "Add `year`"),
        (small_grid(), 2016, "2017 onward"),
        (small_grid(), 2021, "only files of 2020"),
        (make_grid(), 2020, "outside the study area"),
        (small_grid(), 2020, "SOSD.tif holds 14192"),
    ]:
        with pytest.raises(InputError, match=message):
            read(layer, grid, year)
    next(tmp_path.rglob("*MAXV.tif")).unlink()
    with pytest.raises(InputError, match="T35TLL lacks MAXV"):
        layer.search(small_grid(), 2020)
    with pytest.raises(ValueError, match="either it or `path`"):
        Phenology(path=tmp_path, max_cloud_percent=10)


def derived(folder, year, start_day):
    """NDVI rises from 0.2 to 0.8 over 120 days, a quarter of the way at `start_day`."""

    def values(lon, lat, day):
        since, start = (day - date(year, 1, 1)).days, start_day(lon, lat)
        index = 0.2 + 0.6 * np.clip((since - start + 30) / 120, 0, 1)
        index = index if since < 260 else 0.2
        return {"red": (1 - index) / 2, "nir": (1 + index) / 2}

    return Phenology(catalog=catalog(folder, write_year(folder, folder, BOUNDS, year, values)))


def test_without_files_ten_measures_of_our_own_come_from_sentinel2(tmp_path):
    layout, patch = read(derived(tmp_path, 2023, lambda *_: 99), small_grid(), 2023)
    assert len(set(layout.bands) - set(BANDS)) == 10
    found = dict(zip(layout.bands, patch.values[:, 0, 0], strict=True))
    expected = {"ndvi_start_day": 99, "ndvi_amplitude": 0.6, "ndvi_rise_per_day": 0.005}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_a_southern_calendar_year_is_refused(tmp_path):
    grid = Grid("EPSG:32755", 10, shapely.box(450_000, 5_300_000, 450_100, 5_300_100))
    with pytest.raises(InputError, match="2019-07-01"):
        Phenology(catalog=catalog(tmp_path, [])).search(grid, 2020)
