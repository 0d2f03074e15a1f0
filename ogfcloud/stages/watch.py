"""Stage `watch`: follow every forest pixel through the scenes after a baseline year.

The state is a Zarr layer whose name follows from all the scenes that led to it, in the order of
their days, and it never changes. A run starts from the last kept state that its own scenes lead
through. So new scenes, late ones and a run that was killed all end in the same state.
"""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import accumulate, product

import numpy as np
from odc.geo.geobox import GeoBox

from ogfcloud.alerts.baseline import BASELINE, FEWEST_SCENES, learn_baseline
from ogfcloud.alerts.losses import LAST_STANDING, STATE, cohorts, judge_scene, new_state
from ogfcloud.alerts.peers import PeerBlocks
from ogfcloud.alerts.spectra import FRINGE
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.cube.items import LayerItems, TileItems
from ogfcloud.cube.layer import Layer
from ogfcloud.engine.keys import digest
from ogfcloud.engine.records import SUFFIX, Ref, put
from ogfcloud.engine.store import DamagedError, Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.warp import Window
from ogfcloud.sources.base import Layout, Patch
from ogfcloud.stages.ground import forest_in
from ogfcloud.stages.scenes import Scenes, View, batched, find_scenes, load_packed, unpack

_DAYS_PER_STEP = 24
"""This bounds a task's memory, and the work that a kill loses."""
_STATES_KEPT = 4
"""A scene that is older than all of these is met by going through the kept scenes again."""
_PIXELS_AT_ONCE = 2**18


class NoForestError(InputError):
    """The baseline year shows no forest that could be followed."""


@dataclass(frozen=True)
class FollowedTile:
    """The record of one tile of a state."""

    checksum: int
    watched_cells: int
    last_view: float
    """The last day on which any pixel could be judged, as the state counts days."""
    cohorts: list[int]


@dataclass(frozen=True)
class StateTile:
    """The address of one tile of a state."""

    layer: Layer
    window: Window
    record: Ref[FollowedTile]

    @property
    def cache_key(self) -> str:
        """Its record's address follows from all that led to it."""
        return self.record.address

    def read(self, store: Store) -> np.ndarray:
        """The (plane, y, x) state. Zarr would take a lost file for ground that is not watched."""
        with suppress(DamagedError, FileNotFoundError):
            state = self.layer.read(store, self.window).values
            if _checksum(state) == self.record.load(store).checksum:
                return state
        raise store.damaged(self.layer.folder)


@dataclass(frozen=True)
class State:
    """What is known of each pixel after some scenes."""

    grid: Grid
    layer: Layer

    def tile(self, tile: Tile) -> StateTile:
        """The address of one of its tiles."""
        record = Ref(self.address("tiles", tile), FollowedTile)
        return StateTile(self.layer, self.grid.window(tile), record)

    def address(self, kind: str, tile: Tile, *more: object) -> str:
        """A place for work on one tile that is of no use once the state has gone."""
        return f"{self.layer.folder}/{kind}/{digest(tile, *more)}{SUFFIX}"


@dataclass(frozen=True)
class Watch:
    """The states that some scenes lead through."""

    scenes: Scenes
    forest: LayerItems | np.ndarray | None
    """The study's mask, as a layer or as polygons. Only ground inside it is watched."""
    name: str
    """Watches of one name take each other's old states away."""

    @classmethod
    def of(cls, inputs: Inputs, layer: str, last_day: date | None = None) -> "Watch":
        """Search for a layer's scenes from the inputs' year on. Writes nothing."""
        assert inputs.config.year
        scenes, mask = find_scenes(inputs, layer, inputs.config.year, last_day), None
        if len(scenes.baseline_days) < FEWEST_SCENES:
            raise _no_forest(scenes)
        if isinstance(inputs, ParcelInputs):
            if name := inputs.config.forest_layer:
                inputs.check_mask("forest", name, scenes.grid)
            mask = inputs.items(name, scenes.grid) if name else inputs.forest
        return cls(scenes, mask, f"{'years' if last_day else 'alerts'} of {inputs.config.name}")

    @cached_property
    def states(self) -> list[State]:
        """That at the end of the baseline year, and then one for each later day."""
        scenes = self.scenes
        start = digest([scenes.key_of(day) for day in scenes.baseline_days], self._forest_key)
        keys = accumulate(map(scenes.key_of, scenes.later_days), digest, initial=start)
        layout = Layout(STATE)
        return [State(scenes.grid, Layer("state", f"{self._family}/{k}", layout)) for k in keys]

    def follow(self, run: Run) -> dict[Tile, FollowedTile]:
        """Reach the last state, and return its records."""
        baselines, days = self._learn_baselines(run), self.scenes.later_days
        files = {f"{self._family}/{name}" for name in run.store.files(self._family)}
        done = [at for at, state in enumerate(self.states) if state.layer.manifest in files]
        folders = {"/".join(file.split("/")[:4]) for file in files}
        while done[-1:] != [len(days)]:
            start = done[-1] if done else 0
            stop = min(start + _DAYS_PER_STEP, len(days))
            before = self.states[start] if done else None
            self._step(run, baselines, before, days[start:stop], self.states[stop])
            done = [*done, stop][-_STATES_KEPT:]
            kept = {self.states[at].layer.folder for at in done}
            # The state that a killed run was writing may be the next one here, and is used.
            for folder in folders - kept - {state.layer.folder for state in self.states[stop:]}:
                run.store.remove(f"{folder}/complete.json")
                run.store.remove(folder)
            folders = kept
        last = self.states[-1]
        records = dict(
            zip(baselines, run.load(last.tile(t).record for t in baselines), strict=True)
        )
        if not any(record.watched_cells for record in records.values()):
            raise _no_forest(self.scenes)
        return records

    @cached_property
    def _family(self) -> str:
        return f"cache/cube/state-{digest(self.name, self.scenes.folder, self.scenes.year)}"

    @cached_property
    def _forest_key(self) -> str:
        mask = self.forest
        return digest([mask.source, mask.keys] if isinstance(mask, LayerItems) else mask)

    def _learn_baselines(self, run: Run) -> dict[Tile, Ref[bytes]]:
        scenes, grid, days = self.scenes, self.scenes.grid, self.scenes.baseline_days
        folder, tasks = f"{scenes.folder}/baselines", {}
        shapes = put(run.store, self.forest) if isinstance(self.forest, np.ndarray) else None
        for tile in grid.tiles:
            views = scenes.views(tile, days)
            address = f"{folder}/{digest(tile, self._forest_key, [v[1] for v in views])}{SUFFIX}"
            mask = (
                run.tile_items(self.forest, tile) if isinstance(self.forest, LayerItems) else shapes
            )
            work = learn_tile(views, grid.tile_geobox(tile), mask)
            tasks[tile] = work.using(address=address, effort=len(views))
        kept = {f"{folder}/{name}" for name in run.store.files(folder)}
        if missing := [tile for tile, work in tasks.items() if work.address not in kept]:
            scenes.read(run, missing, days)
        return run.compute_keyed(tasks)

    def _step(
        self,
        run: Run,
        baselines: dict[Tile, Ref[bytes]],
        before: State | None,
        days: Sequence[date],
        after: State,
    ) -> None:
        scenes, grid = self.scenes, self.scenes.grid
        run.lease.check()
        scenes.read(run, grid.tiles, days)
        views = {tile: scenes.views(tile, days) for tile in grid.tiles}
        blocks = {tile: PeerBlocks(grid.window(tile), grid.resolution_m) for tile in grid.tiles}
        counts = run.compute_keyed(
            {
                tile: count_peers(own, baselines[tile], blocks[tile]).using(
                    address=after.address("peers", tile, str(days[0])), effort=len(own) / 4
                )
                for tile, own in views.items()
                if own
            }
        )
        after.layer.create(run.store, grid)
        tasks = []
        for tile, own in views.items():
            reach = -(-blocks[tile].reach // grid.tile_size)
            around = product(*(range(at - reach, at + reach + 1) for at in tile))
            peers = [(blocks[near], counts[near]) for near in around if own and near in counts]
            start, end = before.tile(tile) if before else scenes.year, after.tile(tile)
            work = follow_tile(start, baselines[tile], own, blocks[tile], peers, end)
            tasks.append(work.using(address=end.record.address, effort=1 + len(own) / 4))
        run.compute(tasks)
        run.store.write_json(after.layer.manifest, {"last_day": str(days[-1]) if days else None})


def _no_forest(scenes: Scenes) -> NoForestError:
    return NoForestError(
        f"layers.{scenes.layer} shows no forest to watch in {scenes.year}, of which it has "
        f"{len(scenes.baseline_days)} days. A pixel needs {FEWEST_SCENES} clear views, in "
        "reflectance from 0 to 1, and most of them in leaf. Check `year`, `forest`, and the "
        "layer's mask, `scale` and `season`."
    )


@task
def learn_tile(
    store: Store, views: list[View], geobox: GeoBox, mask: TileItems | Ref[np.ndarray] | None
) -> bytes:
    """A tile's `BASELINE` records, from a year of its scenes within a mask of forest."""
    shape, forest = geobox.shape.yx, forest_in(store, mask, geobox)
    packed, days = load_packed(store, views), [day for day, _ in views]
    baseline = np.empty(shape, BASELINE)
    for rows in batched(range(shape[0]), max(_PIXELS_AT_ONCE // shape[1], 1)):
        strip = slice(rows[0], rows[-1] + 1)
        scenes = np.empty((len(days), FRINGE, len(rows), shape[1]), np.uint8)
        for scene, content in zip(scenes, packed, strict=True):
            scene[:] = unpack(content, shape)[:FRINGE, strip] * forest[strip]
        baseline[strip] = learn_baseline(scenes, days)
    return baseline.tobytes()


@dataclass(frozen=True)
class Peers:
    """A tile's histograms, by the name of each day."""

    counts: dict[str, np.ndarray]


@task
def count_peers(store: Store, views: list[View], stored: Ref[bytes], blocks: PeerBlocks) -> Peers:
    """Count how a tile's forest departs from its baseline in some scenes."""
    baseline, counts = _load_baseline(store, stored, blocks.window), {}
    for (day, _), packed in zip(views, load_packed(store, views), strict=True):
        counts[str(day)] = blocks.count(unpack(packed, baseline.shape), baseline, day)
    return Peers(counts)


@task
def follow_tile(
    store: Store,
    start: StateTile | int,
    stored: Ref[bytes],
    views: list[View],
    blocks: PeerBlocks,
    peers: list[tuple[PeerBlocks, Ref[Peers]]],
    end: StateTile,
) -> FollowedTile:
    """Take a tile through some scenes, from a state or from the end of the baseline's year."""
    baseline = _load_baseline(store, stored, blocks.window)
    state = new_state(baseline, start) if isinstance(start, int) else start.read(store)
    counted = store.at_once(lambda near: (near[0], near[1].load(store).counts), peers)
    for (day, _), packed in zip(views, load_packed(store, views), strict=True):
        forest = blocks.compare((near, own[str(day)]) for near, own in counted if str(day) in own)
        judge_scene(state, baseline, unpack(packed, baseline.shape), day, forest, blocks.within)
    end.layer.write(store, end.window, Patch(state))
    cohort = cohorts(state)
    return FollowedTile(
        checksum=_checksum(state),
        watched_cells=int(np.isfinite(state[LAST_STANDING]).sum()),
        last_view=float(np.nanmax(state, initial=0)),
        cohorts=np.unique(cohort[cohort > 0]).tolist(),
    )


def _load_baseline(store: Store, stored: Ref[bytes], window: Window) -> np.ndarray:
    shape = [part.stop - part.start for part in window]
    return np.frombuffer(stored.load(store), BASELINE).reshape(shape)


def _checksum(state: np.ndarray) -> int:
    return zlib.crc32(np.nan_to_num(state).data)
