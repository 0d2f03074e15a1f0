"""The temporary folder in which a result is written, on a disk that may fill up."""

import errno
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.cog import write_cog
from ogfcloud.threads import cores

# Rasterio raises a SystemError where GDAL fails and gives no reason.
_GDAL_ERRORS = (CPLE_BaseError, RasterioError, SystemError, DataLayerError, DataSourceError)
_READ_CACHE_BYTES = 128 * 2**20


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


def write_checked_cog(
    path: Path, grid: Grid, tiles: Iterable[tuple[Tile, np.ndarray]], **options: Any
) -> None:
    """Call `write_cog` and read the file back, since GDAL can lose its last blocks in silence."""
    checksums = {}

    def noted() -> Iterator[tuple[Tile, np.ndarray]]:
        for tile, values in tiles:
            checksums[tile] = _checksum(values)
            yield tile, values

    write_cog(path, grid, noted(), **options)
    with (
        rasterio.Env(GDAL_CACHEMAX=_READ_CACHE_BYTES),
        rasterio.open(path, num_threads=cores()) as raster,
    ):
        for tile, checksum in checksums.items():
            values = raster.read(1, window=Window.from_slices(*grid.window(tile)))
            if _checksum(np.where(values == raster.nodata, np.nan, values)) != checksum:
                raise _unwritten(f"{path.name} does not hold what was written to it")


def _checksum(values: np.ndarray) -> int:
    # Not every NaN has the same bits.
    return zlib.crc32(np.where(np.isnan(values), np.inf, values).astype("float32", order="C").data)


def _unwritten(reason: str) -> InputError:
    return InputError(
        f"Cannot write the result: {reason.rstrip('.')}. Check the space in the output and in "
        f"{tempfile.gettempdir()}, which TMPDIR sets, and run again to resume."
    )
