"""Read somebody else's map onto the study's grid, as scores from 0 to 1."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pystac
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.config.analyses import ExistingMap
from ogfcloud.cube.shapes import pixel_owners, put_shapes
from ogfcloud.engine.keys import digest
from ogfcloud.engine.records import load, put
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, some, under_key
from ogfcloud.grid import Grid
from ogfcloud.io.names import find_column
from ogfcloud.io.vectors import read_vector, require_polygons
from ogfcloud.parcels.columns import is_blank, is_one_of
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.sources.base import Layout
from ogfcloud.sources.raster import Raster
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.items import Item, copy_to_store, find_items
from ogfcloud.stages.run import Run

_GLANCE_CELLS = 256
_ROUNDING = 1e-6


@dataclass(frozen=True)
class StoredPolygons:
    """The addresses of a vector map."""

    shapes: str
    scores: str

    @property
    def key(self) -> str:
        """Changes when the map does."""
        return digest(self)

    def read(self, store: Store, geobox: GeoBox) -> np.ndarray:
        """The score at each pixel's centre, and 0 outside the polygons."""
        scores = np.append(load(store, self.scores)["scores"], 0)
        return scores[pixel_owners(store, self.shapes, geobox, centre_pixels)]


@dataclass(frozen=True)
class Polygons:
    """A vector map, highest score first so that it wins where polygons overlap."""

    shapes: np.ndarray
    scores: np.ndarray

    def for_workers(self, run: Run) -> StoredPolygons:
        """Put the map where tasks can read it."""
        return StoredPolygons(
            put_shapes(run.store, self.shapes), put(run.store, scores=self.scores)
        )


@dataclass(frozen=True)
class Pixels:
    """A raster map."""

    settings: ExistingMap
    source: Raster
    layout: Layout
    items: list[Item]
    key: str
    """Changes when the map does, and not when its file moves."""

    def for_workers(self, run: Run) -> "Pixels":
        """Put the map where tasks can read it."""
        if run.local:
            return self
        return replace(self, items=[copy_to_store(run.store, item) for item in self.items])

    def read(self, store: Store, geobox: GeoBox) -> np.ndarray:
        """The score nearest to each pixel's centre, and NaN where the map has none."""
        items = [pystac.Item.from_dict(item) for item in self.items]
        (values,) = self.source.read(items, self.layout, geobox).values
        if classes := self.settings.values:
            return np.where(
                np.isnan(values), np.nan, np.isin(values, np.array(classes, np.float32))
            )
        remedy = "List the classes that mean old-growth in `values`, or give a `scale`"
        return from_0_to_1(values, str(self.settings.raster), remedy)


Reader = StoredPolygons | Pixels


def open_map(inputs: Inputs, name: str) -> Polygons | Pixels:
    """Open one of a study's existing maps, and refuse it if it cannot be scored."""
    settings = inputs.config.analyses.existing_maps[name]
    with under_key(f"analyses.existing_maps.{name}"):
        if settings.vector:
            return _open_polygons(settings, settings.vector, inputs.grid)
        return _open_pixels(settings, inputs)


def from_0_to_1(values: np.ndarray, what: str, remedy: str) -> np.ndarray:
    """Refuse values that cannot be shares or scores. NaN passes."""
    if len(strays := np.unique(values[np.abs(values - 0.5) > 0.5 + _ROUNDING])):
        held = some((f"{value:g}" for value in strays), most=4)
        raise InputError(f"{what} holds values outside 0 to 1: {held}. {remedy}.")
    return np.clip(values, 0, 1)


def glance(grid: Grid) -> GeoBox:
    """A coarse window over a whole grid, in which wrong values show before any heavy work."""
    return grid.geobox.zoom_out(max(max(grid.geobox.shape) / _GLANCE_CELLS, 1))


def _open_pixels(settings: ExistingMap, inputs: Inputs) -> Pixels:
    source = Raster(
        path=(str(settings.raster),),
        bands=() if settings.band is None else (settings.band,),
        scale=settings.scale,
        resampling="nearest",
    )
    found = find_items(inputs.store, source, inputs.grid, None, anew=True)
    if len(bands := found.layout.bands) > 1:
        raise InputError(f"{settings.raster} has the bands {some(bands)}. Choose one with `band`.")
    pixels = Pixels(settings, source, found.layout, found.items, digest(settings, found.keys))
    pixels.read(inputs.store, glance(inputs.grid))
    return pixels


def _open_polygons(settings: ExistingMap, path: str, grid: Grid) -> Polygons:
    frame = read_vector(path, grid.crs, layer=settings.layer)
    shapes, scores = require_polygons(frame, path), np.ones(len(frame))
    near = shapely.STRtree(shapes).query(grid.area, "intersects")
    if not len(near):
        raise InputError(f"No polygon of {path} lies in the study area. Check its CRS.")
    if settings.column:
        column = frame[find_column(frame, settings.column, path)]
        if settings.values:
            scores = is_one_of(column, settings.values, "values", path).to_numpy(float)
        else:
            scores = _read_scores(column, path)
    order = near[np.lexsort([near, -scores[near]])]
    return Polygons(shapes[order], scores[order])


def _read_scores(column: pd.Series, path: str) -> np.ndarray:
    what, remedy = f"Column {column.name!r} of {path}", "List its old-growth classes in `values`"
    numbers = pd.to_numeric(column, errors="coerce")
    if len(words := column[numbers.isna() & ~is_blank(column)].unique()):
        raise InputError(f"{what} holds {some(map(repr, words))}, which are no scores. {remedy}.")
    return from_0_to_1(numbers.to_numpy(float, na_value=np.nan), what, remedy)
