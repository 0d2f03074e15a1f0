"""Small simulated parcel maps: a row of one-hectare squares."""

import geopandas as gpd
import shapely

from ogfcloud.parcels.load import load_parcels
from ogfcloud.parcels.settings import ParcelSettings

CRS = "EPSG:32635"
WEST, SOUTH = 500_000, 5_000_000
LABEL = {"column": "kind", "positive": "old", "negative": "young"}


def strip(start_m, stop_m):
    """The ground between two distances along the row."""
    return shapely.box(WEST + start_m, SOUTH, WEST + stop_m, SOUTH + 100)


def write(path, shapes=None, *, crs=CRS, options=None, **columns):
    """Save shapes, by default one square for each value in the columns."""
    if shapes is None:
        shapes = [strip(100 * n, 100 * n + 100) for n in range(len(next(iter(columns.values()))))]
    gpd.GeoDataFrame(columns, geometry=shapes, crs=CRS).to_crs(crs).to_file(path, **options or {})
    return str(path)


def load(path, *, year=None, area=None, crs=CRS, **settings):
    if "rules" not in settings:
        settings.setdefault("label", LABEL)
    return load_parcels(ParcelSettings(path=path, **settings), crs, year=year, area=area)


def listed(column):
    """A column's values, with None for missing ones."""
    return column.astype(object).where(column.notna(), None).tolist()
