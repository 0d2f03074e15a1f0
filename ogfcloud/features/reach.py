"""Where a file of lines ends. It does not say so, and beyond its end distances would be wrong."""

import numpy as np
import shapely
from scipy.ndimage import distance_transform_edt

BARE_RADIUS_M = 20_000
"""Ground on which a circle this large holds no line is taken to lie outside the file."""
BEYOND_M = 2000
"""How far the file is trusted into such ground."""

_CELL_M = 500


class Reach:
    """Collects the cells that lines pass through, in and around a box.

    >>> reach = Reach((0, 0, 30_000, 10_000))
    >>> reach.add(np.array([shapely.LineString([(x, -5e4), (x, 5e4)]) for x in (0, 20_000)]))
    >>> reach.gap().bounds
    (22500.0, 0.0, 30000.0, 10000.0)
    """

    def __init__(self, bounds: tuple[float, float, float, float]) -> None:
        self._box = shapely.box(*bounds)
        margin_m = 2 * BARE_RADIUS_M + _CELL_M
        self._first = np.floor((np.array(bounds[:2]) - margin_m) / _CELL_M).astype(int)
        stop = np.ceil((np.array(bounds[2:]) + margin_m) / _CELL_M).astype(int)
        self._bare = np.ones(stop - self._first, bool)  # (x, y)

    def add(self, lines: np.ndarray) -> None:
        """Take in some more lines."""
        points = shapely.get_coordinates(shapely.segmentize(lines, _CELL_M / 2))
        cells = (points // _CELL_M).astype(int) - self._first
        self._bare[*cells[((cells >= 0) & (cells < self._bare.shape)).all(axis=1)].T] = False

    def gap(self) -> shapely.Geometry:
        """The part of the box that the lines do not reach."""
        if self._bare.all():
            return self._box
        from_lines_m = distance_transform_edt(self._bare, _CELL_M)
        if not (centres := from_lines_m > BARE_RADIUS_M).any():
            return shapely.Polygon()
        outside = distance_transform_edt(~centres, _CELL_M) <= BARE_RADIUS_M - BEYOND_M
        # Each unbroken run of cells in a column becomes one box.
        edges = (np.argwhere(np.diff(outside, prepend=False, append=False)) + self._first) * _CELL_M
        (west, south), north = edges[::2].T, edges[1::2, 1]
        strips = shapely.box(west, south, west + _CELL_M, north)
        return shapely.union_all(strips).simplify(0).intersection(self._box)
