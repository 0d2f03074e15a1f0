"""Where each pixel of a window lies in another raster.

Pixels are numbered on a lattice that is anchored to the map's origin, not to a file or a window,
so a pixel gets the same position whichever window or neighbouring file it is reached through.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from ogfcloud.io.crs import transformer

KNOT_SPACING_M = 500
"""Between CRSs, positions are exact this far apart and interpolated in between.

The error is about spacing^2 * tan(latitude) / (8 * Earth's radius): under 2 cm up to 70 degrees.
"""

# Positions are rounded to this share of a pixel, so that aligned grids coincide exactly.
_PRECISION = 2.0**-14


@dataclass(frozen=True)
class Lattice:
    """An endless raster, which all files and windows with aligned pixels share."""

    crs: str
    transform: Affine


_DEGREE = 1e5  # pixels of a fine geographic lattice, whose positions give longitude and latitude
_GEOGRAPHIC = Lattice("EPSG:4326", Affine.scale(1 / _DEGREE))


def anchor(geobox: GeoBox) -> tuple[Lattice, int, int]:
    """The lattice of a raster, and the row and column at which the raster starts on it.

    >>> anchor(GeoBox((2, 2), Affine(10, 0, 300, 0, -10, 5000), "EPSG:3035"))[1:]
    (-500, 30)
    """
    a, b, west, d, e, north = geobox.transform[:6]
    linear = Affine(a, b, 0, d, e, 0)
    column, row = ~linear @ (west, north)
    first_column, first_row = math.floor(column + 1e-5), math.floor(row + 1e-5)
    phase = Affine.translation(round(column - first_column, 5), round(row - first_row, 5))
    return Lattice(str(geobox.crs), linear @ phase), first_row, first_column


def are_aligned(one: GeoBox, other: GeoBox) -> bool:
    """Whether two rasters have the same pixels wherever they meet."""
    return anchor(one)[0].transform == anchor(other)[0].transform and one.crs == other.crs


def pixel_size_m(geobox: GeoBox, latitude: float | None = None) -> float:
    """The side of a square as large as a pixel; for degrees, at the raster's middle by default."""
    crs = geobox.crs.proj  # type: ignore[union-attr]
    size = math.sqrt(abs(geobox.transform.determinant)) * crs.axis_info[0].unit_conversion_factor
    if not crs.is_geographic:
        return size
    if latitude is None:
        latitude = (geobox.transform @ (geobox.width / 2, geobox.height / 2))[1]
    return size * 6_371_000 * math.sqrt(abs(math.cos(math.radians(latitude))))


@dataclass(frozen=True)
class Positions:
    """The centres of a window's pixels on a source lattice, where pixel k spans k to k + 1."""

    padded: np.ndarray
    """(2, y + 1, x + 1): rows and columns, with one more pixel below and to the right."""

    @cached_property
    def centres(self) -> np.ndarray:
        """(2, y, x): rows and columns. NaN where the source's CRS does not reach."""
        return np.ascontiguousarray(self.padded[:, :-1, :-1])

    @cached_property
    def sizes(self) -> np.ndarray:
        """(2, y, x): the height and width of each pixel, in source pixels."""
        centres = self.centres
        return np.hypot(self.padded[:, 1:, :-1] - centres, self.padded[:, :-1, 1:] - centres)

    @cached_property
    def on_centres(self) -> bool:
        """Whether every position is the centre of a source pixel."""
        return bool((self.centres - np.floor(self.centres) == 0.5).all())

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 2): the least and greatest row, then column."""
        flat = self.centres.reshape(2, -1)
        return np.stack([np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1)], axis=1)


def locate(source: Lattice, window: GeoBox) -> Positions:
    """Find a window's pixels on a lattice."""
    target, top, left = anchor(window)

    def exact(row: np.ndarray, column: np.ndarray) -> np.ndarray:
        x, y = target.transform @ (column[None, :] + 0.5, row[:, None] + 0.5)
        if source.crs != target.crs:
            x, y = transformer(target.crs, source.crs).transform(x, y)
            x, y = (np.where(np.isfinite(value), value, np.nan) for value in (x, y))
        return np.stack((~source.transform @ (x, y))[::-1])

    rows, columns = top + np.arange(window.height + 1), left + np.arange(window.width + 1)
    if source.crs == target.crs:
        found = exact(rows, columns)
    else:
        step = max(int(KNOT_SPACING_M / pixel_size_m(window, latitude=0)), 1)
        knots = (np.arange(i[0] // step, i[-1] // step + 2) * step for i in (rows, columns))
        found = _between_knots(_between_knots(exact(*knots), columns, step, 2), rows, step, 1)
    found /= _PRECISION
    return Positions(np.multiply(np.rint(found, out=found), _PRECISION, out=found))


def in_degrees(window: GeoBox) -> np.ndarray:
    """(2, y + 1, x + 1): the latitude and longitude of each pixel, padded as `Positions` are."""
    return locate(_GEOGRAPHIC, window).padded / _DEGREE


def _between_knots(knots: np.ndarray, indices: np.ndarray, step: int, axis: int) -> np.ndarray:
    before = indices // step - indices[0] // step
    share = (indices % step / step).reshape((-1, 1) if axis == 1 else -1)
    return knots.take(before, axis) + share * np.diff(knots, axis=axis).take(before, axis)
