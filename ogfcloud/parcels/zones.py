"""Zones, such as counties or protected areas, for each of which the hectares are given."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.errors import InputError
from ogfcloud.io.names import plain_text
from ogfcloud.io.vectors import require_polygons
from ogfcloud.parcels.columns import Attributes, as_written
from ogfcloud.parcels.load import Parcels
from ogfcloud.parcels.overlaps import share, shared_ground
from ogfcloud.parcels.settings import ZoneFile

OUTSIDE, UNNAMED = "Outside every zone", "Unnamed"
MOST_ZONES = 200_000
_SLIVER = 0.001
"""Zones that have less than this share of the smaller in common are only drawn roughly."""


def read_zones(settings: ZoneFile, crs: str, area: shapely.Geometry) -> gpd.GeoDataFrame:
    """The polygons of a file that reach into an area, each with its `zone` and its `sheet`."""
    table = settings.read(crs, area=area)
    shapes = require_polygons(table, settings.path)
    names = pd.Series(table.index + 1).astype(str)
    if settings.column:
        column = Attributes(table.drop(columns="geometry"), settings.path)[settings.column]
        names = _read_names(column).fillna(UNNAMED)
    near = np.sort(shapely.STRtree(shapes).query(area, "intersects"))
    if not len(near):
        raise InputError(f"No zone of {settings.path} lies in the area. Check the file's CRS.")
    zones = _named(names.iloc[near], shapes[near], crs)
    return zones.assign(sheet=sheets_of(shapes[near], zones["zone"].cat.codes.to_numpy()))


def zones_of_parcels(parcels: Parcels, column: str) -> gpd.GeoDataFrame:
    """The parcels that have a value in a column, with that as their `zone`."""
    names, frame = _read_names(parcels.attributes[column]), parcels.frame
    return _named(names, frame.geometry.to_numpy(), frame.crs).assign(sheet=0)


def _read_names(column: pd.Series) -> pd.Series:
    """Only case and spacing make no difference: 01 and 1 may be two codes, and NA is Naples."""
    names = as_written(column).astype("string")
    return names.groupby(names.map(plain_text, na_action="ignore")).transform("first")


def _named(names: pd.Series, shapes: np.ndarray, crs: str) -> gpd.GeoDataFrame:
    """Shapes with their `zone`, whose categories are sorted. Those with no name are left out."""
    named = names.notna().to_numpy()
    known = sorted(names[named].unique(), key=lambda name: (len(name) * name.isdecimal(), name))
    if len(known) > MOST_ZONES:
        raise InputError(
            f"There are {len(known):,} zones; the limit is {MOST_ZONES:,}. Name a column that "
            "groups them."
        )
    if OUTSIDE in known:
        raise InputError(f"A zone is named {OUTSIDE!r}, as the row of all other ground is.")
    zones = {"zone": pd.Categorical(names[named], known)}
    return gpd.GeoDataFrame(zones, geometry=shapes[named], crs=crs)


def sheets_of(shapes: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """Sort zones onto as few sheets as it takes for none to overlap another on its sheet.

    Returns each shape's sheet, from 0. All shapes of a zone are on the same.

    Examples
    --------
    >>> sheets_of(shapely.box([0, 2, 1], 0, [2, 4, 3], 1), np.array([0, 1, 2])).tolist()
    [0, 0, 1]
    """
    one, other, common = shared_ground(shapes, shapes, lambda a, b: zones[a] > zones[b])
    areas = shapely.area(shapes)
    overlap = share(common, np.minimum(areas[one], areas[other])) > _SLIVER
    sheets = np.zeros(zones.max(initial=-1) + 1, int)
    for zone, earlier in pd.Series(zones[other[overlap]]).groupby(zones[one[overlap]]):
        sheets[zone] = min(set(range(len(earlier) + 1)) - set(sheets[earlier]))
    return sheets[zones]
