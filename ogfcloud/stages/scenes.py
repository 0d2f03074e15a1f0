"""A layer's single scenes. Each is read from its provider once, and kept by tile in small codes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property

import numpy as np
import pystac
import shapely
from numcodecs import Zstd
from odc.geo.geobox import GeoBox

from ogfcloud.alerts.spectra import BANDS, FRINGE, encode, halo_for
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.run import Run
from ogfcloud.cube.items import LayerItems, TileItems, find_items
from ogfcloud.engine.keys import cache_key, digest
from ogfcloud.engine.records import SUFFIX, Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.errors import InputError, under_key
from ogfcloud.grid import Grid, Tile, touched_cells
from ogfcloud.io.scenes import observe, solar_day
from ogfcloud.sources.base import Source
from ogfcloud.sources.composite import REMOTE_READERS, Composite
from ogfcloud.sources.mission import Mission
from ogfcloud.sources.sentinel2 import Sentinel2

_DAYS_PER_TASK = 8
"""The days of one task share the work of placing their pixels on the grid."""
_CHOOSING = {"start", "end", "season", "exclude", "max_cloud_percent"}
"""The settings that decide which scenes there are, and not what any of them holds."""

View = tuple[date, Ref[bytes]]
"""A day, and a tile's scene of it."""


@dataclass(frozen=True)
class Scenes:
    """Those of a baseline year and after."""

    layer: str
    year: int
    found: LayerItems

    @property
    def grid(self) -> Grid:
        """The study's pixels, in the tiles that scenes are kept in."""
        return self.found.grid

    @cached_property
    def folder(self) -> str:
        """Where they are kept, whatever the baseline."""
        settings = self.found.source.model_dump(mode="json", exclude=_CHOOSING)
        return f"cache/cube/scenes-{cache_key(settings, self.grid)}"

    @cached_property
    def days(self) -> dict[date, dict[Tile, list[int]]]:
        """For each day in order, the positions of the items that meet each tile."""
        day_of = [solar_day(pystac.Item.from_dict(item)) for item in self.found.items]
        days: dict[date, dict[Tile, list[int]]] = defaultdict(lambda: defaultdict(list))
        for tile, positions in self.found.by_tile.items():
            for position in positions:
                days[day_of[position]][tile].append(position)
        return {day: dict(days[day]) for day in sorted(days) if day.year >= self.year}

    @property
    def baseline_days(self) -> list[date]:
        """Those of `year`."""
        return [day for day in self.days if day.year == self.year]

    @property
    def later_days(self) -> list[date]:
        """All others."""
        return [day for day in self.days if day.year > self.year]

    @property
    def notes(self) -> list[str]:
        """What the search left out."""
        return list(self.found.notes)

    def key_of(self, day: date) -> str:
        """A key that changes when a day's items do."""
        positions = {position for own in self.days[day].values() for position in own}
        return digest(str(day), [self.found.keys[position] for position in sorted(positions)])

    def views(self, tile: Tile, days: Iterable[date]) -> list[View]:
        """A tile's scenes of some days, if it has any."""
        return [(day, self._ref(tile, day)) for day in days if tile in self.days.get(day, ())]

    def read(self, run: Run, tiles: Sequence[Tile], days: Sequence[date]) -> None:
        """Fetch those scenes of some tiles and days that are not kept yet."""
        months = sorted({self._month(day) for day in days})
        listed = zip(months, run.store.at_once(run.store.files, months), strict=True)
        kept = {f"{month}/{name}" for month, names in listed for name in names}
        tasks = []
        for tile in tiles:
            new = [view for view in self.views(tile, days) if view[1].address not in kept]
            tasks += [self._task(run, tile, some) for some in batched(new, _DAYS_PER_TASK)]
        run.compute(tasks)

    def _month(self, day: date) -> str:
        """A run lists only the months of its new scenes, however long the record has grown."""
        return f"{self.folder}/{day:%Y-%m}"

    def _ref(self, tile: Tile, day: date) -> Ref[bytes]:
        key = digest([self.found.keys[position] for position in self.days[day][tile]])
        return Ref(f"{self._month(day)}/{day.day}-{tile[0]}_{tile[1]}-{key}{SUFFIX}", bytes)

    def _task(self, run: Run, tile: Tile, views: Sequence[View]) -> Task:
        found, halo = self.found, halo_for(self.grid.resolution_m)
        wanted = []
        for day, ref in views:
            items = run.for_workers(found, self.days[day][tile])
            wanted.append((TileItems(found.source, found.layout, items, ""), ref))
        geobox, area = self.grid.tile_geobox(tile), self.grid.area_in(tile, halo=halo)
        work = read_scenes(wanted, geobox, halo, area)
        return work.using(effort=4 * len(views), address=views[-1][1].address)


def find_scenes(inputs: Inputs, layer: str, year: int, last_day: date | None = None) -> Scenes:
    """Search for a layer's scenes from the start of a year, whatever its own `start` and `end`."""
    source, grid = inputs.config.layers[layer], inputs.grid
    dates = {"start": date(year, 1, 1), "end": last_day or date(_next_year(year), 12, 31)}
    if source.tiles_across(grid) > 1:  # the provider's blocks are larger than a tile
        grid = replace(grid, tile_size=2 * grid.tile_size)
    with under_key(f"layers.{layer}"):
        source = with_watched_bands(source).model_copy(update=dates)
        source = source.ongoing() if isinstance(source, Mission) else source
        found = find_items(inputs.store, source, grid, None, anew=True)
        if tuple(found.layout.bands[: len(BANDS)]) != BANDS:
            raise InputError(f"`watch` needs one band for each of {', '.join(BANDS)}.")
    return Scenes(layer, year, replace(found, trusts_addresses=True))


def with_watched_bands(source: Source) -> Source:
    """A layer that reads the bands of the alerts, in place of its own."""
    return source.model_copy(update={"bands" if isinstance(source, Sentinel2) else "assets": BANDS})


def _next_year(year: int) -> int:
    """One that no scene can be later than, in any time zone."""
    return max(datetime.now(UTC).year, year) + 1


@task
def read_scenes(
    store: Store,
    wanted: list[tuple[TileItems, Ref[bytes]]],
    geobox: GeoBox,
    halo: int,
    area: shapely.Geometry,
) -> bytes:
    """Keep a tile's scenes of some days. Each has a record of its own; the last is the task's."""
    window, first = geobox.pad(halo), wanted[0][0]
    source, inside = first.source, touched_cells(area, window)
    assert isinstance(source, Composite)
    reader = source.scene_reader(pystac.Item.from_dict(first.items[0]), first.layout)

    def read(day: TileItems) -> bytes:
        values = observe(reader, [pystac.Item.from_dict(item) for item in day.items], window)
        source.screen(values)
        scene = encode(values, inside, geobox.transform.a)
        own = scene[:, halo : halo + geobox.height, halo : halo + geobox.width]
        return Zstd(level=1).encode(np.ascontiguousarray(own))

    with ThreadPoolExecutor(REMOTE_READERS) as pool:
        scenes = list(pool.map(read, (day for day, _ in wanted)))
    store.at_once(lambda at: wanted[at][1].save(store, scenes[at]), range(len(wanted) - 1))
    return scenes[-1]


def load_packed(store: Store, views: Iterable[View]) -> list[bytes]:
    """Some scenes as they are kept, read side by side."""
    return store.at_once(lambda view: view[1].load(store), views)


def unpack(packed: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """A tile's (plane, y, x) codes."""
    return Zstd().decode(packed, np.empty((FRINGE + 1, *shape), np.uint8))


def batched(values: Sequence, size: int) -> Iterator[Sequence]:
    """Consecutive runs of at most some values.

    >>> list(batched("abc", 2))
    ['ab', 'c']
    """
    return (values[start : start + size] for start in range(0, len(values), size))
