"""The pixel grid of a study: one north-up lattice in metres, cut into fixed tiles."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import ArrayLike
from odc.geo.geobox import GeoBox
from rasterio.features import geometry_mask

from ogfcloud.errors import InputError

Tile = tuple[int, int]
"""A tile's row and column among the tiles of its grid."""

MAX_DISTORTION = 0.02
MAX_CELLS = 10**11  # twenty times the Carpathians' bounding box at 10 m

GAP_M = 20_000
"""Ground this wide with nothing to map in it parts a default area."""
_MARGIN_M = 1000

RASTERISING = threading.Lock()  # rasterio swaps the process's warning filters while it works


@dataclass(frozen=True)
class Grid:
    """The cells that cover an area, with edges at multiples of the resolution from `origin_m`.

    >>> grid = Grid("EPSG:3035", 10, shapely.box(4321003, 3210001, 4321048, 3210020))
    >>> tuple(grid.geobox.shape), grid.tiles
    ((2, 5), [(0, 0)])
    """

    crs: str
    resolution_m: float
    area: shapely.Geometry
    """The ground of interest, in the grid's CRS."""
    tile_size: int = 512
    origin_m: tuple[float, float] = (0.0, 0.0)
    """The easting and northing of a corner of any cell."""

    def __post_init__(self) -> None:
        _check_distortion(self.crs, self.area)
        height, width = self.geobox.shape
        if height * width > MAX_CELLS:
            raise InputError(
                f"The grid would be {width:,} by {height:,} cells; the limit is {MAX_CELLS:,} in "
                "all. Raise grid.resolution_m, or look for a shape far from the others."
            )

    @cached_property
    def geobox(self) -> GeoBox:
        """Shape, transform and CRS of the whole grid."""
        step, (x, y) = self.resolution_m, self.origin_m
        edges = np.subtract(self.area.bounds, (x, y, x, y)).tolist()
        # Rounding keeps an edge that is on the lattice, up to float noise, from adding a cell.
        west, south, east, north = (round(edge / step, 6) for edge in edges)
        left, top = math.floor(west), math.ceil(north)
        shape = max(top - math.floor(south), 1), max(math.ceil(east) - left, 1)
        return GeoBox(shape, Affine(step, 0, x + left * step, 0, -step, y + top * step), self.crs)

    @cached_property
    def tiles(self) -> list[Tile]:
        """The tiles that overlap the area, row by row."""
        rows, columns = np.indices([-(-side // self.tile_size) for side in self.geobox.shape])
        span = self.tile_size * self.resolution_m
        west = self.geobox.transform.c + columns * span
        north = self.geobox.transform.f - rows * span
        boxes = shapely.box(west, north - span, west + span, north)
        shapely.prepare(self.area)
        overlap = shapely.intersects(self.area, boxes) & ~shapely.touches(self.area, boxes)
        return list(zip(rows[overlap].tolist(), columns[overlap].tolist(), strict=True))

    def origin_of(self, pixels: GeoBox) -> tuple[float, float] | None:
        """The `origin_m` at which cells would be a raster's pixels. None if they cannot be."""
        a, b, west, d, e, north = pixels.transform[:6]
        sizes = np.abs([a, b, d, e]) / self.resolution_m
        if pixels.crs != self.geobox.crs or not np.allclose(sizes, [1, 0, 0, 1], 0, 1e-9):
            return None
        x, y = (round(edge % self.resolution_m, 4) % self.resolution_m for edge in (west, north))
        return x, y

    @property
    def cell_ha(self) -> float:
        """The area of one cell."""
        return self.resolution_m**2 / 10_000

    def cells_in(self, area_ha: float) -> int:
        """The fewest cells, and at least one, that cover so many hectares."""
        return max(math.ceil(round(area_ha / self.cell_ha, 6)), 1)

    def corner(self, tile: Tile) -> tuple[int, int]:
        """The row and column of a tile's first cell."""
        rows, columns = self.window(tile)
        return rows.start, columns.start

    def window(self, tile: Tile) -> tuple[slice, slice]:
        """The rows and columns of a tile."""
        (row, column), (height, width), size = tile, self.geobox.shape, self.tile_size
        return (
            slice(row * size, min((row + 1) * size, height)),
            slice(column * size, min((column + 1) * size, width)),
        )

    def tile_geobox(self, tile: Tile) -> GeoBox:
        """Shape, transform and CRS of one tile."""
        return self.geobox[self.window(tile)]

    def outline(self, tile: Tile) -> shapely.Polygon:
        """The rectangle that a tile covers."""
        return shapely.box(*self.tile_geobox(tile).boundingbox)

    def area_in(self, tile: Tile, *, halo: int = 0) -> shapely.Geometry:
        """The part of the area that can touch a tile's cells, or those within a halo of them."""
        reach = shapely.box(*self.tile_geobox(tile).pad(halo).boundingbox)
        return self.area.intersection(reach.buffer(self.resolution_m, quad_segs=1))


def box_around(shapes: ArrayLike) -> shapely.Geometry:
    """The bounding box of some shapes, less the empty ground between groups that lie far apart.

    >>> box_around(shapely.box([0, 9_000], 0, [1_000, 10_000], 1_000)).area / 1e6
    10.0
    >>> box_around(shapely.box([0, 499_000], 0, [1_000, 500_000], 1_000)).area / 1e6
    4.0
    """
    bounds = shapely.bounds(shapes)
    groups, boxes = [bounds[~np.isnan(bounds[:, 0])]], []
    for group in groups:  # which grows meanwhile
        if len(parts := max(_split(group, 0), _split(group, 1), key=len)) > 1:
            groups += parts
        else:
            # A margin, so that a pixel at a group's edge still has its surroundings.
            low, high = group[:, :2].min(axis=0), group[:, 2:].max(axis=0)
            boxes.append(shapely.box(*(low - _MARGIN_M), *(high + _MARGIN_M)))
    whole = shapely.box(*shapely.total_bounds(shapes))
    return whole if len(boxes) == 1 else shapely.union_all(boxes).intersection(whole)


def _split(bounds: np.ndarray, axis: int) -> list[np.ndarray]:
    """Cut rows of bounds at each gap along x or y."""
    bounds = bounds[np.argsort(bounds[:, axis])]
    gaps = bounds[1:, axis] - np.maximum.accumulate(bounds[:-1, axis + 2])
    return np.split(bounds, np.flatnonzero(gaps > GAP_M) + 1)


def touched_cells(area: shapely.Geometry, geobox: GeoBox, *, centre: bool = False) -> np.ndarray:
    """A (y, x) mask of the cells that an area touches, or with `centre`, whose centre it holds."""
    if area.covers(shapely.box(*geobox.boundingbox)):
        return np.ones(geobox.shape, bool)
    with RASTERISING:
        return geometry_mask(
            [area], geobox.shape, geobox.transform, all_touched=not centre, invert=True
        )


def centres_of(geobox: GeoBox, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The (cell, 2) x and y of the centres of some cells."""
    at = geobox.transform
    return np.column_stack([at.c + at.a * (columns + 0.5), at.f + at.e * (rows + 0.5)])


def cells_at(geobox: GeoBox, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the points that lie in a window, and their cells' positions in row-major order."""
    height, width = geobox.shape
    columns, rows = np.floor(~geobox.transform @ (x, y)).astype(np.int64)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return inside, rows[inside] * width + columns[inside]


def _check_distortion(crs: str, area: shapely.Geometry) -> None:
    """Refuse a CRS in which hectares or buffer distances would be wrong."""
    remedy = "Set grid.crs to the area's UTM zone, its national grid, or EPSG:3035 in Europe."
    system = pyproj.CRS(crs)
    if not system.is_projected or system.axis_info[0].unit_conversion_factor != 1:
        raise InputError(f"grid.crs: {system.name} is not measured in metres. {remedy}")
    # Scale is measured on the ellipsoid, with 100 m steps east and north from each corner.
    x, y = shapely.get_coordinates(area.convex_hull).T
    to_degrees = pyproj.Transformer.from_crs(system, 4326, always_xy=True).transform
    geod = pyproj.Geod(ellps="WGS84")
    steps = []
    for east_m, north_m in [(100, 0), (0, 100)]:
        azimuth, _, metres = geod.inv(*to_degrees(x, y), *to_degrees(x + east_m, y + north_m))
        steps.append([np.sin(np.radians(azimuth)) * metres, np.cos(np.radians(azimuth)) * metres])
    jacobians = np.moveaxis(np.array(steps) / 100, -1, 0)
    if not np.isfinite(jacobians).all():
        raise InputError(f"grid.crs: the area lies outside the reach of {system.name}. {remedy}")
    scales = 1 / np.linalg.svd(jacobians, compute_uv=False)
    worst = max(np.abs(scales - 1).max(), np.abs(scales.prod(axis=1) - 1).max())
    if worst > MAX_DISTORTION:
        raise InputError(
            f"grid.crs: {system.name} distorts area or distance by {worst:.0%} in the study area; "
            f"the limit is {MAX_DISTORTION:.0%}. {remedy}"
        )
