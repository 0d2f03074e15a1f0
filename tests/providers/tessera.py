"""Simulated TESSERA data in the provider's layouts.

`values(lon, lat)` gives up to 128 bands as (band, y, x), under 127 in size, and NaN for water.
Each writer returns the layer's settings, for a `folder` that is served at `base_url`.
"""

import math
from itertools import product

import numpy as np
import rasterio
import zarr
from affine import Affine
from zarr.codecs import BloscCodec

from tests.providers.utm import all_bands, covering, project, sample, zones

YEARS = list(range(2017, 2026))
PAPER = "v2-2B-L~beta1"


def quantise(values):
    """The (128, y, x) codes and (y, x) scales of some vectors."""
    scales = np.abs(values).max(axis=0) / np.float32(127)
    with np.errstate(invalid="ignore"):
        return all_bands(np.nan_to_num(np.rint(values / scales)).astype(np.int8), 128), scales


def write_zarr(
    folder, base_url, bounds, year, values, *, name="v1.1-dclimate", model="1.1", shard=4096
):
    """Add a year to a store. Zones overlap by 500 m. `values` may be a dictionary by zone."""
    root = zarr.open_group(folder / "zarr" / name, mode="a")
    root.attrs.update({"geoemb:model": f"https://geotessera.org/model/{model}", "geoemb:gsd": 10})
    for zone, part in zones(bounds):
        geobox = covering(part, zone, margin_m=500)
        group = root.get(f"utm{zone:02}") or _create_zone(root, zone, geobox, shard)
        own = values[zone] if isinstance(values, dict) else values
        codes, scales = quantise(sample(own, geobox))
        group["embeddings"][YEARS.index(year), :, : geobox.height, : geobox.width] = codes
        group["scales"][YEARS.index(year), : geobox.height, : geobox.width] = scales
        group.attrs["years_complete"] = sorted({*group.attrs["years_complete"], year})
    return {"source": "tessera", "url": f"{base_url}/zarr/{name}"}


def write_tiles(folder, base_url, bounds, year, values, *, whole=False):
    """Write the paper's v2 tiles. Unless `whole`, each is cut to the bounds, to stay small."""
    west, south, east, north = (math.floor(edge * 10) for edge in bounds)
    for column, row in product(range(west, east + 1), range(south, north + 1)):
        cell = np.array([column, row, column + 1, row + 1]) / 10
        name = f"grid_{cell[0] + 0.05:.2f}_{cell[1] + 0.05:.2f}"
        zone = int((cell[0] + 180.05) // 6) + 1
        if not whole:
            cell = [*np.maximum(cell[:2], bounds[:2]), *np.minimum(cell[2:], bounds[2:])]
        geobox = covering(cell, zone)
        codes, scales = quantise(sample(values, geobox))
        tile, masks = folder / f"npy/{PAPER}/{year}/{name}", folder / "landmasks/v2"
        tile.mkdir(parents=True, exist_ok=True)
        masks.mkdir(parents=True, exist_ok=True)
        np.save(tile / f"{name}.npy", np.ascontiguousarray(codes.transpose(1, 2, 0)))
        np.save(tile / f"{name}_scales.npy", np.nan_to_num(scales, nan=0.05))
        # As at the provider, the mask's corner is not the snapped one that the pixels start from.
        left, _, _, top = project(cell, zone)
        placed = str(geobox.crs), Affine(10, 0, left, 0, -10, top)
        size = geobox.width, geobox.height, 1
        with rasterio.open(masks / f"{name}.tiff", "w", "GTiff", *size, *placed, "uint8") as mask:
            mask.write(np.isfinite(scales).astype("uint8"), 1)
    return {"source": "tessera", "url": str(base_url), "format": "npy"}


def _create_zone(root, zone, geobox, shard):
    shape = [math.ceil(side / shard) * shard for side in geobox.shape.yx]
    attributes = {
        "proj:code": str(geobox.crs),
        "spatial:transform": list(geobox.transform[:6]),
        "spatial:shape": shape,
        "years_complete": [],
    }
    group = root.create_group(f"utm{zone:02}", attributes=attributes)
    group.create_array("time", data=np.int32(YEARS), dimension_names=["time"])
    for name, bands, dtype, fill in ("embeddings", [128], "int8", 0), ("scales", [], "f4", np.inf):
        group.create_array(
            name,
            shape=(len(YEARS), *bands, *shape),
            dtype=dtype,
            chunks=(1, *bands, 32, 32),
            shards=(1, *bands, shard, shard),
            compressors=BloscCodec(cname="zstd", clevel=3),
            fill_value=fill,
            dimension_names=("time", *["band"] * len(bands), "y", "x"),
        )
    return group
