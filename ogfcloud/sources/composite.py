"""The base of every source that reduces a catalogue's scenes over time."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import date
from typing import ClassVar

import numpy as np
import pandas as pd
import pystac
from odc.geo.geobox import GeoBox
from pydantic import Field

from ogfcloud.config.base import Location, Settings, Several
from ogfcloud.errors import InputError, some
from ogfcloud.features.series import quantiles
from ogfcloud.grid import Grid
from ogfcloud.io.files import is_local
from ogfcloud.io.items import BAND_NAMES, check_local, inspect, open_asset, unique_names
from ogfcloud.io.rasters import Band, RasterFile
from ogfcloud.io.scenes import MASK, PLANES, SceneReader, solar_day
from ogfcloud.io.scratch import DayStack
from ogfcloud.io.signing import sign_planetary_computer
from ogfcloud.io.stac import (
    Dates,
    attribution,
    band_fields,
    declared_band,
    drop_unread_fields,
    find_items,
    period,
    require_band,
    with_bands,
)
from ogfcloud.io.warp import Resampling
from ogfcloud.sources.base import Fault, Layout, Patch, Source, Years, add_note, require_year
from ogfcloud.threads import cores, map_slices

STACK_BYTES = 2**31
"""The most disk that all dates of a window may take. A larger one is read in strips."""

OVERPASS = "ogfcloud:overpass"
"""Item property that keeps apart the observations of one day, for a sensor that has several."""

_REDUCE_BYTES = 4 * 2**20  # keeps what a reduction works out on the way in the processor's cache
REMOTE_READERS = 4  # these mostly wait, so they do not count as cores


class Mask(Settings):
    """Which pixels of a scene are clear."""

    asset: str
    """The asset that classifies the pixels."""
    keep: Several[int] = Field(min_length=1)
    """The classes that count as clear."""


class Composite(Source):
    """A reduction, by default the median, of one observation per pixel and solar day.

    A subclass names its `inputs`, and overrides whichever of `cloud_mask`, `select`, `sign`,
    `decoding`, `clean`, `screen`, `outputs` and `reduce` its provider needs.
    """

    first_year: ClassVar[int] = date.min.year
    usual_collections: ClassVar[tuple[str, ...]] = ()
    file_kind: ClassVar[type[RasterFile]] = RasterFile

    catalog: Location
    """The root of a STAC API, or a static catalogue, collection or item collection."""
    collection: str | None = None
    """Needed if the catalogue has several that would fit."""
    start: date | None = None
    """The first day. Default: the first of the study's year, or no limit if it has none."""
    end: date | None = None
    """The last day. Default: the last of the study's year, or no limit if it has none."""
    resampling: Resampling | None = None
    """Default: average on a coarser grid; else nearest for whole numbers, bilinear for others."""
    attribution: str = ""
    """The credit and licence that results must carry. Default: those of the collection."""

    @property
    def catalogued(self) -> bool:
        return True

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
        """Drop unwanted items, mend the rest, and order them: within a day, the first wins."""
        return items

    def sign(self, href: str) -> str:
        """An address at which an asset can be read now."""
        return href

    def open(self, asset: pystac.Asset) -> RasterFile:
        """Open an asset for reading."""
        return open_asset(asset, sign=self.sign, kind=self.file_kind)

    def decoding(self, item: pystac.Item, key: str, index: int) -> Band:
        """The nodata, scale and offset of one band of one asset."""
        return declared_band(item, key, index)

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
        return quantiles(stack, [0.5])[0]

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        usual, dates = self.usual_collections, self._dates(year)
        found = self.select(
            find_items(self.catalog, grid, collection=self.collection, usual=usual, dates=dates)
        )
        inputs = list(dict.fromkeys(self.inputs(found)))
        items = with_bands(found, inputs, self.catalog)
        bands = {name: self._bands_of(items[0], name) for name in inputs}
        for item in items:
            self._trim(item, bands)
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return Layout(
            tuple(self.outputs(items[0].properties[BAND_NAMES])),
            quality=("clear_count",),
            attribution=self.attribution or attribution(items),
            year=year,
        )

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        overpasses = defaultdict(list)
        for item in items:
            overpasses[solar_day(item), item.properties.get(OVERPASS, "")].append(item)
        order = sorted(overpasses)
        days, groups = [day for day, _ in order], [overpasses[key] for key in order]
        inputs = len(items[0].properties[PLANES])
        row_bytes = len(days) * inputs * geobox.width * 4
        step = max(STACK_BYTES // row_bytes, 1)
        values = np.empty((len(layout.bands), *geobox.shape), np.float32)
        counts = np.empty((1, *geobox.shape), np.float32)
        faults: set[Fault] = set()
        for top in range(0, geobox.height, step):
            rows = slice(top, min(top + step, geobox.height))
            with closing(DayStack(len(days), inputs, geobox.width)) as stack:
                counts[0, rows] = self._observe(groups, geobox[rows, :], stack, faults)
                self._reduce_into(values[:, rows], stack, days, layout)
        return Patch(values, quality=counts, faults=frozenset(faults))

    def _reduce_into(
        self, out: np.ndarray, stack: DayStack, days: list[date], layout: Layout
    ) -> None:
        def reduce(rows: slice) -> None:
            out[:, rows] = self.reduce(stack.read(rows), days, layout)

        map_slices(reduce, out.shape[1], max(_REDUCE_BYTES // stack.row_bytes, 1))

    def _observe(
        self, days: list[list[pystac.Item]], window: GeoBox, stack: DayStack, faults: set[Fault]
    ) -> np.ndarray:
        """Fill the stack, and count how many of each pixel's observations have every band."""
        first = days[0][0]
        mask = self.cloud_mask(first)
        keep = mask.keep if mask else ()
        reader = SceneReader(self.decoding, self.clean, self.open, keep, self.resampling)

        def observe(day: int) -> np.ndarray:
            observation = reader.observe(days[day], window)
            if fault := self.screen(observation):
                faults.update((fault, item.id) for item in days[day])
            stack.write(day, observation)
            return ~np.isnan(observation).any(axis=0)

        local = all(is_local(asset.href) for asset in first.assets.values())
        counts = np.zeros(window.shape.yx, np.float32)
        with ThreadPoolExecutor(cores() if local else REMOTE_READERS) as pool:
            for complete in pool.map(observe, range(len(days))):
                counts += complete
        return counts

    def _dates(self, year: int | None) -> Dates:
        start = self.start or (date(year, 1, 1) if year else None)
        end = self.end or (date(year, 12, 31) if year else None)
        if start and end and start > end:
            raise InputError(
                f"The dates would run from {start} back to {end}. Set `start` and `end`."
            )
        return start, end

    def _bands_of(self, item: pystac.Item, name: str) -> dict[int, str]:
        """The bands that one input stands for, by number, with their names."""
        key, index = require_band(item, name, self.catalog)
        if index:
            return {index: name}
        file = inspect(item.assets[key], sign=self.sign)
        if len(file.descriptions) == 1:
            return dict.fromkeys(file.descriptions, name)
        return {
            index: band_fields(item, key, index).get("name") or text or f"{name}_{index}"
            for index, text in file.descriptions.items()
        }

    def _trim(self, item: pystac.Item, bands: dict[str, dict[int, str]]) -> None:
        """Note on an item where its bands are, drop what is not read, and check its local files."""
        planes: list[tuple[str, int]] = []
        for name, own in bands.items():
            key, index = require_band(item, name, self.catalog)
            planes += [(key, number) for number in ([index] if index else own)]
        names = unique_names(name for own in bands.values() for name in own.values())
        item.properties |= {PLANES: planes, BAND_NAMES: names}
        if mask := self.cloud_mask(item):
            key, index = require_band(item, mask.asset, self.catalog)
            item.properties[MASK] = (key, index or 1)
            planes = [*planes, item.properties[MASK]]
        item.assets = {key: item.assets[key] for key, _ in planes}
        drop_unread_fields(item)
        check_local(item)


class Mission(Composite):
    """A composite of one satellite mission, whose assets hold one band each."""

    credit: ClassVar[str] = (
        "Contains modified Copernicus Sentinel data {years} (licence: Copernicus Sentinel legal "
        "notice, free and open)."
    )

    def sign(self, href: str) -> str:
        return sign_planetary_computer(href)

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        if self.years:
            require_year(self.source, year, self.years)
        items = super().search(grid, year)
        # Some collections have holes of many months that their advertised extent does not show.
        months = pd.period_range(*self._dates(year), freq="M").astype(str)
        if empty := sorted(set(months) - {f"{period(item)[0]:%Y-%m}" for item in items}):
            add_note(items, f"There is no scene in {some(empty, most=12)}.")
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        years = ", ".join(sorted({str(period(item)[0].year) for item in items}))
        credit = self.attribution or self.credit.format(years=years)
        return replace(super().layout(items, grid, year), attribution=credit)

    def _bands_of(self, item: pystac.Item, name: str) -> dict[int, str]:
        return {1: name}


def decoded_as(asset: pystac.Asset, **decoding: float) -> pystac.Asset:
    """A bare copy of a one-band asset that declares this nodata, scale and offset."""
    fields = {"raster:bands": [decoding]}
    return pystac.Asset(asset.href, media_type=asset.media_type, extra_fields=fields)
