"""The `terrain` source: elevation, slope and heat load from a DEM."""

import math
import re
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pystac
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from pydantic import Field, model_validator

from ogfcloud.config.base import Location, Several
from ogfcloud.errors import InputError, some
from ogfcloud.features.terrain import heat_load_index, slope_and_aspect
from ogfcloud.grid import Grid
from ogfcloud.io.assets import DATA, inspect, open_files
from ogfcloud.io.bands import Band
from ogfcloud.io.footprints import area_in_degrees
from ogfcloud.io.items import file_items, refuse_idle_files
from ogfcloud.io.positions import in_degrees, pixel_size_m
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import public_url, sign_planetary_computer
from ogfcloud.io.stac import (
    EARTH_SEARCH,
    attribution,
    declared_band,
    drop_unread_fields,
    find_band,
    search_catalog,
    with_bands,
)
from ogfcloud.io.warp import Image, default_method, is_finer, warp, warp_mosaic
from ogfcloud.sources.base import Layout, Nodata, Patch, Source, overrule, unless_set

BANDS = ("elevation_m", "slope_deg", "heat_load_index")

_NATIVE = "ogfcloud:native_transform"
_LOWEST_M, _HIGHEST_M = -500, 9000  # beyond any land, so a fill value that was not declared
_BAND = "ogfcloud:band"
_UNITS_M = {"mm": 1e-3, "millimet": 1e-3, "cm": 0.01, "centimet": 0.01, "dm": 0.1, "decimet": 0.1}
_HEIGHTS = re.compile(r"elev|height|altitude|topo|orog|(?<![a-z])(dem|d[st]m|z)(?![a-z])", re.I)
_GLO_30 = "cop-dem-glo-30"
_COPERNICUS_BUCKETS = "copernicus-dem-30m", "copernicus-dem-90m"
_FABDEM_TILE = re.compile(r"([NS])(\d\d)([EW])(\d{3})_FABDEM")
_CREDITS = {
    "FABDEM": "FABDEM, University of Bristol (licence: CC BY-NC-SA 4.0, non-commercial use only).",
    "FABDEM|Copernicus_DSM": (
        "Produced using Copernicus WorldDEM-30 © DLR e.V. 2010-2014 and © Airbus Defence and Space "
        "GmbH 2014-2018 provided under COPERNICUS by the European Union and ESA; all rights "
        "reserved (licence: Copernicus DEM licence)."
    ),
}
"""The notices that a DEM demands, by a pattern in its file names."""


class Terrain(Source):
    """Terrain measures, derived at the DEM's own spacing and then resampled."""

    source: Literal["terrain"] = "terrain"
    path: Several[Location] = ()
    """A DEM, a zip of them, or a list. Where they overlap, the first valid value wins."""
    catalog: Location | None = None
    """A STAC catalogue of DEM tiles of any date. Default, with no `path`: Earth Search."""
    collection: str | None = None
    """Needed if the catalogue has several that would fit. Default on Earth Search: GLO-30."""
    public_endpoint: Location = "https://s3.eu-central-1.amazonaws.com"
    """Where the Copernicus DEM buckets are. They are read with none of the user's keys."""
    asset: str = DATA
    """The asset of the catalogue's items that holds elevation."""
    attribution: str = ""
    """The credit and licence that results must carry. Default: the DEM's or collection's."""
    nodata: Nodata = Field(None, exclude_if=unless_set)
    """Stored values that mean missing, besides the file's own and impossible heights."""
    scale: float | None = Field(None, exclude_if=unless_set)
    """Metres = stored value * scale. Default: by the scale and unit that the DEM declares."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.path and self.catalog:
            raise ValueError("give either `path` or `catalog`, not both")
        return self

    @property
    def searched_at(self) -> str:
        return "" if self.path else self.catalog or EARTH_SEARCH

    @property
    def reach_m(self) -> float:
        """Four cells of a DEM of up to 125 m, which the two resamplings and the slope can span."""
        return 500.0

    def sign(self, href: str) -> str:
        return sign_planetary_computer(href) if self.searched_at else href

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        if self.path:
            near = area_in_degrees(grid, self.reach_m)
            paths = [self._public(path) for path in self.path]
            found = file_items(paths, grid, may_meet=lambda name: _may_meet(name, near))
            refuse_idle_files(found, [{DATA: self._band(item)} for item, _ in found])
        else:
            listed = self._catalog_items(self.searched_at, grid)
            files = inspect([item.assets[DATA] for item in listed], grid, sign=self.sign)
            found = list(zip(listed, files, strict=True))
        for item, file in found:
            if _BAND not in item.properties and (index := _band_of_heights(file)) > 1:
                item.properties[_BAND] = index
            if self.scale is None:
                _check_unit(file, self._band(item))
        items, native = [item for item, _ in found], _native_transform(found[0][1].geobox, grid)
        for item in items:
            item.properties[_NATIVE] = list(native[:6])
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        names = str([item.assets[DATA].to_dict() for item in items])
        notices = [notice for pattern, notice in _CREDITS.items() if re.search(pattern, names)]
        credit = " ".join([self.attribution, *notices]).strip() or attribution(items)
        return Layout(BANDS, attribution=credit)

    def pixels(self, items: Sequence[pystac.Item]) -> GeoBox:
        with open_files(items[:1], sign=self.sign) as [file]:
            return file.geobox

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        native = _covering(Affine(*items[0].properties[_NATIVE]), geobox)
        method = default_method(pixel_size_m(native), geobox.transform.a, whole_numbers=False)
        with open_files(items, sign=self.sign) as files:
            dems = [
                _elevation(file, self._band(item), native)
                for item, file in zip(items, files, strict=True)
            ]
            image = Image(native, len(BANDS), lambda *window: _derive(dems, native[window]), method)
            return Patch(warp(image, geobox))

    def _catalog_items(self, catalog: str, grid: Grid) -> list[pystac.Item]:
        found = search_catalog(
            catalog, grid, collection=self.collection, usual=[_GLO_30], reach_m=self.reach_m
        )
        items = with_bands(found, [self.asset], catalog)
        for item in items:
            key, index = find_band(item, self.asset) or (self.asset, None)
            item.assets = {DATA: item.assets[key]}
            item.assets[DATA].href = self._public(item.assets[DATA].href)
            item.properties |= {_BAND: index} if (index or 1) > 1 else {}
            drop_unread_fields(item)
        return items

    def _band(self, item: pystac.Item) -> Band:
        declared = declared_band(item, DATA, item.properties.get(_BAND, 1))
        return overrule(declared, self.nodata, self.scale)

    def _public(self, href: str) -> str:
        return public_url(href, self.public_endpoint, _COPERNICUS_BUCKETS)


def _band_of_heights(file: RasterFile) -> int:
    """The first band that is named as heights are, or the first of a file without names."""
    names = {index: name for index, name in file.descriptions.items() if name}
    if heights := [index for index, name in names.items() if _HEIGHTS.search(name)]:
        return heights[0]
    if len(names) > 1:
        raise InputError(
            f"{file.href} has the bands {some(names.values())}, and none is named as elevation. "
            "Save the band that is with `gdal_translate -b`."
        )
    return 1


def _check_unit(file: RasterFile, band: Band) -> None:
    crs = file.geobox.crs.proj  # type: ignore[union-attr]
    if (
        crs.is_projected
        and crs.axis_info[0].unit_conversion_factor != 1
        and not file.says("unit", band)
    ):
        raise InputError(
            f"{file.href} is laid out in {crs.axis_info[0].unit_name}, and does not say whether "
            "its heights are too. Set `scale` to 0.3048 for feet, or to 1 for metres."
        )


def _may_meet(name: str, area: shapely.Geometry) -> bool:
    """False for a FABDEM tile whose name puts it away from an area in degrees."""
    if not (tile := _FABDEM_TILE.search(name)):
        return True
    south = int(tile[2]) * (1 if tile[1] == "N" else -1)
    west = int(tile[4]) * (1 if tile[3] == "E" else -1)
    return area.intersects(shapely.box(west, south, west + 1, south + 1))


def _native_transform(dem: GeoBox, grid: Grid) -> Affine:
    """A north-up lattice in the grid's CRS: the DEM's own if it can be, else one as fine."""
    a, b, west, d, e, north = dem.transform[:6]
    if dem.crs == grid.geobox.crs and b == d == 0:
        return Affine(abs(a), 0, west, 0, -abs(e), north)
    size_m = float(f"{pixel_size_m(dem, latitude=area_in_degrees(grid).centroid.y):.2g}")
    return Affine.scale(size_m, -size_m)


def _covering(lattice: Affine, window: GeoBox) -> GeoBox:
    """The cells of a lattice on and around a window."""
    left, top = map(math.floor, ~lattice @ (window.transform @ (0, 0)))
    right, bottom = map(math.ceil, ~lattice @ (window.transform @ window.shape.xy))
    transform = lattice @ Affine.translation(left, top)
    return GeoBox((bottom - top, right - left), transform, window.crs).pad(2)


def _elevation(file: RasterFile, band: Band, native: GeoBox) -> Image:
    unit = file.says("unit", band).lower()
    factor = next((metres for name, metres in _UNITS_M.items() if unit.startswith(name)), 1)

    def read(rows: slice, columns: slice) -> np.ndarray:
        metres = file.read([band], rows, columns) * factor
        return np.where((metres > _LOWEST_M) & (metres < _HIGHEST_M), metres, np.float32(np.nan))

    return Image(file.geobox, 1, read, "average" if is_finer(file.geobox, native) else "surface")


def _derive(dems: Sequence[Image], window: GeoBox) -> np.ndarray:
    elevation = warp_mosaic(dems, window.pad(1))[0]
    slope, aspect = slope_and_aspect(elevation, window.transform.a, -window.transform.e)
    elevation, slope, aspect = (plane[1:-1, 1:-1] for plane in (elevation, slope, aspect))
    latitude, north = _latitude_and_north(window)
    return np.array([elevation, slope, heat_load_index(slope, aspect - north, latitude)], "float32")


def _latitude_and_north(window: GeoBox) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's latitude, and the bearing of true north from grid north, in degrees."""
    latitude, longitude = in_degrees(window)
    # A meridian runs the way in which longitude does not change.
    eastward = np.diff(longitude, axis=1)[:-1] / window.transform.a
    northward = np.diff(longitude, axis=0)[:, :-1] / window.transform.e
    return latitude[:-1, :-1], np.degrees(np.arctan2(-northward, eastward))
