"""What the simulated providers of embeddings share. `values(lon, lat)` gives (band, y, x)."""

import math

import numpy as np
import pyproj
from affine import Affine
from odc.geo.geobox import GeoBox


def zones(bounds):
    """Each UTM zone that some bounds in degrees reach, with the part of the bounds in it."""
    west, south, east, north = bounds
    for zone in range(int((west + 180) // 6) + 1, int((east + 180) // 6) + 2):
        yield zone, (max(west, 6 * zone - 186), south, min(east, 6 * zone - 180), north)


def project(bounds, zone):
    return pyproj.Transformer.from_crs(4326, 32600 + zone, always_xy=True).transform_bounds(*bounds)


def covering(bounds, zone, *, margin_m=0, multiple=1):
    """A north-up raster at 10 m over bounds in degrees, whose sides are multiples of a number."""
    west, south, east, north = project(bounds, zone)
    left, top = math.floor((west - margin_m) / 10) * 10, math.ceil((north + margin_m) / 10) * 10
    sides = top - south + margin_m, east + margin_m - left
    shape = tuple(math.ceil(side / 10 / multiple) * multiple for side in sides)
    return GeoBox(shape, Affine(10, 0, left, 0, -10, top), f"EPSG:{32600 + zone}")


def sample(values, geobox):
    """A function's values at each pixel's centre, as (band, y, x) float32."""
    rows, columns = np.indices(geobox.shape.yx) + 0.5
    to_degrees = pyproj.Transformer.from_crs(str(geobox.crs), 4326, always_xy=True).transform
    return np.asarray(values(*to_degrees(*(geobox.transform @ (columns, rows)))), np.float32)


def all_bands(values, count):
    """Fill up to the provider's number of bands with zeros."""
    return np.pad(values, [(0, count - len(values)), (0, 0), (0, 0)])
