"""What every source of imagery provides: STAC items, a layout, and the pixels of a window."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pystac
from odc.geo.geobox import GeoBox

from ogfcloud.config.base import Settings
from ogfcloud.errors import InputError
from ogfcloud.features.context import Holds
from ogfcloud.grid import Grid

NOTES = "ogfcloud:notes"
"""Item property: sentences on what a search left out. They are taken off before items are keyed."""

Fault = tuple[str, str]
"""What is wrong with some pixels, as a sentence with {} for the items, and one such item's id."""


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
    lacks: frozenset[str] = frozenset()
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
        for plane in [*self.values, *([] if self.scale is None else [self.scale])]:
            checksum = zlib.crc32(np.where(valid, plane, 0).ravel().data, checksum)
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
        """Whether items come from a provider, so that the first search's answer is kept."""
        return False

    @property
    def years(self) -> tuple[int, int | None] | None:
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


Years = tuple[int, int | None]
"""The first year and the last, which is None while the record goes on."""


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
