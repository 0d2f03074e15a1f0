import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from rio_cogeo import cog_validate

from ogfcloud.grid import Grid
from ogfcloud.io.cog import write_cog

WEST, SOUTH = 4_000_000, 3_000_000


def patches(*corners_m, side_m):
    boxes = [(WEST + x, SOUTH + y, WEST + x + side_m, SOUTH + y + side_m) for x, y in corners_m]
    return shapely.union_all([shapely.box(*box) for box in boxes])


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
@pytest.mark.parametrize("apart_m", [0, 9_010])
def test_a_raster_is_the_one_that_gdals_own_driver_writes(tmp_path, dtype, apart_m):
    grid = Grid("EPSG:3035", 10, patches((0, 0), (apart_m, apart_m / 4), side_m=3000), 200)
    rows, columns = np.indices(grid.geobox.shape)
    values, whole = (rows // 40 + columns // 30).astype("float32"), np.full(rows.shape, np.nan)
    values[::7, ::5] = np.nan
    tiles = [(tile, values[grid.window(tile)]) for tile in grid.tiles]
    for tile, own in tiles:
        whole[grid.window(tile)] = own
    ours, theirs = tmp_path / "ours.tif", tmp_path / "theirs.tif"
    write_cog(ours, grid, tiles, dtype=dtype, description="Höhe", tags={"BY": "© <Ann>"})

    assert list(tmp_path.iterdir()) == [ours]
    assert cog_validate(ours, strict=True, quiet=True) == (True, [], [])
    with rasterio.open(ours) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.descriptions, raster.tags()["BY"]) == (("Höhe",), "© <Ann>")
        assert (raster.crs.to_epsg(), raster.transform) == (3035, grid.geobox.transform)
        np.testing.assert_array_equal(
            raster.read(1, masked=True).astype(float).filled(np.nan), whole
        )
        assert raster.overviews(1) == [2, 4][: 2 * bool(apart_m)]
    if apart_m:
        with rasterio.open(ours, overview_level=0) as raster:
            found = raster.read(1)
        how = "average" if dtype == "float32" else "mode"
        rasterio.shutil.copy(ours, theirs, driver="GTiff")
        with rasterio.open(theirs, "r+") as raster:
            raster.build_overviews([2], rasterio.enums.Resampling[how])
        with rasterio.open(theirs, overview_level=0) as raster:
            np.testing.assert_allclose(found, raster.read(1), atol=1e-3)


def test_ground_between_two_patches_takes_no_room(tmp_path):
    grid = Grid("EPSG:3035", 10, patches((0, 0), (350_000, 350_000), side_m=1000))
    tiles = [(tile, np.ones(grid.tile_geobox(tile).shape.yx)) for tile in grid.tiles]
    write_cog(file := tmp_path / "far.tif", grid, tiles, dtype="float32", description="", tags={})
    assert file.stat().st_size < 200_000
    with rasterio.open(file) as raster:
        glance = raster.read(1, out_shape=(275, 275), masked=True)
    assert (glance[0, -1], glance[-1, 0], glance.mask[137, 137]) == (1, 1, True)
