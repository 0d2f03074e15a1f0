"""Labels that are no units of the map: field plots and training polygons, put on the pixels."""

import numpy as np
import pandas as pd
import shapely
from affine import Affine

from ogfcloud.io.shapes import polygons_only
from ogfcloud.parcels.overlaps import share, shared_ground

_SMALL_CELLS = 4
"""A polygon of less area that does not cover the pixel under it is a plot like a point."""
_SAME_PLACE = 0.5
"""Two labels are at one place if each has more than this share in common with the other."""


def on_pixels(shapes: np.ndarray, transform: Affine) -> np.ndarray:
    """Give each shape at least the pixel under it. A line gets nothing.

    Examples
    --------
    >>> shapes = np.append(shapely.Point(14, 3), shapely.box([1, 0], 0, [4, 30], [4, 30]))
    >>> shapely.bounds(on_pixels(shapes, Affine(10, 0, 0, 0, -10, 100))).astype(int).tolist()
    [[10, 0, 20, 10], [0, 0, 10, 10], [0, 0, 30, 30]]
    """
    points = (shapely.get_dimensions(shapes) == 0) & ~shapely.is_empty(shapes)
    placed = shapes.copy()
    placed[~points] = polygons_only(shapes[~points])
    _, rows = shapely.get_coordinates(shapes[points], return_index=True)
    several = shapely.multipolygons(_pixels_under(shapes[points], transform), indices=rows)
    placed[points] = shapely.make_valid(several, method="structure")
    rows = np.flatnonzero(~points & ~shapely.is_empty(placed))
    under = _pixels_under(shapely.point_on_surface(placed[rows]), transform)
    lacking = ~shapely.covers(placed[rows], under)
    rows, under = rows[lacking], under[lacking]
    small = shapely.area(placed[rows]) < _SMALL_CELLS * transform.a**2
    placed[rows] = np.where(small, under, shapely.union(placed[rows], under))
    return placed


def find_duplicates(shapes: np.ndarray, labels: np.ndarray, ranks: np.ndarray) -> pd.Series:
    """Why each label must give way to another at its place, if it must.

    Of those that agree, the one of the lowest rank stays. None stays of those that disagree.

    Examples
    --------
    >>> shapes = shapely.box([0, 0, 5, 5, 9], 0, [1, 1, 6, 6, 10], 1)
    >>> find_duplicates(shapes, np.array([1, 1, 1, 0, 0]), np.arange(5)).isna().tolist()
    [True, False, False, False, True]
    """
    one, other, common = shared_ground(shapes, shapes)
    areas = shapely.area(shapes)
    same = share(common, np.maximum(areas[one], areas[other])) > _SAME_PLACE
    why = np.full(len(shapes), None)
    why[one[same & (ranks[other] < ranks[one])]] = "another at its place agrees, and stands for it"
    why[one[same & (labels[other] != labels[one])]] = "another at its place disagrees"
    return pd.Series(why)


def _pixels_under(points: np.ndarray, transform: Affine) -> np.ndarray:
    column, row = np.floor(~transform @ tuple(shapely.get_coordinates(points).T))
    return shapely.box(*transform @ (column, row + 1), *transform @ (column + 1, row))
