"""Simulated Copernicus DEM tiles with Earth Search's items, and FABDEM's zip.

`values(lon, lat)` gives metres as (y, x). Tiles are cut to the bounds, to stay small.
"""

import math
from itertools import product
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import shapely
from affine import Affine
from rasterio.io import MemoryFile

BUCKET = "copernicus-dem-30m"
COLLECTION = "cop-dem-glo-30"


def write_copernicus(folder, base_url, bounds, year, values):
    """Write the bucket into `folder`, and return the items and the layer's settings.

    Add `catalog` to the settings. The items are dated 2021-04-22 whatever the year.
    """
    items = []
    for north, east, content, outline in _tiles(bounds, values):
        name = f"Copernicus_DSM_COG_10_{north}_00_{east}_00_DEM"
        (folder / BUCKET / name).mkdir(parents=True, exist_ok=True)
        (folder / BUCKET / name / f"{name}.tif").write_bytes(content)
        data = {
            "href": f"s3://{BUCKET}/{name}/{name}.tif",
            "type": "image/tiff; application=geotiff; profile=cloud-optimized",
            "raster:bands": [{"sampling": "point", "data_type": "float32", "unit": "meter"}],
            "roles": ["data"],
        }
        items.append(
            {
                "type": "Feature",
                "stac_version": "1.0.0",
                "id": name,
                "collection": COLLECTION,
                "bbox": list(outline.bounds),
                "geometry": outline.__geo_interface__,
                "properties": {"datetime": "2021-04-22T00:00:00Z", "proj:epsg": 4326},
                "assets": {"data": data},
                "links": [],
            }
        )
    return items, {"source": "terrain", "collection": COLLECTION, "public_endpoint": str(base_url)}


def write_fabdem(folder, base_url, bounds, year, values):
    """Write one zip of tiles, and return the layer's settings."""
    name = "N40E020-N50E030_FABDEM_V1-2.zip"
    folder.mkdir(parents=True, exist_ok=True)
    with ZipFile(folder / name, "w", ZIP_DEFLATED) as archive:
        for north, east, content, _ in _tiles(bounds, values):
            archive.writestr(f"{north}{east}_FABDEM_V1-2.tif", content)
    return {"source": "terrain", "path": f"{base_url}/{name}"}


def _tiles(bounds, values):
    """Pixel centres lie on whole arc-seconds. A tile has its north row and its west column."""
    west, south, east, north = bounds
    columns = np.arange(math.floor(west * 3600), math.ceil(east * 3600) + 1)
    rows = np.arange(math.ceil(north * 3600), math.floor(south * 3600) - 1, -1)
    for lon, lat in product(np.unique(columns // 3600), np.unique((rows - 1) // 3600)):
        x, y = columns[columns // 3600 == lon], rows[(rows - 1) // 3600 == lat]
        transform = Affine.scale(1 / 3600) @ Affine(1, 0, x[0] - 0.5, 0, -1, y[0] + 0.5)
        with MemoryFile() as memory:
            with memory.open(
                "GTiff", len(x), len(y), 1, "EPSG:4326", transform, "float32", tiled=True
            ) as file:
                file.write(np.float32(values(*np.meshgrid(x / 3600, y / 3600))), 1)
                outline = shapely.box(*file.bounds)
            names = f"{'NS'[int(lat < 0)]}{abs(lat):02}", f"{'EW'[int(lon < 0)]}{abs(lon):03}"
            yield *names, memory.read(), outline
