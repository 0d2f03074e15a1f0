from dataclasses import dataclass

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from rio_cogeo import cog_validate

from ogfcloud.core.rasters import GeoTiff, Mosaic, write_rasters
from ogfcloud.engine.records import put
from ogfcloud.grid import Grid

WEST, SOUTH = 4_000_000, 3_000_000


@dataclass
class Plane:
    values: np.ndarray


def patches(*corners_m, side_m):
    boxes = [(WEST + x, SOUTH + y, WEST + x + side_m, SOUTH + y + side_m) for x, y in corners_m]
    return shapely.union_all([shapely.box(*box) for box in boxes])


def write(runner, file, grid, values_of, dtype, description="", **tags):
    tiles = {tile: put(runner.store, Plane(values_of(tile))) for tile in grid.tiles}
    file.parent.mkdir()
    write_rasters(runner, {file: GeoTiff(Mosaic(grid, tiles, "values"), dtype, description, tags)})
    return file


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
@pytest.mark.parametrize("corners_m", [[], [(19_000, 1800), (38_600, 200)]], ids=["one", "apart"])
def test_a_raster_is_the_one_that_gdals_own_driver_writes(runner, tmp_path, dtype, corners_m):
    grid = Grid("EPSG:3035", 10, patches((0, 0), *corners_m, side_m=3000), 200)
    rows, columns = np.indices(grid.geobox.shape)
    values, whole = (
        (rows // 5 % 9 + columns // 3 % 200).astype("float32"),
        np.full(rows.shape, np.nan),
    )
    values[::7, ::5] = np.nan
    for tile in grid.tiles:
        whole[grid.window(tile)] = values[grid.window(tile)]
    ours = tmp_path / "draft" / "ours.tif"
    write(runner, ours, grid, lambda tile: values[grid.window(tile)], dtype, "Höhe", BY="© <Ann>")

    assert list(ours.parent.iterdir()) == [ours]
    assert cog_validate(ours, strict=True, quiet=True) == (True, [], [])
    with rasterio.open(ours) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.descriptions, raster.tags()["BY"]) == (("Höhe",), "© <Ann>")
        assert (raster.crs.to_epsg(), raster.transform) == (3035, grid.geobox.transform)
        np.testing.assert_array_equal(
            raster.read(1, masked=True).astype(float).filled(np.nan), whole
        )
        factors = raster.overviews(1)
    assert factors == [2, 4, 8, 16][: 2 * len(corners_m)]
    how = rasterio.enums.Resampling["average" if dtype == "float32" else "mode"]
    for level in range(len(factors)):  # workers make the first two, and the driver the others
        with rasterio.open(ours, **{"overview_level": level - 1} if level else {}) as finer:
            rasterio.shutil.copy(finer, theirs := tmp_path / "theirs.tif", driver="GTiff")
            gaps = finer.read_masks(1) == 0
        with rasterio.open(theirs, "r+") as raster:
            raster.build_overviews([2], how)
        with (
            rasterio.open(ours, overview_level=level) as found,
            rasterio.open(theirs, overview_level=0) as expected,
        ):
            values = found.read(1, masked=True)
            np.testing.assert_allclose(values[~values.mask], expected.read(1)[~values.mask], 1e-6)
        # GDAL is no reference for the gaps: it fills those of an int32 raster with 0.
        assert np.array_equal(values.mask, gaps.reshape(len(values), 2, -1, 2).all(axis=(1, 3)))


def test_ground_between_two_patches_takes_no_room(runner, tmp_path):
    grid = Grid("EPSG:3035", 10, patches((0, 0), (350_000, 350_000), side_m=1000))
    file = tmp_path / "draft" / "far.tif"
    write(runner, file, grid, lambda tile: np.ones(grid.tile_geobox(tile).shape.yx), "float32")
    assert file.stat().st_size < 200_000
    with rasterio.open(file) as raster:
        glance = raster.read(1, out_shape=(275, 275), masked=True)
    assert (glance[0, -1], glance[-1, 0], glance.mask[137, 137]) == (1, 1, True)
