"""The sampling frame: where a parcel's mapped pixels lie, and whose lies under a point."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox
from rasterio.io import DatasetReader, MemoryFile
from rasterio.windows import Window, subdivide

from ogfcloud.errors import InputError
from ogfcloud.grid import cells_at
from ogfcloud.io.crs import transformer
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.result import Result

_TILE = 512


@dataclass(frozen=True)
class Frame:
    """The pixels that make up a result's hectares."""

    parcels: gpd.GeoDataFrame
    raster: DatasetReader
    geobox: GeoBox

    def centres(self, sites: pd.DataFrame) -> gpd.GeoSeries:
        """The centre of each site's pixel, given its `unit` and its number there, `pixel`."""
        points = np.empty(len(sites), object)
        for parcel, rows in sites.groupby("unit").indices.items():
            cells = self._cells(parcel)
            if len(cells) != round(self.parcels["mapped_ha"].iloc[parcel] / self.cell_ha):
                raise InputError(
                    f"The result's parcels.gpkg and old_growth.tif disagree about parcel "
                    f"{self.parcels['parcel_id'].iloc[parcel]}. Restore them, or publish again."
                )
            y, x = np.divmod(cells[sites["pixel"].to_numpy()[rows]], self.geobox.width)
            points[rows] = shapely.points(*self.geobox.transform @ (x + 0.5, y + 0.5))
        return gpd.GeoSeries(points, crs=self.parcels.crs)

    def parcels_at(self, points: gpd.GeoSeries) -> pd.DataFrame:
        """The row of the parcel whose pixel holds each point, blank where none is mapped."""
        x, y = transformer(points.crs, self.parcels.crs).transform(
            *shapely.get_coordinates(points).T
        )
        inside, cells = cells_at(self.geobox, x, y)
        owners = np.full(len(points), -1)
        owners[inside] = [
            self._owners(slice(row, row + 1), slice(column, column + 1)).item()
            for row, column in zip(*np.divmod(cells, self.geobox.width), strict=True)
        ]
        return self.parcels.reindex(owners).set_axis(points.index)

    @property
    def cell_ha(self) -> float:
        """The area of one pixel."""
        return self.geobox.transform.a**2 / 10_000

    @property
    def classified_ha(self) -> float:
        """The area that the map classes as old-growth."""
        return float(self.parcels["mapped_ha"] @ self.parcels["old_growth"].fillna(False))

    def _cells(self, parcel: int) -> np.ndarray:
        """A parcel's mapped pixels, as sorted positions in the whole raster."""
        shape = self.parcels.geometry.iloc[parcel]
        around = GeoBox.from_bbox(shape.bounds, self.geobox.crs, resolution=self.geobox.resolution)
        found = []
        # In tiles, because a parcel's parts may lie far apart.
        for tile in subdivide(Window.from_slices(*self.geobox.overlap_roi(around)), _TILE, _TILE):
            rows, columns = tile.toslices()
            if shape.intersects(shapely.box(*self.geobox[rows, columns].boundingbox)):
                y, x = np.nonzero(self._owners(rows, columns) == parcel)
                found.append((y + rows.start) * self.geobox.width + x + columns.start)
        return np.sort(np.concatenate(found))

    def _owners(self, rows: slice, columns: slice) -> np.ndarray:
        window = self.geobox[rows, columns]
        near = np.sort(self.parcels.sindex.query(shapely.box(*window.boundingbox)))
        owners = np.append(near, -1)[centre_pixels(self.parcels.geometry.values[near], window)]
        mapped = self.raster.read_masks(1, window=Window.from_slices(rows, columns))
        return np.where(mapped, owners, -1)


@contextmanager
def open_frame(result: Result) -> Iterator[Frame]:
    """Open a result's map, wherever it is stored."""
    with MemoryFile(result.read("old_growth.tif")) as file, file.open() as raster:
        yield Frame(result.parcels, raster, GeoBox(raster.shape, raster.transform, raster.crs))
