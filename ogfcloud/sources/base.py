"""What every source of imagery provides: STAC items, a layout, and the pixels of a window."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox
from pydantic import AllowInfNan

from ogfcloud.config.base import Settings
from ogfcloud.errors import InputError
from ogfcloud.features.context import Holds
from ogfcloud.grid import Grid
from ogfcloud.io.assets import asset_fingerprints
from ogfcloud.io.bands import Band
from ogfcloud.io.files import is_array_file, is_local
from ogfcloud.io.items import CLASS_BANDS
from ogfcloud.io.warp import Resampling

NOTES = "ogfcloud:notes"
"""Item property: sentences on what a search left out. They are taken off before items are keyed."""

EXCERPT = "ogfcloud:excerpt"
"""Item property: the `href` and `bytes` of a small file that is read in place of large assets.

A run keeps the file in the store, with the rest of the property beside it in NAME.json.
"""

Fault = tuple[str, str]
"""What is wrong with some pixels, as a sentence with {} for the items, and one such item's id."""

Years = tuple[int, int | None]
"""The first year and the last, which is None while the record goes on."""

Correction = tuple[tuple[float, ...], tuple[float, ...]]
"""The gain and then the offset of each band."""

_Fill = Annotated[float, AllowInfNan()]
Nodata = _Fill | tuple[_Fill, ...] | None
"""A stored value that means missing, or a list of them."""

_BLENDING = ("bilinear", "average")


@dataclass(frozen=True)
class Layout:
    """What a layer holds, known before any pixel is read."""

    bands: tuple[str, ...]
    """Names of the predictors."""
    quality: tuple[str, ...] = ()
    """Names of planes that describe the data and never reach a model."""
    codebook: tuple[float, ...] | None = None
    """For a layer kept as int8: the finite values of the 256 codes, from -128 up to 127."""
    space: str = ""
    """The version and variant of an embedding. A model refuses a layer of another space."""
    attribution: str = ""
    """The credit and licence that results must carry."""
    year: int | None = None
    """The study's year, for sources that need it while reading."""
    categorical: tuple[str, ...] = ()
    """The bands that hold class codes, which are never averaged and have no distances."""
    share_band: str = ""
    """A band that the study takes as a share of ground, in which missing pixels count as 0."""
    correction: Correction | None = None
    """For drift from the year that a model learnt from. Models see it applied; it is not stored."""

    def marked(self, band: Band, name: str) -> Band:
        """A file's band that knows whether the layer takes it as classes or as a share."""
        categorical = True if name in self.categorical else band.categorical
        return replace(band, categorical=categorical, is_share=name == self.share_band)

    def blank(self, shape: tuple[int, int]) -> "Patch":
        """A patch of this layout in which every pixel is missing."""
        quality = np.full((len(self.quality), *shape), np.nan, np.float32) if self.quality else None
        if self.codebook:
            codes = np.zeros((len(self.bands), *shape), np.int8)
            return Patch(codes, np.full(shape, np.nan, np.float32), quality)
        return Patch(np.full((len(self.bands), *shape), np.nan, np.float32), quality=quality)


@dataclass(frozen=True)
class Patch:
    """The pixels of one layer in one window."""

    values: np.ndarray
    """(band, y, x): float32 in physical units with NaN where missing, or int8 codes."""
    scale: np.ndarray | None = None
    """(y, x) float32, with int8 codes only: value = codebook[code] * scale. NaN where missing."""
    quality: np.ndarray | None = None
    """(plane, y, x) float32, if the layout names quality planes."""
    faults: frozenset[Fault] = frozenset()
    """What was found wrong while reading, which the result's notes will name."""
    absent: frozenset[str] = frozenset()
    """Sentences on what was not found here. One that every window gives becomes a note."""

    def valid(self) -> np.ndarray:
        """A (y, x) mask of the pixels that have every band."""
        if self.scale is not None:
            return np.isfinite(self.scale)
        return np.isfinite(self.values).all(axis=0)

    def crop(self, rows: slice, columns: slice) -> "Patch":
        """A view of some of the pixels."""
        scale, quality = (
            None if planes is None else planes[..., rows, columns]
            for planes in (self.scale, self.quality)
        )
        return replace(self, values=self.values[:, rows, columns], scale=scale, quality=quality)

    def checksum(self) -> int:
        """A number that tells these predictors from others. Missing pixels have no part in it."""
        valid, checksum = self.valid(), 0
        whole = valid.all()
        for plane in [*self.values, *([] if self.scale is None else [self.scale])]:
            own = plane if whole else np.where(valid, plane, 0)
            checksum = zlib.crc32(own.ravel().data, checksum)
        return zlib.crc32(valid.ravel().data, checksum)


def add_note(items: Sequence[pystac.Item], note: str) -> None:
    """Have a sentence about a search reach the plan and the result."""
    for item in items:
        item.properties.setdefault(NOTES, []).append(note)


class Source(Settings, ABC):
    """One entry under `layers` in a study file: its settings, and how to read it.

    `search` and `layout` run on the driver, and `read` in a task. `read` must reach files only
    through its items' assets, because local files are copied to the store for a remote cluster,
    and because a tile is rebuilt only when its items or their files change.
    """

    source: str
    """The kind of source."""

    @property
    def catalogued(self) -> bool:
        """Whether items come from a catalogue or a provider, which may lack part of the area."""
        return bool(self.searched_at)

    @property
    def searched_at(self) -> str:
        """The address of that catalogue or provider, if there is one."""
        return ""

    @property
    def keeps_items(self) -> bool:
        """Whether the first search's answer is kept for later runs: only a remote one's is."""
        place = self.searched_at
        return self.catalogued and not (place and (is_local(place) or is_array_file(place)))

    @property
    def years(self) -> Years | None:
        """The first year and the last, which is None if it continues. None if it has no years."""
        return None

    @property
    def reach_m(self) -> float:
        """How far outside a tile an item can lie and still affect it."""
        return 0.0

    @property
    def holds(self) -> Holds | None:
        """What its context sums up. None if its values follow from position and have no texture."""
        return "measures"

    def tiles_across(self, grid: Grid) -> int:
        """Tiles are read together in squares this many wide, where apart they would repeat work."""
        return 1

    def sign(self, href: str) -> str:
        """An address at which an asset can be read now."""
        return href

    def fingerprints(self, item: dict[str, Any]) -> dict[str, list[str]]:
        """For each asset of an item, texts that change when any file that is read for it does."""
        return {key: asset_fingerprints(one, self.sign) for key, one in item["assets"].items()}

    def extent(self, crs: str) -> shapely.Geometry | None:
        """The ground that its local files cover, if a study without an area could map all that."""
        return None

    def pixels(self, items: Sequence[pystac.Item]) -> GeoBox | None:
        """The pixels of the first item, if a grid could follow them."""
        return None

    def search_beside(self, excerpts: str, grid: Grid, year: int | None) -> list[pystac.Item]:
        """`search`, given the folder in which earlier runs have kept any `EXCERPT`."""
        return self.search(grid, year)

    @abstractmethod
    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        """Find the items over the grid's area, in a fixed order.

        Items hold only the assets that `read` needs, with absolute, unsigned addresses. An item
        with no geometry is given to every tile. Finding none is a `NoImageryError`. Items must not
        depend on the grid's resolution or tiles.
        """

    @abstractmethod
    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        """Describe the layer that these items give on this grid."""

    @abstractmethod
    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        """Read one window from the items that meet it, of which there is at least one.

        A pixel's value must not depend on the window that it is read in. Memory stays bounded
        however fine the source is. A failed read raises `ReadError`.
        """


def unless_set(value: Any) -> bool:
    """For `exclude_if`: a newer setting stays out of a kept item list's address until it is set."""
    return value is None or value == ()


def overrule(
    band: Band, nodata: Nodata = None, scale: float | None = None, offset: float | None = None
) -> Band:
    """A band with the user's word in place of its item's, its file's and the usual one."""
    if nodata is not None:
        band = replace(band, nodata=nodata, usual_fills=False)
    if scale is not None:
        band = replace(band, scale=scale, unit="")
    return band if offset is None else replace(band, offset=offset)


def check_resampling(categorical: bool | None, resampling: Resampling | None) -> None:
    """Refuse settings that would blend class codes."""
    if categorical and resampling in _BLENDING:
        raise ValueError(f"{resampling} would blend class codes; use nearest or mode")


def class_bands(
    item: pystac.Item, bands: Sequence[str], categorical: bool | None, resampling: Resampling | None
) -> tuple[str, ...]:
    """The bands of class codes: as the settings say or imply, or else as the files declare."""
    if categorical is None and resampling not in _BLENDING:
        return tuple(item.properties.get(CLASS_BANDS, ()))
    return tuple(bands) if categorical else ()


def require_year(source: str, year: int | None, years: Years) -> int:
    """The study's year, if there is one and the source covers it.

    >>> require_year("worldcover", 2021, (2020, 2021))
    2021
    """
    first, last = years
    span = f"{first} to {last}" if last else f"{first} onward"
    if year is None:
        raise InputError(f"{source} needs a year. Add `year` to the study: it covers {span}.")
    if not first <= year <= (last or year):
        raise InputError(f"year: {source} covers {span}, not {year}. Change `year` or the source.")
    return year
