"""Vector files as people save them, read into clean shapes in the study's CRS."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from ogfcloud.errors import InputError, ReadError, some, suggest
from ogfcloud.io.files import file_name, is_local
from ogfcloud.io.names import plain_text
from ogfcloud.io.remote import download, exists

Bounds = tuple[float, float, float, float]
"""West, south, east and north."""

PARQUET = (".parquet", ".geoparquet")

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
_ZIPPED_DATASET = re.compile(r"(?!__MACOSX/).*?\.(shp|gpkg|geojson|fgb|kml|tab|gdb)(?=/|$)", re.I)

# GDAL warns of faults that are harmless or mended here. One narrow filter is safe in
# threads, where `catch_warnings` is not.
warnings.filterwarnings(
    "ignore",
    r".*(Measured \(M\)|Non closed ring|winding order|organizePolygons|Several features with id"
    r"|as JSON; leaving as string)",
    module="pyogrio|ogfcloud",
)


def read_vector(
    location: str, crs: str, *, layer: str | None = None, bounds: Bounds | None = None
) -> gpd.GeoDataFrame:
    """Read a vector file as valid, two-dimensional shapes in `crs`.

    Parameters
    ----------
    location
        A path or URL of GeoParquet or of any format that GDAL reads, zipped or not.
    crs
        The CRS to return the shapes in.
    layer
        The layer to read. Needed if the file holds several with shapes.
    bounds
        Read only the features that reach into this box, given in `crs`. They are not cut.

    Returns
    -------
    geopandas.GeoDataFrame
        The file's rows in order. A row without a shape has an empty one.
    """
    location = str(location)
    with explained(location), on_disk(location) as path:
        return read_local(path, location, crs, layer=layer, bounds=bounds)


def read_local(
    path: Path, location: str, crs: str, *, layer: str | None, bounds: Bounds | None
) -> gpd.GeoDataFrame:
    """As `read_vector`, for the `path` at which `on_disk` has put a location."""
    if path.suffix.lower() in PARQUET:
        frame = _read_parquet(path, location, crs, bounds)
    else:
        frame = _read_with_gdal(path, location, crs, layer, bounds)
    return to_clean_shapes(frame, location, crs)


@contextmanager
def explained(location: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading a vector file into one message that names it."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise ReadError(
            f"Cannot read {location}: its text is not {error.encoding}. For a shapefile, write "
            "the true encoding, such as 1250, in the .cpg file beside it."
        ) from None
    except (OSError, ValueError, BadZipFile, DataSourceError, DataLayerError) as error:
        raise ReadError(
            f"Cannot read {location}: {str(error).split(';')[0].rstrip('.')}. Check the path, and "
            "that the file is whole and in a vector format such as GeoPackage or shapefile."
        ) from None


def to_clean_shapes(frame: gpd.GeoDataFrame, location: str, crs: str) -> gpd.GeoDataFrame:
    """A file's rows with valid, two-dimensional shapes in `crs`."""
    shapes = frame.geometry.force_2d().to_crs(crs).to_numpy()
    _check_finite(shapes, location, frame.crs)
    attributes = pd.DataFrame(frame.drop(columns=frame.geometry.name)).reset_index(drop=True)
    return gpd.GeoDataFrame(attributes, geometry=repair(shapes), crs=crs)


def read_area(location: str, crs: str) -> shapely.Geometry:
    """Read the ground that a file's polygons cover, as one shape in `crs`."""
    return shapely.union_all(require_polygons(read_vector(location, crs), location))


def require_polygons(frame: gpd.GeoDataFrame, location: str) -> np.ndarray:
    """The polygon in each row of a file, which must hold at least one."""
    polygons = polygons_only(frame.geometry.to_numpy())
    if shapely.is_empty(polygons).all():
        raise InputError(
            f"{location} holds no polygons. Give a file of areas, not points or lines."
        )
    return polygons


def repair(shapes: np.ndarray) -> np.ndarray:
    """Make every shape valid, and missing ones empty."""
    shapes = np.where(shapely.is_missing(shapes), shapely.Polygon(), shapes)
    invalid = ~shapely.is_valid(shapes)
    # "structure" merges parts that overlap; the default method would cut the overlap out.
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    return shapes


def polygons_only(shapes: np.ndarray) -> np.ndarray:
    """Drop the points and lines from each shape, leaving a polygon, maybe multiple or empty."""
    shapes = shapes.copy()
    kinds = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON
    for row in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), kinds)):
        parts = shapely.get_parts(shapes[row])
        parts = parts[shapely.area(parts) > 0]
        shapes[row] = shapely.union_all(parts) if len(parts) else shapely.Polygon()
    return shapes


@contextmanager
def on_disk(location: str) -> Iterator[Path]:
    """The local path of a file, which is downloaded for the while if it is remote."""
    if is_local(location):
        if not Path(location).exists():
            raise FileNotFoundError("there is no such file")
        yield Path(location)
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, file_name(location).name or "download")
        download(location, path)
        for part in _SHAPEFILE_PARTS if path.suffix.lower() == ".shp" else ():
            suffix = part.upper() if path.suffix.isupper() else part
            beside = re.sub(r"\.shp(?=\?|$)", suffix, location, count=1, flags=re.I)
            if exists(beside):
                download(beside, path.with_suffix(suffix))
        yield path


def _read_parquet(path: Path, location: str, crs: str, bounds: Bounds | None) -> gpd.GeoDataFrame:
    frame = gpd.read_parquet(path)
    box = box_in_file(frame.crs, location, crs, bounds)
    return frame if box is None else frame[frame.intersects(shapely.box(*box))]


def _read_with_gdal(
    path: Path, location: str, crs: str, layer: str | None, bounds: Bounds | None
) -> gpd.GeoDataFrame:
    dataset, layer = choose_layer(path, location, layer)
    if path.suffix.lower() == ".shp":
        _check_whole(path)
    info = pyogrio.read_info(dataset, layer=layer)
    box = box_in_file(info["crs"], location, crs, bounds)
    frame = pyogrio.read_dataframe(
        dataset, layer=layer, bbox=box, force_2d=True, fid_as_index=True, on_invalid="fix"
    )
    # A GIS shows a table's key as a column, and it is often the parcels' id.
    if info["fid_column"] and info["fid_column"] not in frame:
        frame[info["fid_column"]] = frame.index
    return frame


def _check_whole(shapefile: Path) -> None:
    """GDAL reads the features that are cut off a shapefile as having no shape, with no error."""
    with shapefile.open("rb") as stream:
        length_in_words = int.from_bytes(stream.read(28)[24:], "big")
    if shapefile.stat().st_size < 2 * length_in_words:
        raise OSError("it is shorter than its header says")


def choose_layer(
    path: Path, location: str, layer: str | None, *, usual: tuple[str, ...] = ()
) -> tuple[str, str]:
    """The dataset and name of the layer asked for, else a `usual` one, else the only one."""
    layers = [
        (dataset, str(name))
        for dataset in _datasets(path)
        for name, geometry_type in pyogrio.list_layers(dataset)
        if geometry_type is not None
    ]
    names = [name for _, name in layers]
    if not layers:
        raise InputError(f"{location} holds a table but no shapes. Give a vector file.")
    layer = layer or next((name for name in usual if name in names), None)
    if layer is not None:
        layers = [pair for pair in layers if plain_text(pair[1]) == plain_text(layer)]
        if not layers:
            raise InputError(f"{location} has no layer {layer!r}. {suggest(layer, names)}")
    if len(layers) > 1:
        raise InputError(
            f"{location} holds several layers: {some(names)}. Name one with `layer`, or save it "
            "to a file of its own."
        )
    return layers[0]


def _datasets(path: Path) -> list[str]:
    """What GDAL should open. By itself it misses a dataset in a folder inside a zip file."""
    if path.suffix.lower() != ".zip":
        return [str(path)]
    with ZipFile(path) as archive:
        members = {
            match[0] for name in archive.namelist() if (match := _ZIPPED_DATASET.match(name))
        }
    return [f"/vsizip/{path}/{member}" for member in sorted(members)] or [str(path)]


def box_in_file(
    file_crs: pyproj.CRS | str | None, location: str, crs: str, bounds: Bounds | None
) -> Bounds | None:
    """Check that a file has a CRS, and express `bounds` in it."""
    system = pyproj.CRS(file_crs) if file_crs else None
    if system is None or system.is_engineering or system.name.startswith("Undefined"):
        raise InputError(
            f"{location} has no coordinate reference system (CRS). Assign one in a GIS and save "
            "the file again; a shapefile needs its .prj file beside it."
        )
    if bounds is None:
        return None
    return pyproj.Transformer.from_crs(crs, system, always_xy=True).transform_bounds(*bounds)


def _check_finite(shapes: np.ndarray, location: str, file_crs: pyproj.CRS) -> None:
    coordinates, rows = shapely.get_coordinates(shapes, return_index=True)
    lost = np.unique(rows[~np.isfinite(coordinates).all(axis=1)])
    if len(lost):
        raise InputError(
            f"{location}: the coordinates in row {some(lost + 1)} cannot be converted to the "
            f"study's CRS. Check that the file really is in {file_crs.name}, and that these "
            "shapes lie in the study's region."
        )
