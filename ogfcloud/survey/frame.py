"""The sampling frame: where a unit's mapped pixels lie, and whose lies under a point.

The units are the parcels or, without any, the pixels of like probability, class and label.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox
from rasterio.io import DatasetReader, MemoryFile
from rasterio.windows import Window, subdivide
from scipy.special import expit, logit

from ogfcloud.errors import InputError
from ogfcloud.grid import cells_at, centres_of
from ogfcloud.io.crs import transformer
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.result import Result

_TILE = 512
_LOG_ODDS = np.linspace(-12, 12, 193)
_KINDS = len(_LOG_ODDS), 2, 3
"""A pixel's probability, class and label, where 2 is none."""


@dataclass(frozen=True)
class Frame(ABC):
    """The pixels that make up a result's hectares."""

    raster: DatasetReader
    """Their classes."""

    @property
    @abstractmethod
    def units(self) -> pd.DataFrame:
        """With `parcel_id`, `mapped_ha`, `score`, `probability`, `old_growth` and `label`."""

    @abstractmethod
    def _cells(self, sites: pd.DataFrame) -> np.ndarray:
        """The position of each site's pixel in the whole raster."""

    @abstractmethod
    def _owners(self, window: Window) -> np.ndarray:
        """Each pixel's unit, or -1."""

    def centres(self, sites: pd.DataFrame) -> gpd.GeoSeries:
        """The centre of each site's pixel, given its `unit` and its number there, `pixel`."""
        cells = np.divmod(self._cells(sites), self.geobox.width)
        points = shapely.points(centres_of(self.geobox, *cells))
        return gpd.GeoSeries(points, crs=self.raster.crs.to_wkt())

    def units_at(self, points: gpd.GeoSeries) -> pd.DataFrame:
        """The row of the unit whose pixel holds each point, blank where none is mapped."""
        way = transformer(points.crs, self.raster.crs.to_wkt())
        inside, cells = cells_at(self.geobox, *way.transform(*shapely.get_coordinates(points).T))
        owners = np.full(len(points), -1)
        owners[inside] = [
            self._owners(Window(column, row, 1, 1)).item()
            for row, column in zip(*np.divmod(cells, self.geobox.width), strict=True)
        ]
        return self.units.reindex(owners).set_axis(points.index)

    @cached_property
    def geobox(self) -> GeoBox:
        """The map's grid."""
        return GeoBox(self.raster.shape, self.raster.transform, self.raster.crs)

    @property
    def cell_ha(self) -> float:
        """The area of one pixel."""
        return self.geobox.transform.a**2 / 10_000

    @property
    def classified_ha(self) -> float:
        """The area that the map classes as old-growth."""
        return float(self.units["mapped_ha"] @ self.units["old_growth"].fillna(False))

    def _rows_of(self, shapes: gpd.GeoDataFrame, window: Window) -> np.ndarray:
        """The row of the shape that holds each pixel's centre, or -1."""
        geobox = self.geobox[window.toslices()]
        near = np.sort(shapes.sindex.query(shapely.box(*geobox.boundingbox)))
        return np.append(near, -1)[centre_pixels(shapes.geometry.values[near], geobox)]

    def _cells_of(self, unit: int, owners: np.ndarray, window: Window) -> np.ndarray:
        y, x = np.nonzero(owners == unit)
        return (y + window.row_off) * self.geobox.width + x + window.col_off


@dataclass(frozen=True)
class ParcelFrame(Frame):
    """That of a map of parcels."""

    parcels: gpd.GeoDataFrame

    @property
    def units(self) -> pd.DataFrame:
        return self.parcels

    def _cells(self, sites: pd.DataFrame) -> np.ndarray:
        found = np.empty(len(sites), np.int64)
        for parcel, rows in sites.groupby("unit").indices.items():
            cells = self._cells_in(parcel)
            if len(cells) != round(self.parcels["mapped_ha"].iloc[parcel] / self.cell_ha):
                raise InputError(
                    f"The result's parcels.gpkg and old_growth.tif disagree about parcel "
                    f"{self.parcels['parcel_id'].iloc[parcel]}. Restore them, or publish again."
                )
            found[rows] = cells[sites["pixel"].to_numpy()[rows]]
        return found

    def _cells_in(self, parcel: int) -> np.ndarray:
        """A parcel's mapped pixels, in order."""
        shape = self.parcels.geometry.iloc[parcel]
        west, south, east, north = shape.bounds
        columns, rows = ~self.geobox.transform @ (np.array([west, east]), np.array([north, south]))
        spans = (
            (max(int(first), 0), min(int(last) + 1, side))
            for (first, last), side in zip((rows, columns), self.geobox.shape, strict=True)
        )
        # In tiles, because a parcel's parts may lie far apart.
        found = [
            self._cells_of(parcel, self._owners(tile), tile)
            for tile in subdivide(Window.from_slices(*spans), _TILE, _TILE)
            if shape.intersects(shapely.box(*self.geobox[tile.toslices()].boundingbox))
        ]
        return np.sort(np.concatenate(found))

    def _owners(self, window: Window) -> np.ndarray:
        mapped = self.raster.read_masks(1, window=window)
        return np.where(mapped, self._rows_of(self.parcels, window), -1)


@dataclass(frozen=True)
class PixelFrame(Frame):
    """That of a map from wall to wall. A unit's pixels are numbered tile by tile."""

    probability: DatasetReader
    labels: gpd.GeoDataFrame

    @cached_property
    def units(self) -> pd.DataFrame:
        step, old, label = np.indices(_KINDS).reshape(3, -1)
        columns = {
            "parcel_id": "",
            "mapped_ha": self._counts.sum(axis=0) * self.cell_ha,
            "probability": expit(_LOG_ODDS[step]),
            "old_growth": pd.array(old, "boolean"),
            "label": np.array([0, 1, np.nan])[label],
        }
        return pd.DataFrame(columns).eval("score = probability * mapped_ha")

    @cached_property
    def _tiles(self) -> list[Window]:
        return subdivide(Window(0, 0, self.raster.width, self.raster.height), _TILE, _TILE)

    @cached_property
    def _counts(self) -> np.ndarray:
        """(tile, unit)."""
        size = 1 + np.prod(_KINDS)
        return np.array(
            [np.bincount(self._owners(t).ravel() + 1, None, size)[1:] for t in self._tiles]
        )

    def _cells(self, sites: pd.DataFrame) -> np.ndarray:
        unit, pixel = sites[["unit", "pixel"]].to_numpy().T
        ends = self._counts.cumsum(axis=0)
        tiles = np.array(
            [ends[:, one].searchsorted(n, "right") for one, n in zip(unit, pixel, strict=True)]
        )
        within, found = pixel - (ends - self._counts)[tiles, unit], np.empty(len(sites), np.int64)
        for tile in np.unique(tiles):
            owners = self._owners(window := self._tiles[tile])
            for site in np.flatnonzero(tiles == tile):
                found[site] = self._cells_of(unit[site], owners, window)[within[site]]
        return found

    def _owners(self, window: Window) -> np.ndarray:
        classes = self.raster.read(1, window=window, masked=True)
        mapped, owners = ~np.ma.getmaskarray(classes), np.full(classes.shape, -1)
        if mapped.any():
            log_odds = logit(self.probability.read(1, window=window)[mapped])
            steps = np.searchsorted((_LOG_ODDS[1:] + _LOG_ODDS[:-1]) / 2, log_odds)
            labels = np.append(self.labels["label"].to_numpy(int), 2)
            kinds = steps, classes.data[mapped], labels[self._rows_of(self.labels, window)[mapped]]
            owners[mapped] = np.ravel_multi_index(kinds, _KINDS)
        return owners


@contextmanager
def open_frame(result: Result) -> Iterator[Frame]:
    """Open a result's map, wherever it is stored."""
    with ExitStack() as stack:

        def raster(name: str) -> DatasetReader:
            file = stack.enter_context(MemoryFile(result.read(f"{name}.tif")))
            return stack.enter_context(file.open())

        if result.has_parcels:
            yield ParcelFrame(raster("old_growth"), result.parcels)
        else:
            yield PixelFrame(raster("old_growth"), raster("probability"), result.labels)
