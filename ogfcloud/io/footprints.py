"""Where rasters and items lie, beside a study's grid."""

import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.grid import Grid
from ogfcloud.io.crs import DEGREES, transformer
from ogfcloud.io.warp import Window, spans

EDGE_M = 150
"""How far a search looks beyond the area, for the cells that straddle its edge.

It is not tied to the resolution, because a study's grids over one area share their items.
"""

_FOOTPRINT_MARGIN_M = 5000


def footprint(geobox: GeoBox, grid: Grid) -> shapely.Geometry:
    """The part of a raster near the grid, in degrees. The rest may be beyond the grid's CRS."""
    overlap = near_grid(geobox, grid)
    return reproject(overlap, str(geobox.crs), DEGREES) if overlap.area else shapely.Polygon()


def window_near(geobox: GeoBox, grid: Grid) -> Window:
    """The rows and columns of a raster that hold its `footprint`."""
    columns, rows = ~geobox.transform @ shapely.get_coordinates(near_grid(geobox, grid)).T
    corners = np.array([rows, columns]) if len(rows) else np.zeros((2, 1))
    return spans(corners.min(axis=1).astype(int), np.ceil(corners.max(axis=1)).astype(int))


def area_in_degrees(grid: Grid, margin_m: float = 0) -> shapely.Geometry:
    """The grid's area and a margin around it, in longitude and latitude."""
    area = grid.area.buffer(margin_m) if margin_m else grid.area
    return reproject(area, grid.crs, DEGREES)


def reproject(shape: shapely.Geometry, source: str, target: str) -> shapely.Geometry:
    """Move a shape to another CRS, with points added so that long edges can bend."""
    dense = shape.segmentize(shape.envelope.length / 256)
    return transformer(source, target).transform_shapes(dense)


def meets(item: pystac.Item, area: shapely.Geometry) -> bool:
    """Whether an item touches an area given in degrees. One with no geometry is everywhere."""
    return not item.geometry or area.intersects(shapely.geometry.shape(item.geometry))


def near_grid(geobox: GeoBox, grid: Grid) -> shapely.Geometry:
    """The same part as `footprint`, in the raster's own CRS."""
    near = grid.area.envelope.buffer(_FOOTPRINT_MARGIN_M, join_style="mitre")
    near = reproject(near, grid.crs, str(geobox.crs))
    return geobox.extent.geom.intersection(near) if near.is_valid else shapely.Polygon()
