"""Visit a whole grid a block at a time, with the polygons that lie near each block."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.errors import InputError, some

BLOCK_CELLS = 256


def blocks(
    polygons: np.ndarray, geobox: GeoBox, *, reach_m: float = 0
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """The rows and columns of each block that has polygons within reach, and their positions."""
    if len(flat := np.flatnonzero(shapely.get_dimensions(polygons) != 2)):
        raise InputError(
            f"The shapes at positions {some(flat)} are not polygons. Buffer them or drop them."
        )
    index = shapely.STRtree(polygons)
    rows, columns = (
        [slice(start, min(start + BLOCK_CELLS, side)) for start in range(0, side, BLOCK_CELLS)]
        for side in geobox.shape.yx
    )
    for window in product(rows, columns):
        near = index.query(shapely.box(*geobox[window].boundingbox.buffered(reach_m)))
        if len(near):
            yield window, near
