"""A faster way to the pixels of tiled GeoTIFFs: fsspec fetches tiles, and tifffile unpacks them.

GDAL only says what they mean. It makes a request more for each file, and asks for each band's tiles
in turn. docs/performance.md has what that costs.
"""

import copy
import io
import logging
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from threading import Lock
from typing import Any, Self

import numpy as np
from affine import Affine
from cachetools import LRUCache, cached
from odc.geo.geobox import GeoBox
from tifffile import COMPRESSION, FILETYPE, TiffFile, TiffFileError

from ogfcloud.errors import ReadError
from ogfcloud.io.files import is_local, is_tiff
from ogfcloud.io.rasters import Header, RasterFile
from ogfcloud.io.remote import read_spans, read_up_to
from ogfcloud.io.warp import copy_overlap, covering_blocks

_LOSSLESS = {COMPRESSION.ADOBE_DEFLATE, COMPRESSION.LZW, COMPRESSION.NONE, COMPRESSION.ZSTD}
_TILE_TAGS = {"StripOffsets", "StripByteCounts", "TileOffsets", "TileByteCounts"}
_ANY_SIZE = 2**62  # spares the request for a file's size

# What tifffile finds wrong with a file, GDAL goes on to report.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiledFile(RasterFile):
    """A `RasterFile` that is faster on a TIFF whose bands are stored apart, in tiles."""

    page_bytes = 2**15
    """How much of the header each request fetches. They wait for each other."""
    _levels: list[Any]
    """The tiled image that is read, and its overviews. Empty for a file that is left to GDAL."""
    _last: dict[int, memoryview]

    @property
    def block_shape(self) -> tuple[int, int]:
        """The height and width of the file's tiles or strips."""
        if self._levels:
            return self._levels[0].tilelength, self._levels[0].tilewidth
        return self.use(lambda dataset: dataset.block_shapes[0])

    def overview(self, most: float) -> Self:
        """The file at its coarsest level whose pixels are at most so many times as wide."""
        width, height = self.geobox.shape.xy
        near = [page for page in self._levels[1:] if round(width / page.imagewidth) <= most]
        if not near or self.header.has_mask or self.header.turn or not _is_whole(near[-1]):
            return self
        coarse, page = copy.copy(self), near[-1]
        zoom = Affine.scale(width / page.imagewidth, height / page.imagelength)
        shape = page.imagelength, page.imagewidth
        coarse.geobox = GeoBox(shape, self.geobox.transform @ zoom, self.geobox.crs)
        coarse.header, coarse._levels = replace(self.header, geobox=coarse.geobox), [page]
        coarse._last = {}
        return coarse

    def read_window(self, indexes: Sequence[int], rows: slice, columns: slice) -> np.ndarray:
        if not (self._levels and _is_whole(page := self._levels[0])):
            return super().read_window(indexes, rows, columns)
        down, across = (
            -(-page.imagelength // page.tilelength),
            -(-page.imagewidth // page.tilewidth),
        )
        corners = covering_blocks(rows, columns, self.block_shape)
        tiles = [
            (((index - 1) * down + row) * across + column, k, corners[row, column])
            for (k, index), (row, column) in product(enumerate(indexes), corners)
        ]
        packed = self._fetch([number for number, *_ in tiles])
        shape = len(indexes), rows.stop - rows.start, columns.stop - columns.start
        out = np.empty(shape, self.dtype)
        for number, k, corner in tiles:
            try:
                tile = page.decode(packed[number], number)[0]
            except (RuntimeError, ValueError):
                raise ReadError(f"{self.href} is damaged. Copy or download it again.") from None
            copy_overlap(tile[0, :, :, 0], out[k], *corner)
        return out

    def _read_header(self) -> Header:
        stream = _PagedFile(self.address(), self.page_bytes) if is_tiff(self.href) else None
        pages, tags = _read_pages(stream) if stream else ([], None)
        levels = pages[:1] + [page for page in pages if page.subfiletype == FILETYPE.REDUCEDIMAGE]
        self._levels, self._last = levels if all(map(_is_plain, levels)) else [], {}
        # Beside a local file, GDAL always looks for sidecars, which overrule the tags.
        if not self._levels or self._sidecars or is_local(self.href):
            return super()._read_header()
        return _shared_header((tags, self._alpha_is_data), super()._read_header)

    def _fetch(self, numbers: list[int]) -> dict[int, memoryview]:
        """Keeps the last answer, because a cloud mask is asked for the same ground twice."""
        kept, starts, sizes = (
            self._last,
            self._levels[0].dataoffsets,
            self._levels[0].databytecounts,
        )
        lacking = [number for number in numbers if number not in kept]
        spans = [(starts[number], starts[number] + sizes[number]) for number in lacking]
        kept = kept | dict(zip(lacking, read_spans(self.address(), spans), strict=True))
        self._last = packed = {number: kept[number] for number in numbers}
        return packed


class _PagedFile(io.RawIOBase):
    """A file for a parser that makes many small reads. fsspec's would first ask for its size."""

    def __init__(self, location: str, page_bytes: int) -> None:
        self._page, self._size, self._position = cache(partial(read_up_to, location)), page_bytes, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the file's size is not known")
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        target, skip = memoryview(buffer).cast("B"), self._position % self._size
        starts = range(self._position - skip, self._position + len(target), self._size)
        pages = b"".join(self._page(start, start + self._size) for start in starts)
        content = pages[skip : skip + len(target)]
        target[: len(content)] = content
        self._position += len(content)
        return len(content)


def _read_pages(stream: _PagedFile) -> tuple[list[Any], Hashable]:
    """The images in a TIFF, and all that it says of them but where their pixels are stored."""
    try:
        with TiffFile(stream, size=_ANY_SIZE) as tiff:  # type: ignore[arg-type]
            pages: list[Any] = list(tiff.pages)
            tags = [tag for page in pages for tag in page.tags if tag.name not in _TILE_TAGS]
            return pages, tuple((tag.code, tag.astuple()[3]) for tag in tags)
    except (TiffFileError, struct.error):  # another format, or cut short
        return [], None


def _is_plain(page: Any) -> bool:
    by_band = page.shaped[-1] == 1
    whole_bytes = page.bitspersample in (8, 16, 32, 64) and page.dtype.name != "float16"
    return page.is_tiled and by_band and whole_bytes and page.compression in _LOSSLESS


def _is_whole(page: Any) -> bool:
    """False for a sparse image, whose absent tiles GDAL knows how to fill."""
    return all(page.databytecounts)


@cached(LRUCache(1024), key=lambda tags, read: tags, lock=Lock())
def _shared_header(tags: Hashable, read: Callable[[], Header]) -> Header:
    """Files with the same tags, as a scene's bands and dates mostly are, need GDAL only once."""
    return read()
