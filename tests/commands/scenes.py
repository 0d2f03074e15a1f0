"""The tiny study on simulated scenes, to which later ones can be added."""

import json

import numpy as np
import rasterio
import shapely
from rasterio.warp import transform_bounds

from tests import tiny

CUT = "003"  # an old parcel, in the fourth plot of the first row
SCENES = {"source": "stac", "catalog": "items.json", "assets": ["height"], "space": "v1"}


def add_scene(folder, day, *, cut=False, columns=None, alter=lambda height: height):
    """A scene of the tiny landscape with its own noise, whole or only its first columns."""
    generator = np.random.default_rng(int(day.replace("-", "")))
    height = tiny.make_height() + generator.normal(0, 0.5, (64, 96)).astype("float32")
    if cut:
        height[:8, 24:32] = 2
    tiny.write_raster(folder / f"{day}.tif", alter(height)[:, :columns].astype("float32"))
    with rasterio.open(folder / f"{day}.tif") as raster:
        bounds = transform_bounds(raster.crs, 4326, *raster.bounds)
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": day,
        "bbox": bounds,
        "geometry": shapely.box(*bounds).__geo_interface__,
        "properties": {"datetime": f"{day}T09:00:00Z"},
        "assets": {"height": {"href": f"./{day}.tif"}},
        "links": [],
    }
    file = folder / "items.json"
    items = json.loads(file.read_text())["features"] if file.exists() else []
    file.write_text(json.dumps({"type": "FeatureCollection", "features": [*items, item]}))
    return item


def add_year(folder, year, **options):
    return [add_scene(folder, f"{year}-{day}", **options) for day in ("04-10", "09-20")]


def write_study(folder, scenes=SCENES, **changes):
    settings = {"year": 2020, "layers": {"scenes": scenes}, "feature_sets": {"scenes": ["scenes"]}}
    return tiny.write_study(folder, **settings | changes)
