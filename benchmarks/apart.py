"""Two patches of simulated forest 500 km apart, beside the same 10 km apart, at 10 m.

Run ``python -m benchmarks.apart``.
"""

import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from rasterio.windows import Window

from benchmarks.studies import timed
from benchmarks.timing import at_most
from ogfcloud import Study
from ogfcloud.pipeline import REPORT
from tests import tiny

CRS, STEP = "EPSG:3035", 10


def write_patches(folder: Path, apart_km: float, *, with_area: bool) -> Study:
    """The tiny study's ground, and a copy of it to the south-east."""
    cells = round(apart_km * 1000 / 2**0.5 / STEP)
    folder.mkdir()
    height = tiny.make_height().repeat(tiny.STEP // STEP, 0).repeat(tiny.STEP // STEP, 1)
    origin = np.array([4_000_000, 3_200_000])
    size = {"height": cells + height.shape[0], "width": cells + height.shape[1], "count": 1}
    place = {"crs": CRS, "transform": Affine(STEP, 0, origin[0], 0, -STEP, origin[1])}
    layout = {"dtype": "float32", "nodata": np.nan, "tiled": True, "sparse_ok": True}
    with rasterio.open(folder / "height.tif", "w", **size, **place, **layout) as raster:
        for corner in (0, cells):
            raster.write(height, 1, window=Window(corner, corner, *height.shape[::-1]))
    one, patches = tiny.make_parcels().set_crs(CRS, allow_override=True), []
    for corner in (0, cells):
        x, y = origin - (tiny.WEST, tiny.NORTH) + (corner * STEP, -corner * STEP)
        patches.append(one.assign(name=one["name"] + f"-{corner}", geometry=one.translate(x, y)))
    pd.concat(patches).to_file(folder / "parcels.gpkg")
    boxes = [shapely.box(*patch.total_bounds) for patch in patches]
    gpd.GeoSeries(boxes, crs=CRS).to_file(folder / "area.gpkg")
    return tiny.write_study(
        folder,
        grid={"crs": CRS, "resolution_m": STEP, "tile_size": 512},
        feature_sets={"height": ["height"]},
        area="area.gpkg" if with_area else None,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        tiny.write_study(Path(name, "warm")).run(progress=False)
        for with_area in (False, True):
            seconds, tiles = {}, {}
            for km in (10, 500):
                study = write_patches(Path(name, f"{km}-{with_area}"), km, with_area=with_area)
                seconds[km], tiles[km] = timed(study).seconds, study.plan().tiles
                print(
                    f"  {km} km:",
                    ", ".join(f"{k} {s:.1f} s" for k, s in seconds[km].items() if s > 0.2),
                )
            title = f"500 km over 10 km apart, {'with' if with_area else 'without'} `area`"
            print(f"{title}: {tiles[500]} tiles and {tiles[10]}")
            at_most("  The run", sum(seconds[500].values()) / sum(seconds[10].values()), 1.5, "x")
            at_most("  Publishing", seconds[500][REPORT] / seconds[10][REPORT], 1.5, "x")


if __name__ == "__main__":
    main()
