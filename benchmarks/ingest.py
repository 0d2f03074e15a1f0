"""Embedding ingest against decode, `rasterio.warp.reproject` and write, on simulated files.

Run ``python -m benchmarks.ingest [--quick]``. Both sides read a grid in EPSG:3035 from a web
server 30 ms away, and write it to Zarr in the cube's types, chunks and compression. Ours goes tile
by tile, as a run does. The rival takes the whole grid at once, so it fetches nothing twice.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np
import pystac
import rasterio
import requests
import shapely
import zarr
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.warp import Resampling, reproject
from rasterio.windows import Window

from benchmarks.proxy import Proxy, remote
from benchmarks.timing import compare
from ogfcloud.cube.layer import Layer
from ogfcloud.engine.store import Store
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.footprints import area_in_degrees
from ogfcloud.io.remote import map_requests
from ogfcloud.sources.alphaearth import AlphaEarth, block_of
from ogfcloud.sources.base import Patch
from ogfcloud.sources.embedding import Embedding
from ogfcloud.sources.tessera import Tessera
from ogfcloud.threads import cores, limit_cores, map_slices
from tests.providers import alphaearth, tessera
from tests.servers import serve

YEAR = 2020
CORNER = 5448000, 2601300  # the tile lies within one of TESSERA's, in the Făgăraș

Stored = tuple[np.ndarray, np.ndarray, GeoBox]
"""Codes, their scales, and where they lie."""
Reader = Callable[[pystac.Item, Grid], Stored]


def simulate(bands: int, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Unit vectors of noisy waves, which compress about as poorly as real embeddings."""
    rng = np.random.default_rng(0)
    phase = np.float32((lon + lat) * 300) + rng.uniform(0, 7, (bands, 1, 1)).astype("float32")
    np.sin(phase, out=phase)
    for band in phase:
        band += 0.3 * rng.standard_normal(band.shape, "float32")
    return np.divide(phase, np.sqrt(np.einsum("byx,byx->yx", phase, phase)), out=phase)


def fresh(item: pystac.Item, key: str) -> str:
    """An asset's address, with a new fragment so that GDAL reuses no earlier repeat's bytes."""
    return f"/vsicurl/{item.assets[key].href}#{uuid4().hex}"


def needed(raster: GeoBox, grid: Grid) -> tuple[slice, slice]:
    return raster.overlap_roi(raster.enclosing(grid.geobox.extent.to_crs(raster.crs)).pad(16))


def read_zarr(item: pystac.Item, grid: Grid) -> Stored:
    url = item.assets["scales"].href.partition("/scales/")[0]
    zone = zarr.open_group(url, mode="r", use_consolidated=False)
    transform = Affine(*zone.attrs["spatial:transform"])  # type: ignore[misc]
    raster = GeoBox(tuple(zone.attrs["spatial:shape"]), transform, zone.attrs["proj:code"])
    window, time = needed(raster, grid), tessera.YEARS.index(YEAR)
    # zarr asks for a shard's chunks in turn, so each row of chunks gets a thread.
    (rows, columns), arrays = window, [zone["embeddings"], zone["scales"]]
    edges = [rows.start, *range(rows.start // 32 * 32 + 32, rows.stop, 32), rows.stop]

    def read(array: zarr.Array) -> np.ndarray:
        strips = map_requests(lambda span: array[time, ..., slice(*span), columns], pairwise(edges))
        return np.concatenate(strips, axis=-2)

    return *map_requests(read, arrays), raster[window]


def read_npy(item: pystac.Item, grid: Grid) -> Stored:
    codes, scales = (
        np.load(BytesIO(requests.get(item.assets[key].href, timeout=60).content))
        for key in ("embeddings", "scales")
    )
    with rasterio.open(fresh(item, "landmask")) as mask:
        left, top = np.floor(mask.transform.c / 10) * 10, np.ceil(mask.transform.f / 10) * 10
        raster = GeoBox(mask.shape, Affine(10, 0, left, 0, -10, top), mask.crs)
    window = needed(raster, grid)
    return np.ascontiguousarray(codes[window].transpose(2, 0, 1)), scales[window], raster[window]


def read_cog(item: pystac.Item, grid: Grid) -> Stored:
    """Like ours, it takes the 40 m overview for cells of 100 m."""
    options = {"overview_level": 1} if grid.resolution_m == 100 else {}
    with rasterio.open(fresh(item, "data"), **options) as file:
        raster = GeoBox(file.shape, file.transform, file.crs)
        window = needed(raster, grid)
        codes = file.read(window=Window.from_slices(*window))
    return codes, np.where(codes[0] == -128, np.float32(np.nan), np.float32(1)), raster[window]


def with_gdal(values: np.ndarray, raster: GeoBox, grid: Grid, method: Resampling) -> np.ndarray:
    out = np.empty((*values.shape[:-2], *grid.geobox.shape), values.dtype)
    reproject(
        values,
        out,
        src_transform=raster.transform,
        src_crs=str(raster.crs),
        dst_transform=grid.geobox.transform,
        dst_crs=grid.crs,
        dst_nodata=np.nan if values.dtype.kind == "f" else None,
        resampling=method,
        num_threads=cores(),
    )
    return out


def race(title: str, source: Embedding, read: Reader, grid: Grid, proxy: Proxy) -> None:
    items = source.search(grid, YEAR)
    [item], layout = items, source.layout(items, grid, YEAR)
    window = slice(0, grid.geobox.height), slice(0, grid.geobox.width)
    compact = Layer("ours", "ours", layout)
    plain = Layer("plain", "plain", replace(layout, quality=()))

    def ingest(tile: Tile) -> None:
        with limit_cores(max(cores() // len(grid.tiles), 1)):
            patch = source.read(items, layout, grid.tile_geobox(tile))
        compact.write(store, grid.window(tile), patch)

    def ours() -> None:
        block_of.cache_clear()
        list(workers.map(ingest, grid.tiles))

    def rival() -> None:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_NUM_THREADS=cores()):
            codes, scale, raster = read(item, grid)
        if layout.codebook:
            patch = Patch(*(with_gdal(x, raster, grid, Resampling.nearest) for x in (codes, scale)))
        else:
            values = np.empty(codes.shape, np.float32)
            map_slices(
                lambda k: to_values(codes[k], scale, source.codebook, values[k]), len(codes), 1
            )
            patch = Patch(with_gdal(values, raster, grid, Resampling.average))
        plain.write(store, window, patch)

    def check(*_: None) -> None:
        found, expected = compact.read(store, window), plain.read(store, window)
        if found.scale is None:
            # GDAL's box around a turned cell is a little wider than ours.
            assert np.abs(found.values - expected.values).mean() < 0.05 * expected.values.std()
        else:
            # GDAL's positions are approximate, so at a pixel's edge it may take the neighbour.
            same = (found.values == expected.values).all(axis=0) & (found.scale == expected.scale)
            assert same.mean() > 0.97

    # PROJ starts anew in each thread. These last, as a worker's threads and the rival's do.
    with TemporaryDirectory() as folder, ThreadPoolExecutor(cores()) as workers:
        store, costs = Store(folder), []
        for layer, function in (compact, ours), (plain, rival):
            layer.create(store, grid)
            proxy.traffic()
            function()  # also compiles
            costs.append(proxy.traffic())
        compare(title, ours, "reproject", rival, check, goal=3, repeats=2)
    print(f"  ours: {costs[0]}; reproject: {costs[1]}")


def main(quick: bool = False) -> None:
    print(f"Ingesting simulated embeddings on {cores()} cores")
    # At 100 m, both sides read only an overview of AlphaEarth's file.
    overviews = partial(alphaearth.write_files, skip=2)
    for title, kind, write, bands, read, full_side_m, cells_m in [
        ("TESSERA Zarr", Tessera, tessera.write_zarr, 128, read_zarr, 5120, (10, 100)),
        ("TESSERA NPY", Tessera, tessera.write_tiles, 128, read_npy, 5120, (10, 100)),
        ("AlphaEarth", AlphaEarth, alphaearth.write_files, 64, read_cog, 10_240, (10, 100)),
        ("AlphaEarth", AlphaEarth, alphaearth.write_files, 64, read_cog, 15_360, (10,)),
        ("AlphaEarth", AlphaEarth, overviews, 64, read_cog, 51_200, (100,)),
    ]:
        side_m = 2000 if quick else full_side_m
        area = shapely.box(*CORNER, *np.add(CORNER, side_m))
        grids = [Grid("EPSG:3035", cell_m, area) for cell_m in cells_m]
        bounds = area_in_degrees(grids[0], 200).bounds
        with TemporaryDirectory() as folder, serve(folder) as own, remote(own.url) as proxy:
            source = kind(**write(Path(folder), proxy.url, bounds, YEAR, partial(simulate, bands)))
            for grid in grids:
                name = f"{title} at {grid.resolution_m} m, {side_m} m across"
                name += ", of which ours reads fewer rows (less work)" * (read is read_npy)
                race(name, source, read, grid, proxy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small tile, done in seconds")
    main(parser.parse_args().quick)
