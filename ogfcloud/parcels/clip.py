"""Cut roads and disturbed ground out of the shapes that training pixels come from."""

import warnings
from collections.abc import Iterator

import fsspec
import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.features import shapes as trace
from rasterio.io import DatasetReader
from rasterio.windows import Window, subdivide

from ogfcloud.config.files import VectorFile
from ogfcloud.errors import InputError, ReadError, some
from ogfcloud.io.files import is_local
from ogfcloud.io.shapes import shapes_in
from ogfcloud.parcels.overlaps import subtract
from ogfcloud.parcels.settings import ClipSettings, DisturbanceSettings

_WINDOW = 512  # cells a side; bounds the memory that a national raster with yearly bands takes

# Such a raster is refused with a message of our own.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def clip_shapes(
    shapes: np.ndarray, settings: ClipSettings, crs: str, *, year: int | None = None
) -> np.ndarray:
    """Cut the roads and disturbances that `settings` names out of some polygons in `crs`."""
    if settings.roads:
        shapes = cut_out(shapes, road_strips(settings.roads, shapes, crs, settings.road_buffer_m))
    if settings.disturbance:
        shapes = cut_out(shapes, disturbed_ground(settings.disturbance, shapes, crs, year=year))
    return shapes


def cut_out(shapes: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    """Remove all the unwanted ground from each polygon.

    Examples
    --------
    >>> road = shapely.LineString([(50, -20), (50, 120)]).buffer(10)
    >>> shapely.area(cut_out(np.array([shapely.box(0, 0, 100, 100)]), np.array([road]))).tolist()
    [8000.0]
    """
    rows, found = shapely.STRtree(unwanted).query(shapes, predicate="intersects")
    return subtract(shapes, rows, unwanted[found])


def road_strips(roads: VectorFile, near: np.ndarray, crs: str, buffer_m: float) -> np.ndarray:
    """Read the roads that pass some polygons, widened by `buffer_m` on each side."""
    west, south, east, north = shapely.total_bounds(near)
    bounds = west - buffer_m, south - buffer_m, east + buffer_m, north + buffer_m
    frame = roads.without_text().read(crs, bounds=bounds)
    lines = shapely.get_parts(frame.geometry.to_numpy())
    passing, _ = shapely.STRtree(near).query(lines, predicate="dwithin", distance=buffer_m)
    return shapely.buffer(lines[np.unique(passing)], buffer_m)


def disturbed_ground(
    settings: DisturbanceSettings, near: np.ndarray, crs: str, *, year: int | None = None
) -> np.ndarray:
    """Outline the cells of a raster, around some polygons, that are disturbed in any band."""
    location = settings.path
    filesystem, path = fsspec.url_to_fs(location)
    try:
        with rasterio.open(path, opener=None if is_local(location) else filesystem) as raster:
            if raster.crs is None:
                raise InputError(f"{location} has no CRS. Assign one in a GIS and save it again.")
            bands = _bands(raster, settings, year)
            outlines = [
                shapely.geometry.shape(outline)
                for window in _windows(raster, gpd.GeoSeries(near, crs=crs), location)
                for outline in _outlines(raster, window, bands, settings)
            ]
            return shapes_in(gpd.GeoSeries(outlines, crs=raster.crs), crs, location)
    except (OSError, RasterioError) as error:
        raise ReadError(
            f"Cannot read {location}: {error.__cause__ or error}. Check the path, and that the "
            "file is a whole raster."
        ) from None


def _bands(raster: DatasetReader, settings: DisturbanceSettings, year: int | None) -> list[int]:
    if settings.first_year is None:
        return list(raster.indexes)
    if year is None or year < settings.first_year:
        raise InputError(
            "parcels.clip.disturbance.first_year: set the study's `year`, to "
            f"{settings.first_year} or later."
        )
    return list(raster.indexes[: year - settings.first_year + 1])


def _windows(raster: DatasetReader, near: gpd.GeoSeries, location: str) -> list[Window]:
    """The windows of a raster that hold any of the polygons, each of which must reach it."""
    shapes = shapes_in(near[~near.is_empty], raster.crs.to_wkt(), location)
    cells = gpd.GeoSeries(shapes).affine_transform((~raster.transform).to_shapely())
    if outside := (~cells.intersects(shapely.box(0, 0, raster.width, raster.height))).sum():
        raise InputError(
            f"{location} does not reach {outside:,} of the {len(cells):,} parcels to be clipped. "
            "Give a raster that covers them, such as a mosaic of its tiles."
        )
    windows = subdivide(Window(0, 0, raster.width, raster.height), _WINDOW, _WINDOW)
    west, north, width, height = np.array([window.flatten() for window in windows]).T
    boxes = shapely.box(west, north, west + width, north + height)
    return [windows[row] for row in np.unique(cells.sindex.query(boxes)[0])]


def _outlines(
    raster: DatasetReader, window: Window, bands: list[int], settings: DisturbanceSettings
) -> Iterator[dict]:
    cells = np.nan_to_num(raster.read(bands, window=window, masked=True))
    if settings.values is None and (odd := ((cells != 0) & (cells != 1)).filled(False)).any():
        raise InputError(
            f"{settings.path} holds {some(np.unique(cells.data[odd]))}, not only 0 and 1. List the "
            "values that mean disturbed in parcels.clip.disturbance.values."
        )
    known = ~np.ma.getmaskarray(cells)
    disturbed = (np.isin(cells.data, settings.values or [1]) & known).any(axis=0)
    transform = raster.transform @ Affine.translation(window.col_off, window.row_off)
    for outline, _ in trace(disturbed.astype(np.uint8), disturbed, transform=transform):
        yield outline
