"""`result.predict` against the stage `map`, on simulated ground that parcels cover wholly.

Run ``python -m benchmarks.predict [--quick]``.
"""

import sys
import tempfile

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

from benchmarks.timing import clock, report
from ogfcloud import Study
from ogfcloud.core.run import open_run
from ogfcloud.core.stage import Values
from ogfcloud.pipeline import read_inputs, schedule

SIDE, PARCEL, BANDS, WEST, SOUTH = 700 if "--quick" in sys.argv else 1400, 50, 16, 4e5, 5e6

random, across = np.random.default_rng(0), SIDE // PARCEL
old = random.random((across, across)) < 0.3
values = random.standard_normal((BANDS, SIDE, SIDE), "float32")
values += 0.1 * np.kron(old, np.ones((PARCEL, PARCEL), "float32"))
geobox = GeoBox.from_bbox((WEST, SOUTH, WEST + 10 * SIDE, SOUTH + 10 * SIDE), 32635, resolution=10)
top, left = np.indices(old.shape).reshape(2, -1) * PARCEL
squares = shapely.box(
    *geobox.transform @ (left, top), *geobox.transform @ (left + PARCEL, top + PARCEL)
)
kinds = np.where(random.random(old.size) < 0.3, old.ravel(), -1)
parcels = gpd.GeoDataFrame({"old": kinds}, geometry=squares, crs=32635)

with tempfile.TemporaryDirectory() as folder:
    settings = {
        "output": folder,
        "grid": {"crs": "EPSG:32635", "resolution_m": 10},
        "parcels": {"path": parcels, "label": {"column": "old", "positive": 1, "negative": 0}},
        "layers": {"bands": xr.DataArray(values, xr_coords(geobox), ("band", "y", "x"))},
        "validation": {"folds": 2, "trials": 1, "buffers_km": [0], "pixels_per_parcel": 16},
        "map": {"area_replicates": 0},
        "aoa": {"resolution_m": 100},
    }
    study = Study.from_dict(settings)
    inputs, stage_s = read_inputs(study.config), 0.0
    with open_run(inputs, None, workers=None, progress=False) as run:
        given = Values([run, inputs])
        for stage in schedule(inputs, until="map"):
            run.progress.begin(stage.name)
            (value, _), seconds = clock(lambda stage=stage: stage(given))
            given.append(value)
            stage_s += seconds * (stage.name == "map")
    result, cube = study.run(progress=False), study.cube(progress=False)
    found, predict_s = clock(lambda: result.predict(cube)["probability"].compute())
    np.testing.assert_array_equal(found, result.maps["probability"])
report(f"predict, {SIDE**2:,} pixels", predict_s, "the stage map", stage_s, goal=1 / 1.3)
