"""Shapes made valid and brought into another CRS, or refused where they would be misplaced."""

import geopandas as gpd
import numpy as np
import pyproj
import shapely

from ogfcloud.errors import InputError, some, under_key
from ogfcloud.io.crs import DEGREES, Bounds, check_accuracy, transformer

MAX_EDGE_M = 10_000
"""Longer edges are divided before a change of CRS, which bends one of this length by about 2 m."""

_EARTH_RADIUS_M = 6_371_000


def repair(shapes: np.ndarray) -> np.ndarray:
    """Make every shape valid, and missing ones empty."""
    shapes = np.where(shapely.is_missing(shapes), shapely.Polygon(), shapes)
    invalid = ~shapely.is_valid(shapes)
    # "structure" merges parts that overlap; the default method would cut the overlap out.
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    return shapes


def polygons_only(shapes: np.ndarray) -> np.ndarray:
    """Drop the points and lines from each shape, leaving a polygon, maybe multiple or empty."""
    shapes = shapes.copy()
    kinds = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON
    for row in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), kinds)):
        parts = shapely.get_parts(shapes[row])
        parts = parts[shapely.area(parts) > 0]
        shapes[row] = shapely.union_all(parts) if len(parts) else shapely.Polygon()
    return shapes


def shapes_in(shapes: gpd.GeoSeries, crs: str, location: str) -> np.ndarray:
    """The shapes of a file as valid, two-dimensional shapes in `crs`."""
    flat, source = shapely.force_2d(shapes.to_numpy()), shapes.crs
    points = shapely.get_coordinates(flat)
    _check_not_degrees(points, source, location)
    _check_finite(flat, source, location)
    if len(points) and not source.equals(crs, ignore_axis_order=True):
        with under_key(location):
            check_accuracy(source, crs, *points[len(points) // 2])
            flat = transformer(source, crs).transform_shapes(_divide_edges(flat, source))
        _check_finite(flat, source, location)
    return repair(flat)


def _divide_edges(shapes: np.ndarray, system: pyproj.CRS) -> np.ndarray:
    """An edge is straight in the file's own CRS, such as along a parallel, and in no other."""
    unit_m = system.axis_info[0].unit_conversion_factor
    step = MAX_EDGE_M / (unit_m * _EARTH_RADIUS_M if system.is_geographic else unit_m)
    west, south, east, north = shapely.bounds(shapes).T
    # An edge from 179 to -179 degrees, or from 359 to 1, takes the short way.
    long = (np.hypot(east - west, north - south) > step) & ~(
        system.is_geographic & (east - west > 180)
    )
    shapes = shapes.copy()
    shapes[long] = shapely.segmentize(repair(shapes[long]), step)
    return shapes


def _check_finite(shapes: np.ndarray, system: pyproj.CRS, location: str) -> None:
    points, rows = shapely.get_coordinates(shapes, return_index=True)
    if len(lost := np.unique(rows[~np.isfinite(points).all(axis=1)])):
        raise InputError(
            f"{location}: the coordinates in row {some(lost + 1)} cannot be converted to the "
            f"study's CRS. Check that these shapes lie in the study's region, and that they "
            f"really are in {system.name}. If not, name their CRS with `crs`."
        )


def _check_not_degrees(points: np.ndarray, system: pyproj.CRS, location: str) -> None:
    if not system.is_projected or not len(points):
        return
    small = (np.abs(points) <= (360, 90)).all() and np.ptp(points, axis=0).max() < 20
    if small and (points % 1).any():
        raise InputError(
            f"{location} is said to be in {system.name}, but its coordinates look like degrees. "
            f"If they are, set `crs` to {DEGREES}."
        )


def check_axis_order(
    shapes: gpd.GeoSeries, crs: str, area: shapely.Geometry | None, location: str
) -> None:
    """Refuse shapes that miss the study's ground, but would mostly hit it with x and y swapped.

    The ground is the box around `area`, or else the region that `crs` is meant for.
    """
    if area is not None:
        frame, region = crs, area.bounds
    elif use := pyproj.CRS(crs).area_of_use:
        frame, region = DEGREES, use.bounds
    else:
        return
    rows = np.flatnonzero(~(shapes.isna() | shapes.is_empty))
    drawn = shapes.to_numpy()[rows]
    # A GIS keeps the axes of a projected map apart; people who type coordinates do not.
    if not shapes.crs.is_geographic and shapely.get_dimensions(drawn).any():
        return
    with under_key(location):
        way = transformer(shapes.crs, frame)
    west, south, east, north = shapely.bounds(drawn).T
    x, y = (west + east) / 2, (south + north) / 2
    given, turned = way.transform(x, y), way.transform(y, x)
    inside, inside_if_swapped = _in_box(*given, region), _in_box(*turned, region)
    # Where x and y are alike, a place just outside the area can be inside it when swapped.
    most = inside_if_swapped.sum() > 2 * inside.sum()
    astray = ~inside if most or area is None else ~_in_box(*given, _widened(region))
    swapped = astray & inside_if_swapped
    if 2 * swapped.sum() > astray.sum():
        axes = "latitude and longitude" if shapes.crs.is_geographic else "northing and easting"
        which = "" if astray.all() else f" of shape {some(rows[swapped] + 1)}"
        first = np.argmax(swapped)
        raise InputError(
            f"{location}: the {axes}{which} seem to be swapped. The place x = {x[first]:.8g}, "
            f"y = {y[first]:.8g} is outside the study's region, and inside it the other way "
            "round. Swap them: x runs east, and y north."
        )


def _widened(box: Bounds) -> Bounds:
    west, south, east, north = box
    margin = max(east - west, north - south)
    return west - margin, south - margin, east + margin, north + margin


def _in_box(x: np.ndarray, y: np.ndarray, box: Bounds) -> np.ndarray:
    west, south, east, north = box
    across = (x >= west) & (x <= east) if west <= east else (x >= west) | (x <= east)
    return across & (y >= south) & (y <= north)


def box_in(system: pyproj.CRS, extent: Bounds | None, crs: str, bounds: Bounds) -> Bounds:
    """A box in `crs`, in the coordinates of a file whose shapes have some `extent` in `system`.

    Longitudes may run from -180 to 180, or from 0 to 360.
    """
    west, south, east, north = transformer(crs, system).transform_bounds(*bounds)
    if not system.is_geographic:
        return west, south, east, north
    east += 360 * (west > east)
    first, _, last, _ = (-180, 0, 180, 0) if extent is None else extent
    turns = [turn for turn in (-360, 0, 360) if west + turn <= last and east + turn >= first] or [0]
    return west + turns[0], south, east + turns[-1], north
