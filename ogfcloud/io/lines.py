"""A file of lines, made ready once in each process so that every tile can read it by bounds."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import geopandas as gpd
import numpy as np
import pyogrio
from cachetools import LRUCache

from ogfcloud.io import vectors
from ogfcloud.io.crs import Bounds
from ogfcloud.io.datasets import Dataset, find_dataset

_GEOFABRIK_LAYERS = ("gis_osm_roads_free", "gis_osm_roads_free_1")


@dataclass(frozen=True)
class Lines:
    """A layer of a local GeoPackage that has a spatial index."""

    location: str
    """The file that the user named."""
    vector: vectors.OpenVector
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
        with vectors.explained(self.location):
            frame = self.vector.read(crs, bounds, where=where)
        return vectors.to_clean_shapes(frame, self.location, crs).geometry.to_numpy()


_ready: LRUCache[tuple[object, ...], Lines] = LRUCache(64)
_preparing = Lock()


def open_lines(
    location: str,
    fingerprint: str,
    layer: str | None,
    crs: str,
    bounds: Bounds,
    *,
    file_crs: str | None = None,
) -> Lines:
    """Download, unzip and index a file as need be. Only lines that reach `bounds` will be read."""
    key = location, fingerprint, layer, crs, bounds, file_crs
    with _preparing:
        if key not in _ready:
            with vectors.explained(location):
                _ready[key] = _prepare(location, layer, crs, bounds, file_crs)
        return _ready[key]


def _prepare(
    location: str, layer: str | None, crs: str, bounds: Bounds, file_crs: str | None
) -> Lines:
    folder = TemporaryDirectory(prefix="ogfcloud-")
    dataset = find_dataset(location, Path(folder.name), layer=layer, usual=_GEOFABRIK_LAYERS)
    if not _is_indexed(dataset):
        frame = vectors.read_dataset(
            dataset, location, crs, bounds, encoding=vectors.ANY_TEXT, file_crs=file_crs
        )
        folder.cleanup()
        folder, file_crs = TemporaryDirectory(prefix="ogfcloud-"), None
        dataset = _write_indexed(vectors.to_clean_shapes(frame, location, crs), Path(folder.name))
    vector, classes = vectors.open_vector(dataset, location, file_crs=file_crs), None
    if "fclass" in map(str.lower, vector.info["fields"]):
        table = str(dataset.layer).replace('"', '""')
        query = f'SELECT DISTINCT lower(trim(fclass)) AS name FROM "{table}"'
        names = pyogrio.read_dataframe(dataset.path, sql=query, read_geometry=False)["name"]
        classes = frozenset(names.dropna())
    return Lines(location, vector, classes, folder)


def _is_indexed(dataset: Dataset) -> bool:
    if dataset.suffix != ".gpkg":
        return False
    info = pyogrio.read_info(dataset.path, layer=dataset.layer)
    return info["capabilities"]["fast_spatial_filter"]


def _write_indexed(frame: gpd.GeoDataFrame, folder: Path) -> Dataset:
    dataset = Dataset(folder / "lines.gpkg", "lines")
    kept = [column for column in frame if column.lower() == "fclass"][:1]
    frame[[*kept, "geometry"]].to_file(dataset.path, layer=dataset.layer, geometry_type="Unknown")
    return dataset
