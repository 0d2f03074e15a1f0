"""Which tiles and which pixels belong to shapes that lie in the store."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import ArrayLike
from odc.geo.geobox import GeoBox

from ogfcloud.engine.records import Ref, kept_in_memory, load_shared, put
from ogfcloud.engine.store import Store
from ogfcloud.grid import Grid, Tile
from ogfcloud.parcels.pixels import centre_pixels


@dataclass(frozen=True)
class Shapes:
    """Stored shapes that each have a code from 0 up, such as a label or a zone."""

    shapes: Ref[np.ndarray]
    codes: Ref[np.ndarray]

    @classmethod
    def put(cls, store: Store, shapes: ArrayLike, codes: ArrayLike) -> Self:
        """Keep them where tasks can read them."""
        codes = np.append(codes, -1).astype(np.int32)
        return cls(put(store, np.asarray(shapes, object)), put(store, codes))

    def plane(self, store: Store, geobox: GeoBox) -> np.ndarray:
        """The code of the shape that holds each pixel's centre, or -1."""
        owners = pixel_owners(store, self.shapes, geobox, centre_pixels)
        return load_shared(store, self.codes)[owners]


def tiles_with(shapes: np.ndarray, grid: Grid) -> list[Tile]:
    """The tiles of a grid that may hold a pixel of any of the shapes."""
    hits, _ = shapely.STRtree(shapes).query([grid.outline(tile) for tile in grid.tiles])
    return [grid.tiles[hit] for hit in np.unique(hits)]


def pixel_owners(
    store: Store,
    stored: Ref[np.ndarray],
    geobox: GeoBox,
    rule: Callable[[np.ndarray, GeoBox], np.ndarray],
) -> np.ndarray:
    """For each pixel of a tile, the position of the stored shape that `rule` gives it to, or -1."""
    index = _index(store, stored)
    near = np.sort(index.query(shapely.box(*geobox.boundingbox)))
    # Copies, because GEOS cannot use one prepared shape in two threads.
    shapes = shapely.from_wkb(shapely.to_wkb(index.geometries[near]))
    return np.append(near, -1).astype(np.int32)[rule(shapes, geobox)]


@kept_in_memory(16)
def _index(store: Store, shapes: Ref[np.ndarray]) -> shapely.STRtree:
    return shapely.STRtree(shapes.load(store))
