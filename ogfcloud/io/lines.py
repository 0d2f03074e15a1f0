"""A file of lines, made ready once in each process so that every tile can read it by bounds."""

from dataclasses import dataclass
from pathlib import Path
from shutil import move
from tempfile import TemporaryDirectory
from threading import Lock
from zipfile import ZipFile

import geopandas as gpd
import numpy as np
import pyogrio
from cachetools import LRUCache

from ogfcloud.io import vectors
from ogfcloud.io.files import is_local
from ogfcloud.io.vectors import Bounds

_GEOFABRIK_LAYERS = ("gis_osm_roads_free", "gis_osm_roads_free_1")


@dataclass(frozen=True)
class Lines:
    """A layer of a local GeoPackage that has a spatial index."""

    location: str
    """The file that the user named."""
    path: Path
    layer: str
    file_crs: str
    classes: frozenset[str] | None
    """The values of `fclass`, trimmed and in lower case. None if there is no such column."""
    folder: TemporaryDirectory[str]
    """Holds any copy, and removes it when this object goes."""

    def read(self, crs: str, bounds: Bounds, classes: frozenset[str] | None = None) -> np.ndarray:
        """The shapes that reach into a box, in its CRS; if `classes` are given, only theirs."""
        where = None
        if classes is not None:
            if not classes & (self.classes or set()):
                return np.empty(0, object)
            where = f"lower(trim(fclass)) IN ({', '.join(map(repr, sorted(classes)))})"
        box = vectors.box_in_file(self.file_crs, self.location, crs, bounds)
        with vectors.explained(self.location):
            frame = pyogrio.read_dataframe(
                self.path, layer=self.layer, bbox=box, where=where, on_invalid="fix"
            )
        return vectors.to_clean_shapes(frame, self.location, crs).geometry.to_numpy()


_ready: LRUCache[tuple[object, ...], Lines] = LRUCache(64)
_preparing = Lock()


def open_lines(
    location: str, fingerprint: str, layer: str | None, crs: str, bounds: Bounds
) -> Lines:
    """Download, unzip and index a file as need be. Only lines that reach `bounds` will be read."""
    key = location, fingerprint, layer, crs, bounds
    with _preparing:
        if key not in _ready:
            with vectors.explained(location):
                _ready[key] = _prepare(location, layer, crs, bounds)
        return _ready[key]


def _prepare(location: str, layer: str | None, crs: str, bounds: Bounds) -> Lines:
    folder = TemporaryDirectory(prefix="ogfcloud-")
    copy = Path(folder.name, "lines.gpkg")
    with vectors.on_disk(location) as path:
        if path.suffix.lower() not in vectors.PARQUET:
            dataset, layer = vectors.choose_layer(path, location, layer, usual=_GEOFABRIK_LAYERS)
            if dataset.lower().endswith(".gpkg") and path.suffix.lower() == ".zip":
                with ZipFile(path) as archive:
                    member = dataset.removeprefix(f"/vsizip/{path}/")
                    path = Path(archive.extract(member, folder.name))
        if not _is_indexed(path, layer):
            frame = vectors.read_local(path, location, crs, layer=layer, bounds=bounds)
            path, layer = _write_indexed(frame, copy), copy.stem
        elif not is_local(location):
            path = Path(move(path, copy))
    info, classes = pyogrio.read_info(path, layer=layer), None
    if "fclass" in map(str.lower, info["fields"]):
        table = str(layer).replace('"', '""')
        query = f'SELECT DISTINCT lower(trim(fclass)) AS name FROM "{table}"'
        names = pyogrio.read_dataframe(path, sql=query, read_geometry=False)["name"]
        classes = frozenset(names.dropna())
    return Lines(location, path, str(layer), info["crs"], classes, folder)


def _is_indexed(path: Path, layer: str | None) -> bool:
    if path.suffix.lower() != ".gpkg":
        return False
    return pyogrio.read_info(path, layer=layer)["capabilities"]["fast_spatial_filter"]


def _write_indexed(frame: gpd.GeoDataFrame, path: Path) -> Path:
    kept = [column for column in frame if column.lower() == "fclass"][:1]
    frame[[*kept, "geometry"]].to_file(path, layer=path.stem, geometry_type="Unknown")
    return path
