"""Write a Cloud Optimized GeoTIFF tile by tile, on a disk that may fill up."""

import errno
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from ogfcloud.errors import InputError
from ogfcloud.grid import Grid, Tile
from ogfcloud.threads import cores

NODATA = {"float32": -9999, "int32": -1, "uint8": 255}
_GDAL_CACHE_BYTES = 128 * 2**20
# Rasterio raises a SystemError where GDAL fails and gives no reason.
_GDAL_ERRORS = (CPLE_BaseError, RasterioError, SystemError, DataLayerError, DataSourceError)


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
    draft, nodata, geobox = path.with_suffix(".draft.tif"), NODATA[dtype], grid.geobox
    checksums = {}
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        with rasterio.open(
            draft,
            "w",
            driver="GTiff",
            width=geobox.width,
            height=geobox.height,
            count=1,
            crs=grid.crs,
            transform=geobox.transform,
            dtype=dtype,
            nodata=nodata,
            tiled=True,
            sparse_ok=True,
            bigtiff="if_safer",
        ) as raster:
            raster.set_band_description(1, description)
            raster.update_tags(**tags)
            for tile, values in tiles:
                checksums[tile] = _checksum(values)
                filled = np.where(np.isnan(values), nodata, values).astype(dtype)
                raster.write(filled, 1, window=Window.from_slices(*grid.window(tile)))
        rasterio.shutil.copy(
            draft,
            path,
            driver="COG",
            compress="deflate",
            level=1,
            predictor="yes",
            overview_resampling="average" if dtype == "float32" else "mode",
            bigtiff="if_safer",
            num_threads=cores(),
        )
    draft.unlink()
    _check(path, grid, checksums)


def _check(path: Path, grid: Grid, checksums: dict[Tile, int]) -> None:
    """Read the file back, since GDAL can lose its last blocks in silence."""
    with (
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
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
