"""Tiled GeoTIFFs whose blocks are fetched and unpacked here, while GDAL reads only the header.

GDAL asks for each band's blocks in turn, and inflates them at a third of the speed of ISA-L.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import rasterio
from isal import isal_zlib
from numcodecs import zstd

from ogfcloud.errors import ReadError
from ogfcloud.remote import read_bytes, read_spans
from ogfcloud.sources.assets import RasterFile
from ogfcloud.sources.warp import copy_overlap, covering_blocks

_UNPACK: dict[str, Callable[[Any, int], bytes]] = {
    "DEFLATE": lambda content, size: isal_zlib.decompress(content, bufsize=size),
    "ZSTD": lambda content, size: zstd.decompress(content),
}

Block = tuple[int, int, int]
"""A band's number, and the row and column of one of its blocks."""


class BlockFile(RasterFile):
    """A `RasterFile` that is faster on whole numbers, stored by band in DEFLATE or ZSTD tiles.

    Other files, and overviews, are left to GDAL.
    """

    _byte_order = b""

    def read_window(self, indexes: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        if not (self._unpack and self._little_endian()):
            return super().read_window(indexes, rows, columns)
        places = covering_blocks(rows, columns, self.block_shape)
        wanted = [(index, *place) for index, place in product(indexes, places)]
        # A cloud mask is asked for the same ground several times.
        packed = {block: self._last[block] for block in wanted if block in self._last}
        if lacking := [block for block in wanted if block not in packed]:
            spans = self.use(lambda dataset: [_span(dataset, *block) for block in lacking])
            if any(start == stop for start, stop in spans):  # a sparse file
                return super().read_window(indexes, rows, columns)
            packed |= zip(lacking, read_spans(self.address(), spans), strict=True)
        self._last: dict[Block, memoryview] = packed
        shape = len(indexes), rows.stop - rows.start, columns.stop - columns.start
        out = np.empty(shape, self.dtype)
        for (index, plane), (place, (top, left)) in product(
            zip(indexes, out, strict=True), places.items()
        ):
            first = max(-top, 0)
            block = self._pixels(packed[index, *place], self._unpack)
            block = block[first : shape[1] - top, : shape[2] - left]
            if self._differenced:
                block = block.cumsum(axis=1, dtype=self.dtype)
            copy_overlap(block, plane, top + first, left)
        return out

    def _read_header(self, dataset: rasterio.DatasetReader) -> None:
        super()._read_header(dataset)
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        predictor = structure.get("PREDICTOR", "1")
        self.block_shape: tuple[int, int] = dataset.block_shapes[0]
        plain = (
            dataset.driver == "GTiff"
            and not (self._member or self._options)
            and self.dtype.kind in "iu"
            and predictor in ("1", "2")
            and (dataset.count == 1 or structure.get("INTERLEAVE") == "BAND")
            and "NBITS" not in dataset.tags(1, ns="IMAGE_STRUCTURE")
            and self.block_shape[1] != dataset.width  # or these may be strips, the last cut short
        )
        self._unpack = _UNPACK.get(structure.get("COMPRESSION", "")) if plain else None
        self._differenced, self._last = predictor == "2", {}

    def _little_endian(self) -> bool:
        # Not a cached_property: on Python 3.11 all files would wait for each other's request.
        if self.dtype.itemsize > 1 and not self._byte_order:
            self._byte_order = bytes(read_bytes(self.address(), 0, 2))
        return self.dtype.itemsize == 1 or self._byte_order == b"II"

    def _pixels(self, content: memoryview, unpack: Callable[[Any, int], bytes]) -> np.ndarray:
        size = self.block_shape[0] * self.block_shape[1] * self.dtype.itemsize
        try:
            return np.frombuffer(unpack(content, size), self.dtype).reshape(self.block_shape)
        except (isal_zlib.error, RuntimeError, ValueError):  # type: ignore[misc]
            raise ReadError(f"{self.href} is damaged. Copy or download it again.") from None


def _span(dataset: rasterio.DatasetReader, index: int, row: int, column: int) -> tuple[int, int]:
    """Where a block starts and stops in the file."""
    start, size = (
        int(dataset.get_tag_item(f"BLOCK_{name}_{column}_{row}", "TIFF", bidx=index) or 0)
        for name in ("OFFSET", "SIZE")
    )
    return start, start + size
