"""The `roads` source: the distance to the nearest road of each class."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox
from pydantic import Field

from ogfcloud.config.base import Several
from ogfcloud.config.files import VectorPath
from ogfcloud.errors import InputError, some
from ogfcloud.features.distance import distance_to_lines
from ogfcloud.grid import Grid
from ogfcloud.io.crs import Bounds
from ogfcloud.io.files import fingerprint
from ogfcloud.io.items import BAND_NAMES, DATA, EDGE_M, UNDATED
from ogfcloud.io.lines import Lines, open_lines
from ogfcloud.sources.base import Layout, Patch, Source

MAX_DISTANCE_M = 100_000
"""The distance of a pixel that has no road of a class any nearer."""

_MAIN = ("motorway", "trunk", "primary", "secondary", "tertiary")
_MINOR = ("unclassified", "residential", "living_street", "road")
_PATHS = ("path", "footway", "steps", "cycleway", "bridleway", "pedestrian", "trail")
CLASSES = {
    "dist_paved_road_m": frozenset([*_MAIN, *(f"{name}_link" for name in _MAIN), *_MINOR]),
    "dist_unpaved_road_m": frozenset(["service", "track", *(f"track_grade{n}" for n in "12345")]),
    "dist_footpath_m": frozenset(_PATHS),
}
"""The values of OpenStreetMap's `fclass` that each band counts."""

_ANY_LINE = "dist_road_m"
_FIRST_REACH_M = 3000
_FINGERPRINT, _BOUNDS = "ogfcloud:fingerprint", "ogfcloud:bounds"
_OPENSTREETMAP = "Roads © OpenStreetMap contributors (licence: ODbL 1.0)."


class Roads(Source):
    """Distances to paved roads, unpaved roads and footpaths; or, with no `fclass`, to any line."""

    source: Literal["roads"] = "roads"
    path: Several[VectorPath] = Field(min_length=1)
    """A Geofabrik extract or any file of lines, or a list of them."""
    layer: str | None = None
    """Needed if a file has several, unless it is a Geofabrik extract."""
    attribution: str = ""
    """The credit and licence that results must carry. With `fclass`, default: OpenStreetMap's."""

    @property
    def holds(self) -> None:
        return None

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        bounds = grid.area.envelope.buffer(MAX_DISTANCE_M + EDGE_M).bounds
        items = []
        for number, file in enumerate(self.path, start=1):
            properties = {_FINGERPRINT: fingerprint(file.path), _BOUNDS: list(bounds)}
            items.append(pystac.Item(f"file-{number}", None, None, UNDATED, properties))
            items[-1].add_asset(DATA, pystac.Asset(file.path, roles=["data"]))
        files = self._open(items, grid.geobox)
        bands = _bands(files)
        _check_near(files, bands, grid)
        for item in items:
            item.properties[BAND_NAMES] = bands
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        bands = tuple(items[0].properties[BAND_NAMES])
        credit = "" if _ANY_LINE in bands else _OPENSTREETMAP
        return Layout(bands, attribution=self.attribution or credit)

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        files = self._open(items, geobox)
        planes = [_distances(files, CLASSES.get(band), geobox) for band in layout.bands]
        return Patch(np.array(planes, np.float32))

    def _open(self, items: Sequence[pystac.Item], window: GeoBox) -> list[Lines]:
        return [
            open_lines(
                item.assets[DATA].href,
                item.properties[_FINGERPRINT],
                file.layer or self.layer,
                str(window.crs),
                tuple(item.properties[_BOUNDS]),
                file_crs=file.crs,
            )
            for item, file in zip(items, self.path, strict=True)
        ]


def _bands(files: Sequence[Lines]) -> list[str]:
    plain = [file.location for file in files if file.classes is None]
    if plain and len(plain) < len(files):
        raise InputError(
            f"{some(plain)} has no column `fclass`, but other files do. Add the column, or give "
            "that file a layer of its own."
        )
    return [_ANY_LINE] if plain else list(CLASSES)


def _check_near(files: Sequence[Lines], bands: Sequence[str], grid: Grid) -> None:
    """Refuse files that would give the same distance everywhere."""
    # Looking near the middle first spares reading a whole country to find one road.
    middle = grid.geobox.center_pixel
    for bounds in _around(middle, _FIRST_REACH_M), _around(grid.geobox, MAX_DISTANCE_M):
        for shapes in (
            file.read(grid.crs, bounds, CLASSES.get(b)) for b in bands for file in files
        ):
            if (shapely.get_dimensions(shapes) == 1).any():
                return
    kind = "line" if _ANY_LINE in bands else "line whose `fclass` is a road class of OpenStreetMap"
    raise InputError(
        f"{some(file.location for file in files)} has no {kind} within {MAX_DISTANCE_M // 1000} km "
        "of the study area. Check the file, its `layer` and its CRS."
    )


def _distances(
    files: Sequence[Lines], classes: frozenset[str] | None, window: GeoBox
) -> np.ndarray:
    """Look farther and farther out, until no road that is still unread could be the nearest."""
    x, y = (window.coordinates[axis].values for axis in "xy")
    reach_m: float = _FIRST_REACH_M
    while True:
        lines = [file.read(str(window.crs), _around(window, reach_m), classes) for file in files]
        distances = distance_to_lines(np.concatenate(lines), x, y)
        farthest_m = min(distances.max(), MAX_DISTANCE_M)
        if farthest_m <= reach_m:
            return np.minimum(distances, MAX_DISTANCE_M)
        reach_m = min(farthest_m, 4 * reach_m)


def _around(window: GeoBox, reach_m: float) -> Bounds:
    west, south, east, north = window.boundingbox
    return west - reach_m, south - reach_m, east + reach_m, north + reach_m
