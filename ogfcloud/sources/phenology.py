"""The `phenology` source: ten measures of the growing season, from HR-VPP or from Sentinel-2."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import Literal, Self

import numpy as np
import pystac
from odc.geo.geobox import GeoBox
from pydantic import model_validator

from ogfcloud.config.base import Location, Several
from ogfcloud.errors import InputError, NoImageryError, ReadError, some
from ogfcloud.features.series import MEASURES, ndvi, season_measures
from ogfcloud.grid import Grid
from ogfcloud.io.assets import inspect, open_files
from ogfcloud.io.bands import Band
from ogfcloud.io.files import is_local
from ogfcloud.io.footprints import area_in_degrees, footprint, meets
from ogfcloud.io.items import annual_item, data_assets
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import file_system
from ogfcloud.io.stac import period
from ogfcloud.io.warp import Image, warp_mosaic
from ogfcloud.sources.base import Layout, Patch, Years, require_year
from ogfcloud.sources.sentinel2 import Sentinel2Scenes

_SOUTHERN_SEASONS_DEG = -10  # south of here, the green season spans New Year


class Phenology(Sentinel2Scenes):
    """Copernicus HR-VPP files if `path` is given; otherwise our own measures of NDVI."""

    source: Literal["phenology"] = "phenology"
    path: Several[Location] = ()
    """A folder of HR-VPP files under their original names, or a list of folders or files."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        fields = Sentinel2Scenes.model_fields
        for name in fields.keys() - {"source", "attribution"} if self.path else ():
            if getattr(self, name) != fields[name].default:
                raise ValueError(f"`{name}` is for Sentinel-2 scenes: give either it or `path`")
        return self

    @property
    def searched_at(self) -> str:
        return "" if self.path else self.catalog

    @property
    def years(self) -> Years | None:
        return (FIRST_YEAR, None) if self.path else super().years

    def inputs(self, items: Sequence[pystac.Item]) -> Sequence[str]:
        return "red", "nir"

    def outputs(self, inputs: Sequence[str]) -> Sequence[str]:
        return [f"ndvi_{name}" for name in MEASURES]

    def reduce(self, stack: np.ndarray, days: Sequence[date], layout: Layout) -> np.ndarray:
        assert layout.year, "search demands a year"
        since = [(day - date(layout.year, 1, 1)).days for day in days]
        return season_measures(ndvi(stack[:, 0], stack[:, 1]), since)

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        year = require_year(self.source, year, self.years or (self.first_year, None))
        if self.path:
            return find_tiles(self.path, grid, year)
        southern = area_in_degrees(grid).centroid.y < _SOUTHERN_SEASONS_DEG
        if southern and self.years and not self.season:
            raise InputError(
                "A calendar year would cut the southern growing season in two. Set `season` from "
                f"winter to winter: [07-01, 06-30] runs from {year - 1}-07-01 to {year}-06-30."
            )
        return super().search(grid, year)

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        if self.path:
            return Layout(BANDS, attribution=self.attribution or CREDIT, year=year)
        return super().layout(items, grid, year)

    def pixels(self, items: Sequence[pystac.Item]) -> GeoBox | None:
        if not self.path:
            return super().pixels(items)
        with open_files(items[:1], "AMPL") as [file]:
            return file.geobox

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        if self.path:
            return Patch(read_tiles(items, geobox))
        return super().read(items, layout, geobox)


FIRST_YEAR = 2017
CREDIT = (
    "HR-VPP: European Union's Copernicus Land Monitoring Service information (licence: Copernicus "
    "data policy, free and open)."
)

_DATE = Band(nodata=0, scale=1, offset=0)
_INDEX = Band(nodata=-32768, scale=1e-4, offset=0)
_PARAMETERS = {
    "AMPL": _INDEX,
    "EOSD": _DATE,
    "EOSV": _INDEX,
    "LSLOPE": _INDEX,
    "MAXV": _INDEX,
    "MINV": _INDEX,
    "RSLOPE": _INDEX,
    "SOSD": _DATE,
    "SOSV": _INDEX,
    "SPROD": Band(nodata=65535, scale=0.1, offset=0),
}
BANDS = tuple(f"vpp_{name.lower()}" for name in _PARAMETERS)

_NAME = re.compile(
    r"(?:^|[/\\])VPP_(?P<year>\d{4})_S2_(?P<tile>\w+)-010m_(?P<version>V\d+)_s1_"
    r"(?P<parameter>[A-Z]+)\.tiff?(?:\?|$)",
    re.IGNORECASE,
)


def find_tiles(paths: Sequence[str], grid: Grid, year: int) -> list[pystac.Item]:
    """An item for each tile near the grid, with the first season's files in their last version."""
    names = [name for href in _files(paths) if (name := _NAME.search(href))]
    tiles: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(names, key=lambda name: (name["version"], name.string)):
        if int(name["year"]) == year and name["parameter"].upper() in _PARAMETERS:
            tiles[name["tile"].upper()][name["parameter"].upper()] = name.string
    if not tiles:
        others = sorted({name["year"] for name in names} - {str(year)})
        raise NoImageryError(
            f"path: {some(paths)} has no file named like VPP_{year}_S2_T35TLL-010m_V101_s1_AMPL.tif"
            f"{f', only files of {some(others)}' if others else ''}. Download HR-VPP for {year} "
            "from WEkEO, or leave out `path` to derive phenology from Sentinel-2."
        )
    items = [item for tile in sorted(tiles) if (item := _item(tile, tiles[tile], grid, year))]
    if not any(meets(item, area_in_degrees(grid)) for item in items):
        raise NoImageryError(
            f"path: the HR-VPP tiles {some(tiles)} lie outside the study area. Download its own."
        )
    return items


def read_tiles(items: Sequence[pystac.Item], window: GeoBox) -> np.ndarray:
    """The `BANDS` of a window, in physical units and days from 1 January of the items' year."""
    year, planes = period(items[0])[0].year, []
    for parameter, band in _PARAMETERS.items():
        with open_files(items, parameter) as files:
            planes.append(warp_mosaic([_image(file, band, window, year) for file in files], window))
    return np.concatenate(planes)


def _files(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        if _NAME.search(path):
            yield path
            continue
        try:
            filesystem, folder = file_system(path)
            found = filesystem.find(folder)
        except OSError as error:
            raise ReadError(f"Cannot list {path}: {error}. Check the path.") from None
        yield from found if is_local(path) else map(filesystem.unstrip_protocol, found)


def _item(tile: str, files: dict[str, str], grid: Grid, year: int) -> pystac.Item | None:
    assets = data_assets(**dict(sorted(files.items())))
    headers = inspect(list(assets.values()), grid)
    outline = footprint(headers[0].geobox.pad(1), grid)
    if outline.is_empty:
        return None
    if missing := [name for name in _PARAMETERS if name not in files]:
        raise InputError(
            f"path: HR-VPP tile {tile} lacks {some(missing, most=10)} for season 1 of {year}. "
            f"Download what is missing to the folder of {headers[0].href}."
        )
    return annual_item(f"VPP_{year}_{tile}", outline, year, assets)


def _image(file: RasterFile, band: Band, window: GeoBox, year: int) -> Image:
    if band is _INDEX and file.dtype.kind == "u":
        band = replace(band, nodata=32768)
    image = file.image([band], window.transform.a)
    if band is not _DATE:
        return image
    # Decoded before any averaging, since the code jumps by hundreds at New Year.
    return replace(image, read=lambda *part: _days(image.read(*part), year, file.href))


def _days(codes: np.ndarray, year: int, href: str) -> np.ndarray:
    """Turn YYDOY codes into days from 1 January of `year`."""
    code_year, day = np.divmod(codes, 1000)
    out = np.full_like(codes, np.nan)
    for near in (year - 1, year, year + 1):
        shift = (date(near, 1, 1) - date(year, 1, 1)).days - 1
        np.copyto(out, day + shift, where=(code_year == near % 100) & (day <= 366))
    if (odd := codes[np.isnan(out) & ~np.isnan(codes)]).size:
        raise InputError(
            f"{href} holds {odd[0]:g}, which is no YYDOY date near {year}. Use the file as it "
            "was downloaded."
        )
    return out
