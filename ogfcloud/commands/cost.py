"""The bytes, memory and time that a run needs, from the sizes of its inputs.

The rates were measured on one core of the machine that docs/performance.md names, with local files.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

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
from ogfcloud.models.boosting import FAST_TREES, PAPER_TREES
from ogfcloud.pipeline import StudyInputs
from ogfcloud.sources.alphaearth import SPOOL_BYTES, AlphaEarth
from ogfcloud.sources.base import Layout
from ogfcloud.sources.composite import REMOTE_READERS, STACK_BYTES, Composite
from ogfcloud.stages.area import MODELS_PER_TASK, SAMPLE_PIXELS
from ogfcloud.validation.search import Rung, Strategy

LIBRARIES_BYTES = 650e6
_BATCH_BYTES = 1e9
_MAP_BYTES = 11  # a pixel's probability and class, in task records and in COGs
_SAMPLING_BYTES = 10  # a cell of a presence-only study
_DIFFICULTY_TASKS = 3
_START_S = 4.0
_TASK_S = 0.012
_READ_S = 12e-9  # a byte of imagery
_DECODE_S = 6e-9  # a band of a pixel, from the cube to the scorer's bins
_CONTEXT_S = 10e-9  # a column of a pixel
_SCORE_S = 1.3e-9  # a pixel through a tree
_BIN_S = 45e-9  # a band of a training row
_GROW_S, _GROW_BAND_S = 25e-9, 1e-9  # a training row in a tree, and more for each band
_TREE_S, _TREE_BAND_S = 1.5e-4, 1e-5  # a tree, whatever its rows
_PAIR_S = 2.5e-10  # a cell of the AOA against a distinct training row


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
    def core_seconds(self) -> float | None:
        """None for models whose speed has not been measured."""
        return None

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
        return {
            "validate": len(config.sets) * len(config.models) * int(nested),
            **self._analysis_fits,
            "model": (sum(strategy_without(strategy, NO_FOLD).candidates()) + 1) * folds
            + 1
            + trying,
            "area": config.map.area_replicates,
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

    @property
    def core_seconds(self) -> float | None:
        inputs, config = self.inputs, self.inputs.config
        if set(config.models) != {"xgboost"} or config.recipes or config.device == "cuda":
            return None
        strategy, folds, wide = self._strategy, self._folds, self._features(self._mapped)
        outer, full = (folds - 1) / folds, strategy.rungs[-1]
        seconds = _START_S + self.read_bytes * _READ_S
        for layers in config.sets.values():
            bands = self._features(layers)
            searches = self._search_s(
                strategy, bands, (folds - 2) / folds, self._inner_fits(strategy)
            )
            refits = folds * len({0, *config.validation.buffers_km}) + sum(
                self._analysis_fits.values()
            ) / len(config.sets)
            seconds += searches + refits * self._fit_s(full, bands, outer)
        final = strategy_without(strategy, NO_FOLD)
        seconds += self._search_s(final, wide, outer, np.multiply(final.candidates(), folds))
        # A winner has, on the whole, half of the most trees.
        maps = 1 + config.map.area_replicates
        seconds += (folds + maps) * self._fit_s(full, wide, outer) / 2
        mapped = _cells(inputs.grid)
        if inputs.parcels:
            shapes = self._in_area(inputs.parcels.frame.geometry.to_numpy())
            mapped = shapely.area(shapes).sum() / inputs.grid.resolution_m**2
        scored = mapped + min(mapped, SAMPLE_PIXELS) * maps
        scored += _cells(inputs.region_grid) * config.aoa.map
        seconds += scored * (wide * _DECODE_S + self._trees * _SCORE_S) / 2
        readings = 1 + math.ceil(config.map.area_replicates / MODELS_PER_TASK)
        surrounded = _cells(inputs.grid) * readings + _cells(inputs.region_grid) * config.aoa.map
        seconds += surrounded * self.context_columns(self._mapped) * _CONTEXT_S
        searched = _cells(inputs.aoa_grid) + self._distinct_rows
        return seconds + searched * self._distinct_rows * _PAIR_S * min(self._widest / 40, 1)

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

    def _search_s(self, strategy: Strategy, bands: int, share: float, fits: np.ndarray) -> float:
        return float(fits @ [self._fit_s(rung, bands, share) for rung in strategy.rungs])

    def _fit_s(self, rung: Rung, bands: int, share: float) -> float:
        """One fit on a share of the parcels, which then scores the others."""
        rows, trees = self._rows(rung.pixels) * share, self._trees * rung.share
        scored = self._rows(rung.scored_pixels or np.inf) * (1 - share)
        tree_s = rows * (_GROW_S + bands * _GROW_BAND_S) + _TREE_S + bands * _TREE_BAND_S
        score_s = scored * (bands * _DECODE_S + trees * _SCORE_S)
        return _TASK_S + rows * bands * _BIN_S + trees * tree_s + score_s

    @cached_property
    def _trees(self) -> float:
        settings = self.inputs.config.validation
        if settings.search == "fast":
            return settings.max_trees or FAST_TREES
        return 0.55 * (settings.max_trees or PAPER_TREES)  # the middle of the range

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
