"""An annual composite of 60 simulated Sentinel-2 dates, from loopback HTTP to Zarr."""

import argparse
import json
import tempfile
import warnings
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
import odc.stac
import pystac
import shapely
import xarray as xr

from benchmarks.timing import compare
from ogfcloud.cube.layer import Layer
from ogfcloud.grid import Grid
from ogfcloud.runtime.store import Store
from ogfcloud.sources.sentinel2 import Sentinel2
from tests.providers.cogs import utm_geobox
from tests.providers.sentinel2 import write_year
from tests.servers import Server, serve

BANDS = ["blue", "green", "red", "nir"]
YEAR = 2020


def simulate(
    lon: np.ndarray, lat: np.ndarray, day: date, *, overcast: float
) -> dict[str, np.ndarray]:
    """Noisy forest. Cloud hides all of it on the `overcast` share of dates, and 40% on others."""
    rng = np.random.default_rng(day.toordinal())
    cloudy = np.sin(300 * lon + rng.uniform(0, 7)) + np.sin(400 * lat + rng.uniform(0, 7)) > 0.25
    cloudy |= rng.random() < overcast
    means = dict(zip(BANDS, (0.03, 0.05, 0.04, 0.3), strict=True))
    bands = {name: mean * rng.uniform(0.8, 1.2, lon.shape) for name, mean in means.items()}
    return bands | {"scl": np.where(cloudy, 9, 4)}


def with_odc(items: list[pystac.Item], grid: Grid, path: Path) -> None:
    """The usual recipe: load lazily, mask, and reduce over time on Dask's threads."""
    odc.stac.configure_rio(cloud_defaults=True)
    # A new query keeps GDAL from reusing what it learnt in the last repeat.
    fresh = partial("{1}?{0}".format, uuid4().hex)
    chunks = {"x": grid.tile_size, "y": grid.tile_size}
    scenes = odc.stac.load(
        items,
        [*BANDS, "scl"],
        geobox=grid.geobox,
        groupby="solar_day",
        chunks=chunks,
        patch_url=fresh,
    )
    clear, stored = scenes.scl.isin([4, 5, 6]), scenes[BANDS].astype("float32")
    bands = (stored.where(clear & (stored > 0)) * 1e-4 - 0.1).chunk(time=-1)
    ndvi = (bands.nir - bands.red) / (bands.nir + bands.red)
    levels = ndvi.quantile([0.1, 0.5, 0.9], "time").astype("float32")
    composite = bands.median("time").assign(ndvi=levels, clear_count=clear.sum("time"))
    with warnings.catch_warnings(action="ignore"):
        composite.to_zarr(path, mode="w", consolidated=False)


def counted(server: Server, traffic: dict[str, str], name: str, work: Callable) -> Callable:
    def run() -> None:
        server.reset()
        work()
        log = server.requests()
        traffic[name] = f"{len(log):,} requests, {sum(r['bytes'] for r in log) / 1e6:.1f} MB"

    return run


def measure(folder: Path, server: Server, side: int, overcast: float) -> None:
    bounds = (24.5, 45.5, 24.502 + side / 7500, 45.502 + side / 10_500)
    weather = partial(simulate, overcast=overcast)
    items = write_year(folder, server.url, bounds, YEAR, weather, every_days=6)
    (folder / "items.json").write_text(json.dumps(items))
    grid = Grid("EPSG:32635", 10, shapely.box(*utm_geobox(bounds, 10)[:side, :side].boundingbox))
    store, source = Store(str(folder)), Sentinel2(catalog=str(folder / "items.json"), bands=BANDS)
    found = source.search(grid, YEAR)
    layer, theirs = Layer("s2", "ours", source.layout(found, grid, YEAR)), folder / "theirs.zarr"
    parsed, traffic = [pystac.Item.from_dict(item) for item in items], dict[str, str]()

    def ours() -> None:
        layer.create(store, grid)
        for tile in grid.tiles:
            patch = source.read(found, layer.layout, grid.tile_geobox(tile))
            layer.write(store, grid.window(tile), patch)
        store.write_json(layer.mark, {})

    def check(*_: None) -> None:
        own, other = layer.to_xarray(store, grid), xr.open_zarr(theirs, consolidated=False)
        expected = [*(other[name] for name in BANDS), *other.ndvi.transpose("quantile", ...)]
        np.testing.assert_allclose(own, expected, atol=1e-6)
        np.testing.assert_array_equal(own.s2_clear_count, other.clear_count)

    compare(
        f"Composite, {len(items)} simulated dates, {overcast:.0%} overcast, {side} x {side} pixels",
        counted(server, traffic, "ogfcloud", ours),
        "odc-stac and xarray",
        counted(server, traffic, "odc-stac", lambda: with_odc(parsed, grid, theirs)),
        check,
        repeats=2,
    )
    print("; ".join(f"{name}: {text}" for name, text in traffic.items()))


def main(quick: bool) -> None:
    for overcast in (0.4,) if quick else (0, 0.4):
        with tempfile.TemporaryDirectory() as folder, serve(folder) as server:
            measure(Path(folder), server, 128 if quick else 512, overcast)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, as a check")
    main(parser.parse_args().quick)
