"""Shapes, and the latitude and longitude of the ground, as compactly as a page can hold them."""

import math
from typing import Any

import numpy as np
import pyproj
import shapely

MOST_VERTICES = 500_000
"""Of one kind of shape."""
_TOLERANCES = (0.25, 1, 2, 4, 16)
"""In cells. Outlines are simplified by the first of these that leaves few enough vertices."""
_STEPS_PER_CELL = 8
_NET_M, _MOST_MESHES = 5000, 128


def outlines(shapes: np.ndarray, cell_m: float) -> dict[str, Any]:
    """Each shape's number of rings, each ring's number of vertices, and the moves between those.

    Moves are x and y in whole steps, and the first is from the origin.

    >>> found = outlines(np.array([shapely.Polygon([(10, 0), (40, 0), (10, 20)])]), cell_m=8)
    >>> found["rings"], found["vertices"], found["step_m"], found["moves"]
    ([1], [4], 1.0, [10, 0, 30, 0, -30, 20, 0, -20])
    """
    for tolerance in _TOLERANCES:
        simple = shapely.simplify(shapes, tolerance * cell_m, preserve_topology=False)
        # A shape narrower than the tolerance would vanish.
        lost = shapely.is_empty(simple) & (shapely.area(shapes) > 0)
        simple[lost] = shapely.oriented_envelope(shapes[lost])
        if shapely.get_num_coordinates(simple).sum() <= MOST_VERTICES:
            break
    polygons, owners = shapely.get_parts(simple, return_index=True)
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    step_m = cell_m / _STEPS_PER_CELL
    points = np.rint(shapely.get_coordinates(rings) / step_m).astype(np.int64)
    return {
        "rings": np.bincount(owners[polygon], minlength=len(shapes)).tolist(),
        "vertices": shapely.get_num_coordinates(rings).tolist(),
        "step_m": step_m,
        "moves": np.diff(points, axis=0, prepend=0).ravel().tolist(),
    }


def degrees(bounds: np.ndarray, crs: str) -> dict[str, Any]:
    """The latitudes and longitudes of a square net that reaches well beyond some bounds.

    Between points 5 km apart, interpolation is right to about a metre, and needs no library.
    """
    side_m = 2 * float(np.max(bounds[2:] - bounds[:2]))
    left, bottom = (bounds[:2] + bounds[2:] - side_m) / 2
    meshes = min(math.ceil(side_m / _NET_M), _MOST_MESHES)
    steps = np.linspace(0, side_m, meshes + 1)
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    longitudes, latitudes = to_degrees.transform(*np.meshgrid(left + steps, bottom + steps))
    middle, _ = to_degrees.transform(left + side_m / 2, bottom + side_m / 2)
    known = np.isfinite(longitudes)  # a corner may lie off the globe
    # No jump at the antimeridian.
    longitudes = middle + (np.where(known, longitudes, 0) - middle + 180) % 360 - 180
    return {
        "left": left,
        "bottom": bottom,
        "step_m": side_m / meshes,
        "latitudes": np.ma.array(latitudes.round(6), mask=~known).tolist(),
        "longitudes": np.ma.array(longitudes.round(6), mask=~known).tolist(),
    }
