"""Overlays of polygons, which give each piece of ground to one of them."""

from collections.abc import Callable

import numpy as np
import shapely

from ogfcloud.io.shapes import polygons_only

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
    shapes[changed] = _ground(shapely.difference(shapes[changed], np.array(unions, dtype=object)))
    return shapes


def cut_to_area(shapes: np.ndarray, area: shapely.Geometry | None) -> np.ndarray:
    """The part of each polygon that lies in `area`, or all of it if there is no area."""
    shapes = shapes.copy()
    if area is not None:
        shapely.prepare(area)
        leaves = ~shapely.covers(area, shapes)
        shapes[leaves] = _ground(shapely.intersection(shapes[leaves], area))
    return shapes


def shared_ground(
    shapes: np.ndarray,
    others: np.ndarray,
    wanted: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, ...]:
    """For each pair that meets: its position in `shapes`, in `others`, and the area in both.

    `wanted` gives a mask of the pairs of positions to keep.
    """
    pairs = shapely.STRtree(others).query(shapes, predicate="intersects")
    mine, theirs = pairs[:, wanted(*pairs)] if wanted else pairs
    return mine, theirs, shapely.area(shapely.intersection(shapes[mine], others[theirs]))


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """One area over another, rounded so that float noise does not decide a threshold."""
    return (part / np.maximum(whole, SLIVER_M2)).round(6)


def _ground(shapes: np.ndarray) -> np.ndarray:
    return np.where(shapely.area(shapes) < SLIVER_M2, shapely.Polygon(), polygons_only(shapes))
