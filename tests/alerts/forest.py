"""A simulated forest through the seasons: broadleaves in the west, conifers in the east."""

import json
from datetime import date

import geopandas as gpd
import numpy as np
import shapely
import yaml
from rasterio.warp import transform_bounds

from ogfcloud import Study
from ogfcloud.alerts.spectra import BANDS
from tests import tiny

SHAPE = (64, 96)
LEAF, NEEDLE = (0.022, 0.022, 0.40, 0.19), (0.018, 0.018, 0.22, 0.09)
BARE, SOIL = (0.03, 0.06, 0.18, 0.20), (0.05, 0.08, 0.24, 0.27)
SNOW, CLOUD = (0.6, 0.6, 0.55, 0.08), (0.5, 0.5, 0.55, 0.45)
S2 = {"source": "sentinel2", "catalog": "items.json", "bands": list(BANDS)}
BASELINE = ["2020-06-05", "2020-07-10", "2020-08-15", "2020-09-10"]


def blend(values, window, cover, share=1.0):
    """Lay some cover over a window of a scene."""
    part = values[:, *window]
    part += share * (np.float32(cover)[:, None, None] - part)


def scene(day, *, cuts=(), shape=SHAPE, autumn=290):
    """A day's (band, y, x) reflectance. Leaves come in late April and go around `autumn`."""
    day = date.fromisoformat(str(day))
    when, half = day.timetuple().tm_yday, shape[1] // 2
    values = np.zeros((4, *shape), np.float32)
    blend(values, np.s_[:, :half], LEAF)
    blend(values, np.s_[:, half:], NEEDLE)
    blend(
        values,
        np.s_[:, :half],
        BARE,
        np.interp(when, [100, 125, autumn - 10, autumn + 10], [1, 0, 0, 1]),
    )
    for cut in cuts:
        blend(values, cut, SOIL)
    crowns = np.random.default_rng(0).standard_normal(shape, np.float32)
    noise = np.random.default_rng(day.toordinal()).standard_normal(values.shape, np.float32)
    return values * (1 + 0.08 * crowns + 0.015 * noise)


def write_scene(folder, day, *, step=tiny.STEP, **options):
    """The files of a Sentinel-2 scene on the ground of the tiny study, and its item."""
    values = np.rint(scene(day, **options) * 10_000).astype("uint16")
    planes = dict(zip(BANDS, values, strict=True), scl=np.full(values.shape[1:], 4, "uint8"))
    (folder / day).mkdir(parents=True, exist_ok=True)
    for name, plane in planes.items():
        tiny.write_raster(folder / day / f"{name}.tif", plane, nodata=0, step=step, tiled=True)
    bounds = transform_bounds(tiny.CRS, 4326, *outline(values.shape[1:], step).bounds)
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": day,
        "bbox": bounds,
        "geometry": shapely.box(*bounds).__geo_interface__,
        "properties": {"datetime": f"{day}T09:00:00Z", "s2:processing_baseline": "02.00"},
        "assets": {name: {"href": str(folder / day / f"{name}.tif")} for name in planes},
        "links": [],
    }


def add_scenes(folder, days, **options):
    file, new = folder / "items.json", [write_scene(folder, day, **options) for day in days]
    items = json.loads(file.read_text())["features"] if file.exists() else []
    file.write_text(json.dumps({"type": "FeatureCollection", "features": [*items, *new]}))


def outline(shape=SHAPE, step=tiny.STEP):
    return shapely.box(
        tiny.WEST, tiny.NORTH - shape[0] * step, tiny.WEST + shape[1] * step, tiny.NORTH
    )


def write_study(folder, *, shape=SHAPE, step=tiny.STEP, tile_size=32, **changes):
    """A study that only watches."""
    gpd.GeoSeries([outline(shape, step)], crs=tiny.CRS).to_file(folder / "area.gpkg")
    settings = {
        "name": "tiny",
        "output": "out",
        "simulated": True,
        "year": 2020,
        "grid": {"crs": tiny.CRS, "resolution_m": step, "tile_size": tile_size},
        "area": "area.gpkg",
        "layers": {"s2": S2},
        "watch": {"layer": "s2"},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(settings | changes, sort_keys=False))
    return Study.from_file(folder / "study.yaml")
