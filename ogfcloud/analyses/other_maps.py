"""Somebody else's map: its settings, and its scores from 0 to 1 on the study's grid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox
from pydantic import Field, model_validator

from ogfcloud.config.base import Location, Settings, Several
from ogfcloud.config.files import VectorFile, VectorPath
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.run import Run
from ogfcloud.core.shares import from_0_to_1
from ogfcloud.cube.items import LayerItems, TileItems, find_items
from ogfcloud.cube.shapes import pixel_owners
from ogfcloud.engine.formats import THRESHOLD_TAG
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, some
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.files import is_array_file
from ogfcloud.io.names import find_column
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.vectors import require_polygons
from ogfcloud.parcels.columns import is_blank, is_one_of
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.parcels.settings import Value
from ogfcloud.sources.raster import Raster


class ExistingMap(Settings):
    """Somebody else's map of old-growth."""

    raster: Location | None = None
    """A raster of classes, or of scores from 0 to 1."""
    band: int | str | None = None
    """The raster's band, if it has several."""
    scale: float | None = Field(None, gt=0)
    """A factor that brings the raster's scores to between 0 and 1, such as 0.01."""
    vector: VectorPath | None = None
    """Polygons, in place of `raster`. Without `column`, all of them are old-growth."""
    layer: str | None = None
    """The vector file's layer, if it holds several."""
    column: str | None = None
    """The polygons' column of classes, or of scores from 0 to 1."""
    values: Several[Value] = ()
    """The classes that mean old-growth. Leave it out for scores, or for a map of 0 and 1."""
    threshold: float | None = Field(None, gt=0, le=1)
    """The score that means old-growth. Default: that of a raster made by ogfcloud, else 0.5."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.raster is None) == (self.vector is None):
            raise ValueError("give either `raster` or `vector`")
        kind = "raster" if self.raster else "vector"
        for key in ("layer", "column") if self.raster else ("band", "scale"):
            if getattr(self, key) is not None:
                raise ValueError(f"`{key}` does not apply to a {kind}. Remove it")
        if self.vector and self.values and not self.column:
            raise ValueError("name the `column` that holds the `values`")
        try:
            list(map(float, self.values if self.raster else ()))
        except ValueError:
            raise ValueError("a raster's `values` must be numbers") from None
        if self.values and self.scale:
            raise ValueError("give `values` for classes or `scale` for scores, not both")
        return self


@dataclass(frozen=True)
class PolygonTile:
    """What a task needs to read a vector map."""

    shapes: Ref[np.ndarray]
    scores: Ref[np.ndarray]

    def read(self, store: Store, geobox: GeoBox) -> np.ndarray:
        """The score at each pixel's centre, and 0 outside the polygons."""
        scores = np.append(self.scores.load(store), 0)
        return scores[pixel_owners(store, self.shapes, geobox, centre_pixels)]


@dataclass(frozen=True)
class RasterTile:
    """What a task needs to read a raster map."""

    settings: ExistingMap
    items: TileItems

    def read(self, store: Store, geobox: GeoBox) -> np.ndarray:
        """The score nearest to each pixel's centre, and NaN where the map has none."""
        return _as_scores(self.items.read(geobox).values[0], self.settings)


def check_map(inputs: Inputs, settings: ExistingMap) -> None:
    """Refuse a map that cannot be scored."""
    if settings.vector:
        _open_polygons(settings, settings.vector, inputs.grid)
    else:
        _as_scores(_open_raster(settings, inputs).glance(), settings)


def threshold_of(settings: ExistingMap) -> float:
    """The score from which a pixel, or the mean of a parcel's pixels, is old-growth."""
    tagged = settings.raster and not is_array_file(settings.raster)
    if tagged and not (settings.threshold or settings.values or settings.scale):
        with RasterFile(str(settings.raster)) as file:
            tags = file.use(lambda dataset: dataset.tags())
            # The raster of classes has the tag too, and there it has already been applied.
            if THRESHOLD_TAG in tags and file.dtype.kind == "f":
                return float(tags[THRESHOLD_TAG])
    return settings.threshold or 0.5


def map_tiles(
    run: Run, settings: ExistingMap, tiles: Iterable[Tile]
) -> Mapping[Tile, PolygonTile | RasterTile]:
    """Put a map where the tasks of some tiles can read it."""
    if settings.vector:
        shapes, scores = _open_polygons(settings, settings.vector, run.inputs.grid)
        return dict.fromkeys(tiles, PolygonTile(put(run.store, shapes), put(run.store, scores)))
    found = _open_raster(settings, run.inputs)
    return {tile: RasterTile(settings, run.tile_items(found, tile)) for tile in tiles}


def _as_scores(values: np.ndarray, settings: ExistingMap) -> np.ndarray:
    if classes := settings.values:
        return np.where(np.isnan(values), np.nan, np.isin(values, np.array(classes, np.float32)))
    remedy = "List the classes that mean old-growth in `values`, or give a `scale`"
    return from_0_to_1(values, str(settings.raster), remedy)


def _open_raster(settings: ExistingMap, inputs: Inputs) -> LayerItems:
    source = Raster(
        path=(str(settings.raster),),
        bands=() if settings.band is None else (settings.band,),
        scale=settings.scale,
        resampling="nearest",
    )
    found = find_items(inputs.store, source, inputs.grid, None, anew=True)
    if len(bands := found.layout.bands) > 1:
        raise InputError(f"{settings.raster} has the bands {some(bands)}. Choose one with `band`.")
    return found


def _open_polygons(
    settings: ExistingMap, file: VectorFile, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Shapes and scores, with the highest first so that it wins where polygons overlap."""
    path, file = file.path, file.model_copy(update={"layer": file.layer or settings.layer})
    frame = (file if settings.column else file.without_text()).read(grid.crs, area=grid.area)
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
    return shapes[order], scores[order]


def _read_scores(column: pd.Series, path: str) -> np.ndarray:
    what, remedy = f"Column {column.name!r} of {path}", "List its old-growth classes in `values`"
    numbers = pd.to_numeric(column, errors="coerce")
    if len(words := column[numbers.isna() & ~is_blank(column)].unique()):
        raise InputError(f"{what} holds {some(map(repr, words))}, which are no scores. {remedy}.")
    return from_0_to_1(numbers.to_numpy(float, na_value=np.nan), what, remedy)
