"""TESSERA's Zarr store: a group for each UTM zone, and here an item for each shard."""

from itertools import product

import numpy as np
import pystac
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from ogfcloud.errors import InputError
from ogfcloud.io.files import is_local
from ogfcloud.io.items import annual_item, data_assets, reproject
from ogfcloud.io.remote import MissingFileError, map_requests, version
from ogfcloud.io.shards import Json, Shard, read_node, shard_key, shard_shape
from ogfcloud.sources.embedding import Piece, utm_zone

_ARRAYS = ("embeddings", "scales")
_NEEDED = ("chunk_grid", "codecs", "data_type", "fill_value")


def find_shards(store: str, area: shapely.Geometry, year: int) -> list[pystac.Item]:
    """An item for each shard that holds data of a finished year in an area, given in degrees."""
    west, east = utm_zone(np.array(area.bounds[::2]))
    try:
        return [
            item for zone in range(west, east + 1) for item in _in_zone(store, zone, area, year)
        ]
    except KeyError as error:
        raise InputError(f"url: {store} lacks {error}, so it is no TESSERA store.") from None


def open_shard(item: pystac.Item) -> Piece:
    """The codes and the scales, as they are stored, of an item of `find_shards`."""
    arrays = item.properties["ogfcloud:arrays"]
    codes, scales = (Shard(item.assets[name].href, arrays[name]) for name in _ARRAYS)
    shape, transform, crs = item.properties["ogfcloud:geobox"]
    return Piece(
        GeoBox(tuple(shape), Affine(*transform), crs),
        lambda *window: (codes.read(*window)[0], scales.read(*window)[0]),
    )


def _in_zone(store: str, zone: int, area: shapely.Geometry, year: int) -> list[pystac.Item]:
    group = f"{store}/utm{zone:02}"
    try:
        attributes = read_node(group)["attributes"]
    except MissingFileError:
        return []
    strip = shapely.box(6 * zone - 186, -90, 6 * zone - 180, 90)
    years = _years(f"{group}/time")
    inside = area.intersection(strip)
    if year not in years or year not in attributes.get("years_complete", years) or not inside.area:
        return []
    arrays = {name: read_node(f"{group}/{name}") for name in _ARRAYS}
    bands, (height, width) = _check_layout(group, arrays)
    transform, crs = Affine(*attributes["spatial:transform"][:6]), attributes["proj:code"]
    whole = GeoBox(tuple(arrays["scales"]["shape"][1:]), transform, crs)
    near = reproject(inside, "EPSG:4326", crs)

    def item_at(position: tuple[int, int]) -> pystac.Item | None:
        (row, column), time = position, years.index(year)
        bottom, right = (
            min((row + 1) * height, whole.height),
            min((column + 1) * width, whole.width),
        )
        geobox = whole[row * height : bottom, column * width : right]
        keys = {"embeddings": (time, 0, row, column), "scales": (time, row, column)}
        hrefs = {name: f"{group}/{name}/{shard_key(arrays[name], *keys[name])}" for name in keys}
        if not near.intersects(geobox.extent.geom):
            return None
        written = _written(Shard(hrefs["scales"], arrays["scales"]), geobox)
        if not written.intersects(near):
            return None
        # Shards are rewritten as a store fills. Local files are known by their content.
        versions = [version(href) for href in hrefs.values()]
        return annual_item(
            f"utm{zone:02}-{year}-{row}-{column}",
            reproject(written, crs, "EPSG:4326").intersection(strip),
            year,
            data_assets(**hrefs),
            arrays={name: {key: arrays[name][key] for key in _NEEDED} for name in arrays},
            bands=bands,
            geobox=[list(geobox.shape.yx), list(geobox.transform[:6]), crs],
            versions=[] if is_local(store) else versions,
        )

    left, top = ~transform @ (near.bounds[0], near.bounds[3])
    right, bottom = ~transform @ (near.bounds[2], near.bounds[1])
    rows = range(int(max(top, 0) // height), int(min(bottom, whole.height - 1) // height) + 1)
    columns = range(int(max(left, 0) // width), int(min(right, whole.width - 1) // width) + 1)
    return [item for item in map_requests(item_at, product(rows, columns)) if item]


def _years(location: str) -> list[int]:
    """The values of the time axis, which are read as a single row."""
    array = read_node(location)
    [length], [step] = array["shape"], shard_shape(array)
    row = array | {"chunk_grid": {"configuration": {"chunk_shape": [1, step]}}}
    files = (Shard(f"{location}/{shard_key(array, k)}", row) for k in range(-(-length // step)))
    years = [year for file in files for year in file.read(slice(0, 1), slice(0, step))[0]]
    return [int(year) for year in years[:length]]


def _check_layout(group: str, arrays: dict[str, Json]) -> tuple[int, list[int]]:
    """The number of bands, and the height and width of a shard."""
    bands, size = arrays["embeddings"]["shape"][1], shard_shape(arrays["scales"])[-2:]
    found = [(array["data_type"], shard_shape(array)) for array in arrays.values()]
    if found != [("int8", [1, bands, *size]), ("float32", [1, *size])]:
        raise InputError(
            f"url: {group} is not laid out as TESSERA's store is, with int8 embeddings and float32 "
            "scales in shards of one year and all bands. Copy the provider's files as they are."
        )
    return bands, size


def _written(scales: Shard, geobox: GeoBox) -> shapely.Geometry:
    """The ground that a shard has chunks for."""
    try:
        edges = np.diff(scales.written, axis=1, prepend=False, append=False)
    except MissingFileError:
        return shapely.Polygon()
    rows, columns = np.nonzero(edges)  # each run of chunks in a row has two edges
    height, width = scales.chunk_shape[-2:]
    x = geobox.transform.c + geobox.transform.a * width * columns
    north = geobox.transform.f + geobox.transform.e * height * rows[::2]
    west, east, south = x[::2], x[1::2], north + geobox.transform.e * height
    runs = shapely.union_all(shapely.box(west, south, east, north))
    return runs.simplify(0).intersection(geobox.extent.geom)
