"""A presence-only study's inputs, read and checked before any heavy work."""

from functools import cached_property

import geopandas as gpd
import numpy as np
import shapely

from ogfcloud.config.files import VectorFile
from ogfcloud.config.study import Config
from ogfcloud.core.inputs import Inputs
from ogfcloud.errors import InputError, some, suggest, under_key
from ogfcloud.grid import Grid
from ogfcloud.io.names import find_column
from ogfcloud.io.shapes import polygons_only
from ogfcloud.io.vectors import require_polygons
from ogfcloud.presence.checks import categorise, names_in
from ogfcloud.presence.sampling import as_polygons
from ogfcloud.presence.settings import Check
from ogfcloud.sources.fine import FineSource

ALL = "all"
"""The name of the whole area, where it is one region."""
MAX_CELLS = 300_000_000
"""Sampling holds about 10 bytes for each cell of the grid."""
MAX_REGIONS = 100
_MAX_OVERLAP = 0.01


class PresenceInputs(Inputs):
    """Known sites, regions and outside data, beside the grid and the layers."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        assert config.presences is not None
        self.settings = config.presences

    @cached_property
    def sites(self) -> np.ndarray:
        """The polygons and points of the known sites, also those outside the area."""
        with under_key("presences.path"):
            shapes = self._read(self.settings).geometry.to_numpy()
            plots = shapely.get_dimensions(shapes) == 0
            sites = np.append(polygons_only(shapes[~plots]), shapely.get_parts(shapes[plots]))
            if shapely.is_empty(sites).all():
                raise InputError(f"{self.settings.path} holds no polygons or points.")
        return sites[~shapely.is_empty(sites)]

    @cached_property
    def aoa_grid(self) -> Grid:
        """Applicability is assessed on the study's own cells."""
        return self.grid

    @cached_property
    def regions(self) -> dict[str, shapely.Geometry]:
        """The regions that reach into the area, by name."""
        area, given = self.grid.area, self._given_regions
        inside = {name: one for name, one in given.items() if one.intersection(area).area}
        if given and not inside:
            raise InputError("presences.regions: no region lies in the area. Check their CRS.")
        return inside or {ALL: area}

    @cached_property
    def checks(self) -> dict[str, gpd.GeoDataFrame]:
        """For each check, its stands and plots with their `category`."""
        return {name: self._read_check(name, check) for name, check in self.settings.checks.items()}

    @cached_property
    def forest_band(self) -> int:
        """The position of the forest share in its layer."""
        layer, band = self.settings.forest_layer, self.settings.forest.partition(":")[2].strip()
        bands = self.items(layer, self.grid).layout.bands
        band = band or (bands[0] if len(bands) == 1 else "forest")
        if band not in bands:
            raise InputError(
                f"presences.forest: layer {layer} has no band {band!r}. Name the forest share as "
                f"{layer}:BAND. {suggest(band, bands)}"
            )
        return bands.index(band)

    def columns(self, feature_set: str) -> tuple[int, ...]:
        """The positions of a feature set's bands among those of its layers, before pruning."""
        options, windowed = self.settings.options(feature_set), {}
        for layer in self.config.sets[feature_set]:
            source = self.config.layers[layer]
            for band in self.items(layer, self.grid).layout.bands:
                windowed[f"{layer}:{band}"] = isinstance(source, FineSource) and source.bands[band]
        for band in options.bands:
            if band not in windowed or (windowed[band] and not options.windows):
                known = [name for name, wide in windowed.items() if options.windows or not wide]
                raise InputError(
                    f"presences.sets.{feature_set}.bands: the set has no band {band!r}. "
                    f"{suggest(band, known)}"
                )
        return tuple(
            position
            for position, (band, wide) in enumerate(windowed.items())
            if (band in options.bands if options.bands else options.windows or not wide)
        )

    def check(self) -> None:
        """Find every mistake that can be known without reading pixels."""
        self.check_mappable()
        height, width = self.grid.geobox.shape
        if height * width > MAX_CELLS:
            raise InputError(
                f"The grid has {height * width:,} cells, and sampling takes at most {MAX_CELLS:,}. "
                "Raise grid.resolution_m, or divide the area."
            )
        if not len(shapely.STRtree(self.sites).query(self.grid.area, "intersects")):
            raise InputError(f"No site of {self.settings.path} lies in the area. Check its CRS.")
        self.check_layers(self.config.predictors, self.grid)
        for feature_set in self.config.sets:
            self.columns(feature_set)
        _ = self.forest_band, self.regions, self.checks

    def _default_area(self) -> shapely.Geometry:
        regions = shapely.union_all([*self._given_regions.values()])
        return regions or shapely.box(*shapely.total_bounds(as_polygons(self.sites)))

    @cached_property
    def _given_regions(self) -> dict[str, shapely.Geometry]:
        if (settings := self.settings.regions) is None:
            return {}
        with under_key("presences.regions"):
            frame, path = self._read(settings), settings.path
            polygons = require_polygons(frame, path)
            names = names_in(frame[find_column(frame, settings.column, path)])
            if len(rows := np.flatnonzero(names.isna() & ~shapely.is_empty(polygons))):
                raise InputError(f"{path} has no {settings.column} in row {some(rows + 1)}.")
            if len(names.categories) > MAX_REGIONS:
                raise InputError(
                    f"{path} has {len(names.categories):,} regions; the limit is {MAX_REGIONS}. "
                    "Name a column that groups them."
                )
            regions = {one: shapely.union_all(polygons[names == one]) for one in names.categories}
            shapes = [*regions.values()]
            if shapely.area(shapes).sum() > (1 + _MAX_OVERLAP) * shapely.union_all(shapes).area:
                raise InputError(f"The regions of {path} overlap. Give each place one region.")
        return regions

    def _read_check(self, name: str, check: Check) -> gpd.GeoDataFrame:
        with under_key(f"presences.checks.{name}"):
            frame = self._read(check)
            values = frame[find_column(frame, check.column, check.path)]
            kinds = categorise(values, order=check.order, breaks=check.breaks, origin=check.path)
            shapes = frame.geometry.to_numpy()
            plots = shapely.get_dimensions(shapes) == 0
            shapes = np.where(plots, shapely.centroid(shapes), polygons_only(shapes))
            if not len(shapely.STRtree(shapes).query(self.grid.area, "intersects")):
                raise InputError(f"{check.path} has no polygon or point in the area.")
        table = gpd.GeoDataFrame({"category": kinds}, geometry=shapes, crs=frame.crs)
        return table[kinds.notna() & ~shapely.is_empty(shapes)]

    def _read(self, file: VectorFile) -> gpd.GeoDataFrame:
        return file.read(self.config.grid.crs, area=self._area)
