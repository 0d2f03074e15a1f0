"""The `terrain` source: elevation, slope and heat load from a DEM."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pystac
from affine import Affine
from odc.geo.geobox import GeoBox
from pydantic import model_validator

from ogfcloud.features.terrain import heat_load_index, slope_and_aspect
from ogfcloud.grid import Grid
from ogfcloud.settings import Location, Several
from ogfcloud.sources.assets import Band, RasterFile
from ogfcloud.sources.bands import declared_band, require_band, with_bands
from ogfcloud.sources.base import Layout, Patch, Source
from ogfcloud.sources.catalog import attribution, find_items
from ogfcloud.sources.items import (
    DATA,
    area_in_degrees,
    check_local,
    file_items,
    inspect,
    open_files,
)
from ogfcloud.sources.positions import Lattice, locate, pixel_size_m
from ogfcloud.sources.warp import Image, default_method, is_finer, warp, warp_mosaic

BANDS = ("elevation_m", "slope_deg", "heat_load_index")

_NATIVE = "ogfcloud:native_transform"
_LOWEST_M, _HIGHEST_M = -500, 9000  # beyond any land, so a fill value that was not declared
_DEGREE = 1e5  # pixels of a fine geographic lattice, whose positions give longitude and latitude
_GEOGRAPHIC = Lattice("EPSG:4326", Affine.scale(1 / _DEGREE))


class Terrain(Source):
    """Terrain measures, derived at the DEM's own spacing and then resampled."""

    source: Literal["terrain"] = "terrain"
    path: Several[Location] = ()
    """A DEM in metres, or a list of them. Where they overlap, the first valid value wins."""
    catalog: Location | None = None
    """A STAC catalogue of DEM tiles, in place of `path`. Their dates are ignored."""
    collection: str | None = None
    """Needed if the catalogue has several that would fit."""
    asset: str = DATA
    """The asset of the catalogue's items that holds elevation."""
    attribution: str = ""
    """The credit and licence that results must carry. Default: those of the collection."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.path) == bool(self.catalog):
            raise ValueError("give either `path` or `catalog`")
        return self

    @property
    def catalogued(self) -> bool:
        return self.catalog is not None

    @property
    def reach_m(self) -> float:
        """Four cells of a DEM of up to 125 m, which the two resamplings and the slope can span."""
        return 500.0

    def sign(self, href: str) -> str:
        """An address at which an asset can be read now."""
        return href

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        if self.catalog:
            items = self._catalog_items(self.catalog, grid)
        else:
            items = [item for item, _ in file_items(self.path, grid)]
        native = _native_transform(inspect(items[0].assets[DATA], sign=self.sign).geobox, grid)
        for item in items:
            item.properties[_NATIVE] = list(native[:6])
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return Layout(BANDS, attribution=self.attribution or attribution(items))

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        native = _covering(Affine(*items[0].properties[_NATIVE]), geobox)
        method = default_method(pixel_size_m(native), geobox.transform.a, whole_numbers=False)
        with open_files(items, sign=self.sign) as files:
            dems = [
                _elevation(file, declared_band(item, DATA), native)
                for item, file in zip(items, files, strict=True)
            ]
            image = Image(native, len(BANDS), lambda *window: _derive(dems, native[window]), method)
            return Patch(warp(image, geobox))

    def _catalog_items(self, catalog: str, grid: Grid) -> list[pystac.Item]:
        found = find_items(catalog, grid, collection=self.collection, reach_m=self.reach_m)
        items = with_bands(found, [self.asset], catalog)
        for item in items:
            key, _ = require_band(item, self.asset, catalog)
            item.assets = {DATA: item.assets[key]}
            check_local(item)
        return items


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
    def read(rows: slice, columns: slice) -> np.ndarray:
        metres = file.read([band], rows, columns)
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
    latitude, longitude = locate(_GEOGRAPHIC, window).padded / _DEGREE
    # A meridian runs the way in which longitude does not change.
    eastward = np.diff(longitude, axis=1)[:-1] / window.transform.a
    northward = np.diff(longitude, axis=0)[:, :-1] / window.transform.e
    return latitude[:-1, :-1], np.degrees(np.arctan2(-northward, eastward))
