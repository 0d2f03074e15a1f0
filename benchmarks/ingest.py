"""Embedding ingest against decode, `rasterio.warp.reproject` and write, on simulated files.

Run ``python -m benchmarks.ingest [--quick]``. Both sides read a grid in EPSG:3035 from a loopback
web server, and write it to Zarr with the cube's chunks and compression. Ours goes tile by tile, as
a run does. The rival takes the whole grid at once, so it fetches nothing twice.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from io import BytesIO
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

from benchmarks.timing import compare
from ogfcloud.cube.layer import Layer
from ogfcloud.engine.store import Store
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid
from ogfcloud.io.items import area_in_degrees
from ogfcloud.sources.alphaearth import AlphaEarth, block_of
from ogfcloud.sources.base import Patch
from ogfcloud.sources.embedding import Embedding
from ogfcloud.sources.tessera import Tessera
from ogfcloud.threads import cores, limit_cores, map_slices
from tests.providers import alphaearth, tessera
from tests.servers import Server, serve

YEAR = 2020
CORNER = 5448000, 2601300  # the tile lies within one of TESSERA's, in the Făgăraș

Decoder = Callable[[pystac.Item, Grid], tuple[np.ndarray, GeoBox]]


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


def decode_zarr(item: pystac.Item, grid: Grid) -> tuple[np.ndarray, GeoBox]:
    url = item.assets["scales"].href.partition("/scales/")[0]
    zone = zarr.open_group(url, mode="r", use_consolidated=False)
    transform = Affine(*zone.attrs["spatial:transform"])  # type: ignore[misc]
    raster = GeoBox(tuple(zone.attrs["spatial:shape"]), transform, zone.attrs["proj:code"])
    window, time = needed(raster, grid), tessera.YEARS.index(YEAR)
    return zone["embeddings"][time, :, *window] * zone["scales"][time, *window], raster[window]


def decode_npy(item: pystac.Item, grid: Grid) -> tuple[np.ndarray, GeoBox]:
    codes, scales = (
        np.load(BytesIO(requests.get(item.assets[key].href, timeout=60).content))
        for key in ("embeddings", "scales")
    )
    with rasterio.open(fresh(item, "landmask")) as mask:
        left, top = np.floor(mask.transform.c / 10) * 10, np.ceil(mask.transform.f / 10) * 10
        raster = GeoBox(mask.shape, Affine(10, 0, left, 0, -10, top), mask.crs)
    window = needed(raster, grid)
    return np.ascontiguousarray(codes[window].transpose(2, 0, 1)) * scales[window], raster[window]


def decode_cog(item: pystac.Item, grid: Grid) -> tuple[np.ndarray, GeoBox]:
    """Like ours, it takes the 40 m overview for cells of 100 m."""
    options = {"overview_level": 1} if grid.resolution_m == 100 else {}
    with rasterio.open(fresh(item, "data"), **options) as file:
        raster = GeoBox(file.shape, file.transform, file.crs)
        window = needed(raster, grid)
        codes = file.read(window=Window.from_slices(*window))
    table = np.where(np.arange(256) == 0, np.nan, AlphaEarth.codebook).astype("float32")
    table, values = np.roll(table, 128), np.empty(codes.shape, np.float32)
    map_slices(lambda k: table.take(codes[k].view(np.uint8), out=values[k], mode="clip"), 64, 1)
    return values, raster[window]


def race(title: str, source: Embedding, decode: Decoder, grid: Grid, server: Server) -> None:
    items = source.search(grid, YEAR)
    [item], layout = items, source.layout(items, grid, YEAR)
    window = slice(0, grid.geobox.height), slice(0, grid.geobox.width)
    compact = Layer("ours", "ours", layout)
    plain = Layer("plain", "plain", replace(layout, codebook=None, quality=()))

    def ingest(tiles: slice) -> None:
        for tile in grid.tiles[tiles]:
            with limit_cores(max(cores() // len(grid.tiles), 1)):
                patch = source.read(items, layout, grid.tile_geobox(tile))
            compact.write(store, grid.window(tile), patch)

    def ours() -> None:
        block_of.cache_clear()
        map_slices(ingest, len(grid.tiles), step=1)

    def rival() -> None:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_NUM_THREADS=cores()):
            values, raster = decode(item, grid)
        out = np.empty((len(values), *grid.geobox.shape), np.float32)
        reproject(
            values,
            out,
            src_transform=raster.transform,
            src_crs=str(raster.crs),
            dst_transform=grid.geobox.transform,
            dst_crs=grid.crs,
            dst_nodata=np.nan,
            resampling=Resampling.nearest if layout.codebook else Resampling.average,
            num_threads=cores(),
        )
        plain.write(store, window, Patch(out))

    def check(*_: None) -> None:
        found, expected = compact.read(store, window), plain.read(store, window).values
        if found.scale is None:
            # GDAL's box around a turned cell is a little wider than ours.
            assert np.abs(found.values - expected).mean() < 0.05 * expected.std()
        else:
            # GDAL's positions are approximate, so at a pixel's edge it may take the neighbour.
            values = to_values(found.values, found.scale, source.codebook)
            assert (values == expected).all(axis=0).mean() > 0.97

    with TemporaryDirectory() as folder:
        store, costs = Store(folder), []
        for layer, function in (compact, ours), (plain, rival):
            layer.create(store, grid)
            server.reset()
            function()  # also compiles
            made = server.requests()
            costs.append(f"{len(made)} requests, {sum(r['bytes'] for r in made) / 1e6:.1f} MB")
        compare(title, ours, "reproject", rival, check, goal=4, repeats=2)
    print(f"  ours: {costs[0]}; reproject: {costs[1]}")


def main(quick: bool = False) -> None:
    print(f"Ingesting simulated embeddings on {cores()} cores")
    # At 100 m, both sides read only an overview of AlphaEarth's file.
    overviews = partial(alphaearth.write_files, skip=2)
    for title, kind, write, bands, decode, full_side_m, cells_m in [
        ("TESSERA Zarr", Tessera, tessera.write_zarr, 128, decode_zarr, 5120, (10, 100)),
        ("TESSERA NPY", Tessera, tessera.write_tiles, 128, decode_npy, 5120, (10, 100)),
        ("AlphaEarth", AlphaEarth, alphaearth.write_files, 64, decode_cog, 10_240, (10, 100)),
        ("AlphaEarth", AlphaEarth, alphaearth.write_files, 64, decode_cog, 15_360, (10,)),
        ("AlphaEarth", AlphaEarth, overviews, 64, decode_cog, 51_200, (100,)),
    ]:
        side_m = 2000 if quick else full_side_m
        area = shapely.box(*CORNER, *np.add(CORNER, side_m))
        grids = [Grid("EPSG:3035", cell_m, area) for cell_m in cells_m]
        bounds = area_in_degrees(grids[0], 200).bounds
        with TemporaryDirectory() as folder, serve(folder) as server:
            source = kind(**write(Path(folder), server.url, bounds, YEAR, partial(simulate, bands)))
            for grid in grids:
                name = f"{title} at {grid.resolution_m} m, {side_m} m across"
                race(name, source, decode, grid, server)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small tile, done in seconds")
    main(parser.parse_args().quick)
