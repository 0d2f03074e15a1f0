"""Write a Cloud Optimized GeoTIFF tile by tile, never holding the map in memory."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.windows import Window

from ogfcloud.grid import Grid, Tile
from ogfcloud.threads import cores

NODATA = {"float32": -9999, "uint8": 255}
_GDAL_CACHE_BYTES = 128 * 2**20


def write_cog(
    path: Path,
    grid: Grid,
    tiles: Iterable[tuple[Tile, np.ndarray]],
    *,
    dtype: str,
    description: str,
    tags: Mapping[str, object],
) -> None:
    """Write float tiles, with NaN where missing, as `float32` values or `uint8` classes."""
    draft, nodata, geobox = path.with_suffix(".draft.tif"), NODATA[dtype], grid.geobox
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
                filled = np.where(np.isnan(values), nodata, values).astype(dtype)
                raster.write(filled, 1, window=Window.from_slices(*grid.window(tile)))
        rasterio.shutil.copy(
            draft,
            path,
            driver="COG",
            compress="deflate",
            level=1,
            predictor="yes",
            overview_resampling="mode" if dtype == "uint8" else "average",
            bigtiff="if_safer",
            num_threads=cores(),
        )
    draft.unlink()
