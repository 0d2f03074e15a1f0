"""A study's inputs, read and checked before any heavy work and before anything is written."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import ArrayLike

from ogfcloud.config.files import VectorFile
from ogfcloud.config.study import Config
from ogfcloud.core.shares import in_forest_mask
from ogfcloud.cube.items import LayerItems, find_items
from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, some, under_key
from ogfcloud.features.context import Holds
from ogfcloud.grid import Grid
from ogfcloud.io.files import fingerprint
from ogfcloud.sources.raster import Raster

AOA_OWN_GRID_PIXELS = 2_000_000
AOA_RESOLUTION_M = 100.0


class Inputs(ABC):
    """The grids and STAC items of any study. Each is read when first needed."""

    def __init__(self, config: Config, *, search_anew: bool = False) -> None:
        self._search_anew = search_anew
        self.config = config
        self.store = Store(config.output)
        self._found: dict[tuple[str, Grid], LayerItems] = {}

    @cached_property
    def grid(self) -> Grid:
        """The study's grid."""
        settings, area = self.config.grid, self._area or self._default_area()
        plain = Grid(settings.crs, settings.resolution_m, area, settings.tile_size)
        return replace(plain, origin_m=settings.origin_m or self._own_origin(plain))

    @cached_property
    def aoa_grid(self) -> Grid:
        """The grid on which applicability is assessed."""
        settings, own_m = self.config.aoa, self.grid.resolution_m
        area = self._ground(settings.area, "aoa.area") or self.grid.area
        small = area.area / own_m**2 <= AOA_OWN_GRID_PIXELS
        default_m = own_m if small else max(own_m, AOA_RESOLUTION_M)
        return self._grid_over(area, settings.resolution_m or default_m)

    @cached_property
    def aoa_training_grid(self) -> Grid:
        """The study's area at the resolution of `aoa_grid`."""
        return self._grid_over(self.grid.area, self.aoa_grid.resolution_m)

    @cached_property
    def region_grid(self) -> Grid:
        """The area of `aoa_grid` at the study's resolution."""
        return self._grid_over(self.aoa_grid.area, self.grid.resolution_m)

    def items(self, layer: str, grid: Grid) -> LayerItems:
        """A layer's items and layout on a grid."""
        if (layer, grid) not in self._found:
            with under_key(f"layers.{layer}"):
                self._found[layer, grid] = self._find(layer, grid)
        return self._found[layer, grid]

    @property
    def searched(self) -> list[tuple[str, Grid]]:
        """Each layer and grid whose `items` have been asked for."""
        return list(self._found)

    @property
    def first_items(self) -> dict[str, LayerItems]:
        """Each of those layers on the first of its grids."""
        found: dict[str, LayerItems] = {}
        for (layer, _), items in self._found.items():
            found.setdefault(layer, items)
        return found

    @cached_property
    def context_layers(self) -> dict[str, Holds]:
        """The predictors that get context, and what each holds. A CNN has its patches instead."""
        config = self.config
        only_patches = all(config.kind_of(name).halo for name in config.models)
        if not config.context or config.presences or only_patches:
            return {}
        return {
            name: "classes" if self.items(name, self.grid).layout.categorical else holds
            for name in config.predictors
            if (holds := config.layers[name].holds)
        }

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """By key of the study file: a text that changes with what its files hold, layers aside."""
        found = {"area": outline_key(self.grid.area), "aoa.area": outline_key(self.aoa_grid.area)}
        for name, analysis in self.config.analyses.chosen.items():
            if files := analysis.files():
                found[f"analyses.{name}"] = digest([fingerprint(file) for file in files])
        return found | self._label_fingerprints()

    def _label_fingerprints(self) -> dict[str, str]:
        return {}

    def listing(self, layer: str, grid: Grid) -> str:
        """The name under which a result lists a layer's items on a grid."""
        return layer if grid.area == self.grid.area else f"{layer}.aoa"

    def check_layers(self, layers: Iterable[str], grid: Grid) -> None:
        """Refuse layers that cannot be opened, or whose items leave too much of the area out."""
        for layer in layers:
            found = self.items(layer, grid)
            self.check_coverage(layer, grid, found.coverage, found.notes)

    def check_coverage(self, layer: str, grid: Grid, share: float, notes: Sequence[str]) -> None:
        """Refuse a layer that is empty, or a catalogue's that lacks too much of a named area."""
        config = self.config
        file = config.area if grid.area == self.grid.area else config.aoa.area
        area = file.path if file else None
        causes = "".join(f" {note}" for note in notes)
        if share == 0:
            raise InputError(
                f"layers.{layer} has no data in {area or 'the study area'}. "
                f"Check its files, their CRS, its mask and the year.{causes}"
            )
        if area and config.layers[layer].catalogued and 1 - share > config.max_missing + 1e-9:
            raise InputError(
                f"layers.{layer} lacks {1 - share:.1%} of {area}; the limit is "
                f"{config.max_missing:.0%}. Shrink the area, or raise `max_missing` to accept it."
                f"{causes}"
            )

    def check_mask(self, key: str, layer: str, grid: Grid) -> None:
        """Refuse a forest mask that is not one band of shares."""
        self.check_layers([layer], grid)
        found = self.items(layer, grid)
        if len(bands := found.layout.bands) > 1:
            raise InputError(
                f"{key}: layer {layer} has the bands {some(bands)}. Give a layer of one band."
            )
        if isinstance(found.source, Raster):
            nearest = found.source.model_copy(update={"resampling": "nearest"})
            in_forest_mask(replace(found, source=nearest).glance(), layer)

    @abstractmethod
    def check(self) -> None:
        """Find every mistake that can be known without reading pixels."""

    @abstractmethod
    def _default_area(self) -> shapely.Geometry:
        """The ground to map, if the study names none."""

    def check_mappable(self) -> None:
        """Refuse a study that has no feature set to map."""
        if not self.config.mappable_sets:
            raise InputError(
                "Every feature set holds coordinates, which describe place and not forest. "
                "Add a set without them, or name one in map.feature_set."
            )

    def _find(self, layer: str, grid: Grid) -> LayerItems:
        year = self.config.year
        # Grids over one area share one kept list, so they must share one search.
        for (name, other), found in self._found.items():
            if name == layer and other.area == grid.area:
                return found.on(grid, year)
        source, share_band = self.config.layers[layer], self._share_band(layer)
        anew = self._search_anew
        return find_items(self.store, source, grid, year, anew=anew, share_band=share_band)

    def _share_band(self, layer: str) -> str:
        """In the forest mask, unlike a predictor, nodata has a meaning."""
        if (presences := self.config.presences) and layer == presences.forest_layer:
            return presences.forest.partition(":")[2].strip() or "forest"
        return "forest" if layer in self.config.masks else ""

    @cached_property
    def _area(self) -> shapely.Geometry | None:
        return self._ground(self.config.area, "area")

    def _ground(self, file: VectorFile | None, key: str) -> shapely.Geometry | None:
        with under_key(key):
            return file.ground(self.config.grid.crs) if file else None

    def _grid_over(self, area: shapely.Geometry, resolution_m: float) -> Grid:
        return replace(self.grid, resolution_m=resolution_m, area=area)

    def _own_origin(self, grid: Grid) -> tuple[float, float]:
        """That of the first predictor whose pixels could be the cells, which spares it a blur."""
        own = (self.items(layer, grid).pixels for layer in self.config.predictors)
        return next(filter(None, map(grid.origin_of, filter(None, own))), grid.origin_m)


def outline_key(shapes: ArrayLike) -> str:
    """A key of some shapes, rounded so that another release of PROJ or GEOS gives the same."""
    shapes = np.asarray(shapes)
    box, area = shapely.bounds(shapes), shapely.area(shapes)
    # A hole that has moved, or a mirror image, changes only the centre.
    centre = (shapely.bounds(shapely.centroid(shapes)) - box).T[:2] * np.sqrt(area)
    sizes = box, area, shapely.length(shapes), centre
    # Adding 0.37 keeps the round numbers, which are common, away from where rounding flips.
    return digest([np.nan_to_num(np.floor(np.array(size) + 0.37)).tolist() for size in sizes])
