"""What the sources that sum up fine pixels share: moving windows, halos, and reading by block."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pystac
from affine import Affine
from odc.geo.geobox import GeoBox
from pydantic import BeforeValidator, Field

from ogfcloud.config.base import Location, Several, as_list
from ogfcloud.errors import InputError, some
from ogfcloud.features.resample import sum_by_class
from ogfcloud.features.windows import MovingWindow
from ogfcloud.grid import Grid
from ogfcloud.io.assets import open_files
from ogfcloud.io.bands import Band
from ogfcloud.io.footprints import area_in_degrees, meets
from ogfcloud.io.items import file_items, refuse_idle_files
from ogfcloud.io.positions import Positions
from ogfcloud.io.warp import Image, parts, warp_mosaic
from ogfcloud.sources.base import Layout, Nodata, Patch, Source, overrule

MAX_CODE = 65_535


def _expand(given: Any) -> list[int]:
    codes: set[int] = set()
    for entry in as_list(given):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", str(entry))
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last <= MAX_CODE:
            raise ValueError(
                f"{entry!r} is not a class code. Give whole numbers from 0 to {MAX_CODE}, or "
                "ranges of them, as in [3, 111-118]"
            )
        codes.update(range(first, last + 1))
    return sorted(codes)


Codes = Annotated[tuple[int, ...], BeforeValidator(_expand), Field(min_length=1)]
"""A code, a range such as ``111-118``, or a list of either."""


def classify(pixels: np.ndarray, table: np.ndarray, paths: Sequence[str]) -> np.ndarray:
    """Look up each pixel's code in an int16 table of all codes. Missing pixels get -1."""
    missing = np.isnan(pixels)
    with np.errstate(invalid="ignore"):
        codes = pixels.astype(np.uint16)
    if (strays := (codes != pixels) & ~missing).any():
        raise InputError(
            f"{some(paths)} holds {pixels[strays][0]:g}, but class codes are whole numbers from 0 "
            f"to {MAX_CODE}. Give a map of classes, and mark its missing pixels as nodata."
        )
    classes = table.take(codes)
    classes[missing] = -1
    return classes


@dataclass(frozen=True)
class Sought:
    """A class code, or a range of them, that a setting names and the rasters should hold."""

    key: str
    first: int
    last: int
    rasters: tuple[int, ...]
    """Where to look: 0 for a layer's first raster, and 1 for its second."""

    def is_in(self, *rasters: np.ndarray | None) -> bool:
        """Whether any pixel has one of the codes."""
        wanted = (pixels for k, pixels in enumerate(rasters) if k in self.rasters)
        return any(p is not None and ((p >= self.first) & (p <= self.last)).any() for p in wanted)

    def __str__(self) -> str:
        codes = f"{self.first}" if self.first == self.last else f"{self.first}-{self.last}"
        return (
            f"No pixel in or near the area has the code {codes} of {self.key}. Check it against "
            "the map's legend and its nodata value."
        )


def seek(key: str, codes: Sequence[int], rasters: tuple[int, ...]) -> list[Sought]:
    """Divide sorted codes into runs. A legend may skip numbers within a range, but not all.

    >>> [(one.first, one.last) for one in seek("shares.forest", [1, 2, 3, 31], (0,))]
    [(1, 3), (31, 31)]
    """
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return [Sought(key, int(run[0]), int(run[-1]), rasters) for run in runs]


MAX_TILE_BYTES = 2**30

ReachKm = Annotated[float, Field(gt=0, le=50)]

_IS_SECOND, _LATTICE = "ogfcloud:is_second", "ogfcloud:lattice"
_ENDLESS = 2**25  # pixels, which reach farther than any grid
_PIXEL_BYTES = 32


@dataclass(frozen=True)
class Block:
    """The fine pixels under some cells."""

    values: np.ndarray
    second: np.ndarray | None
    """The second raster, on the same pixels."""
    corner: tuple[int, int]
    positions: Positions
    cells: tuple[slice, slice]

    def sum(self, classes: np.ndarray, count: int, values: np.ndarray | None = None) -> np.ndarray:
        """What `sum_by_class` gives for these cells."""
        where = self.corner, self.positions.centres, self.positions.sizes
        return sum_by_class(classes, values, *where, count)


@dataclass(frozen=True)
class Reading:
    """One tile and its halo, whose pixels are read once for all bands and windows."""

    geobox: GeoBox
    """With the halo."""
    halo: int
    lattice: GeoBox
    """The layer's first file, whose pixels the others are brought to."""
    first: Sequence[Image]
    second: Sequence[Image]
    unseen: set[Sought]
    """The class codes that no block has held so far."""

    def blocks(self) -> Iterator[Block]:
        """The pixels, a bounded number at a time."""
        corner = Affine.translation(-_ENDLESS // 2, -_ENDLESS // 2)
        raster = GeoBox((_ENDLESS, _ENDLESS), self.lattice.transform @ corner, self.lattice.crs)
        for part in parts(raster, self.geobox, "average", _PIXEL_BYTES):
            # The corners of a cell that is turned stick out of its box.
            margin = math.ceil(np.nanmax(part.positions.sizes) / 4) + 1
            pixels = raster[part.source].pad(margin)
            block = Block(
                warp_mosaic(self.first, pixels)[0],
                warp_mosaic(self.second, pixels)[0] if self.second else None,
                (part.corner[0] - margin, part.corner[1] - margin),
                part.positions,
                part.target,
            )
            seen = [codes for codes in self.unseen if codes.is_in(block.values, block.second)]
            self.unseen.difference_update(seen)
            yield block

    def window(self, width_km: float) -> MovingWindow:
        """A moving window over the tile and halo. A width of 0 is the cell itself."""
        return MovingWindow(2 * cells_within(500 * width_km, self.geobox) + 1)

    def trim(self, plane: np.ndarray) -> np.ndarray:
        """A plane without its halo."""
        height, width = plane.shape
        return plane[self.halo : height - self.halo, self.halo : width - self.halo].astype("f4")


class FineSource(Source):
    """Statistics of a raster in each cell, and in square windows around it."""

    path: Several[Location] = Field(min_length=1)
    """A file of one band, or a list of them. Where they overlap, the first valid value wins."""
    nodata: Nodata = None
    """Stored values that mean missing, besides the file's own. Default: the usual fills."""
    windows_km: Several[ReachKm] = ()
    """Widths of square moving windows, which hold the cells whose centres they cover."""
    attribution: str = ""
    """The credit and licence that results must carry."""

    @property
    def widest_window_km(self) -> float:
        """The width of the ground that one cell's window statistics draw on; 0 with no window."""
        return max(self.windows_km, default=0.0)

    @property
    def reach_m(self) -> float:
        return 500 * self.widest_window_km

    @property
    def bands(self) -> dict[str, float]:
        """The name of each band, and the width of its window in km, which is 0 for one cell."""
        return {
            f"{name}_{1000 * km:g}m" if km else name: km
            for km in self._scales_km
            for name in self._names
        }

    @property
    def _scales_km(self) -> list[float]:
        return sorted({0.0, *self.windows_km})

    @property
    @abstractmethod
    def _names(self) -> list[str]:
        """The statistics that are given at every scale."""

    @property
    @abstractmethod
    def _second_path(self) -> Sequence[str]:
        """The files of a second raster, if one is read beside the first."""

    @property
    @abstractmethod
    def _sought(self) -> list[Sought]:
        """The class codes that the settings name."""

    @abstractmethod
    def _cell_bytes(self, resolution_m: float) -> int:
        """The most memory that is kept for each cell of a tile and its halo."""

    @abstractmethod
    def _planes(self, reading: Reading) -> Iterator[np.ndarray]:
        """The values of each band in turn, without the halo."""

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        items, lattice = _find(self.path, self._band(second=False), grid, self.reach_m)
        if self._second_path:
            for item in _find(self._second_path, self._band(second=True), grid, self.reach_m)[0]:
                item.id, item.properties[_IS_SECOND] = f"second-{item.id}", True
                items.append(item)
        for item in items:
            item.properties[_LATTICE] = [lattice.shape.yx, lattice.transform[:6], str(lattice.crs)]
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        self._check_windows(grid)
        return Layout(tuple(self.bands), attribution=self.attribution)

    def pixels(self, items: Sequence[pystac.Item]) -> GeoBox:
        shape, transform, crs = items[0].properties[_LATTICE]
        return GeoBox(tuple(shape), Affine(*transform), crs)

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        lattice, halo = self.pixels(items), self._halo(geobox)
        images: tuple[list[Image], list[Image]] = [], []
        with open_files(items) as files:
            for item, file in zip(items, files, strict=True):
                second = _IS_SECOND in item.properties
                images[second].append(file.image([self._band(second=second)], 0))
            reading = Reading(geobox.pad(halo), halo, lattice, *images, set(self._sought))
            if images[0]:
                values = np.array(list(self._planes(reading)), np.float32)
            else:
                values = layout.blank(geobox.shape.yx).values
        return Patch(values, absent=frozenset(map(str, reading.unseen)))

    def _band(self, *, second: bool) -> Band:
        return overrule(Band(resampling="nearest"), None if second else self.nodata)

    def _halo(self, geobox: GeoBox) -> int:
        return cells_within(self.reach_m, geobox)

    def _check_windows(self, grid: Grid) -> None:
        for km in self.windows_km:
            check_window("windows_km", km, grid)
        cells = (grid.tile_size + 2 * self._halo(grid.geobox)) ** 2
        if (needed := cells * self._cell_bytes(grid.resolution_m)) > MAX_TILE_BYTES:
            raise InputError(
                f"Looking {self.reach_m / 1000:g} km around cells of {grid.resolution_m:g} m in "
                f"{some(self.path)} needs {needed / 2**30:.1f} GB a tile; the limit is 1. Use "
                "narrower windows, shorter distances, fewer classes or a coarser grid."
            )


def cells_within(distance_m: float, geobox: GeoBox) -> int:
    """How many cells to one side of a cell have their centres within a distance of its own."""
    return math.floor(round(distance_m / geobox.transform.a, 6))


def check_window(key: str, width_km: float, grid: Grid) -> None:
    """Refuse a window that holds only its own cell."""
    if not cells_within(500 * width_km, grid.geobox):
        raise InputError(
            f"{key}: a window of {width_km:g} km holds only one cell of {grid.resolution_m:g} m. "
            f"Use {3 * grid.resolution_m / 1000:g} or more."
        )


def _find(
    paths: Sequence[str], band: Band, grid: Grid, reach_m: float
) -> tuple[list[pystac.Item], GeoBox]:
    """The files within reach of the grid, and the pixels of the first."""
    found = file_items(paths, replace(grid, area=grid.area.convex_hull.buffer(reach_m)))
    for _, file in found:
        if len(file.descriptions) != 1:
            raise InputError(
                f"{file.href} has {len(file.descriptions)} bands, but this source takes one. "
                "Save the band that you need with `gdal_translate -b`."
            )
    refuse_idle_files(found, [{"": band}] * len(found))
    area = area_in_degrees(grid)
    if not any(meets(item, area) for item, _ in found):
        raise InputError(f"{some(paths)} only borders the study area. Give files that cover it.")
    return [item for item, _ in found], found[0][1].geobox
