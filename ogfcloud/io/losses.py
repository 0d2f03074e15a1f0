"""Find what GDAL would drop, shift or guess in a vector file without an error, and refuse it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pyogrio
import pyproj
import shapely
from pyproj.aoi import AreaOfInterest
from pyproj.database import query_crs_info
from pyproj.enums import PJType

from ogfcloud.errors import InputError, some
from ogfcloud.io.crs import DEGREES, Bounds, is_earth_centred, transformer
from ogfcloud.io.datasets import Dataset

_SHP_HEADER_BYTES = 100
_SLIVER_WKB_BYTES = 70  # a ring of three points, which encloses nothing
_USUAL_CRS = "urn:ogc:def:crs:OGC:1.3:CRS84"
# Some programs also put a comma between vertices, which is clear only if all have the same height.
_KML_VERTEX = re.compile(
    r"N,N(?:,(N)(?:,N,N,\1)*)?,?".replace("N", r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
)
_EXPORT_AGAIN = "Copy all its files again from one export, or export it again."


def check_parts(dataset: Dataset, location: str) -> None:
    """Refuse a shapefile or MapInfo table whose files do not belong together.

    Shapes and rows are paired by position alone, so one row too many shifts every label after it.
    """
    if dataset.suffix == ".shp" and (index := dataset.part(".shx")):
        _check_index(dataset.path, index)
        shapes, table = len(_record_spans(index)), dataset.part(".dbf")
    elif dataset.suffix == ".tab" and (index := dataset.part(".id")):
        shapes, table = index.stat().st_size // 4, dataset.part(".dat") or dataset.part(".dbf")
    elif dataset.suffix == ".mif":
        shapes = pyogrio.read_info(dataset.path, force_feature_count=True)["features"]
        table = dataset.part(".mid")
    else:
        return
    if table and (rows := _count_rows(table)) != shapes:
        raise InputError(
            f"{location} has {shapes:,} shapes, but its {table.suffix.lower()} file has {rows:,} "
            f"rows, so values would go to the wrong shapes. {_EXPORT_AGAIN}"
        )


def _record_spans(index: Path) -> np.ndarray:
    """(record, 2): where each shape starts in a .shp file, and its length, in 16-bit words."""
    return np.fromfile(index, ">i4", offset=_SHP_HEADER_BYTES).reshape(-1, 2).astype(np.int64)


def _check_index(shapefile: Path, index: Path) -> None:
    starts, lengths = _record_spans(index).T
    words = np.memmap(shapefile, ">u2", "r", shape=shapefile.stat().st_size // 2)
    if (starts + 4 + lengths > len(words)).any():
        raise OSError("it is shorter than its .shx file says")
    if (words[starts + 3] != lengths % 2**16)[starts > 0].any():
        raise OSError("its .shx file is that of other shapes")


def _count_rows(table: Path) -> int:
    if table.suffix.lower() == ".mid":  # a line break within a value is written as \n
        return sum(1 for line in table.read_bytes().splitlines() if line.strip(b"\x1a"))
    return int(np.fromfile(table, "<u4", 1, offset=4)[0])


def declares_encoding(shapefile: Dataset) -> bool:
    """Whether a shapefile names its code page. GDAL takes any other for Western European."""
    if shapefile.part(".cpg") or not (table := shapefile.part(".dbf")):
        return True
    unknown, that_of_the_computer = 0, 87
    return np.fromfile(table, "u1", 1, offset=29)[0] not in (unknown, that_of_the_computer)


def check_shapes(frame: gpd.GeoDataFrame, dataset: Dataset, location: str) -> None:
    """Refuse rows, indexed by feature id, that came without a shape though the file has one."""
    if not len(missing := frame.index[frame.geometry.isna()]):
        return
    _, ids, stored, _ = pyogrio.raw.read(
        dataset.path, layer=dataset.layer, columns=[], force_2d=True, return_fids=True
    )
    sizes = dict(zip(ids, (len(wkb or b"") for wkb in stored), strict=True))
    lost = np.array([sizes[row] > _SLIVER_WKB_BYTES for row in missing])
    if dataset.suffix == ".shp" and (index := dataset.part(".shx")):
        unread = np.array([not sizes[row] for row in missing])
        lost |= unread & _has_shape_type(dataset.path, _record_spans(index)[missing])
    if lost.any():
        _refuse_shapes(location, np.flatnonzero(np.isin(ids, missing[lost])))


def _has_shape_type(shapefile: Path, spans: np.ndarray) -> np.ndarray:
    """Whether records hold points. Programs write a missing shape as type 0, or with no parts."""
    starts, lengths = spans.T
    words = np.memmap(shapefile, "<u2", "r", shape=shapefile.stat().st_size // 2)
    return (words[starts + 4] != 0) & (2 * lengths > _SLIVER_WKB_BYTES)


def _refuse_shapes(location: str, rows: np.ndarray) -> None:
    raise InputError(
        f"{location}: the geometry of feature {some(rows + 1)} is damaged, and ground would be "
        "lost. Redraw or delete it in a GIS."
    )


def check_geojson(frame: gpd.GeoDataFrame, path: Path, location: str, *, lines: bool) -> None:
    """Compare all that GDAL read of GeoJSON, or of its kind in `lines`, with what the file has."""
    features = list(_features(path, lines=lines))
    if len(features) != len(frame):
        odd = [row for row, one in enumerate(features, 1) if one.get("type") != "Feature"]
        remedy = f'Give feature {some(odd)} "type": "Feature".' if odd else "Export it again."
        raise InputError(
            f"{location} has {len(features):,} features, but {len(frame):,} can be read. {remedy}"
        )
    written = np.array([_count_positions(one.get("geometry", one)) for one in features])
    read = shapely.get_num_coordinates(frame.geometry.to_numpy())
    slivers = (read == 0) & (written < 4) & np.array(list(map(_is_outline, features)), bool)
    if (lost := (read < written) & ~slivers).any():
        _refuse_shapes(location, np.flatnonzero(lost))


def _features(path: Path, *, lines: bool) -> Iterator[dict[str, Any]]:
    text = path.read_text("utf-8-sig", errors="replace").replace("\x1e", "\n")
    for number, piece in enumerate(text.split("\n") if lines else [text], 1):
        if not piece.strip():
            continue
        try:
            content = json.loads(piece, strict=False)
        except json.JSONDecodeError as error:
            line = number if lines else error.lineno
            raise OSError(f"line {line} is not valid JSON ({error.msg})") from None
        for feature in content.get("features", [content]):
            yield feature if isinstance(feature, dict) else {}


def _is_outline(feature: dict[str, Any]) -> bool:
    return "Polygon" in str((feature.get("geometry") or feature).get("type"))


def _count_positions(value: Any) -> int:
    if isinstance(value, dict):
        return _count_positions(value.get("coordinates") or value.get("geometries"))
    if not isinstance(value, list) or not value:
        return 0
    return sum(map(_count_positions, value)) if isinstance(value[0], list | dict) else 1


def check_whole_answer(path: Path, location: str) -> None:
    """Refuse JSON that an ArcGIS server cut off at its limit of rows."""
    if re.search(rb'"exceededTransferLimit"\s*:\s*true', path.read_bytes()):
        raise InputError(
            f"{location} holds only the first features, because its server cut the answer short "
            "(exceededTransferLimit). Export the whole layer with a GIS."
        )


def check_kml(path: Path, location: str) -> None:
    """Refuse a mistyped vertex, at which GDAL would skip a corner or end the outline."""
    text = re.sub(r"(?s)<!--.*?-->|<!\[CDATA\[.*?]]>", "", path.read_text(errors="replace"))
    for positions in re.findall(r"<(?:\w+:)?coordinates>([^<]*)", text):
        for vertex in re.sub(r"\s*,\s*", ",", positions).split():
            if not _KML_VERTEX.fullmatch(vertex):
                raise InputError(
                    f"{location} has the vertex {vertex[:60]!r}, which is not longitude,latitude "
                    "with decimal points. Correct it."
                )


def check_geojson_crs(path: Path, location: str) -> None:
    """Refuse GeoJSON that names another CRS in a way that GDAL passes over, for WGS 84."""
    text = path.read_text("utf-8-sig", errors="replace")
    if '"crs"' not in text or _USUAL_CRS in text:
        return
    named = json.loads(text, strict=False).get("crs")
    if named and not re.search(r"4326|4979|CRS:?84|WGS ?84\"", json.dumps(named), re.IGNORECASE):
        raise InputError(
            f"{location} gives its CRS as {json.dumps(named)}, which is not understood. Name it "
            "with `crs`, such as EPSG:3844."
        )


def check_mapinfo_crs(system: pyproj.CRS, extent: Bounds, location: str) -> None:
    """Refuse a CRS that has lost its datum or its origin on the way into a MapInfo table.

    Where MapInfo lacks a national datum, programs write WGS 84 in its place.
    """
    if not (projection := system.coordinate_operation) or not system.is_projected:
        return
    remedy = "MapInfo tables cannot hold every CRS. Name the true one with `crs`, such as"
    if "Azimuthal Equal Area" in projection.method_name:
        raise InputError(f"{location} may have lost its CRS's origin. {remedy} EPSG:3035.")
    if system.ellipsoid != pyproj.CRS(DEGREES).ellipsoid or system.to_epsg(50):
        return
    alike = _same_projection(system, extent)
    if alike and not any(map(is_earth_centred, alike)):
        raise InputError(
            f"{location} has the projection of {alike[0].name}, but not its datum. {remedy} "
            f"EPSG:{alike[0].to_epsg()}."
        )


def _same_projection(system: pyproj.CRS, extent: Bounds) -> list[pyproj.CRS]:
    """The systems of EPSG for some ground that differ from `system` in their datum at most."""

    def numbers(one: pyproj.CRS) -> list[float]:
        assert one.coordinate_operation
        return sorted(round(float(part.value), 6) for part in one.coordinate_operation.params)

    ground = AreaOfInterest(*transformer(system, DEGREES).transform_bounds(*extent))
    local = query_crs_info("EPSG", PJType.PROJECTED_CRS, area_of_interest=ground)
    systems = (pyproj.CRS.from_epsg(found.code) for found in local)
    return [one for one in systems if numbers(one) == numbers(system)]
