"""Vector files and tables of places as people save them, read into clean shapes in one CRS."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from ogfcloud.errors import InputError, ReadError
from ogfcloud.io import losses
from ogfcloud.io.coordinates import is_table, read_places
from ogfcloud.io.crs import DEGREES, Bounds
from ogfcloud.io.datasets import Dataset, find_dataset
from ogfcloud.io.shapes import box_in, check_axis_order, polygons_only, shapes_in

ANY_TEXT = "iso8859-1"
"""An encoding in which all bytes are text, for a file whose columns are of no interest."""

# GDAL warns of faults that are harmless, or are mended or refused here. One narrow filter is safe
# in threads, where `catch_warnings` is not.
warnings.filterwarnings(
    "ignore",
    r".*(Measured \(M\)|Non closed ring|winding order|organizePolygons|Several features with id"
    r"|as JSON; leaving as string|Unsupported geometry type)",
    module="pyogrio|ogfcloud",
)


def read_vector(
    location: str,
    crs: str,
    *,
    layer: str | None = None,
    encoding: str | None = None,
    file_crs: str | None = None,
    x: str | None = None,
    y: str | None = None,
    bounds: Bounds | None = None,
    area: shapely.Geometry | None = None,
) -> gpd.GeoDataFrame:
    """Read a vector file, or a table of places, as valid, two-dimensional shapes in `crs`.

    Parameters
    ----------
    location
        A path or URL of GeoParquet, of any format that GDAL reads, zipped or not, or of a CSV file
        or spreadsheet with coordinates or WKT.
    crs
        The CRS to return the shapes in.
    layer
        The layer or sheet to read. Needed if the file holds several with shapes.
    encoding
        The code page of text that is not in Unicode, if the file does not name it.
    file_crs
        The CRS of the file's coordinates, in place of any that it declares.
    x, y
        A table's columns of longitude or easting, and of latitude or northing. By default they are
        known by their names.
    bounds
        Read only the features that reach into this box, given in `crs`. They are not cut.
    area
        Where the shapes are expected, in `crs`, to tell if x and y are swapped. By default that is
        all the ground that `crs` is meant for.

    Returns
    -------
    geopandas.GeoDataFrame
        The file's rows in order. A row without a shape has an empty one.
    """
    location = str(location)
    with explained(location), TemporaryDirectory(prefix="ogfcloud-") as scratch:
        if is_table(location):
            frame = read_places(location, x=x, y=y, crs=file_crs, sheet=layer, encoding=encoding)
            frame = _within(frame, crs, bounds)
        elif x or y:
            raise InputError(f"{location} has shapes of its own. Remove `x` and `y`.")
        else:
            dataset = find_dataset(location, Path(scratch), layer=layer)
            frame = read_dataset(
                dataset, location, crs, bounds, encoding=encoding, file_crs=file_crs
            )
        if bounds is None:
            check_axis_order(frame.geometry, crs, area, location)
        return to_clean_shapes(frame, location, crs)


def to_bytes(frame: gpd.GeoDataFrame, name: str, **options: str) -> bytes:
    """The content of a vector file of this name."""
    with TemporaryDirectory() as folder:
        frame.to_file(Path(folder, name), index=False, **options)
        return Path(folder, name).read_bytes()


def to_gpx(places: pd.DataFrame) -> bytes:
    """Waypoints from a `latitude`, a `longitude`, a `name` and perhaps a `desc`.

    Give no text of the user's, because viewers show a waypoint's text as HTML.
    """
    points = gpd.points_from_xy(places["longitude"], places["latitude"], crs=DEGREES)
    frame = gpd.GeoDataFrame(places.drop(columns=["latitude", "longitude"]), geometry=points)
    return to_bytes(frame, "places.gpx", geometry_type="Point")


def require_polygons(frame: gpd.GeoDataFrame, location: str) -> np.ndarray:
    """The polygon in each row of a file, which must hold at least one."""
    polygons = polygons_only(frame.geometry.to_numpy())
    if shapely.is_empty(polygons).all():
        raise InputError(
            f"{location} holds no polygons. Give a file of areas, not points or lines."
        )
    return polygons


@contextmanager
def explained(location: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading a vector file into one message that names it."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise ReadError(
            f"Cannot read {location}: its text is not {error.encoding}. Name its code page with "
            "`encoding`, or for a shapefile in a .cpg file beside it: cp1250 is usual in central "
            "Europe, cp1251 for Cyrillic and cp1252 in the west."
        ) from None
    except (OSError, ValueError, BadZipFile, DataSourceError, DataLayerError) as error:
        raise ReadError(
            f"Cannot read {location}: {str(error).split('; It might')[0].rstrip('.')}. Check the "
            "path, and that the file is whole and in a vector format such as GeoPackage."
        ) from None


def to_clean_shapes(frame: gpd.GeoDataFrame, location: str, crs: str) -> gpd.GeoDataFrame:
    """A file's rows with valid, two-dimensional shapes in `crs`."""
    attributes = pd.DataFrame(frame.drop(columns=frame.geometry.name)).reset_index(drop=True)
    return gpd.GeoDataFrame(attributes, geometry=shapes_in(frame.geometry, crs, location), crs=crs)


def read_dataset(
    dataset: Dataset,
    location: str,
    crs: str,
    bounds: Bounds | None,
    *,
    encoding: str | None = None,
    file_crs: str | None = None,
) -> gpd.GeoDataFrame:
    """The rows that reach into a box that is given in `crs`, still in the file's own CRS."""
    if dataset.layer is not None:
        return open_vector(dataset, location, encoding=encoding, file_crs=file_crs).read(
            crs, bounds
        )
    frame = gpd.read_parquet(dataset.path)
    frame = frame.set_crs(_require_crs(file_crs or frame.crs, location), allow_override=True)
    return _within(frame.reset_index(drop=not any(frame.index.names)), crs, bounds)


@dataclass(frozen=True)
class OpenVector:
    """A layer of a local file that has been checked, to be read whole or box by box."""

    dataset: Dataset
    location: str
    """The file that the user named."""
    encoding: str | None
    file_crs: pyproj.CRS
    info: dict
    """What `pyogrio.read_info` says of the layer."""

    def read(
        self, crs: str, bounds: Bounds | None, *, where: str | None = None
    ) -> gpd.GeoDataFrame:
        """As `read_dataset`. `where` is a condition in SQL."""
        is_json = self.info["driver"].startswith("GeoJSON")  # read whole, to be checked
        box = None
        if bounds and not is_json:
            box = box_in(self.file_crs, self.info["total_bounds"], crs, bounds)
        frame = pyogrio.read_dataframe(
            self.dataset.path,
            layer=self.dataset.layer,
            encoding=self.encoding,
            bbox=box,
            where=where,
            force_2d=True,
            fid_as_index=True,
            on_invalid="fix",
            **_open_options(self.dataset),
        )
        if is_json:
            lines = self.info["driver"] == "GeoJSONSeq"
            losses.check_geojson(frame, self.dataset.path, self.location, lines=lines)
        else:
            losses.check_shapes(frame, self.dataset, self.location)
        # A GIS shows a table's key as a column, and it is often the parcels' id.
        if (key := self.info["fid_column"]) and key not in frame:
            frame[key] = frame.index
        frame = frame.set_crs(self.file_crs, allow_override=True)
        return _within(frame, crs, bounds) if is_json else frame


def open_vector(
    dataset: Dataset, location: str, *, encoding: str | None = None, file_crs: str | None = None
) -> OpenVector:
    """Check that a dataset's files belong together, and settle its encoding and CRS."""
    losses.check_parts(dataset, location)
    if dataset.suffix == ".shp" and not losses.declares_encoding(dataset):
        encoding = encoding or "utf-8"
    info = pyogrio.read_info(
        dataset.path, layer=dataset.layer, encoding=encoding, **_open_options(dataset)
    )
    if dataset.suffix == ".shp" and not encoding and info["encoding"] != "UTF-8":
        encoding = "utf-8"  # GDAL did not understand the .cpg file
    if info["driver"] in ("GeoJSON", "ESRIJSON"):
        losses.check_whole_answer(dataset.path, location)
    if dataset.suffix == ".kml":
        losses.check_kml(dataset.path, location)
    system = _require_crs(file_crs or info["crs"], location)
    if not file_crs and info["driver"] == "GeoJSON" and info["crs"] in (DEGREES, "EPSG:4979"):
        losses.check_geojson_crs(dataset.path, location)
    if not file_crs and info["driver"] == "MapInfo File":
        extent = pyogrio.read_info(dataset.path, force_total_bounds=True)["total_bounds"]
        losses.check_mapinfo_crs(system, extent, location)
    return OpenVector(dataset, location, encoding, system, info)


def _open_options(dataset: Dataset) -> dict[str, str]:
    return {"WRITE_GFS": "NO"} if dataset.suffix == ".gml" else {}


def _require_crs(declared: pyproj.CRS | str | None, location: str) -> pyproj.CRS:
    system = pyproj.CRS(declared) if declared else None
    if system is None or system.is_engineering or system.name.startswith("Undefined"):
        raise InputError(
            f"{location} has no coordinate reference system (CRS). Name it with `crs`, such as "
            "EPSG:3844, or put a shapefile's .prj file beside it."
        )
    return system


def _within(frame: gpd.GeoDataFrame, crs: str, bounds: Bounds | None) -> gpd.GeoDataFrame:
    if bounds is None:
        return frame
    return frame[frame.intersects(shapely.box(*box_in(frame.crs, frame.total_bounds, crs, bounds)))]
