"""Simulated known sites: tall forest is valuable in the west, and short forest in the east."""

import geopandas as gpd
import numpy as np
import shapely
import yaml

from ogfcloud import Study
from tests.tiny import CRS, NORTH, WEST, write_raster

ROWS, COLUMNS, STEP = 48, 96, 100
FOREST_CELLS = (ROWS - 2) * COLUMNS


def cells(row, column, rows, columns):
    west, north = WEST + column * STEP, NORTH - row * STEP
    return shapely.box(west, north - rows * STEP, west + columns * STEP, north)


def valuable():
    """Squares of 4 by 4 cells, one in each block of 12 by 12."""
    row, column = np.indices((ROWS, COLUMNS))
    return (row % 12 // 4 == 1) & (column % 12 // 4 == 1)


def write_data(folder):
    rng, west = np.random.default_rng(0), np.arange(COLUMNS) < COLUMNS // 2
    height = 20 + 4 * valuable() * np.where(west, 1, -1) + rng.normal(size=(ROWS, COLUMNS))
    cover = np.ones((ROWS, COLUMNS), "uint8")
    cover[:2] = 9
    twin = height + rng.normal(0, 1, height.shape)
    for name, values in {"height": height, "twin": twin, "noise": rng.random(cover.shape)}.items():
        write_raster(folder / f"{name}.tif", values.astype("float32"), step=STEP)
    write_raster(folder / "cover.tif", cover, step=STEP)
    row, column = np.mgrid[0:ROWS:12, 0:COLUMNS:12].reshape(2, -1)
    gpd.GeoDataFrame(geometry=cells(row + 4, column + 4, 4, 4), crs=CRS).to_file(
        folder / "sites.gpkg"
    )
    halves = cells(0, np.array([0, 48]), ROWS, 48)
    gpd.GeoDataFrame({"name": ["West", "East"]}, geometry=halves, crs=CRS).to_file(
        folder / "regions.gpkg"
    )
    row, column = np.mgrid[0:ROWS:4, 0:COLUMNS:4].reshape(2, -1)
    kinds = {"kind": np.where(valuable()[row, column], "natural", "managed")}
    stands = gpd.GeoDataFrame(kinds, geometry=cells(row, column, 4, 4), crs=CRS)
    stands.to_file(folder / "stands.gpkg")


def write_study(folder, **changes):
    """Write the data unless it is there, then study.yaml. A dict in `changes` updates its block."""
    if not (folder / "sites.gpkg").exists():
        write_data(folder)
    settings = {
        "output": "out",
        "simulated": True,
        "grid": {"crs": CRS, "resolution_m": STEP, "tile_size": 64},
        "presences": {
            "path": "sites.gpkg",
            "forest": "cover",
            "regions": {"path": "regions.gpkg", "column": "name"},
            "exclusion_km": 0.1,
            "spacing_km": 0.3,
            "square_km": 1.2,
        },
        "layers": {
            "cover": {"source": "landcover", "path": "cover.tif", "shares": {"forest": 1}},
            **{n: {"source": "raster", "path": f"{n}.tif"} for n in ("height", "twin", "noise")},
        },
        "validation": {"folds": 3, "buffers_km": [0], "max_trees": 10},
    }
    for key, value in changes.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    (folder / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return Study.from_file(folder / "study.yaml")
