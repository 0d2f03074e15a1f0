"""Simulated ESA WorldCover buckets. Each file is the part of its tile that `bounds` covers."""

import math
from itertools import product
from pathlib import Path

import geopandas as gpd
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from tests.providers.cogs import encode, lon_lat, write_cog

# Folder, pixels a degree, encoding, and each band's name and description.
FILES = {
    "S2RGBNIR": (
        "esa-worldcover-s2/rgbnir",
        12000,
        ("uint16", 0, 1e-4, 0),
        {"s2_red": "B04", "s2_green": "B03", "s2_blue": "B02", "s2_nir": "B08"},
    ),
    "NDVI": (
        "esa-worldcover-s2/ndvi",
        12000,
        ("uint8", 255, 0.008, -1),
        {"ndvi_p90": "NDVI-p90", "ndvi_p50": "NDVI-p50", "ndvi_p10": "NDVI-p10"},
    ),
    "S1VVVHratio": (
        "esa-worldcover-s1/vvvhratio",
        12000,
        ("uint16", 0, 0.001, -45),
        {"s1_vv": "VV", "s1_vh": "VH", "s1_vh_vv_ratio": "ratio"},
    ),
    "SWIR": (
        "esa-worldcover-s2/swir",
        6000,
        ("uint8", 255, 0.004, 0),
        {"swir_b11": "B11-p50", "swir_b12": "B12-p50"},
    ),
}
BANDS = [name for *_, names in FILES.values() for name in names]


def write_worldcover(folder, base_url, bounds, year, values, *, tagged=True, step=1):
    """Write the composites, the map and the index, and return the layer's settings.

    `values(lon, lat)` gives each of `BANDS` and `map`, the class code. Without `tagged`, files
    have no descriptions, scales or nodata. A `step` of -1 stores their bands in reverse.
    """
    version = {2020: "v100", 2021: "v200"}[year]
    stem, rows = f"ESA_WorldCover_10m_{year}_{version}", []
    for tile, square in _tiles(bounds, 1):
        rows.append({"tile": tile, "geometry": square})
        for suffix, (where, pixels, encoding, names) in FILES.items():
            geobox = _geobox(square, bounds, pixels)
            physical, order = values(*lon_lat(geobox)), list(names)[::step]
            planes = [encode(physical[name], geobox, *encoding) for name in order]
            tags = (encoding[1], [names[n] for n in order], encoding[2:]) if tagged else (None,)
            path = f"{where}/{year}/{tile[:3]}/{stem}_{tile}_{suffix}.tif"
            write_cog(Path(folder, path), planes, geobox, *tags)
            rows[-1][f"{where[15:].replace('/', '_')}_{year}"] = f"s3://{path}"
    for tile, square in _tiles(bounds, 3):
        geobox = _geobox(square, bounds, 12000)
        classes = encode(values(*lon_lat(geobox))["map"], geobox, "uint8", 0)
        path = f"esa-worldcover/{version}/{year}/map/{stem}_{tile}_Map.tif"
        write_cog(Path(folder, path), [classes], geobox, 0 if tagged else None)
    index = Path(folder, "esa-worldcover/esa_worldcover_grid_composites.fgb")
    gpd.GeoDataFrame(rows, crs=4326).to_file(index)
    return {"source": "worldcover", "url": base_url}


def _tiles(bounds, side):
    west, south, east, north = (edge / side for edge in bounds)
    spans = range(math.floor(west), math.ceil(east)), range(math.floor(south), math.ceil(north))
    for x, y in ((column * side, row * side) for column, row in product(*spans)):
        name = f"{'NS'[y < 0]}{abs(y):02}{'EW'[x < 0]}{abs(x):03}"
        yield name, shapely.box(x, y, x + side, y + side)


def _geobox(square, bounds, pixels):
    part = square.intersection(shapely.box(*bounds))
    west, south, east, north = (round(edge * pixels) for edge in part.bounds)
    transform = Affine(1 / pixels, 0, west / pixels, 0, -1 / pixels, north / pixels)
    return GeoBox((north - south, east - west), transform, "EPSG:4326")
