"""Which pixels belong to which parcel: by their centres, or only when wholly enclosed."""

import math

import numba
import numpy as np
import shapely
from odc.geo.geobox import GeoBox

NOISE_M = 0.0075
"""A vertex this near a pixel's edge or centre line is taken to be on it.

That absorbs a trip through another CRS, even one that rounds degrees to seven decimals.
"""

_TIE = 1e-7  # in pixels: more than float rounding, so ties fall the same way in every tile


def centre_pixels(shapes: np.ndarray, geobox: GeoBox) -> np.ndarray:
    """Find the parcel that holds each pixel's centre. These pixels are mapped.

    A centre on the line between two parcels goes to the one east of it, or else south of it.

    Parameters
    ----------
    shapes
        Polygons in the CRS of `geobox`. Where they overlap, the first one wins.
    geobox
        The pixels: a whole grid or one tile.

    Returns
    -------
    numpy.ndarray
        (y, x) int32: a position in `shapes`, or -1.

    Examples
    --------
    >>> geobox = GeoBox.from_bbox((0, 0, 40, 10), "EPSG:3035", resolution=10)
    >>> centre_pixels([shapely.box(0, 0, 17, 10), shapely.box(17, 0, 30, 10)], geobox).tolist()
    [[0, 0, 1, -1]]
    """
    return _burn(shapes, geobox, whole=False)


def enclosed_pixels(shapes: np.ndarray, geobox: GeoBox) -> np.ndarray:
    """Find the parcel that covers the whole of each pixel. These pixels train and test models.

    A parcel's edge may lie on the pixel's edge. Arguments and result are as for `centre_pixels`.

    Examples
    --------
    >>> geobox = GeoBox.from_bbox((0, 0, 40, 10), "EPSG:3035", resolution=10)
    >>> enclosed_pixels([shapely.box(0, 0, 17, 10), shapely.box(17, 0, 30, 10)], geobox).tolist()
    [[0, -1, 1, -1]]
    """
    return _burn(shapes, geobox, whole=True)


def _burn(shapes: np.ndarray, geobox: GeoBox, *, whole: bool) -> np.ndarray:
    edges, shape_of_edge = _edges(np.asarray(shapes, dtype=object), geobox)
    starts = np.searchsorted(shape_of_edge, np.arange(len(shapes) + 1))
    owner = np.full(tuple(geobox.shape), -1, np.int32)
    # Scratch planes, which the kernel wipes as it goes.
    crossed, cut = np.zeros((2, owner.shape[0], owner.shape[1] + 1), np.bool_)
    _fill(edges, starts, whole, crossed, cut, owner)
    return owner


def _edges(shapes: np.ndarray, geobox: GeoBox) -> tuple[np.ndarray, np.ndarray]:
    """Every edge as (x0, y0, x1, y1) in pixels with y0 <= y1, and the shape that it belongs to."""
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    metres, ring = shapely.get_coordinates(rings, return_index=True)
    step = np.array([geobox.transform.a, geobox.transform.e])
    points = (metres - [geobox.transform.c, geobox.transform.f]) / step
    on_line = np.round(points * 2) / 2
    points = np.where(np.abs((points - on_line) * step) < NOISE_M, on_line, points)
    first = np.flatnonzero(ring[:-1] == ring[1:])
    upward = points[first, 1] > points[first + 1, 1]
    edges = np.hstack([points[first + upward], points[first + ~upward]])
    return edges, shape_of_part[part_of_ring[ring[first]]]


@numba.njit(nogil=True, cache=True)
def _fill(
    edges: np.ndarray,
    starts: np.ndarray,
    whole: bool,
    crossed: np.ndarray,
    cut: np.ndarray,
    owner: np.ndarray,
) -> None:
    """Scan each shape's rows: a centre is inside after an odd number of edges to its west.

    A pixel is enclosed if its centre is inside and no edge cuts through it.
    """
    height, width = owner.shape
    for shape in range(len(starts) - 1):
        top, bottom, left, right = height, 0, width, 0
        for edge in range(starts[shape], starts[shape + 1]):
            x0, y0, x1, y1 = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
            first, stop = max(math.floor(y0 + _TIE), 0), min(math.ceil(y1 - _TIE), height)
            top, bottom = min(top, first), max(bottom, stop)
            left, right = min(left, math.floor(min(x0, x1))), max(right, math.ceil(max(x0, x1)))
            for row in range(first, stop):
                enters, leaves = x0, x1
                if y1 > y0:
                    slope = (x1 - x0) / (y1 - y0)
                    enters = x0 + slope * (max(y0, row) - y0)
                    leaves = x0 + slope * (min(y1, row + 1) - y0)
                    if y0 <= row + 0.5 < y1:
                        column = math.ceil(x0 + slope * (row + 0.5 - y0) - 0.5 - _TIE)
                        crossed[row, min(max(column, 0), width)] ^= True
                if whole:
                    west = max(math.floor(min(enters, leaves) + _TIE), 0)
                    for column in range(west, min(math.ceil(max(enters, leaves) - _TIE), width)):
                        cut[row, column] = True
        for row in range(top, bottom):
            inside = False
            for column in range(max(left, 0), min(right + 1, width)):
                inside ^= crossed[row, column]
                if inside and not cut[row, column] and owner[row, column] < 0:
                    owner[row, column] = shape
                crossed[row, column] = cut[row, column] = False
