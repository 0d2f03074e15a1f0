"""Small simulated rasters and catalogues, and a way to read them as the cube does."""

import json
from dataclasses import replace

import numpy as np
import pyproj
import pystac
import rasterio
import shapely
from affine import Affine
from rasterio.warp import transform_bounds

from ogfcloud.grid import Grid
from ogfcloud.io.footprints import meets, reproject

CRS = "EPSG:32635"
WEST, NORTH = 300_000, 5_050_000


def corner(size=10, east=0, south=0):
    return Affine(size, 0, WEST + east, 0, -size, NORTH - south)


def make_grid(resolution_m=10, side_m=400, crs=CRS, inset_m=0, tile_size=512):
    box = shapely.box(WEST, NORTH - side_m, WEST + side_m, NORTH).buffer(-inset_m)
    return Grid(crs, resolution_m, box if crs == CRS else reproject(box, CRS, crs), tile_size)


def centres(transform, shape, crs=CRS, to=CRS):
    """The (x, y) of each pixel's centre, by exact projection."""
    rows, columns = np.indices(tuple(shape)) + 0.5
    project = pyproj.Transformer.from_crs(crs, to, always_xy=True).transform
    return np.array(project(*(transform @ (columns, rows))))


def write(path, values, transform=None, crs=CRS, names=None, scale=None, offset=None, **profile):
    values = values[None] if values.ndim == 2 else values
    count, height, width = values.shape
    with rasterio.open(
        path,
        "w",
        "GTiff",
        width,
        height,
        count,
        crs,
        transform or corner(),
        values.dtype,
        **profile,
    ) as file:
        if names:
            file.descriptions = names
        if scale:
            file.scales, file.offsets = [scale] * count, [offset or 0] * count
        file.write(values)
    return str(path)


def scene(folder, name, when, arrays, fields=None, transforms=None, collection="scenes", **profile):
    """An item, as a dictionary, with one file beside it for each array."""
    assets = {}
    for key, values in arrays.items():
        path = write(folder / f"{name}_{key}.tif", values, (transforms or {}).get(key), **profile)
        assets[key] = {"href": f"./{name}_{key}.tif"} | (fields or {}).get(key, {})
    with rasterio.open(path) as file:
        bounds = transform_bounds(file.crs, 4326, *file.bounds)
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": collection,
        "bbox": bounds,
        "geometry": shapely.box(*bounds).__geo_interface__,
        "properties": {"datetime": when},
        "assets": assets,
        "links": [],
    }


def catalog(folder, items):
    path = folder / "items.json"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return str(path)


def frozen(source, grid, year=None):
    """A source's items after a trip through JSON, and its layout."""
    texts = [json.dumps(item.to_dict(), allow_nan=False) for item in source.search(grid, year)]
    items = [pystac.Item.from_dict(json.loads(text)) for text in texts]
    return items, source.layout(items, grid, year)


def read(source, grid, year=None):
    items, layout = frozen(source, grid, year)
    return layout, source.read(items, layout, grid.geobox)


def read_tiles(source, grid, share_band=""):
    """The layer's values, each tile read from only the items within its reach."""
    items, layout = frozen(source, grid)
    layout = replace(layout, share_band=share_band and layout.bands[0])
    values = np.full((len(layout.bands), *grid.geobox.shape), np.nan, np.float32)
    for tile in grid.tiles:
        box = grid.tile_geobox(tile)
        reach = reproject(box.extent.geom.buffer(source.reach_m), grid.crs, "EPSG:4326")
        if near := [item for item in items if meets(item, reach)]:
            values[:, *grid.window(tile)] = source.read(near, layout, box).values
    return values


def item_of(name, day, **assets):
    """An item that lies everywhere. Each asset is an address, or its fields."""
    assets = {key: one if isinstance(one, dict) else {"href": one} for key, one in assets.items()}
    when = day if isinstance(day, dict) else {"datetime": f"{day}T09:00:00Z"}
    basics = {"type": "Feature", "stac_version": "1.1.0", "geometry": None, "links": []}
    return basics | {"id": name, "properties": when, "assets": assets}
