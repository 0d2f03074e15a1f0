"""TESSERA's NPY tiles of 0.1 degree, which their land masks place on the map."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from io import BytesIO
from itertools import product

import numpy as np
import pystac
import shapely
from affine import Affine
from numpy.lib import format as npy
from odc.geo.geobox import GeoBox

from ogfcloud.errors import ReadError
from ogfcloud.io.items import annual_item, data_assets
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import exists, map_requests, read_bytes
from ogfcloud.sources.embedding import PIXEL_M, Piece

BANDS = 128

_HEADER_BYTES = 128  # NumPy pads a plain array's header to this length
_ROWS_AT_ONCE = 64


def is_corrupt(scales: np.ndarray) -> np.ndarray:
    """Where a scale is one that TESSERA's own writer refuses, and does not just mark a gap.

    >>> is_corrupt(np.array([0.06, 1273, -0.5, 0, np.nan, np.inf])).tolist()
    [False, True, True, False, False, False]
    """
    return np.isfinite(scales) & ((scales < 0) | (scales >= 1))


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
        assets = data_assets(embeddings=f"{stem}.npy", scales=f"{stem}_scales.npy", landmask=mask)
        return annual_item(f"{name}-{year}", outline, year, assets, bands=BANDS)

    west, south, east, north = (math.floor(edge * 10) for edge in area.bounds)
    cells = product(range(west, east + 1), range(south, north + 1))
    return [item for item in map_requests(item_at, cells) if item]


def open_tile(item: pystac.Item, stack: ExitStack) -> Piece:
    """The codes and scales of an item of `find_tiles`, with water missing."""
    mask = stack.enter_context(RasterFile(item.assets["landmask"].href))
    shape = mask.geobox.shape.yx

    codes_in = cache(partial(_open_npy, item.assets["embeddings"].href, (*shape, BANDS), "int8"))

    @cache
    def scales() -> np.ndarray:
        found = _open_npy(item.assets["scales"].href, shape, "float32")(slice(0, shape[0]))
        in_range = (found > 0) & (found < 1)
        # In a file that is mostly corrupt, the scales that look right do so by chance.
        spoilt = np.count_nonzero(is_corrupt(found)) > np.count_nonzero(in_range)
        return np.full_like(found, -1) if spoilt else found

    def read(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        land, read_codes = mask.read_window([1], rows, columns)[0] != 0, codes_in()
        by_band = np.empty((BANDS, *land.shape), np.int8)

        def fetch(first: int) -> None:
            codes = read_codes(slice(first, min(first + _ROWS_AT_ONCE, rows.stop)))
            for row, pixels in enumerate(codes, first - rows.start):  # a row fits in the cache
                by_band[:, row] = pixels[columns].T

        map_requests(fetch, range(rows.start, rows.stop, _ROWS_AT_ONCE))
        return by_band, np.where(land, scales()[rows, columns], np.float32(np.nan))

    # The pixels were laid out from a corner snapped to 10 m, which the mask's corner is not.
    corner = mask.geobox.transform
    left, top = math.floor(round(corner.c / PIXEL_M, 6)), math.ceil(round(corner.f / PIXEL_M, 6))
    transform = Affine(PIXEL_M, 0, left * PIXEL_M, 0, -PIXEL_M, top * PIXEL_M)
    return Piece(GeoBox(shape, transform, mask.geobox.crs), read)


def _open_npy(href: str, shape: tuple[int, ...], dtype: str) -> Callable[[slice], np.ndarray]:
    """A reader of rows of an NPY file, which must have this shape and type."""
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

    def read(rows: slice) -> np.ndarray:
        start, stop = (header.tell() + row * row_bytes for row in (rows.start, rows.stop))
        return np.frombuffer(read_bytes(href, start, stop), dtype).reshape(-1, *shape[1:])

    return read
