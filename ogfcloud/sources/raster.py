"""The `raster` source: the user's own files."""

import re
from collections.abc import Sequence
from itertools import combinations, groupby
from pathlib import PurePosixPath
from typing import Literal, Self

import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox
from pydantic import Field, model_validator

from ogfcloud.config.base import Location, Several
from ogfcloud.errors import InputError, some, suggest
from ogfcloud.grid import Grid
from ogfcloud.io.assets import DATA, open_files
from ogfcloud.io.bands import Band
from ogfcloud.io.files import file_name
from ogfcloud.io.items import (
    BAND_NAMES,
    CLASS_BANDS,
    extent_of,
    file_items,
    refuse_idle_files,
    unique_names,
)
from ogfcloud.io.rasters import RasterFile, refuse_zero_block
from ogfcloud.io.warp import Resampling, warp_mosaic
from ogfcloud.sources.base import (
    Layout,
    Nodata,
    Patch,
    Source,
    check_resampling,
    class_bands,
    overrule,
)

_INDEXES = "ogfcloud:indexes"  # of each of the layer's bands in an item's file, or None
_BAND_IN_NAME = re.compile(
    r"(?<![a-z0-9])(b(?:and_?)?\d\d?a?|blue|green|red|nir\d*|swir\d*|[hv][hv])(?![a-z0-9])",
    re.IGNORECASE,
)

Numbers = dict[str, int]
"""The number of each of a file's bands, by its name in the layer."""


class Raster(Source):
    """One raster file, or several that are joined into a mosaic and a stack of bands."""

    source: Literal["raster"] = "raster"
    path: Several[Location] = Field(min_length=1)
    """A file, or a list of files. Where they overlap, the first valid value of each band wins.

    A Zarr or NetCDF file with several dates makes it a `stac` layer, and takes that one's keys.
    """
    bands: Several[int | str] = ()
    """The bands to use, by name or by number from 1. Default: all."""
    nodata: Nodata = None
    """Stored values that mean missing, besides the file's own. Default: the usual fills."""
    scale: float | None = None
    """Value = stored value * scale + offset. Default: the file's own, with feet as metres."""
    offset: float | None = None
    """Default: the file's own."""
    resampling: Resampling | None = None
    """Default: average on a coarser grid; else nearest for whole numbers, bilinear for others."""
    categorical: bool | None = None
    """The values are class codes, which are never averaged. Default: if the file declares so."""
    attribution: str = ""
    """The credit and licence that results must carry."""

    @model_validator(mode="after")
    def _keep_classes_whole(self) -> Self:
        check_resampling(self.categorical, self.resampling)
        return self

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        wanted = [int(band) for band in self.bands if str(band).isdigit()]
        found = file_items(self.path, grid, wanted=wanted)
        files = [file for _, file in found]
        ground = [shapely.geometry.shape(item.geometry) for item, _ in found]
        numbers = _match_bands(files, ground)
        every = list(dict.fromkeys(name for own in numbers for name in own))
        chosen = {_choose(band, every, numbers[0], files[0]): band for band in self.bands}
        names = list(chosen or every)
        for name in names:
            _complete(name, chosen.get(name) in wanted, files, ground, numbers)
        bands = [{name: self._band(own[name]) for name in names if name in own} for own in numbers]
        used = [(*one, own) for one, own in zip(found, bands, strict=True) if own]
        refuse_idle_files([one[:2] for one in used], [own for *_, own in used])
        declared = {
            n for _, f, own in used for n in own if f.header.bands[own[n].index].categorical
        }
        for item, _, own in used:
            indexes = [own[name].index if name in own else None for name in names]
            item.properties |= {BAND_NAMES: names, _INDEXES: indexes}
            item.properties |= {CLASS_BANDS: sorted(declared)} if declared else {}
        return [item for item, *_ in used]

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        bands = tuple(items[0].properties[BAND_NAMES])
        classes = class_bands(items[0], bands, self.categorical, self.resampling)
        return Layout(bands, attribution=self.attribution, categorical=classes)

    def extent(self, crs: str) -> shapely.Geometry | None:
        return extent_of(self.path, crs)

    def pixels(self, items: Sequence[pystac.Item]) -> GeoBox:
        with open_files(items[:1]) as [file]:
            return file.geobox

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        cell_m, parts, zeros = geobox.transform.a, [], []
        with open_files(items) as files:
            # For each of the layer's bands, what it is in each file that has it.
            planes = [
                {
                    file: layout.marked(self._band(index), name)
                    for item, file in zip(items, files, strict=True)
                    if (index := item.properties[_INDEXES][position])
                }
                for position, name in enumerate(layout.bands)
            ]
            for _, group in groupby(
                planes, lambda one: [(f, f.method(one[f], cell_m)) for f in one]
            ):
                run = list(group)
                images = [file.image([plane[file] for plane in run], cell_m) for file in run[0]]
                blank = (len(run), *geobox.shape), np.nan, np.float32
                parts.append(warp_mosaic(images, geobox) if images else np.full(*blank))
        for plane in planes:
            zeros.append(np.fmin.reduce([np.nan, *(f.doubtful_zero(plane[f]) for f in plane)]))
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        refuse_zero_block(values, zeros, some(file_name(i.assets[DATA].href) for i in items))
        return Patch(values)

    def _band(self, index: int) -> Band:
        band = Band(index, categorical=self.categorical, resampling=self.resampling)
        return overrule(band, self.nodata, self.scale, self.offset)


def _match_bands(files: Sequence[RasterFile], ground: Sequence[shapely.Geometry]) -> list[Numbers]:
    """Name each file's bands: alike in any case, and by position where a file has no names."""
    given = [list(file.descriptions.values()) for file in files]
    if _one_file_for_each_band(files, ground):
        given = [
            [_band_in_name(file) or _stem(file)] if len(own) == 1 else own
            for file, own in zip(files, given, strict=True)
        ]
    named = [own for own in given if any(own)]
    alike = len({frozenset(str(name).casefold() for name in own) for own in named}) <= 1
    usual, spellings, numbers = (named or given)[0], dict[str, str](), []
    for file, own in zip(files, given, strict=True):
        if not any(own) and not (alike and len(own) == len(usual)):
            raise InputError(
                f"{file.href} has {len(own)} bands with no names, which cannot be matched with "
                "those of the other files. Name its bands, or give it a layer of its own."
            )
        pairs = zip(own if any(own) else usual, file.descriptions, strict=True)
        names = unique_names(name or f"band_{index}" for name, index in pairs)
        spelt = (spellings.setdefault(name.casefold(), name) for name in names)
        names = [one if first in names else first for one, first in zip(names, spelt, strict=True)]
        numbers.append(dict(zip(names, file.descriptions, strict=True)))
    return numbers


def _one_file_for_each_band(
    files: Sequence[RasterFile], ground: Sequence[shapely.Geometry]
) -> bool:
    """Whether files on the same ground tell their bands apart only by their own names."""
    single = [
        (name.casefold(), [*file.descriptions.values()], outline)
        for file, outline in zip(files, ground, strict=True)
        if len(file.descriptions) == 1 and (name := _band_in_name(file))
    ]
    return any(
        a[0] != b[0] and a[1] == b[1] and _same_ground(a[2], b[2])
        for a, b in combinations(single, 2)
    )


def _band_in_name(file: RasterFile) -> str | None:
    return next(reversed(_BAND_IN_NAME.findall(_stem(file))), None)


def _stem(file: RasterFile) -> str:
    return (PurePosixPath(file.member) if file.member else file_name(file.href)).stem


def _same_ground(one: shapely.Geometry, other: shapely.Geometry) -> bool:
    return one.intersection(other).area > min(one.area, other.area) / 2


def _choose(band: int | str, names: list[str], first: Numbers, file: RasterFile) -> str:
    """The name that a setting stands for. Numbers count on through the files of a stack."""
    by_number = dict(enumerate(names, start=1)) | {index: name for name, index in first.items()}
    spellings = {str(number): name for number, name in by_number.items()}
    spellings |= {name.casefold(): name for name in names} | {name: name for name in names}
    for text in str(band), str(band).casefold(), str(band).lstrip("0"):
        if text in spellings:
            return spellings[text]
    remedy = suggest(band, names) if isinstance(band, str) else f"Use 1 to {len(names)}."
    raise InputError(f"bands: {file.href} has no band {band!r}. {remedy}")


def _complete(
    name: str,
    by_number: bool,
    files: Sequence[RasterFile],
    ground: Sequence[shapely.Geometry],
    numbers: list[Numbers],
) -> None:
    """Refuse a file on whose ground a band is in no file, unless the band's number stands in."""
    holding = [k for k, own in enumerate(numbers) if name in own]
    if len(holding) == len(files):
        return
    covered, index = shapely.union_all([ground[k] for k in holding]), numbers[holding[0]][name]
    for file, outline, own in zip(files, ground, numbers, strict=True):
        if name in own or _same_ground(outline, covered):
            continue
        if not (by_number and index in file.descriptions):
            raise InputError(
                f"{file.href} has the bands {some(own)}, and no file has {name!r} on its ground. "
                "Name the bands of a mosaic alike, or choose `bands` by number."
            )
        own[name] = index
