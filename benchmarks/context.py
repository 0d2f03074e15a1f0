"""Held-out PR-AUC with and without context, on real forest and on a landscape without texture.

Run ``python -m benchmarks.context [--quick] [--data FOLDER] [CASE ...]``. The folder holds the real
data sets that the tests read, and cases that need it are skipped without it. Studies have the
default search. `--quick` tries one candidate.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine

from benchmarks import DATA
from ogfcloud import Study
from ogfcloud.core.run import open_run
from ogfcloud.pipeline import compute, read_inputs, schedule

Settings = dict[str, Any]


def labelled(path: Path, column: str, positive: str, negative: list[str]) -> Settings:
    return {"path": path, "label": {"column": column, "positive": positive, "negative": negative}}


def norway(folder: Path) -> Settings:
    names = ["H_dm", "V_m3ha", "B_m2ha", "N", "Species"]
    return {
        "grid": {"crs": "EPSG:25832", "resolution_m": 16},
        "parcels": labelled(folder / "stands.gpkg", "age_class", "old", ["young"]),
        "layers": {name: {"source": "raster", "path": folder / f"{name}.tif"} for name in names},
        "validation": {"buffers_km": [0, 2]},
    }


def ontario(folder: Path) -> Settings:
    return {
        "grid": {"crs": "EPSG:26917", "resolution_m": 20},
        "parcels": labelled(
            folder / "inventory_polygons.shp", "NUTRIENTS", "rich", ["poor", "medium"]
        ),
        "layers": {"lidar": {"source": "raster", "path": folder / "mraster.tif"}},
    }


def slovenia(folder: Path) -> Settings:
    other_uses = ["grassland", "schrubland", "cultivated land", "artificial surface"]
    scenes = {
        "source": "stac",
        "catalog": folder / "catalog.json",
        "assets": ["blue", "green", "red", "nir", "swir16", "swir22"],
        "mask": {"asset": "cloud", "keep": [0]},
    }
    return {
        "year": 2015,
        "grid": {"crs": "EPSG:32633", "resolution_m": 10},
        "parcels": labelled(folder / "LULC.gpkg", "LULC_NAME", "forest", other_uses),
        "layers": {"scenes": scenes, "terrain": {"source": "terrain", "path": folder / "dem.tif"}},
        "validation": {"folds": 3},
    }


def plain(folder: Path) -> Settings:
    """Simulate stands of 4 x 4 pixels whose neighbours say nothing, and whose noise is alike."""
    rng, across, side, west, north = np.random.default_rng(0), 30, 4, 470_000, 4_790_000
    old = rng.random((across, across)) < 0.2
    means = rng.normal(size=(6, across, across)) + 1.1 * old * (np.arange(6) < 3)[:, None, None]
    values = np.kron(means, np.ones((side, side)))
    values += rng.normal(0, 0.3, values.shape)
    shape, transform = (across * side,) * 2, Affine(10, 0, west, 0, -10, north)
    with rasterio.open(
        folder / "bands.tif", "w", "GTiff", *shape, 6, "EPSG:32636", transform, "float32"
    ) as raster:
        raster.write(values)
    rows, columns = np.indices(old.shape).reshape(2, -1) * side
    shapes = shapely.box(*transform @ (columns, rows + side), *transform @ (columns + side, rows))
    stands = {"kind": np.where(old, "old", "young").ravel()}
    gpd.GeoDataFrame(stands, geometry=shapes, crs="EPSG:32636").to_file(folder / "stands.gpkg")
    return {
        "simulated": True,
        "grid": {"crs": "EPSG:32636", "resolution_m": 10},
        "parcels": labelled(folder / "stands.gpkg", "kind", "old", ["young"]),
        "layers": {"bands": {"source": "raster", "path": folder / "bands.tif"}},
    }


class Case(NamedTuple):
    settings: Callable[[Path], Settings]
    least_gain: float
    least_skill: float = 0
    seeds: range = range(42, 43)


CASES = {
    "norway": Case(norway, 0.1, least_skill=0.8),
    "ontario": Case(ontario, -0.01),
    "slovenia": Case(slovenia, -0.01, seeds=range(42, 50)),  # a seed moves its few parcels by 0.1
    "plain": Case(plain, -0.01),
}


def pr_auc(settings: Settings, **changes: Any) -> pd.Series:
    """A study's held-out PR-AUC, by buffer."""
    inputs = read_inputs(Study.from_dict(settings | changes).config)
    with open_run(inputs, "local", workers=None, progress=False) as run:
        metrics = compute(run, schedule(inputs, until="validate"))[1].tables["metrics"]
    return metrics.query("metric == 'pr_auc'").set_index("buffer_km")["value"]


def settings_of(case: Case, folder: Path, output: str, quick: bool) -> Settings:
    """A case's study, with no buffer unless it names its own, and one candidate if `quick`."""
    settings = case.settings(folder)
    validation = {"buffers_km": 0} | settings.get("validation", {})
    validation |= {"trials": 1} if quick else {}
    return settings | {"output": output, "validation": validation}


def measure(name: str, data: Path, quick: bool) -> None:
    case = CASES[name]
    if name != "plain" and not (data / name).is_dir():
        print(f"{name}: skipped, because there is no {data / name}")
        return
    with tempfile.TemporaryDirectory() as output:
        folder = Path(output) if name == "plain" else data / name
        settings = settings_of(case, folder, output, quick)
        without, with_it = (
            pd.concat([pr_auc(settings, seed=seed, context=on) for seed in case.seeds], axis=1)
            for on in (False, True)
        )
    for km, gains in (with_it - without).iterrows():
        skill = with_it.loc[km].mean()
        met = gains.mean() >= case.least_gain and (km > 0 or skill >= case.least_skill)
        spread = f", from {gains.min():+.3f} to {gains.max():+.3f} by seed" * (len(gains) > 1)
        print(
            f"{name}, {km:g} km: {without.loc[km].mean():.3f} without context and {skill:.3f} "
            f"with it; {gains.mean():+.3f}{spread}{'' if met else ' (goal MISSED)'}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--quick", action="store_true", help="one candidate, and so no tuning")
    options = parser.parse_args()
    for name in options.cases:
        measure(name, options.data.resolve(), options.quick)
