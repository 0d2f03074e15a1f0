"""TESSERA's NPY tiles of 0.1 degree, which their land masks place on the map."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from io import BytesIO
from itertools import product

import numpy as np
import pystac
import shapely
from affine import Affine
from numpy.lib import format as npy
from odc.geo.geobox import GeoBox

from ogfcloud.errors import ReadError
from ogfcloud.remote import exists, map_requests, read_bytes
from ogfcloud.sources.assets import Band, RasterFile
from ogfcloud.sources.embedding import PIXEL_M, Piece, yearly_item

BANDS = 128

_HEADER_BYTES = 128  # NumPy pads a plain array's header to this length


def find_tiles(
    folder: str, mask_folders: Sequence[str], area: shapely.Geometry, year: int
) -> list[pystac.Item]:
    """An item for each tile of a year in an area, given in degrees. No folder is listed."""

    def item_at(tenths: tuple[int, int]) -> pystac.Item | None:
        west, south = tenths
        outline = shapely.box(west / 10, south / 10, (west + 1) / 10, (south + 1) / 10)
        name = f"grid_{(west + 0.5) / 10:.2f}_{(south + 0.5) / 10:.2f}"
        stem = f"{folder}/{year}/{name}/{name}"
        if not (area.intersects(outline) and exists(f"{stem}.npy")):
            return None
        masks = [f"{masks}/{name}.tiff" for masks in mask_folders]
        if not (mask := next(filter(exists, masks), None)):
            raise ReadError(
                f"{masks[0]} is missing, and {name} has no position without it. Copy it."
            )
        hrefs = {"embeddings": f"{stem}.npy", "scales": f"{stem}_scales.npy", "landmask": mask}
        return yearly_item(f"{name}-{year}", outline, year, hrefs, bands=BANDS)

    west, south, east, north = (math.floor(edge * 10) for edge in area.bounds)
    cells = product(range(west, east + 1), range(south, north + 1))
    return [item for item in map_requests(item_at, cells) if item]


def open_tile(item: pystac.Item, stack: ExitStack) -> Piece:
    """The codes and scales of an item of `find_tiles`, with water missing."""
    mask = stack.enter_context(RasterFile(item.assets["landmask"].href))
    shape = mask.geobox.shape.yx

    def read(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        codes = _read_rows(item.assets["embeddings"].href, rows, (*shape, BANDS), "int8")
        scales = _read_rows(item.assets["scales"].href, rows, shape, "float32")
        land = mask.read_stored([Band()], rows, columns)[0][0] != 0
        by_band = np.empty((BANDS, *land.shape), np.int8)
        for row, pixels in enumerate(codes):  # a row fits in the cache; the whole does not
            by_band[:, row] = pixels[columns].T
        return by_band, np.where(land, scales[:, columns], np.float32(np.nan))

    # The pixels were laid out from a corner snapped to 10 m, which the mask's corner is not.
    corner = mask.geobox.transform
    left, top = math.floor(round(corner.c / PIXEL_M, 6)), math.ceil(round(corner.f / PIXEL_M, 6))
    transform = Affine(PIXEL_M, 0, left * PIXEL_M, 0, -PIXEL_M, top * PIXEL_M)
    return Piece(GeoBox(shape, transform, mask.geobox.crs), read)


def _read_rows(href: str, rows: slice, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Some rows of an NPY file, which must have this shape and type."""
    header = BytesIO(read_bytes(href, 0, _HEADER_BYTES))
    try:
        npy.read_magic(header)
        found = npy.read_array_header_1_0(header)
    except ValueError:
        found = None
    if found != (shape, False, np.dtype(dtype)):
        raise ReadError(
            f"{href} is not an array of {dtype} with the shape {shape} that its land mask implies. "
            "Download both again."
        )
    row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
    start, stop = (header.tell() + row * row_bytes for row in (rows.start, rows.stop))
    return np.frombuffer(read_bytes(href, start, stop), dtype).reshape(-1, *shape[1:])
