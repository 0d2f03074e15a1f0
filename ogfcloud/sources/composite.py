"""The base of every source that reduces a catalogue's scenes over time."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pystac
from odc.geo.geobox import GeoBox
from pydantic import Field

from ogfcloud.config.base import Location, Settings, Several
from ogfcloud.errors import InputError, NoImageryError, some, suggest
from ogfcloud.features.series import quantiles
from ogfcloud.grid import Grid
from ogfcloud.io.assets import inspect, open_asset, open_files
from ogfcloud.io.bands import Band
from ogfcloud.io.files import is_local
from ogfcloud.io.items import BAND_NAMES
from ogfcloud.io.scenes import MASK, PLANES, SceneReader, excludable, observe, overpasses, solar_day
from ogfcloud.io.scratch import DayStack
from ogfcloud.io.stac import (
    Dates,
    attribution,
    days,
    declared_band,
    drop_unread_fields,
    find_band,
    search_catalog,
    with_bands,
)
from ogfcloud.io.tiff import TiledFile
from ogfcloud.io.warp import Resampling
from ogfcloud.sources.base import (
    Fault,
    Layout,
    Patch,
    Source,
    Years,
    add_note,
    unless_set,
)
from ogfcloud.sources.season import Season, days_of, in_season
from ogfcloud.threads import cores, map_slices

STACK_BYTES = 2**31
"""The most disk that all dates of a window may take. A larger one is read in strips."""

_REDUCE_BYTES = 4 * 2**20  # keeps what a reduction works out on the way in the processor's cache
REMOTE_READERS = 4  # for each core, as they mostly wait


class Mask(Settings):
    """Which pixels of a scene are clear."""

    asset: str
    """The asset that classifies the pixels."""
    keep: Several[int] = Field(min_length=1)
    """The classes that count as clear."""


class Composite(Source):
    """A reduction, by default the median, of one observation per pixel and solar day.

    A subclass names its `inputs`, and overrides whichever of `cloud_mask`, `select`, `order`,
    `sign`, `decoding`, `clean`, `screen`, `outputs` and `reduce` its provider needs.
    """

    first_year: ClassVar[int] = date.min.year
    usual_collections: ClassVar[tuple[str, ...]] = ()

    catalog: Location
    """The root of a STAC API, a static catalogue, collection or item collection, or a Zarr or
    NetCDF file with a time axis."""
    collection: str | None = None
    """Needed if the catalogue has several that would fit."""
    start: date | None = None
    """The first day. Default: the first of the study's year, or no limit if it has none."""
    end: date | None = None
    """The last day. Default: the last of the study's year, or no limit if it has none."""
    season: Season | None = Field(None, exclude_if=unless_set)
    """The first and last day to use in every year, as in `[06-01, 09-30]`. A season that spans
    New Year belongs to the year in which it ends."""
    resampling: Resampling | None = None
    """Default: average on a coarser grid; else nearest for whole numbers, bilinear for others."""
    attribution: str = ""
    """The credit and licence that results must carry. Default: those of the collection."""
    exclude: Several[str] = Field((), exclude_if=unless_set)
    """The ids of scenes to leave out."""

    @property
    def searched_at(self) -> str:
        return self.catalog

    @property
    def years(self) -> Years | None:
        """The study years that it can follow. None if its own dates make the year irrelevant."""
        if self.start and self.end:
            return None
        first = self.start.year if self.start else self.first_year
        return first, self.end.year if self.end else None

    @abstractmethod
    def inputs(self, items: Sequence[pystac.Item]) -> Sequence[str]:
        """The assets, or the names of bands in them, to read from these items."""

    def cloud_mask(self, item: pystac.Item) -> Mask | None:
        """The mask of an item."""
        return None

    def select(self, items: list[pystac.Item]) -> list[pystac.Item]:
        """Drop unwanted items, and mend the rest."""
        return items

    def order(self, items: list[pystac.Item]) -> list[pystac.Item]:
        """Order the items that have all inputs. Within a day, the first wins."""
        return items

    def decoding(self, item: pystac.Item, key: str, index: int) -> Band:
        """How one band of one asset is decoded and resampled."""
        return replace(declared_band(item, key, index), resampling=self.resampling)

    def clean(self, values: np.ndarray) -> np.ndarray:
        """Set impossible decoded values to NaN, in any band, before they are resampled."""
        return values

    def screen(self, observation: np.ndarray) -> str | None:
        """Blank what cannot be trusted of one day's (input, y, x), and word any `Fault` of it."""
        return None

    def outputs(self, inputs: Sequence[str]) -> Sequence[str]:
        """The names of the bands that `reduce` gives."""
        return inputs

    def reduce(self, stack: np.ndarray, days: Sequence[date], layout: Layout) -> np.ndarray:
        """Turn observations (day, input, y, x) into the layer's bands (output, y, x)."""
        # A `DayStack` lies in memory row by row, and in that order needs no copy.
        return quantiles(stack.swapaxes(1, 2), [0.5])[0].swapaxes(0, 1)

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        usual, dates = self.usual_collections, self._dates(year)
        found = search_catalog(
            self.catalog, grid, collection=self.collection, usual=usual, dates=dates
        )
        found = self.select(self._not_excluded(self._in_season(found)))
        inputs = list(dict.fromkeys(self.inputs(found)))
        series = {item.collection_id for item in with_bands(found, inputs, self.catalog)}
        items = [item for item in found if item.collection_id in series]
        items = self.order(self._complete(items, inputs))
        if not any(dates) and len(years := sorted({days(item)[0].year for item in items})) > 1:
            raise InputError(
                f"{self.catalog} has items of {some(years)}, which would be mixed. Add `year` to "
                "the study, or set `start` and `end`."
            )
        for item in items:
            self._trim(item, inputs)
        items = self._describe(items, inputs, grid)
        for item in items:
            drop_unread_fields(item)
        return items

    def fingerprints(self, item: dict[str, Any]) -> dict[str, list[str]]:
        with excludable(item["id"]):
            return super().fingerprints(item)

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return Layout(
            tuple(self.outputs(items[0].properties[BAND_NAMES])),
            quality=("clear_count",),
            attribution=self.attribution or attribution(items),
            year=year,
        )

    def pixels(self, items: Sequence[pystac.Item]) -> GeoBox | None:
        key = items[0].properties[PLANES][0][0]
        with excludable(items[0].id), open_files(items[:1], key, sign=self.sign) as [file]:
            return file.geobox

    def scene_reader(self, item: pystac.Item, layout: Layout) -> SceneReader:
        """A reader of this item and of the others of its search."""
        mask, names = self.cloud_mask(item), item.properties[BAND_NAMES]

        def bands(item: pystac.Item) -> list[Band]:
            planes = zip(item.properties[PLANES], names, strict=True)
            return [layout.marked(self.decoding(item, *plane), name) for plane, name in planes]

        opener = partial(open_asset, kind=TiledFile, sign=self.sign)
        return SceneReader(bands, self.clean, opener, mask.keep if mask else ())

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        days, groups = overpasses(items)
        inputs = len(items[0].properties[PLANES])
        row_bytes = len(days) * inputs * geobox.width * 4
        step = max(STACK_BYTES // row_bytes, 1)
        values = np.full((len(layout.bands), *geobox.shape), np.nan, np.float32)
        counts = np.empty((1, *geobox.shape), np.float32)
        faults: set[Fault] = set()
        for top in range(0, geobox.height, step):
            rows = slice(top, min(top + step, geobox.height))
            with closing(DayStack(inputs, geobox.width)) as stack:
                counts[0, rows] = self._fill(stack, groups, layout, geobox[rows, :], faults)
                if seen := [days[k] for k in stack.days]:
                    self._reduce_into(values[:, rows], stack, seen, layout)
        return Patch(values, quality=counts, faults=frozenset(faults))

    def _reduce_into(
        self, out: np.ndarray, stack: DayStack, days: list[date], layout: Layout
    ) -> None:
        def reduce(rows: slice) -> None:
            out[:, rows] = self.reduce(stack.read(rows), days, layout)

        map_slices(reduce, out.shape[1], max(_REDUCE_BYTES // stack.read(slice(0, 1)).nbytes, 1))

    def _fill(
        self,
        stack: DayStack,
        groups: list[list[pystac.Item]],
        layout: Layout,
        window: GeoBox,
        faults: set[Fault],
    ) -> np.ndarray:
        """Fill the stack, and count how many of each pixel's observations have every band."""
        first = groups[0][0]
        reader = self.scene_reader(first, layout)

        def fill(day: int) -> np.ndarray:
            observation = observe(reader, groups[day], window)
            if fault := self.screen(observation):
                faults.update((fault, item.id) for item in groups[day])
            stack.write(day, observation)
            return ~np.isnan(observation).any(axis=0)

        local = all(is_local(asset.href) for asset in first.assets.values())
        counts = np.zeros(window.shape.yx, np.float32)
        with ThreadPoolExecutor(cores() * (1 if local else REMOTE_READERS)) as pool:
            for complete in pool.map(fill, range(len(groups))):
                counts += complete
        return counts

    def _in_season(self, items: list[pystac.Item]) -> list[pystac.Item]:
        kept = [item for item in items if in_season(solar_day(item), self.season)]
        if not kept:
            raise NoImageryError(f"season: {self.catalog} has no scene in it. Widen it.")
        return kept

    def _dates(self, year: int | None) -> Dates:
        start, end = days_of(year, self.season) if year else (None, None)
        start, end = self.start or start, self.end or end
        if start and end and start > end:
            raise InputError(
                f"The dates would run from {start} back to {end}. Set `start` and `end`."
            )
        return start, end

    def _not_excluded(self, items: list[pystac.Item]) -> list[pystac.Item]:
        kept = [item for item in items if item.id not in self.exclude]
        if not kept:
            raise NoImageryError(f"exclude: it names every scene of {self.catalog}. Shorten it.")
        if excluded := [item.id for item in items if item.id in self.exclude]:
            add_note(kept, f"Scenes are left out as `exclude` asks: {some(excluded)}.")
        if unknown := [name for name in self.exclude if name not in excluded]:
            add_note(kept, f"`exclude` names scenes that the search did not find: {some(unknown)}.")
        return kept

    def _complete(self, items: list[pystac.Item], inputs: list[str]) -> list[pystac.Item]:
        def lacking(item: pystac.Item) -> list[str]:
            mask = self.cloud_mask(item)
            return [
                name
                for name in inputs + ([mask.asset] if mask else [])
                if not find_band(item, name)
            ]

        return leave_out_incomplete(items, lacking, self.catalog)

    def _trim(self, item: pystac.Item, inputs: list[str]) -> None:
        """Note on an item where its bands are, and drop the assets that are not read."""
        mask = self.cloud_mask(item)
        found = (find_band(item, name) for name in inputs + ([mask.asset] if mask else []))
        planes = [(key, index or 1) for key, index in filter(None, found)]
        item.properties |= {PLANES: planes[: len(inputs)], BAND_NAMES: inputs}
        item.properties |= {MASK: planes[-1]} if mask else {}
        item.assets = {key: item.assets[key] for key, _ in planes}

    def _describe(
        self, items: list[pystac.Item], inputs: list[str], grid: Grid
    ) -> list[pystac.Item]:
        """Learn what is needed from the items' files. A provider's remote ones are as it says."""
        for item in items:
            with excludable(item.id):
                inspect([asset for asset in item.assets.values() if is_local(asset.href)], grid)
        return items


def leave_out_incomplete(
    items: list[pystac.Item], lacking: Callable[[pystac.Item], Sequence[str]], where: str
) -> list[pystac.Item]:
    """The items that lack no band, with a note that names the others."""
    gaps = [lacking(item) for item in items]
    kept = [item for item, gap in zip(items, gaps, strict=True) if not gap]
    if not kept:
        first, name = items[0], gaps[0][0]
        raise NoImageryError(
            f"Item {first.id} of {where} has no asset {name!r}, and no other item has all that are "
            f"needed. {suggest(name, first.assets)}"
        )
    named = [f"{item.id} (no {some(gap)})" for item, gap in zip(items, gaps, strict=True) if gap]
    if named:
        add_note(kept, f"Incomplete scenes are left out: {some(named, most=20)}.")
    return kept
