"""The inputs of a study that maps two classes: its labels, parcels, forest and zones."""

from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.config.files import VectorFile
from ogfcloud.config.study import Config
from ogfcloud.core.inputs import Inputs, outline_key
from ogfcloud.engine.keys import digest
from ogfcloud.errors import InputError, under_key
from ogfcloud.grid import box_around
from ogfcloud.io.vectors import require_polygons
from ogfcloud.parcels.load import Parcels, load_parcels, load_plots
from ogfcloud.parcels.settings import ZoneFile
from ogfcloud.parcels.zones import read_zones, zones_of_parcels
from ogfcloud.result import Result


class ParcelInputs(Inputs):
    """Each is read when first needed."""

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
            found["forest"] = outline_key(self.forest)
        if self.source:
            found["from_result"] = digest(self.source.summary)
        return found


def _table_key(frame: gpd.GeoDataFrame, *shapes: np.ndarray) -> str:
    columns = pd.DataFrame(frame.drop(columns="geometry")).to_csv()
    return digest(columns, *map(outline_key, (frame.geometry, *shapes)))
