"""Tiled GeoTIFFs whose blocks are fetched and unpacked here. GDAL only says what they mean.

GDAL makes a request more for each file, asks for each band's blocks in turn, and unpacks slowly.
"""

import logging
import struct
from collections.abc import Callable, Hashable, Sequence
from itertools import product
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from isal import isal_zlib
from numcodecs import zstd
from tifffile import COMPRESSION, FILETYPE, PREDICTOR, TiffFile, TiffFileError

from ogfcloud.errors import ReadError
from ogfcloud.io.files import is_local
from ogfcloud.io.rasters import Header, RasterFile
from ogfcloud.io.remote import PagedFile, Span, map_requests, read_spans
from ogfcloud.io.warp import copy_overlap, covering_blocks

_UNPACK: dict[int, Callable[[Any, int], bytes]] = {
    COMPRESSION.ADOBE_DEFLATE: lambda content, size: isal_zlib.decompress(content, bufsize=size),
    COMPRESSION.ZSTD: lambda content, size: zstd.decompress(content),
}
_BLOCK_TAGS = {"StripOffsets", "StripByteCounts", "TileOffsets", "TileByteCounts"}
_ANY_SIZE = 2**62  # spares the request for a file's size

# What tifffile finds wrong with a file, GDAL goes on to report.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class BlockFile(RasterFile):
    """A `RasterFile` that is faster on whole numbers, stored by band in DEFLATE or ZSTD tiles.

    Other files are left to GDAL.
    """

    _last: dict[Span, memoryview]

    @property
    def block_shape(self) -> tuple[int, int]:
        """The height and width of the file's tiles or strips."""
        if self._tiles:
            return self._tiles.tilelength, self._tiles.tilewidth
        return self.use(lambda dataset: dataset.block_shapes[0])

    @property
    def overview_factors(self) -> list[int]:
        """How many times coarser each of the overviews inside a TIFF is."""
        return [round(self._levels[0].imagewidth / page.imagewidth) for page in self._levels[1:]]

    def read_window(self, indexes: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        if not self._tiles:
            return super().read_window(indexes, rows, columns)
        corners = covering_blocks(rows, columns, self.block_shape)
        spans = {block: self._span(*block) for block in product(indexes, corners)}
        if any(start == stop for start, stop in spans.values()):  # a sparse file
            return super().read_window(indexes, rows, columns)
        packed = self._fetch(list(spans.values()))
        shape = len(indexes), rows.stop - rows.start, columns.stop - columns.start
        out = np.empty(shape, self.dtype)

        def fill(k: int) -> None:
            for place, (top, left) in corners.items():
                first, block = max(-top, 0), self._unpack(packed[spans[indexes[k], place]])
                block = block[first : shape[1] - top, : shape[2] - left]
                if self._tiles.predictor == PREDICTOR.HORIZONTAL:
                    block = block.cumsum(axis=1, dtype=self.dtype)
                copy_overlap(block, out[k], top + first, left)

        # Several bands at once even in a task, because other tasks wait for the same blocks.
        map_requests(fill, range(len(indexes)))
        return out

    def _read_header(self) -> Header:
        pages, tags = ([], None) if self._member else _read_pages(self.address())
        self._levels = pages[:1] + [p for p in pages if p.subfiletype == FILETYPE.REDUCEDIMAGE]
        level = 0 if self._overview is None else self._overview + 1
        self._tiles: Any = next(filter(_is_plain, self._levels[level : level + 1]), None)
        self._last = {}
        # Beside a local file, GDAL always looks for sidecars, which overrule the tags.
        if not self._tiles or self._sidecars or is_local(self.href):
            return super()._read_header()
        return _shared_header((tags, level), super()._read_header)

    def _span(self, index: int, place: tuple[int, int]) -> Span:
        """Where a band's block starts and stops in the file."""
        (height, width), tiles = self.block_shape, self._tiles
        down, across = -(-tiles.imagelength // height), -(-tiles.imagewidth // width)
        number = ((index - 1) * down + place[0]) * across + place[1]
        return tiles.dataoffsets[number], tiles.dataoffsets[number] + tiles.databytecounts[number]

    def _fetch(self, spans: list[Span]) -> dict[Span, memoryview]:
        """Keeps the last answer, because a cloud mask is asked for the same ground twice."""
        self._last = {span: self._last[span] for span in spans if span in self._last}
        if lacking := [span for span in spans if span not in self._last]:
            self._last |= zip(lacking, read_spans(self.address(), lacking), strict=True)
        return self._last

    def _unpack(self, content: memoryview) -> np.ndarray:
        size = self.block_shape[0] * self.block_shape[1] * self.dtype.itemsize
        try:
            pixels = _UNPACK[self._tiles.compression](content, size)
            return np.frombuffer(pixels, self.dtype).reshape(self.block_shape)
        except (isal_zlib.error, RuntimeError, ValueError):  # type: ignore[misc]
            raise ReadError(f"{self.href} is damaged. Copy or download it again.") from None


def _read_pages(address: str) -> tuple[list[Any], Hashable]:
    """The images in a TIFF, and all that it says of them but where their pixels are stored."""
    try:
        with TiffFile(PagedFile(address), size=_ANY_SIZE) as tiff:  # type: ignore[arg-type]
            pages: list[Any] = list(tiff.pages)
            tags = [tag for page in pages for tag in page.tags if tag.name not in _BLOCK_TAGS]
            return pages, tuple((tag.code, tag.astuple()[3]) for tag in tags)
    except (TiffFileError, struct.error):  # another format, or cut short
        return [], None


def _is_plain(page: Any) -> bool:
    """Whether an image's blocks are ones that `BlockFile` can unpack."""
    return (
        page.is_tiled
        and page.parent.byteorder == "<"
        and page.compression in _UNPACK
        and page.predictor in (PREDICTOR.NONE, PREDICTOR.HORIZONTAL)
        and page.bitspersample in (8, 16, 32)
        and page.dtype.kind in "iu"
        and page.shaped[-1] == 1  # bands are not interleaved
    )


@cached(LRUCache(1024), key=lambda tags, read: tags, lock=Lock())
def _shared_header(tags: Hashable, read: Callable[[], Header]) -> Header:
    """Files with the same tags, as a scene's bands and dates mostly are, need GDAL only once."""
    return read()
