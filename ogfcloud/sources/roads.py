"""The `roads` source: the distance to the nearest road of each class."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import geopandas as gpd
import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox
from pydantic import Field

from ogfcloud.config.base import Several
from ogfcloud.config.files import VectorPath
from ogfcloud.errors import InputError, some
from ogfcloud.features.distance import distance_to_lines
from ogfcloud.features.reach import BARE_RADIUS_M, Reach
from ogfcloud.grid import Grid, touched_cells
from ogfcloud.io.crs import DEGREES, Bounds
from ogfcloud.io.files import file_name, fingerprint, is_local
from ogfcloud.io.footprints import reproject
from ogfcloud.io.items import BAND_NAMES, UNDATED
from ogfcloud.io.lines import add_lines, line_batches, local_excerpt, read_lines
from ogfcloud.io.remote import MissingFileError, attempt, file_system, read_bytes
from ogfcloud.sources.base import EXCERPT, Layout, Patch, Source, add_note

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
"""The values of Geofabrik's `fclass`, or of OpenStreetMap's `highway`, that each band counts."""

_ANY_LINE = "dist_road_m"
_FIRST_REACH_M = 3000
_MARGIN_M = 2000  # more than any window reads beyond the area
_SLOW_BYTES = 10**8
_OPENSTREETMAP = "Roads © OpenStreetMap contributors (licence: ODbL 1.0)."

log = logging.getLogger(__name__)


class Roads(Source):
    """Distances to paved roads, unpaved roads and footpaths; or, with no `fclass`, to any line."""

    source: Literal["roads"] = "roads"
    path: Several[VectorPath] = Field(min_length=1)
    """An extract of OpenStreetMap, such as .osm.pbf, or any file of lines, or a list of them."""
    layer: str | None = None
    """Needed if a file has several, unless it is such an extract."""
    complete: bool = Field(False, exclude_if=lambda value: not value)
    """The files hold every line near the area, so ground beyond their lines is not a gap."""
    attribution: str = ""
    """The credit and licence that results must carry. With `fclass`, default: OpenStreetMap's."""

    @property
    def holds(self) -> None:
        return None

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        return self.search_beside("", grid, year)

    def search_beside(self, excerpts: str, grid: Grid, year: int | None) -> list[pystac.Item]:
        files = [(fingerprint(one.path), one.layer or self.layer, one.crs) for one in self.path]
        question = repr((files, grid.crs, _frame(grid).bounds)).encode()
        name = f"lines-{hashlib.sha256(question).hexdigest()[:24]}.gpkg"
        excerpt = _kept(f"{excerpts}/{name}") if excerpts else None
        if excerpt is None:
            path = local_excerpt(name, lambda target: self._cut(grid, target))
            excerpt = json.loads(path.with_suffix(".json").read_bytes()) | {"href": str(path)}
        item = pystac.Item(Path(name).stem, None, None, UNDATED, {EXCERPT: excerpt})
        item.properties[BAND_NAMES] = excerpt["bands"]
        for number, file in enumerate(self.path, start=1):
            item.add_asset(f"file-{number}", pystac.Asset(file.path, roles=["data"]))
        if not self.complete:
            self._mark_gap(item, shapely.from_wkt(excerpt["gap"]), grid)
        return [item]

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        bands = tuple(items[0].properties[BAND_NAMES])
        credit = "" if _ANY_LINE in bands else _OPENSTREETMAP
        return Layout(bands, attribution=self.attribution or credit)

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        excerpt = items[0].properties[EXCERPT]
        planes = [_distances(excerpt["href"], band, geobox) for band in range(len(layout.bands))]
        values, gap = np.array(planes, np.float32), shapely.from_wkt(excerpt["gap"])
        if not self.complete and gap.intersects(geobox.extent.geom):
            values[:, touched_cells(gap, geobox, centre=True)] = np.nan
        return Patch(values)

    def _cut(self, grid: Grid, target: Path) -> None:
        """Write the lines that can be the nearest to some pixel, and beside them what they hold."""
        near = _frame(grid).buffer(MAX_DISTANCE_M + _MARGIN_M)
        shapely.prepare(near)
        reach, classed = Reach(_frame(grid).bounds), {}
        for file in self.path:
            if not is_local(file.path) or Path(file.path).stat().st_size > _SLOW_BYTES:
                log.warning("Cutting out the lines of %s may take minutes.", file_name(file.path))
            how: dict[str, Any] = {"layer": file.layer or self.layer, "file_crs": file.crs}
            for batch in line_batches(file.path, grid.crs, near.bounds, **how):
                classed[file.path] = "fclass" in batch
                lines, bands = _counted(batch, near)
                if len(lines):
                    add_lines(target, lines, bands)
                    reach.add(lines.to_numpy())
        if len(set(classed.values())) > 1:
            raise InputError(
                f"{some(path for path in classed if not classed[path])} has no column `fclass`, "
                "but other files do. Add the column, or give that file a layer of its own."
            )
        if not target.exists():
            kind = " of OpenStreetMap's road classes" if any(classed.values()) else ""
            raise InputError(
                f"{some(file.path for file in self.path)} has no line{kind} within "
                f"{MAX_DISTANCE_M // 1000} km of the study area. Check the file, its `layer` and "
                "its CRS."
            )
        names = list(CLASSES) if any(classed.values()) else [_ANY_LINE]
        about = {"bytes": target.stat().st_size, "bands": names, "gap": reach.gap().wkt}
        target.with_suffix(".json").write_bytes(json.dumps(about).encode())

    def _mark_gap(self, item: pystac.Item, gap: shapely.Geometry, grid: Grid) -> None:
        """Give the item the footprint that its lines reach, if that is not the whole area."""
        if not (share := gap.intersection(grid.area).area / grid.area.area):
            return
        fault = (
            f"The lines of {some(file_name(file.path) for file in self.path)} stop short of "
            f"{share:.1%} of the area, or leave a hole there over {2 * BARE_RADIUS_M // 1000} km "
            "wide. Add the file for that ground, or set `complete: true` if it has no roads."
        )
        if gap.covers(grid.area):
            raise InputError(fault)
        covered = reproject(_frame(grid) - gap, grid.crs, DEGREES)
        item.geometry, item.bbox = covered.__geo_interface__, list(covered.bounds)
        add_note([item], f"{fault} Until then it is left unmapped.")


def _frame(grid: Grid) -> shapely.Polygon:
    """A box around the area in round numbers, which another release of PROJ does not move."""
    corners = np.floor(np.array(grid.area.bounds) / _MARGIN_M + 0.37)
    return shapely.box(*(corners + np.array([-2, -2, 2, 2])) * _MARGIN_M)


def _kept(href: str) -> dict[str, Any] | None:
    """What is known of an excerpt in the store, if it is there and whole."""
    files, path = file_system(href)
    with suppress(MissingFileError, json.JSONDecodeError):
        about = json.loads(read_bytes(f"{href}.json"))
        if attempt(href, lambda: files.size(path)) == about["bytes"]:
            return about | {"href": href}
    return None


def _counted(batch: gpd.GeoDataFrame, near: shapely.Geometry) -> tuple[gpd.GeoSeries, np.ndarray]:
    """The single lines of a batch that some band counts, and the number of that band."""
    bands = np.full(len(batch), -1 if "fclass" in batch else 0)
    for number, classes in enumerate(CLASSES.values()) if "fclass" in batch else ():
        bands[batch["fclass"].isin(classes)] = number
    parts = batch.geometry.to_numpy()
    for _ in range(2):  # a collection may hold multiple lines
        parts, rows = shapely.get_parts(parts, return_index=True)
        bands = bands[rows]
    kept = (bands >= 0) & (shapely.get_dimensions(parts) == 1) & shapely.intersects(near, parts)
    return gpd.GeoSeries(parts[kept], crs=batch.crs), bands[kept]


def _distances(excerpt: str, band: int, window: GeoBox) -> np.ndarray:
    """Look farther and farther out, until no road that is still unread could be the nearest."""
    x, y = (window.coordinates[axis].values for axis in "xy")
    reach_m: float = _FIRST_REACH_M
    while True:
        distances = distance_to_lines(read_lines(excerpt, band, _around(window, reach_m)), x, y)
        farthest_m = min(distances.max(), MAX_DISTANCE_M)
        if farthest_m <= reach_m:
            return np.minimum(distances, MAX_DISTANCE_M)
        reach_m = min(farthest_m, 4 * reach_m)


def _around(window: GeoBox, reach_m: float) -> Bounds:
    west, south, east, north = window.boundingbox
    return west - reach_m, south - reach_m, east + reach_m, north + reach_m
