"""The `raster` source: the user's own files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pystac
from affine import Affine
from odc.geo.geobox import GeoBox
from pydantic import Field, model_validator

from ogfcloud.config.base import Location, Several
from ogfcloud.errors import InputError, suggest
from ogfcloud.features.context import Holds
from ogfcloud.grid import Grid
from ogfcloud.io.items import (
    BAND_NAMES,
    DATA,
    USUAL_NODATA,
    file_items,
    inspect,
    open_files,
    unique_names,
)
from ogfcloud.io.rasters import Band, RasterFile
from ogfcloud.io.warp import Image, Resampling, is_finer, warp, warp_mosaic
from ogfcloud.sources.base import Layout, Patch, Source

_INDEXES = "ogfcloud:indexes"


class Raster(Source):
    """One raster file, or a mosaic of several, in any CRS."""

    source: Literal["raster"] = "raster"
    path: Several[Location] = Field(min_length=1)
    """A file, or a list of files. Where they overlap, the first valid value wins."""
    bands: Several[int | str] = ()
    """The bands to use, by description or by number from 1. Default: all."""
    nodata: float | None = Field(default=None, allow_inf_nan=True)
    """A stored value that means missing, besides what the file itself marks so. Default: -9999."""
    scale: float | None = None
    """Value = stored value * scale + offset. Default: the file's own."""
    offset: float | None = None
    """Default: the file's own."""
    resampling: Resampling | None = None
    """Default: average on a coarser grid; else nearest for whole numbers, bilinear for others."""
    categorical: bool = False
    """The values are class codes, so a coarser cell takes the commonest, not the mean."""
    attribution: str = ""
    """The credit and licence that results must carry."""

    @model_validator(mode="after")
    def _keep_classes_whole(self) -> Self:
        if self.categorical and self.resampling in ("bilinear", "average"):
            raise ValueError(f"{self.resampling} would blend class codes; use nearest or mode")
        return self

    @property
    def holds(self) -> Holds:
        return "classes" if self.categorical else "measures"

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        found = file_items(self.path, grid)
        first = found[0][1]
        names = _band_names(first)
        chosen = list(dict.fromkeys(_choose(band, names, first) for band in self.bands) or names)
        for item, file in found:
            own = _band_names(file)
            if len(own) != len(names):
                raise InputError(
                    f"{file.href} has {len(own)} bands and {first.href} has {len(names)}. Files "
                    "of one mosaic need the same bands; give other variables their own layer."
                )
            if own.keys() != names.keys():
                own = dict(zip(names, own.values(), strict=True))
            item.properties |= {BAND_NAMES: chosen, _INDEXES: [own[name] for name in chosen]}
        return [item for item, _ in found]

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return Layout(tuple(items[0].properties[BAND_NAMES]), attribution=self.attribution)

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        with open_files(items) as files:
            return Patch(warp_mosaic(self._images(items, files, geobox), geobox))

    def _images(
        self, items: Sequence[pystac.Item], files: Sequence[RasterFile], window: GeoBox
    ) -> list[Image]:
        nodata = USUAL_NODATA if self.nodata is None else self.nodata
        return [
            file.image(
                [Band(i, nodata, self.scale, self.offset) for i in item.properties[_INDEXES]],
                window.transform.a,
                resampling=self.resampling,
                categorical=self.categorical,
            )
            for item, file in zip(items, files, strict=True)
        ]


def _band_names(file: RasterFile) -> dict[str, int]:
    """The number of each band, by its name."""
    names = ((text or "").strip() or f"band_{index}" for index, text in file.descriptions.items())
    return dict(zip(unique_names(names), file.descriptions, strict=True))


def _choose(band: int | str, names: dict[str, int], file: RasterFile) -> str:
    if band in names:
        return str(band)
    for name, index in names.items():
        if str(band).lstrip("0") == str(index):
            return name
    remedy = suggest(band, names) if isinstance(band, str) else f"Use 1 to {len(names)}."
    raise InputError(f"bands: {file.href} has no band {band!r}. {remedy}")


_LATTICE = "ogfcloud:lattice"
_BEYOND_ANY_GRID = 2**24  # pixels


class ForestShare(Raster):
    """A raster of which one band is averaged over whole cells, with missing pixels as 0.

    A mask is often stored as 1 and nodata. The mean of its valid pixels would be 1 in every cell
    that has any forest. A cell with no valid pixel at all stays missing.
    """

    share_band: str
    """The band that holds the share, if there are several."""

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        items = super().search(grid, year)
        first = inspect(items[0].assets[DATA], sidecars=True).geobox
        for item in items:
            item.properties[_LATTICE] = [first.shape.yx, first.transform[:6], str(first.crs)]
        return items

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        patch = super().read(items, layout, geobox)
        shape, transform, crs = items[0].properties[_LATTICE]
        lattice = GeoBox(tuple(shape), Affine(*transform), crs)
        if self.resampling == "nearest" or not is_finer(lattice, geobox):
            return patch
        band = layout.bands.index(self.share_band) if self.share_band in layout.bands else 0
        pixels = lattice.pad(_BEYOND_ANY_GRID)
        with open_files(items) as files:
            images = [replace(one, method="nearest") for one in self._images(items, files, geobox)]

            def filled(rows: slice, columns: slice) -> np.ndarray:
                return np.nan_to_num(warp_mosaic(images, pixels[rows, columns])[band : band + 1])

            (shares,) = warp(Image(pixels, 1, filled, "average"), geobox)
        np.copyto(patch.values[band], shares, where=~np.isnan(patch.values[band]))
        return patch
