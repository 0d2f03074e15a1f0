"""Exact edge-to-edge distances from shapes to the nearest of other shapes.

GEOS compares each candidate pair of shapes whole. Searching a tree of boxes around short stretches
of outline passes over nearly all of those edges.
"""

from typing import NamedTuple, Self

import geopandas as gpd
import numba
import numpy as np
import shapely

from ogfcloud.threads import map_slices

_EDGES_PER_LEAF = 8
_SHAPES_AT_ONCE = 2048


def curve_order(points: np.ndarray) -> np.ndarray:
    """Order (n, 2) points along a Hilbert curve, so that each is near the one before."""
    return np.argsort(gpd.GeoSeries.from_xy(*points.T).hilbert_distance().to_numpy(), stable=True)


class Outlines(NamedTuple):
    """Shapes and their edges, as rows of (x0, y0, x1, y1). Shape i's begin at `starts[i]`."""

    shapes: np.ndarray
    edges: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray) -> Self:
        """Take shapes apart. The last vertex of each line, or a point, is an edge of no length."""
        parts, owners = shapes, np.arange(len(shapes))
        while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
            parts, whole = shapely.get_parts(parts, return_index=True)
            owners = owners[whole]
        polygons = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
        boundaries = np.where(polygons, shapely.boundary(parts), parts)
        lines, part = shapely.get_parts(boundaries, return_index=True)
        vertices, line = shapely.get_coordinates(lines, return_index=True)
        following = np.arange(len(line)) + np.append(line[1:] == line[:-1], False)
        starts = np.searchsorted(owners[part][line], np.arange(len(shapes) + 1))
        return cls(shapes, np.hstack([vertices, vertices[following]]), starts)

    def distances_to(self, targets: np.ndarray) -> np.ndarray:
        """The distance from each shape to the nearest of those that the mask `targets` picks.

        Quickest if the shapes are in `curve_order`.
        """
        distances = np.where(targets, 0, np.inf)
        others = np.flatnonzero(~targets)
        # Shapes that cross or hold each other are at no distance, though their vertices may be.
        meeting = shapely.STRtree(self.shapes[targets]).query(self.shapes[others], "intersects")[0]
        distances[others[meeting]] = 0
        apart = np.flatnonzero(distances)
        goal = self.edges[np.repeat(targets, np.diff(self.starts))]
        boxes, bounds = _box_tree(goal), shapely.bounds(self.shapes)

        def measure(rows: slice) -> None:
            distances[apart[rows]] = [
                _search(self.edges[self.starts[i] : self.starts[i + 1]], bounds[i], goal, boxes)
                for i in apart[rows]
            ]

        map_slices(measure, len(apart), _SHAPES_AT_ONCE)
        return distances


def _box_tree(edges: np.ndarray) -> np.ndarray:
    """Bounding boxes as a binary heap: node 1 is the root, and the second half are the leaves."""
    firsts = np.arange(0, len(edges), _EDGES_PER_LEAF)
    n_leaves = 1 << len(firsts).bit_length()
    low, high = np.full((2 * n_leaves, 2), np.inf), np.full((2 * n_leaves, 2), -np.inf)
    for corners, outer in [(low, np.minimum), (high, np.maximum)]:
        corners[n_leaves:][: len(firsts)] = outer.reduceat(
            outer(edges[:, :2], edges[:, 2:]), firsts
        )
        level = n_leaves
        while level := level // 2:
            children = corners[2 * level : 4 * level]
            corners[level : 2 * level] = outer(children[::2], children[1::2])
    return np.hstack([low, high])


@numba.njit(nogil=True, cache=True)
def _search(edges: np.ndarray, bounds: np.ndarray, goal: np.ndarray, boxes: np.ndarray) -> float:
    """The distance from one shape's edges to the `goal` edges, none of which they cross."""
    west, south, east, north = bounds[0], bounds[1], bounds[2], bounds[3]
    best, n_leaves, pending = np.inf, len(boxes) // 2, [1]
    while pending:
        node = pending.pop()
        if _gap2(boxes, node, west, south, east, north) >= best:
            continue
        if node < n_leaves:
            left = _gap2(boxes, 2 * node, west, south, east, north)
            nearer = 2 * node + (_gap2(boxes, 2 * node + 1, west, south, east, north) < left)
            pending.append(nearer ^ 1)
            pending.append(nearer)
            continue
        first = (node - n_leaves) * _EDGES_PER_LEAF
        for i in range(len(edges)):
            x0, y0, x1, y1 = edges[i, 0], edges[i, 1], edges[i, 2], edges[i, 3]
            if _gap2(boxes, node, min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)) < best:
                for j in range(first, min(first + _EDGES_PER_LEAF, len(goal))):
                    to_goal = _to_edge2(x0, y0, goal, j)
                    best = min(best, to_goal, _to_edge2(goal[j, 0], goal[j, 1], edges, i))
    return np.sqrt(best)


@numba.njit(nogil=True, cache=True, inline="always")
def _gap2(
    boxes: np.ndarray, node: int, west: float, south: float, east: float, north: float
) -> float:
    """The squared distance between a node's box and another."""
    dx = max(boxes[node, 0] - east, west - boxes[node, 2], 0.0)
    dy = max(boxes[node, 1] - north, south - boxes[node, 3], 0.0)
    return dx * dx + dy * dy


@numba.njit(nogil=True, cache=True, inline="always")
def _to_edge2(x: float, y: float, edges: np.ndarray, i: int) -> float:
    """The squared distance from a point to edge `i`."""
    x, y = x - edges[i, 0], y - edges[i, 1]
    dx, dy = edges[i, 2] - edges[i, 0], edges[i, 3] - edges[i, 1]
    along = min(max((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-300), 0.0), 1.0)
    x, y = x - along * dx, y - along * dy
    return x * x + y * y
