"""A study's inputs, read and checked before any heavy work and before anything is written."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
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
from ogfcloud.grid import Grid, box_around
from ogfcloud.io.files import fingerprint
from ogfcloud.io.vectors import require_polygons
from ogfcloud.parcels.load import Parcels, load_parcels, load_plots
from ogfcloud.parcels.settings import ZoneFile
from ogfcloud.parcels.zones import read_zones, zones_of_parcels
from ogfcloud.result import Result
from ogfcloud.sources.base import Source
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
        found = {"area": _outline_key(self.grid.area), "aoa.area": _outline_key(self.aoa_grid.area)}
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
        layers = self.config.layers  # one that has no such pixels is not searched for them
        named = [n for n in self.config.predictors if type(layers[n]).pixels is not Source.pixels]
        own = (self.items(layer, grid).pixels for layer in named)
        return next(filter(None, map(grid.origin_of, filter(None, own))), grid.origin_m)


class ParcelInputs(Inputs):
    """Those of a study that maps two classes: its labels, and its parcels, forest and zones."""

    def __init__(
        self, config: Config, *, search_anew: bool = False, source: Result | None = None
    ) -> None:
        super().__init__(config, search_anew=search_anew)
        self.source = source
        """The result that `from_result` names, if its model is to be applied."""

    @cached_property
    def parcels(self) -> Parcels | None:
        """The units of the map, unless it is wall to wall."""
        if (settings := self.config.parcels) is None:
            return None
        return load_parcels(settings, self.config.grid.crs, year=self.config.year, area=self._area)

    @cached_property
    def labels(self) -> Parcels:
        """The parcels, if they have the labels, or else the plots."""
        config = self.config
        if config.labels:
            transform = self.grid.geobox.transform
            return load_plots(self._plots, config.labels, transform, year=config.year)
        if not (self.parcels and config.label_file):
            raise InputError("The study has no labels. Add `labels`, or `parcels` with a `label`.")
        return self.parcels

    @cached_property
    def labelled(self) -> np.ndarray:
        """The positions of those that have a label, by id, so that row order has no say."""
        return self.labels.ids[self.labels.frame["label"].notna()].sort_values().index.to_numpy()

    @property
    def labelled_shapes(self) -> tuple[np.ndarray, np.ndarray]:
        """The outlines and the classes of `labelled`. A study without labels has none."""
        if not self.config.label_file:
            return np.empty(0, object), np.empty(0, int)
        frame = self.labels.frame.iloc[self.labelled]
        return frame.geometry.to_numpy(), frame["label"].to_numpy(int)

    @cached_property
    def imaged(self) -> np.ndarray:
        """Those of `labelled` that lie inside the area and every predictor's footprint."""
        footprints = [self.items(layer, self.grid).footprint for layer in self.config.predictors]
        index = shapely.STRtree(self.labels.training_shapes[self.labelled])
        inside = index.query(shapely.intersection_all(footprints), "intersects")
        return self.labelled[np.sort(inside)]

    @cached_property
    def forest(self) -> np.ndarray | None:
        """The polygons of `forest`, if that is a file."""
        if not isinstance(file := self.config.forest, VectorFile):
            return None
        with under_key("forest"):
            table = file.without_text().read(self.config.grid.crs, area=self._area)
            return require_polygons(table, file.path)

    @cached_property
    def zones(self) -> dict[str, gpd.GeoDataFrame]:
        """For each zoning, shapes with their `zone` and `sheet`."""
        found, crs = {}, self.config.grid.crs
        area = self.grid.area.union(self.aoa_grid.area) if self.config.aoa.map else self.grid.area
        for name, settings in self.config.zones.items():
            with under_key(f"zones.{name}"):
                if isinstance(settings, ZoneFile):
                    found[name] = read_zones(settings, crs, area)
                elif self.parcels:
                    found[name] = zones_of_parcels(self.parcels, settings.column)
        return found

    def check(self) -> None:
        """Find every mistake that can be known without reading pixels."""
        config, labels = self.config, self.labels
        self.check_mappable()
        self.check_layers(config.predictors, self.grid)
        self.check_classes(self.imaged, "lies inside the area and the imagery")
        if "fold" not in labels.frame and config.validation.folds > len(self.imaged):
            raise InputError(
                f"validation.folds is {config.validation.folds}, and only {len(self.imaged)} "
                f"labelled {labels.noun}s lie inside the imagery. Use fewer folds."
            )
        for name in config.mappable_sets:
            self.check_layers(config.sets[name], self.aoa_grid)
        self.check_ground()

    def check_ground(self) -> None:
        """Find the mistakes in what says which ground is mapped, and by which zones."""
        if self.config.forest_layer:
            self.check_mask("forest", self.config.forest_layer, self.grid)
        _ = self.parcels, self.forest, self.zones, self.labelled_shapes

    def check_classes(self, rows: np.ndarray, condition: str) -> None:
        """Refuse to go on unless these labels hold both classes."""
        classes, file = set(self.labels.frame["label"].iloc[rows]), self.config.label_file
        if file and classes != {0, 1}:
            kind = "labelled" if not classes else "positive" if 0 in classes else "negative"
            raise InputError(
                f"No {kind} {self.labels.noun} of {file.path} {condition}. Check the CRS and "
                "extent of that file and of each layer, and grid.resolution_m."
            )

    @cached_property
    def _plots(self) -> gpd.GeoDataFrame:
        assert self.config.labels
        return self.config.labels.read(self.config.grid.crs, area=self._area or self._extent)

    @cached_property
    def _extent(self) -> shapely.Geometry | None:
        """The ground that the predictors' files share, unless more could be downloaded."""
        layers, extents = self.config.layers, list[shapely.Geometry]()
        if any(layers[name].catalogued for name in self.config.predictors):
            return None
        for name in self.config.predictors:
            with under_key(f"layers.{name}"):
                extents += filter(None, [layers[name].extent(self.config.grid.crs)])
        return shapely.intersection_all(extents) or None

    def _default_area(self) -> shapely.Geometry:
        shapes = self.parcels.frame.geometry.to_numpy() if self.parcels else self.forest
        if shapes is None and self._extent:
            return self._extent
        boxes = [] if shapes is None else list(np.atleast_1d(shapes))
        if self.config.labels:
            plots = self._plots.geometry
            plots = plots[plots.intersects(self._extent)] if self._extent else plots
            boxes += list(plots.envelope.buffer(self.config.grid.resolution_m, quad_segs=1))
        if (shapely.is_empty(boxes) | shapely.is_missing(boxes)).all():
            raise InputError("The study does not say which ground to map. Add `area`.")
        # With plots alone, the ground between them is what is to be mapped.
        return shapely.box(*shapely.total_bounds(boxes)) if shapes is None else box_around(boxes)

    def _label_fingerprints(self) -> dict[str, str]:
        found = {f"zones.{name}": _table_key(zones) for name, zones in self.zones.items()}
        if self.parcels:
            found["parcels"] = _table_key(self.parcels.frame, self.parcels.training_shapes)
        if self.config.labels:
            found["labels"] = _table_key(self.labels.frame, self.labels.training_shapes)
        if self.forest is not None:
            found["forest"] = _outline_key(self.forest)
        if self.source:
            found["from_result"] = digest(self.source.summary)
        return found


def _table_key(frame: gpd.GeoDataFrame, *shapes: np.ndarray) -> str:
    columns = pd.DataFrame(frame.drop(columns="geometry")).to_csv()
    return digest(columns, *map(_outline_key, (frame.geometry, *shapes)))


def _outline_key(shapes: ArrayLike) -> str:
    """Rounded, so that another release of PROJ or GEOS gives the same key."""
    sizes = shapely.bounds(shapes), shapely.area(shapes), shapely.length(shapes)
    # Adding 0.37 keeps the round numbers, which are common, away from where rounding flips.
    return digest([np.nan_to_num(np.floor(np.array(size) + 0.37)).tolist() for size in sizes])
