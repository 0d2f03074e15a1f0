"""Give each piece of ground to one parcel, so that no hectare is counted twice."""

import numpy as np
import shapely

from ogfcloud.vectors import polygons_only

SLIVER_M2 = 0.01
"""Less ground than this is rounding, not a parcel."""


def remove_overlaps(shapes: np.ndarray) -> np.ndarray:
    """Cut from each polygon every smaller one that overlaps it. Of equals, the first stays whole.

    Examples
    --------
    >>> shapes = np.array([shapely.box(0, 0, 10, 10), shapely.box(8, 0, 12, 10)])
    >>> shapely.area(remove_overlaps(shapes)).tolist()
    [80.0, 40.0]
    """
    # Rounding keeps float noise from deciding between polygons of one size.
    rank = np.argsort(np.argsort(shapely.area(shapes).round(2), kind="stable"))
    larger, smaller = shapely.STRtree(shapes).query(shapes)
    ordered = rank[smaller] < rank[larger]
    larger, smaller = larger[ordered], smaller[ordered]
    overlap = shapely.relate_pattern(shapes[larger], shapes[smaller], "T********")
    return subtract(shapes, larger[overlap], shapes[smaller[overlap]])


def subtract(shapes: np.ndarray, rows: np.ndarray, cutters: np.ndarray) -> np.ndarray:
    """Cut ``cutters[i]`` out of ``shapes[rows[i]]`` for every i, where `rows` is sorted."""
    shapes = shapes.copy()
    changed, starts = np.unique(rows, return_index=True)
    unions = [shapely.union_all(group) for group in np.split(cutters, starts)[1:]]
    rest = polygons_only(shapely.difference(shapes[changed], np.array(unions, dtype=object)))
    shapes[changed] = np.where(shapely.area(rest) < SLIVER_M2, shapely.Polygon(), rest)
    return shapes
