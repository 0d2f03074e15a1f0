import geopandas as gpd
import numpy as np
import pytest

from ogfcloud import InputError
from ogfcloud.config.study import parse_config
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.cube.items import TileItems
from ogfcloud.sources.raster import Raster
from tests.sources.rasters import CRS, corner, make_grid, read_tiles, write

FOREST = (np.random.default_rng(0).random((40, 40)) < 0.3).astype("uint8")
SHARES = FOREST.reshape(8, 5, 8, 5).mean(axis=(1, 3))


def read_shares(path, grid=None, **options):
    return read_tiles(Raster(path=path, **options), grid or make_grid(50, tile_size=3), "forest")[0]


def found(folder, layer, **blocks):
    grid = make_grid(50)
    gpd.GeoSeries([grid.area], crs=CRS).to_file(folder / "area.gpkg")
    settings = {"output": "out", "grid": {"crs": CRS, "resolution_m": 50}, "area": "area.gpkg"}
    config = parse_config(settings | {"layers": {"mask": layer}} | blocks, folder, origin="study")
    items = ParcelInputs(config).items("mask", grid)
    return TileItems(items.source, items.layout, items.items, "").read(grid.geobox).values


@pytest.mark.parametrize("options", [{}, {"categorical": True}, {"resampling": "average"}])
@pytest.mark.parametrize(("other", "nodata"), [(0, None), (0, 0), (255, 255)])
def test_the_share_is_the_same_however_other_ground_is_stored(tmp_path, other, nodata, options):
    path = write(tmp_path / "a.tif", np.where(FOREST, FOREST, other), nodata=nodata)
    np.testing.assert_allclose(read_shares(path, **options), SHARES, rtol=1e-6)


def test_a_mosaic_in_another_crs_gives_the_mean_of_the_plain_mask(tmp_path):
    west = write(tmp_path / "w.tif", FOREST[:, :25], nodata=0)
    east = write(tmp_path / "e.tif", FOREST[:, 18:], corner(east=180), nodata=0)
    grid = make_grid(50, crs="EPSG:3035", inset_m=80, tile_size=3)
    plain = read_tiles(Raster(path=write(tmp_path / "a.tif", FOREST)), grid)[0]
    np.testing.assert_allclose(read_shares([west, east], grid), plain, atol=1e-5)


def test_ground_beyond_the_file_is_not_forest_and_an_empty_cell_is_missing(tmp_path):
    shares = read_shares(write(tmp_path / "a.tif", np.ones((40, 6), "uint8")))
    np.testing.assert_allclose(shares[0, :3], [1, 0.2, np.nan])


def test_only_the_forest_layer_counts_nodata_as_zero(tmp_path):
    layer = {"source": "raster", "path": write(tmp_path / "a.tif", FOREST, nodata=0)}
    np.testing.assert_allclose(found(tmp_path, layer, aoa={"forest": "mask"})[0], SHARES, rtol=1e-6)
    assert (found(tmp_path, layer) == 1).all()


def test_only_the_named_band_of_presences_counts_nodata_as_zero(tmp_path):
    bands = np.stack([20 * FOREST, FOREST])
    path = write(tmp_path / "a.tif", bands, names=["height", "trees"], nodata=0)
    presences = {"path": "sites.gpkg", "forest": "mask:trees"}
    height, trees = found(tmp_path, {"source": "raster", "path": path}, presences=presences)
    np.testing.assert_allclose(trees, SHARES, rtol=1e-6)
    assert (height == 20).all()


def test_a_mean_of_valid_pixels_is_refused_as_the_forest_share(tmp_path):
    with pytest.raises(InputError, match="would overstate a forest share"):
        found(tmp_path, {"source": "statistics", "path": "a.tif"}, aoa={"forest": "mask"})
