"""Write a Cloud Optimized GeoTIFF tile by tile, on a disk that may fill up.

GDAL's COG driver visits every block of the bounding box, which takes seconds for two small patches
that lie far apart. So GDAL writes only the blocks that have data, of the raster and of each
overview, and they are then put in the order that the driver would give them.
"""

import errno
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import product, repeat
from math import ceil
from pathlib import Path
from typing import BinaryIO

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio._err import CPLE_BaseError
from rasterio.enums import Resampling
from rasterio.errors import RasterioError
from rasterio.windows import Window
from tifffile import TiffFile, TiffPage, TiffWriter

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid, Tile
from ogfcloud.threads import cores

NODATA = {"float32": -9999, "int32": -1, "uint8": 255}
_BLOCK = 512
_CLASSIC_TIFF_BYTES = 4 * 10**9
_OVERVIEW_TAGS = {42113}  # GDAL's nodata
_TAGS = {33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113}  # GeoTIFF's and GDAL's
# What tells readers that a file is a COG: https://gdal.org/en/stable/drivers/raster/cog.html
_LAYOUT_HEADING = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n"
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_GDAL_CACHE_BYTES = 128 * 2**20
# Rasterio raises a SystemError where GDAL fails and gives no reason.
_GDAL_ERRORS = (CPLE_BaseError, RasterioError, SystemError, DataLayerError, DataSourceError)

Parts = Iterable[tuple[Window, np.ndarray]]


@contextmanager
def draft_folder() -> Iterator[Path]:
    """A folder that goes with the block, in which a failure to write is an `InputError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="ogfcloud-") as folder:
            yield Path(folder)
    except (*_GDAL_ERRORS, OSError) as error:
        if isinstance(error, _GDAL_ERRORS) or error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _unwritten(str(error)) from error
        raise


def write_cog(
    path: Path,
    grid: Grid,
    tiles: Iterable[tuple[Tile, np.ndarray]],
    *,
    dtype: str,
    description: str,
    tags: Mapping[str, object],
) -> None:
    """Write float tiles, with NaN where missing, as `float32` values or as whole numbers."""
    nodata, boxes = NODATA[dtype], [grid.geobox]
    while max(boxes[-1].shape) > _BLOCK:
        boxes.append(boxes[-1].zoom_out(2))
    drafts = [path.with_suffix(f".{level}.tif") for level in range(len(boxes))]
    parts: Parts = (
        (Window.from_slices(*grid.window(tile)), np.where(np.isnan(values), nodata, values))
        for tile, values in tiles
    )
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        for level, draft in enumerate(drafts):
            written = _write_draft(draft, boxes[level], parts, dtype, description, tags)
            if draft != drafts[-1]:
                parts = _halved(draft, written, boxes[level + 1])
    _assemble(drafts, path)
    for draft in drafts:
        draft.unlink()


def _write_draft(
    path: Path, geobox: GeoBox, parts: Parts, dtype: str, description: str, tags: Mapping
) -> list[Window]:
    """Write some windows, and read them back, since GDAL can lose its last blocks in silence."""
    checksums = {}
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=geobox.width,
        height=geobox.height,
        count=1,
        crs=str(geobox.crs),
        transform=geobox.transform,
        dtype=dtype,
        nodata=NODATA[dtype],
        tiled=True,
        blockxsize=_BLOCK,
        blockysize=_BLOCK,
        sparse_ok=True,
        compress="deflate",
        zlevel=1,
        predictor=3 if dtype == "float32" else 2,
        endianness="little",
        bigtiff="yes",
        num_threads=cores(),
    ) as raster:
        raster.set_band_description(1, description)
        raster.update_tags(**tags)
        for window, values in parts:
            raster.write(stored := values.astype(dtype, order="C"), 1, window=window)
            checksums[window] = zlib.crc32(stored.data)
    with rasterio.open(path, num_threads=cores()) as raster:
        for window, checksum in checksums.items():
            if zlib.crc32(raster.read(1, window=window).data) != checksum:
                raise _unwritten(f"{path.name} does not hold what was written to it")
    return list(checksums)


def _halved(path: Path, written: list[Window], overview: GeoBox) -> Parts:
    """The blocks of the next overview that some windows of a raster fall in."""
    with rasterio.open(path) as raster:
        down, across = raster.height / overview.height, raster.width / overview.width
        blocks: set[tuple[int, int]] = set()
        for window in written:
            reach = np.array(window.toranges()) / [[down], [across]] / _BLOCK
            rows, columns = (range(int(start), ceil(stop)) for start, stop in reach)
            blocks.update(product(rows, columns))
        how = Resampling.average if raster.dtypes[0] == "float32" else Resampling.mode
        for top, left in (np.multiply(block, _BLOCK).tolist() for block in sorted(blocks)):
            height, width = min(_BLOCK, overview.height - top), min(_BLOCK, overview.width - left)
            source = Window(left * across, top * down, width * across, height * down)
            values = raster.read(1, window=source, out_shape=(height, width), resampling=how)
            yield Window(left, top, width, height), values


def _assemble(drafts: list[Path], path: Path) -> None:
    """Write all levels' headers, and then their blocks as they are, the coarsest level's first."""
    with ExitStack() as stack:
        pages = [stack.enter_context(TiffFile(draft)).pages.first for draft in drafts]
        big = sum(draft.stat().st_size for draft in drafts) > _CLASSIC_TIFF_BYTES
        with TiffWriter(path, bigtiff=big, byteorder="<") as tiff:
            tiff.filehandle.write(_LAYOUT_HEADING % len(_LAYOUT) + _LAYOUT + b" ")
            for level, page in enumerate(pages):
                codes = _OVERVIEW_TAGS if level else _TAGS
                tiff.write(
                    repeat(b"", len(page.dataoffsets)),
                    shape=page.shape,
                    dtype=page.dtype,
                    tile=(_BLOCK, _BLOCK),
                    compression=page.compression,
                    predictor=page.predictor,
                    subfiletype=int(level > 0),
                    metadata=None,
                    software=False,
                    extratags=[tag.astuple() for tag in page.tags if tag.code in codes],
                )
        with path.open("ab") as file:
            offsets = [_append_blocks(page, file) for page in reversed(pages)][::-1]
        with TiffFile(path, mode="r+") as tiff:
            for ours, page, places in zip(tiff.pages, pages, offsets, strict=True):
                ours.aspage().tags["TileOffsets"].overwrite(places)
                ours.aspage().tags["TileByteCounts"].overwrite(page.databytecounts)


def _append_blocks(page: TiffPage, file: BinaryIO) -> list[int]:
    """Copy a level's blocks, each with the leader and the trailer of `_LAYOUT`, and say where."""
    offsets, source = [], page.parent.filehandle
    for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True):
        offsets.append(file.tell() + 4 if size else 0)
        if size:
            source.seek(offset)
            block = source.read(size)
            file.write(size.to_bytes(4, "little") + block + block[-4:])
    return offsets


def _unwritten(reason: str) -> InputError:
    return InputError(
        f"Cannot write the result: {reason.rstrip('.')}. Check the space in the output and in "
        f"{tempfile.gettempdir()}, which TMPDIR sets, and run again to resume."
    )
