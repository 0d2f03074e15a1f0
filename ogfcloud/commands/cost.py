"""The fits, bytes and memory that a run needs, from the sizes of its inputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from ogfcloud.alerts.spectra import BANDS
from ogfcloud.analyses.base import SearchSize
from ogfcloud.core.fitting import NO_FOLD, strategy_of
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.presence_inputs import PresenceInputs
from ogfcloud.core.tuning import strategy_without
from ogfcloud.cube.items import LayerItems
from ogfcloud.features.context import most_columns
from ogfcloud.grid import Grid
from ogfcloud.io.scenes import PLANES
from ogfcloud.pipeline import StudyInputs
from ogfcloud.sources.alphaearth import SPOOL_BYTES, AlphaEarth
from ogfcloud.sources.base import Layout
from ogfcloud.sources.composite import REMOTE_READERS, STACK_BYTES, Composite
from ogfcloud.stages.scenes import Scenes
from ogfcloud.validation.search import Strategy

LIBRARIES_BYTES = 650e6
_BATCH_BYTES = 1e9
_MAP_BYTES = 15  # a pixel's probability and class, in task records and in COGs
_SAMPLING_BYTES = 10  # a cell of a presence-only study
_WATCH_BYTES = 80  # a pixel's baseline and states; also a scene of it while that is read
_DIFFICULTY_TASKS = 3


def pixel_bytes(layout: Layout) -> int:
    """The size of one pixel of a layer in the cube, before compression."""
    return len(layout.bands) + 4 if layout.codebook else 4 * len(layout.bands)


def cost_of(inputs: StudyInputs) -> "Cost":
    """What a study needs when nothing is cached."""
    if isinstance(inputs, PresenceInputs):
        return PresenceCost(inputs)
    return TravelCost(inputs) if inputs.config.from_result else ParcelCost(inputs)


@dataclass(frozen=True)
class Cost(ABC):
    """The needs of a study with any kind of labels."""

    inputs: Inputs

    @property
    @abstractmethod
    def fits(self) -> dict[str, int]:
        """The most fits of each stage."""

    @abstractmethod
    def memory_bytes(self, threads: int) -> float:
        """The peak of a process that runs this many tasks at once."""

    @property
    def _table_bytes(self) -> float:
        return 0

    @property
    def stored_bytes(self) -> float:
        """The cubes, the pixel table and the region's map, before compression."""
        inputs = self.inputs
        cubes = (
            _cells(grid) * inputs.items(layer, grid).coverage * self._bytes([layer], grid)
            for grid, layers in self._cubes.items()
            for layer in layers
        )
        region = _cells(inputs.region_grid) * _MAP_BYTES if inputs.config.aoa.map else 0
        return sum(cubes) + self._table_bytes + region

    @property
    def read_bytes(self) -> float:
        """The imagery, with every date, if it is as fine as the study's grid and not compressed."""
        inputs, grid = self.inputs, self.inputs.grid
        reads = [
            *self._cubes.items(),
            *[(inputs.region_grid, self._mapped)] * inputs.config.aoa.map,
        ]
        return sum(
            on.area.area
            / grid.resolution_m**2
            * inputs.items(layer, on).depth
            * self._bytes([layer], grid)
            for on, layers in reads
            for layer in layers
        )

    def scratch_bytes(self, threads: int) -> float:
        """The most that such a process keeps in the temporary folder."""
        stack = max(min(_scene_bytes(one) * one.depth, STACK_BYTES) for one in self._read)
        spooled = any(isinstance(one.source, AlphaEarth) for one in self._read)
        excerpts = {one["href"]: one["bytes"] for found in self._read for one in found.excerpts}
        return threads * stack + spooled * SPOOL_BYTES + sum(excerpts.values())

    @cached_property
    def _read(self) -> list[LayerItems]:
        cubes = self._cubes.items()
        return [self.inputs.items(layer, grid) for grid, layers in cubes for layer in layers]

    @property
    def _tile_bytes(self) -> float:
        tile, context = (
            self.inputs.grid.tile_size**2,
            self.context_columns(self.inputs.config.predictors),
        )
        return max(
            min(tile, _cells(grid)) * (3 * self._bytes(layers, grid) + 8 * context + 100)
            for grid, layers in self._cubes.items()
        )

    @cached_property
    def _mapped(self) -> list[str]:
        """The widest of the feature sets that may be mapped."""
        config = self.inputs.config
        return list(max((config.sets[name] for name in config.mappable_sets), key=self._bands))

    @cached_property
    def _cubes(self) -> dict[Grid, list[str]]:
        inputs = self.inputs
        coarse = dict.fromkeys((inputs.aoa_training_grid, inputs.aoa_grid), self._mapped)
        return coarse | {inputs.grid: inputs.config.predictors}

    def _bands(self, layers: Iterable[str]) -> int:
        return sum(len(self.inputs.items(name, self.inputs.grid).layout.bands) for name in layers)

    def context_columns(self, layers: Iterable[str]) -> int:
        """The most columns of context that some layers get."""
        kinds = self.inputs.context_layers
        return sum(most_columns(kinds[n], self._bands([n])) for n in layers if n in kinds)

    def _features(self, layers: Sequence[str]) -> int:
        return self._bands(layers) + self.context_columns(layers)

    def _bytes(self, layers: list[str], grid: Grid) -> int:
        return sum(pixel_bytes(self.inputs.items(name, grid).layout) for name in layers)


@dataclass(frozen=True)
class PresenceCost(Cost):
    """Samples are few beside the cells, so they count for nothing here."""

    inputs: PresenceInputs

    @property
    def fits(self) -> dict[str, int]:
        config, regions = self.inputs.config, len(self.inputs.regions)
        regional = [self.inputs.settings.options(name).by_region for name in config.sets]
        models = len(set(config.models)) * sum(regions if one else 1 for one in regional)
        buffers = len({0, *config.validation.buffers_km})
        return {"validate": models * config.validation.folds * buffers, "model": models}

    def memory_bytes(self, threads: int) -> float:
        height, width = self.inputs.grid.geobox.shape
        sampling = _SAMPLING_BYTES * height * width
        return LIBRARIES_BYTES + max(sampling, threads * self._tile_bytes)


@dataclass(frozen=True)
class TravelCost(Cost):
    """A model from another result is only applied."""

    @property
    def fits(self) -> dict[str, int]:
        return {"model": 0}

    def memory_bytes(self, threads: int) -> float:
        return LIBRARIES_BYTES + threads * self._tile_bytes


@dataclass(frozen=True)
class WatchCost(Cost):
    """The first `watch`, which reads every scene. Later ones read only the new."""

    scenes: Scenes

    @property
    def fits(self) -> dict[str, int]:
        return {}

    @property
    def read_bytes(self) -> float:
        return self._views * pixel_bytes(Layout(BANDS))

    @property
    def stored_bytes(self) -> float:
        return self._views * len(BANDS) + _cells(self.scenes.grid) * _WATCH_BYTES

    def memory_bytes(self, threads: int) -> float:
        grid, days = self.scenes.grid, len(self.scenes.baseline_days)
        pixel = _WATCH_BYTES + max(2 * len(BANDS) * days, REMOTE_READERS * _WATCH_BYTES)
        return LIBRARIES_BYTES + threads * min(grid.tile_size**2, _cells(grid)) * pixel

    def scratch_bytes(self, threads: int) -> float:
        return 0

    @property
    def _views(self) -> float:
        return _cells(self.scenes.grid) * self.scenes.found.depth


@dataclass(frozen=True)
class ParcelCost(Cost):
    """Most of it is in the fits."""

    inputs: ParcelInputs

    @property
    def fits(self) -> dict[str, int]:
        config, folds = self.inputs.config, self._folds
        strategy = self._strategy
        nested = self._inner_fits(strategy).sum() + folds * len({0, *config.validation.buffers_km})
        trying = 2 * folds * bool(self.inputs.context_layers)  # with and without context
        nested += trying * (folds - 1)
        final = strategy_without(strategy, NO_FOLD).candidates()
        return {
            "validate": len(config.sets) * len(config.models) * int(nested),
            **self._analysis_fits,
            "model": (sum(final) + 1) * folds + 1 + trying,
            "area": config.map.area_replicates + 1,
        }

    def memory_bytes(self, threads: int) -> float:
        inputs, strategy = self.inputs, self._strategy
        # A fit holds its rows as floats and as bins. `difficulty` holds several copies of them.
        rows, bands = (
            self._rows(strategy.pixels),
            max(map(self._features, inputs.config.sets.values())),
        )
        fit, copies = rows * (6 * bands + 64), rows * 14 * self._widest
        copies *= min(threads, _DIFFICULTY_TASKS) * inputs.config.analyses.wants("difficulty")
        reference = self._distinct_rows * self._widest * 12
        # A CNN also keeps the pixels around the parcels, and its batches of patches.
        halo = max(inputs.config.kind_of(name).halo for name in inputs.config.models)
        shared = LIBRARIES_BYTES + self._table_bytes * (1 + halo / 4) + reference + copies
        scenes = (_scene_bytes(one) * (min(one.depth, REMOTE_READERS) + 4) for one in self._read)
        task = max(fit, self._tile_bytes + max(scenes))
        return shared + threads * (task + bool(halo) * _BATCH_BYTES)

    @cached_property
    def _strategy(self) -> Strategy:
        return strategy_of(self.inputs.config, len(self.inputs.imaged))

    @cached_property
    def _folds(self) -> int:
        """How many outer folds there are."""
        frame = self.inputs.labels.frame
        return frame["fold"].nunique() if "fold" in frame else self.inputs.config.validation.folds

    def _inner_fits(self, strategy: Strategy) -> np.ndarray:
        """The most fits in each round of one candidate's nested search."""
        fits = np.array(strategy.candidates()) * self._folds * (self._folds - 1)
        if strategy.name == "fast":
            fits[0] //= 2  # two outer folds share each fit of the first round
        return fits

    @property
    def _analysis_fits(self) -> dict[str, int]:
        config = self.inputs.config
        size = SearchSize(self._folds, int(self._inner_fits(self._strategy).sum()))
        fits = {name: one.fits(config, size) for name, one in config.analyses.chosen.items()}
        return {name: count for name, count in fits.items() if count}

    @cached_property
    def _pixels(self) -> np.ndarray:
        """About how many pixels each labelled parcel encloses."""
        shapes = self._in_area(self.inputs.labels.training_shapes[self.inputs.labelled])
        step = self.inputs.grid.resolution_m
        cells = shapely.area(shapes) / step**2
        return np.maximum(cells - shapely.length(shapes) / step / 2, cells / 4)

    def _in_area(self, shapes: np.ndarray) -> np.ndarray:
        return shapes[shapely.STRtree(shapes).query(self.inputs.grid.area, "intersects")]

    def _rows(self, most: float) -> float:
        return float(np.minimum(self._pixels, most).sum())

    @property
    def _distinct_rows(self) -> float:
        inputs = self.inputs
        coarser = (inputs.aoa_grid.resolution_m / inputs.grid.resolution_m) ** 2
        cells = np.minimum(self._pixels, 1.6 * self._pixels / coarser + 1)
        return float(np.minimum(cells, self._strategy.pixels).sum())

    @property
    def _table_bytes(self) -> float:
        layers = self.inputs.config.predictors
        row = self._bytes(layers, self.inputs.grid) + 4 * self.context_columns(layers)
        return self._pixels.sum() * (row + 40)

    @property
    def _widest(self) -> int:
        return self._bands(self._mapped)


def _scene_bytes(found: LayerItems) -> float:
    """One date of the window that a task reads, if the layer is a composite of dates."""
    if not isinstance(found.source, Composite) or found.layout.codebook:
        return 0
    side = found.grid.tile_size * found.source.tiles_across(found.grid)
    return 4 * len(found.items[0]["properties"][PLANES]) * min(side**2, _cells(found.grid))


def _cells(grid: Grid) -> float:
    return grid.area.area / grid.resolution_m**2
