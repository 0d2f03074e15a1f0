"""A Cloud Optimized GeoTIFF from blocks that are compressed apart, and perhaps on other machines.

GDAL's COG driver compresses a whole raster in one process, and visits every block of its bounding
box. Here only blocks with data are made, and `write_cog` puts them in the driver's order.
"""

import errno
import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product, repeat
from math import ceil
from pathlib import Path

import imagecodecs
import numpy as np
from odc.geo.geobox import GeoBox
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.io import MemoryFile
from tifffile import COMPRESSION, PREDICTOR, TiffFile, TiffWriter

from ogfcloud.errors import InputError
from ogfcloud.io.warp import spans

NODATA = {"float32": -9999, "int32": -1, "uint8": 255}
BLOCK = 512
_CLASSIC_TIFF_BYTES = 4 * 10**9
_OVERVIEW_TAGS = {42113}  # GDAL's nodata
_TAGS = {33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113}  # GeoTIFF's and GDAL's
# What tells readers that a file is a COG: https://gdal.org/en/stable/drivers/raster/cog.html
_LAYOUT_HEADING = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n"
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)

Corner = tuple[int, int]
"""The row and column of a first cell."""
Part = tuple[Corner, np.ndarray]
"""Some (y, x) cells of a level, in the file's type, with its `NODATA` where they are missing."""
Compressed = dict[tuple[int, int, int], bytes]
"""Compressed blocks by level, row and column. Level 0 is the raster, and each next one half."""


@contextmanager
def draft_folder() -> Iterator[Path]:
    """A folder that goes with the block, in which a failure to write is an `InputError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="ogfcloud-") as folder:
            yield Path(folder)
    except (DataLayerError, DataSourceError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"Cannot write the result: {str(error).rstrip('.')}. Check the space in the output and "
            f"in {tempfile.gettempdir()}, which TMPDIR sets, and run again to resume."
        ) from error


def level_shapes(geobox: GeoBox) -> list[tuple[int, int]]:
    """The shape of a raster and of each overview, down to one that is a single block."""
    shapes = [geobox.shape.yx]
    while max(shapes[-1]) > BLOCK:
        shapes.append((ceil(shapes[-1][0] / 2), ceil(shapes[-1][1] / 2)))
    return shapes


def compress(parts: Iterable[Part], levels: range) -> tuple[Compressed, list[Part]]:
    """The blocks of some levels, from parts of the first; and the parts of the level after them."""
    compressed = Compressed()
    for level in levels:
        blocks, parts = _into_blocks(parts), []
        while blocks:
            (row, column), block = blocks.popitem()
            if (block != _nodata(block)).any():
                compressed[level, row, column] = _encode(block)
                parts.append(((row * BLOCK // 2, column * BLOCK // 2), halve(block)))
    return compressed, list(parts)


def halve(values: np.ndarray) -> np.ndarray:
    """Of each four cells, the mean of those with data, or their commonest whole number.

    >>> halve(np.array([[1, 3, 9, 255], [3, 0, 255, 255]], "uint8")).tolist()
    [[3, 9]]
    """
    cells, nodata = np.array([values[y::2, x::2] for y, x in np.ndindex(2, 2)]), _nodata(values)
    known = cells != nodata
    if values.dtype.kind == "f":
        counts = known.sum(axis=0, dtype=values.dtype)
        return np.where(counts, (cells * known).sum(axis=0) / np.maximum(counts, 1), nodata)
    commonest, most = cells[0], known[0].view(np.uint8)
    for at in range(1, 4):  # as in GDAL, a tie goes to the value that got there first
        count = (cells[: at + 1] == cells[at]).sum(axis=0, dtype=np.uint8) * known[at]
        commonest, most = np.where(count > most, cells[at], commonest), np.maximum(count, most)
    return commonest


def write_cog(
    path: Path,
    geobox: GeoBox,
    batches: Iterable[Compressed],
    *,
    dtype: str,
    description: str,
    tags: Mapping[str, object],
) -> None:
    """Write blocks that come in any order. Only one batch of them is held in memory."""
    shapes, spooled = level_shapes(geobox), {}
    counts = [(ceil(height / BLOCK), ceil(width / BLOCK)) for height, width in shapes]
    offsets, sizes = ([np.zeros(count, int) for count in counts] for _ in range(2))
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        for place, block in (pair for batch in batches for pair in batch.items()):
            spooled[place] = spool.tell()
            sizes[place[0]][place[1:]] = spool.write(block)
        geotags = _geotags(geobox, dtype, description, tags)
        with TiffWriter(path, bigtiff=spool.tell() > _CLASSIC_TIFF_BYTES, byteorder="<") as tiff:
            tiff.filehandle.write(_LAYOUT_HEADING % len(_LAYOUT) + _LAYOUT + b" ")
            for level, shape in enumerate(shapes):
                tiff.write(
                    repeat(b"", sizes[level].size),
                    shape=shape,
                    dtype=dtype,
                    tile=(BLOCK, BLOCK),
                    compression=COMPRESSION.ADOBE_DEFLATE,
                    predictor=_predictor(np.dtype(dtype)),
                    subfiletype=int(level > 0),
                    metadata=None,
                    software=False,
                    extratags=[tag for tag in geotags if not level or tag[0] in _OVERVIEW_TAGS],
                )
        with path.open("ab") as file:
            for level, row, column in sorted(spooled, key=lambda place: (-place[0], *place[1:])):
                spool.seek(spooled[level, row, column])
                block = spool.read(sizes[level][row, column])
                offsets[level][row, column] = file.tell() + 4
                file.write(len(block).to_bytes(4, "little") + block + block[-4:])
    with TiffFile(path, mode="r+") as written:
        for page, places, lengths in zip(written.pages, offsets, sizes, strict=True):
            page.aspage().tags["TileOffsets"].overwrite(places.ravel().tolist())
            page.aspage().tags["TileByteCounts"].overwrite(lengths.ravel().tolist())


def squares_under(corner: Corner, shape: tuple[int, ...], side: int) -> Iterator[tuple[int, ...]]:
    """The rows and columns of the squares of a side that some cells reach into."""
    ends = zip(corner, shape, strict=True)
    return product(*(range(start // side, ceil((start + size) / side)) for start, size in ends))


def _into_blocks(parts: Iterable[Part]) -> dict[tuple[int, ...], np.ndarray]:
    blocks = {}
    for corner, values in parts:
        for place in squares_under(corner, values.shape, BLOCK):
            if place not in blocks:
                blocks[place] = np.full((BLOCK, BLOCK), _nodata(values), values.dtype)
            shift = np.subtract(corner, np.multiply(place, BLOCK))
            start, stop = np.maximum(shift, 0), np.minimum(shift + values.shape, BLOCK)
            blocks[place][spans(start, stop)] = values[spans(start - shift, stop - shift)]
    return blocks


def _nodata(values: np.ndarray) -> int:
    return NODATA[values.dtype.name]


def _predictor(dtype: np.dtype) -> PREDICTOR:
    return PREDICTOR.FLOATINGPOINT if dtype.kind == "f" else PREDICTOR.HORIZONTAL


def _encode(block: np.ndarray) -> bytes:
    predict = imagecodecs.floatpred_encode if block.dtype.kind == "f" else imagecodecs.delta_encode
    return bytes(imagecodecs.deflate_encode(predict(block, axis=-1).tobytes(), level=1))


def _geotags(geobox: GeoBox, dtype: str, description: str, tags: Mapping) -> list[tuple]:
    """The TIFF tags in which GDAL says where a raster lies and what it holds."""
    place = {"crs": str(geobox.crs), "transform": geobox.transform, "width": 1, "height": 1}
    with MemoryFile() as memory:
        with memory.open(
            driver="GTiff", count=1, dtype=dtype, nodata=NODATA[dtype], endianness="little", **place
        ) as raster:
            raster.set_band_description(1, description)
            raster.update_tags(**tags)
        with TiffFile(io.BytesIO(memory.read())) as tiff:
            return [tag.astuple() for tag in tiff.pages.first.tags if tag.code in _TAGS]
