"""A small area across 24 E and 45 N, where UTM zones and WorldCover's tiles both meet."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyproj
import shapely

from ogfcloud.grid import Grid
from ogfcloud.io.footprints import reproject
from tests.sources.rasters import centres, frozen

BOUNDS = (23.992, 44.994, 24.008, 45.006)
X0, Y0 = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform(24, 45)


def june(day):
    return date(2020, 6, day)


def flat(**bands):
    return lambda *_: bands


def small_grid(resolution_m=10):
    return Grid("EPSG:3035", resolution_m, shapely.box(X0 - 200, Y0 - 200, X0 + 200, Y0 + 200))


def grid_inside(item):
    """A grid within a recorded item's footprint."""
    crs = f"EPSG:{item['properties']['proj:epsg']}"
    spot = shapely.geometry.shape(item["geometry"]).representative_point().buffer(0.001)
    return Grid(crs, 10, reproject(spot, "EPSG:4326", crs))


def position_m(lon, lat):
    """Metres east and north on the grid, from a point 1 km south-west of its middle."""
    x, y = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform(lon, lat)
    return x - X0 + 1000, y - Y0 + 1000


def assert_in_place(source, grid, to_metres, tolerance_m=1):
    """A layer that holds `position_m` gives each cell's own, in whichever window it is read."""
    items, layout = frozen(source, grid, 2020)
    whole = source.read(items, layout, grid.geobox).values
    x, y = centres(grid.geobox.transform, grid.geobox.shape, grid.crs, grid.crs)
    np.testing.assert_allclose(to_metres(whole), [x - X0 + 1000, y - Y0 + 1000], atol=tolerance_m)
    tiled = replace(grid, tile_size=grid.geobox.width // 2 + 1)
    for tile in tiled.tiles:
        part = source.read(items, layout, tiled.tile_geobox(tile)).values
        np.testing.assert_array_equal(part, whole[:, *tiled.window(tile)])
