"""An annual composite of 60 simulated Sentinel-2 dates, from HTTP 30 ms away to Zarr.

Run ``python -m benchmarks.composite [--quick]``. As the providers' files do, these have full blocks
of 1,024 pixels, whose edges are not the grid's. Ours reads the windows that a run would. The rival
loads the whole grid at once, so it fetches nothing twice, and its best number of threads counts.
"""

import argparse
import copy
import json
import tempfile
import warnings
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from uuid import uuid4

import dask
import numpy as np
import odc.stac
import pystac
import shapely
import xarray as xr

from benchmarks.proxy import Proxy, remote
from benchmarks.timing import clock, report
from ogfcloud.cube.layer import Layer
from ogfcloud.engine.store import Store
from ogfcloud.grid import Grid
from ogfcloud.sources.sentinel2 import Sentinel2
from tests.providers.cogs import utm_geobox
from tests.providers.sentinel2 import write_scene
from tests.servers import serve

BANDS = ["blue", "green", "red", "nir"]
YEAR = 2020
DAYS = [date(YEAR, 1, 10) + timedelta(6 * k) for k in range(60)]
THREADS = 4, 8, 16, 32
DISTINCT = 7  # scenes that are written; the dates take turns to link to their files


def simulate(lon: np.ndarray, lat: np.ndarray, day: date) -> dict[str, np.ndarray]:
    """Noisy forest, 40% of it under cloud. The first day is overcast."""
    rng = np.random.default_rng(day.toordinal())
    cloudy = np.sin(300 * lon + rng.uniform(0, 7)) + np.sin(400 * lat + rng.uniform(0, 7)) > 0.25
    means = dict(zip(BANDS, (0.03, 0.05, 0.04, 0.3), strict=True))
    bands = {name: mean * rng.uniform(0.8, 1.2, lon.shape) for name, mean in means.items()}
    return bands | {"scl": np.where(cloudy | (day == DAYS[0]), 9, 4)}


def linked_year(folder: Path, url: str, scenes: list[dict], overcast: float) -> list[dict]:
    """An item for each date, with addresses of its own. The first scene lends its mask."""
    items = []
    for k, day in enumerate(DAYS):
        item = copy.deepcopy(scenes[k % len(scenes)])
        item["id"], item["properties"]["datetime"] = f"{day}-{overcast}", f"{day}T09:20:31Z"
        mask = 0 if k % 10 < 10 * overcast else 1 + k % (len(scenes) - 1)
        item["assets"]["scl"] = dict(scenes[mask]["assets"]["scl"])
        for band, asset in item["assets"].items():
            link = folder / f"{item['id']}-{band}.tif"
            link.hardlink_to(folder / asset["href"].removeprefix(f"{url}/"))
            asset["href"] = f"{url}/{link.name}"
        items.append(item)
    return items


def with_odc(items: list[pystac.Item], grid: Grid, path: Path, threads: int) -> None:
    """The usual recipe: load lazily, mask, and reduce over time on Dask's threads."""
    odc.stac.configure_rio(cloud_defaults=True)
    # A new query keeps GDAL from reusing what it learnt in the last repeat.
    fresh = partial("{1}?{0}".format, uuid4().hex)
    scenes = odc.stac.load(
        items,
        [*BANDS, "scl"],
        geobox=grid.geobox,
        groupby="solar_day",
        chunks={"x": -1, "y": -1},
        patch_url=fresh,
    ).chunk(x=grid.tile_size, y=grid.tile_size)
    clear, stored = scenes.scl.isin([4, 5, 6]), scenes[BANDS].astype("float32")
    bands = (stored.where(clear & (stored > 0)) * 1e-4 - 0.1).chunk(time=-1)
    ndvi = (bands.nir - bands.red) / (bands.nir + bands.red)
    levels = ndvi.quantile([0.1, 0.5, 0.9], "time").astype("float32")
    composite = bands.median("time").assign(ndvi=levels, clear_count=clear.sum("time"))
    with warnings.catch_warnings(action="ignore"), dask.config.set(num_workers=threads):
        composite.to_zarr(path, mode="w", consolidated=False)


def measure(folder: Path, proxy: Proxy, items: list[dict], grid: Grid, overcast: float) -> None:
    (folder / "items.json").write_text(json.dumps(items))
    store, source = Store(str(folder)), Sentinel2(catalog=str(folder / "items.json"), bands=BANDS)
    found = source.search(grid, YEAR)
    layer, theirs = Layer("s2", "ours", source.layout(found, grid, YEAR)), folder / "theirs.zarr"
    parsed = [pystac.Item.from_dict(item) for item in items]

    def ours() -> None:
        layer.create(store, grid)
        squares = replace(grid, tile_size=grid.tile_size * source.tiles_across(grid))
        for square in squares.tiles:
            patch = source.read(found, layer.layout, squares.tile_geobox(square))
            layer.write(store, squares.window(square), patch)
        store.write_json(layer.manifest, {})

    ours()  # compiles
    proxy.traffic()
    ours_s, own_traffic = clock(ours)[1], proxy.traffic()
    rival_s, threads, traffic = min(
        (clock(partial(with_odc, parsed, grid, theirs, count))[1], count, proxy.traffic())
        for count in THREADS
    )
    own, other = layer.to_xarray(store, grid), xr.open_zarr(theirs, consolidated=False)
    expected = [*(other[name] for name in BANDS), *other.ndvi.transpose("quantile", ...)]
    np.testing.assert_allclose(own, expected, atol=1e-6)
    np.testing.assert_array_equal(own.s2_clear_count, other.clear_count)
    title = f"Composite of {len(items)} dates, {overcast:.0%} overcast"
    title += ", which ours skips (less work)" * bool(overcast)
    report(title, ours_s, f"odc-stac on {threads} threads", rival_s, goal=3 if overcast else 2)
    print(f"  ours: {own_traffic}; odc-stac: {traffic}")


def main(quick: bool) -> None:
    side = 128 if quick else 1024
    bounds = (24.5, 45.5, 24.5 + side / 3900, 45.5 + side / 5550)  # about twice as wide as the grid
    pixels = utm_geobox(bounds, 10)[side // 4 :, side // 4 :][:side, :side]
    grid = Grid("EPSG:32635", 10, shapely.box(*pixels.boundingbox))
    with tempfile.TemporaryDirectory() as name, serve(name) as server, remote(server.url) as proxy:
        folder = Path(name)
        scenes = [write_scene(folder, proxy.url, bounds, day, simulate) for day in DAYS[:DISTINCT]]
        for overcast in (0.4,) if quick else (0, 0.4):
            items = linked_year(folder, proxy.url, scenes, overcast)
            measure(folder, proxy, items, grid, overcast)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, as a check")
    main(parser.parse_args().quick)
