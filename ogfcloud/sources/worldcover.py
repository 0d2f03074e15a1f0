"""The `worldcover` source: ESA's annual Sentinel composites, or its share of tree cover."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import geopandas as gpd
import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox
from pyogrio.errors import DataSourceError

from ogfcloud.config.base import Location
from ogfcloud.errors import InputError, ReadError, some
from ogfcloud.grid import Grid
from ogfcloud.io.assets import inspect, open_files
from ogfcloud.io.bands import Band
from ogfcloud.io.footprints import EDGE_M, area_in_degrees, footprint, meets
from ogfcloud.io.items import annual_item
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import read_bytes
from ogfcloud.io.stac import period
from ogfcloud.io.warp import Image, warp_mosaic
from ogfcloud.sources.base import Layout, Patch, Source, Years, add_note, require_year

_VERSIONS = {2020: "v100", 2021: "v200"}
_YEARS = min(_VERSIONS), max(_VERSIONS)
_INDEX = "esa-worldcover/esa_worldcover_grid_composites.fgb"
_DECODING = "ogfcloud:decoding"
_TREES = 10


@dataclass(frozen=True)
class _File:
    """One of the files of a tile."""

    folder: str
    bands: dict[str, str]
    """Our names, in the file's usual order, each with a pattern that finds its description."""
    decoding: Band

    @property
    def column(self) -> str:
        """The index's column of its addresses, without the year. The map has none."""
        return "_".join(self.folder.removeprefix("esa-worldcover-").split("/")[:2])


_COMPOSITES = {
    "S2RGBNIR": _File(
        "esa-worldcover-s2/rgbnir/{year}/{row}",
        {
            "s2_red": r"b0?4|\bred\b",
            "s2_green": r"b0?3|\bgreen\b",
            "s2_blue": r"b0?2|\bblue\b",
            "s2_nir": r"b0?8|\bnir\b",
        },
        Band(nodata=0, scale=1e-4, offset=0),
    ),
    "NDVI": _File(
        "esa-worldcover-s2/ndvi/{year}/{row}",
        {"ndvi_p90": "90", "ndvi_p50": "50|median", "ndvi_p10": r"10(?! ?m\b)"},
        Band(nodata=255, scale=0.008, offset=-1),
    ),
    "S1VVVHratio": _File(
        "esa-worldcover-s1/vvvhratio/{year}/{row}",
        {
            "s1_vv": "^(?!.*(vh|ratio)).*vv",
            "s1_vh": "^(?!.*(vv|ratio)).*vh",
            "s1_vh_vv_ratio": "ratio|vh.*vv",
        },
        Band(nodata=0, scale=0.001, offset=-45),
    ),
    "SWIR": _File(
        "esa-worldcover-s2/swir/{year}/{row}",
        {"swir_b11": "b11", "swir_b12": "b12"},
        Band(nodata=255, scale=0.004, offset=0),
    ),
}
_MAP = {"Map": _File("esa-worldcover/{version}/{year}/map", {"tree_cover": ""}, Band(nodata=0))}


class WorldCover(Source):
    """ESA WorldCover, from its public buckets."""

    source: Literal["worldcover"] = "worldcover"
    product: Literal["composites", "tree_cover"] = "composites"
    """Twelve bands of Sentinel-1 and 2, or the share of each cell that is classed as trees."""
    year: int | None = None
    """2020 or 2021, whatever the study's year. Default: the study's."""
    url: Location = "https://s3.eu-central-1.amazonaws.com"
    """The S3 endpoint or folder that holds the three `esa-worldcover` buckets."""

    @property
    def searched_at(self) -> str:
        return self.url

    @property
    def years(self) -> Years | None:
        """The study years that it can follow. None if it has a year of its own."""
        return None if self.year else _YEARS

    @property
    def reach_m(self) -> float:
        """Two of the coarsest pixels, which interpolation across a tile's edge can span."""
        return 40.0

    @property
    def _files(self) -> dict[str, _File]:
        return _COMPOSITES if self.product == "composites" else _MAP

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        year = require_year(self.source, self.year or year, _YEARS)
        tiles = self._tiles(area_in_degrees(grid, self.reach_m + EDGE_M), year)
        whole = [corner for corner, lacking in tiles.items() if not lacking]
        items = [item for corner in whole if (item := self._item(*corner, grid, year))]
        gaps = some(f"{_name(*at)} (no {some(lacks)})" for at, lacks in tiles.items() if lacks)
        if not any(meets(item, area_in_degrees(grid)) for item in items):
            what = f"only incomplete tiles, {gaps}," if gaps else "no land"
            raise InputError(f"WorldCover at {self.url} has {what} in the study area. Check both.")
        if gaps:
            add_note(items, f"Tiles that the provider has only in part are left unmapped: {gaps}.")
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        year = period(items[0])[0].year
        return Layout(
            tuple(name for file in self._files.values() for name in file.bands),
            attribution=f"© ESA WorldCover project {year}. Contains modified Copernicus Sentinel "
            f"data ({year}) processed by the ESA WorldCover consortium (licence: CC-BY-4.0).",
        )

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        parts = []
        for key in self._files:
            with open_files(items, key) as files:
                images = [
                    file.image(
                        [Band(**band) for band in item.assets[key].extra_fields[_DECODING]],
                        geobox.transform.a,
                    )
                    for item, file in zip(items, files, strict=True)
                ]
                if self.product == "tree_cover":
                    images = [_tree_share(image) for image in images]
                parts.append(warp_mosaic(images, geobox))
        return Patch(np.concatenate(parts))

    def _tiles(self, area: shapely.Geometry, year: int) -> dict[tuple[int, int], list[str]]:
        """The files that the index lacks of each land tile in an area, by its south-west corner."""
        href = f"{self.url.rstrip('/')}/{_INDEX}"
        try:
            land = gpd.read_file(io.BytesIO(read_bytes(href)), mask=area)
        except DataSourceError:
            raise ReadError(f"{href} is not WorldCover's tile index. Check `url`.") from None
        side = 1 if self.product == "composites" else 3
        middles = shapely.get_coordinates(shapely.centroid(land.geometry.to_numpy()))
        columns = {key: f"{kind.column}_{year}" for key, kind in self._files.items()}
        lacking = [
            [key for key, name in columns.items() if name in row and "://" not in str(row[name])]
            for row in land.to_dict("records")
        ]
        corners = [(int(x), int(y)) for x, y in middles // side * side]
        return dict(sorted(zip(corners, lacking, strict=True)))

    def _item(self, west: int, south: int, grid: Grid, year: int) -> pystac.Item | None:
        tile = _name(west, south)
        name, assets = f"ESA_WorldCover_10m_{year}_{_VERSIONS[year]}_{tile}", {}
        for key, kind in self._files.items():
            folder = kind.folder.format(year=year, version=_VERSIONS[year], row=tile[:3])
            assets[key] = pystac.Asset(f"{self.url.rstrip('/')}/{folder}/{name}_{key}.tif")
        for (key, asset), file in zip(
            assets.items(), inspect([*assets.values()], grid), strict=True
        ):
            asset.extra_fields[_DECODING] = [
                {field: getattr(band, field) for field in ("index", "nodata", "scale", "offset")}
                for band in _bands(file, self._files[key])
            ]
        outline = footprint(file.geobox, grid)
        return None if outline.is_empty else annual_item(name, outline, year, assets)


def _name(west: int, south: int) -> str:
    return f"{'NS'[south < 0]}{abs(south):02}{'EW'[west < 0]}{abs(west):03}"


def _bands(file: RasterFile, kind: _File) -> list[Band]:
    """A file's bands in our order. Its own descriptions and scales go before the usual ones."""
    found = [
        [i for i, text in file.descriptions.items() if re.search(pattern, (text or "").lower())]
        for pattern in kind.bands.values()
    ]
    indexes = [i for hits in found for i in hits] or list(file.descriptions)
    if sorted(indexes) != list(range(1, len(kind.bands) + 1)) or max(map(len, found)) > 1:
        raise InputError(
            f"{file.href} has the bands {some(file.descriptions.values())}, not "
            f"{some(kind.bands)}. Check `url`, or read it with the `raster` source."
        )
    tagged = Band(nodata=kind.decoding.nodata)
    return [
        replace(kind.decoding if file.linear(Band(index)) == (1, 0) else tagged, index=index)
        for index in indexes
    ]


def _tree_share(classes: Image) -> Image:
    def read(rows: slice, columns: slice) -> np.ndarray:
        codes = classes.read(rows, columns)
        return np.where(np.isnan(codes), codes, codes == _TREES)

    return replace(classes, read=read, method="average")
