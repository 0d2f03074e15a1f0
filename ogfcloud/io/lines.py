"""Excerpts: the lines of large files around one area, cut out once and then read by bounds."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from pathlib import Path
from threading import Lock

import geopandas as gpd
import numpy as np
import pyogrio
import pyproj
import shapely

from ogfcloud.io import vectors
from ogfcloud.io.crs import DEGREES, Bounds
from ogfcloud.io.datasets import find_dataset, on_disk
from ogfcloud.io.files import file_name, is_local
from ogfcloud.io.remote import download
from ogfcloud.io.shapes import box_in

_GEOFABRIK_LAYERS = ("gis_osm_roads_free", "gis_osm_roads_free_1")
_SQUARE_M = 150_000  # of an indexed file, read at once
_WAYS = 2**16  # made into shapes at once
_BAND = "band"

_on_this_machine: dict[str, Path] = {}
_making = Lock()


def line_batches(
    location: str, crs: str, bounds: Bounds, *, layer: str | None, file_crs: str | None
) -> Iterator[gpd.GeoDataFrame]:
    """A file's shapes that reach into a box, a part at a time. Some may come twice.

    OpenStreetMap's classes are in the column `fclass`, if the file has them.
    """
    raw = file_name(location).suffix.lower() == ".pbf"
    frames = _ways(location, crs, bounds) if raw else _rows(location, crs, bounds, layer, file_crs)
    with vectors.explained(location):
        for frame in frames:
            clean = vectors.to_clean_shapes(frame, location, crs)
            lines = clean[["geometry"]]
            if column := next((name for name in clean if name.lower() == "fclass"), None):
                lines = lines.assign(fclass=clean[column].astype("string").str.strip().str.lower())
            yield lines


def _ways(location: str, crs: str, bounds: Bounds) -> Iterator[gpd.GeoDataFrame]:
    """The highways of OpenStreetMap's own format, which can only be read from end to end."""
    # GDAL would keep its index of the nodes in the working folder, which in a pod is read-only.
    pyogrio.set_gdal_config_options({"CPL_TMPDIR": tempfile.gettempdir()})
    box = box_in(pyproj.CRS(DEGREES), None, crs, bounds)
    chosen = {"layer": "lines", "columns": ["highway"], "where": "highway IS NOT NULL", "bbox": box}
    with on_disk(location) as path:
        extent = pyogrio.read_info(path, layer="lines")["total_bounds"]
        if extent is not None and not shapely.box(*extent).intersects(shapely.box(*box)):
            return
        # Not as a stream of Arrow, which just ends where the file is damaged or the disk full.
        _, _, shapes, [classes] = pyogrio.raw.read(path, **chosen)
    for start in range(0, len(shapes), _WAYS):
        part = slice(start, start + _WAYS)
        lines = shapely.from_wkb(shapes[part])
        yield gpd.GeoDataFrame({"fclass": classes[part]}, geometry=lines, crs=DEGREES)


def _rows(
    location: str, crs: str, bounds: Bounds, layer: str | None, file_crs: str | None
) -> Iterator[gpd.GeoDataFrame]:
    with tempfile.TemporaryDirectory(prefix="ogfcloud-") as folder:
        dataset = find_dataset(location, Path(folder), layer=layer, usual=_GEOFABRIK_LAYERS)
        info = dataset.suffix == ".gpkg" and pyogrio.read_info(dataset.path, layer=dataset.layer)
        if info and info["capabilities"]["fast_spatial_filter"]:
            vector = vectors.open_vector(dataset, location, file_crs=file_crs)
            yield from (vector.read(crs, square) for square in _squares(bounds))
        else:
            yield vectors.read_dataset(
                dataset, location, crs, bounds, encoding=vectors.ANY_TEXT, file_crs=file_crs
            )


def _squares(bounds: Bounds) -> list[Bounds]:
    west, south, east, north = bounds
    across, up = (
        pairwise(np.linspace(first, last, int((last - first) // _SQUARE_M) + 2))
        for first, last in [(west, east), (south, north)]
    )
    return [(x[0], y[0], x[1], y[1]) for x, y in product(across, up)]


def local_excerpt(name: str, make: Callable[[Path], object]) -> Path:
    """An excerpt in the temporary folder. It is made only once in a process, and ends with it."""
    with _making:
        if not (name in _on_this_machine and _on_this_machine[name].exists()):
            folder = tempfile.mkdtemp(prefix="ogfcloud-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            make(Path(folder, name))
            _on_this_machine[name] = Path(folder, name)
        return _on_this_machine[name]


def add_lines(excerpt: Path, lines: gpd.GeoSeries, bands: np.ndarray) -> None:
    """Add some lines to an excerpt, each with the number of the band that counts it."""
    frame = gpd.GeoDataFrame({_BAND: bands.astype(np.int16)}, geometry=lines.array)
    frame.to_file(excerpt, layer="lines", mode="a" if excerpt.exists() else "w", index=False)


def read_lines(excerpt: str, band: int, bounds: Bounds) -> np.ndarray:
    """The lines of one band that reach into a box."""
    path = Path(excerpt)
    if not is_local(excerpt):
        path = local_excerpt(file_name(excerpt).name, lambda target: download(excerpt, target))
    with vectors.explained(excerpt):
        found = pyogrio.raw.read(path, bbox=bounds, where=f"{_BAND} = {band}")[2]
    return shapely.from_wkb(found)
