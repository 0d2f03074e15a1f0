"""Parcel shapes in the store, so that each tile's task can find its own."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.engine.records import kept_in_memory, load, put
from ogfcloud.engine.store import Store
from ogfcloud.grid import Grid, Tile


def put_shapes(store: Store, shapes: np.ndarray) -> str:
    """Keep an array of shapes, and return its address."""
    return put(store, shapes=pd.DataFrame({"wkb": shapely.to_wkb(shapes)}))


@kept_in_memory(2)
def _index(store: Store, address: str) -> shapely.STRtree:
    return shapely.STRtree(load_shapes(store, address))


def load_shapes(store: Store, address: str) -> np.ndarray:
    """The array of shapes at an address."""
    return shapely.from_wkb(load(store, address)["shapes"]["wkb"].to_numpy())


def tiles_with(shapes: np.ndarray, grid: Grid) -> list[Tile]:
    """The tiles of a grid that may hold a pixel of any of the shapes."""
    hits, _ = shapely.STRtree(shapes).query([grid.outline(tile) for tile in grid.tiles])
    return [grid.tiles[hit] for hit in np.unique(hits)]


def pixel_owners(
    store: Store, address: str, geobox: GeoBox, rule: Callable[[np.ndarray, GeoBox], np.ndarray]
) -> np.ndarray:
    """For each pixel of a tile, the position of the stored shape that `rule` gives it to, or -1."""
    index = _index(store, address)
    near = np.sort(index.query(shapely.box(*geobox.boundingbox)))
    # Copies, because GEOS cannot use one prepared shape in two threads.
    shapes = shapely.from_wkb(shapely.to_wkb(index.geometries[near]))
    return np.append(near, -1).astype(np.int32)[rule(shapes, geobox)]
