"""Field plots and a travelling model on Norway's stands: `python -m benchmarks.plots`.

A stand of 120 years or more counts as old-growth. The plots are pixels drawn at random from the
stands, and are given as a CSV in degrees. The first draw has all defaults, and the others a short
search. `--quick` makes only the first.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.features import rasterize
from sklearn.metrics import roc_auc_score

from benchmarks import DATA
from benchmarks.timing import clock
from ogfcloud import Result, Study, design_survey, estimate_survey

NORWAY = DATA / "norway"
BANDS = ["H_dm", "V_m3ha", "B_m2ha", "N", "Species"]
OLD_YEARS, PLOTS, DRAWS, CELL_HA = 120, 800, 10, 0.0256
LABEL = {"column": "kind", "positive": "old", "negative": "other"}
SHORT = {
    "validation": {"trials": 1, "buffers_km": 0, "max_trees": 100, "pixels_per_parcel": 8},
    "map": {"area_replicates": 0},
    "aoa": {"resolution_m": 64},
}


def study(folder: Path, **more: Any) -> Study:
    settings = {
        "output": "out",
        "grid": {"crs": "EPSG:25832", "resolution_m": 16},
        "layers": {name: {"source": "raster", "path": NORWAY / f"{name}.tif"} for name in BANDS},
    }
    return Study.from_dict(settings | more, folder)


def on_map(result: Result, stands: gpd.GeoDataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each mapped pixel: its stand or -1, and its probability."""
    with rasterio.open(result.path / "probability.tif") as raster:
        values = raster.read(1, masked=True)
        shapes = zip(stands.geometry, range(len(stands)), strict=True)
        owners = rasterize(shapes, raster.shape, fill=-1, transform=raster.transform, dtype="int32")
    return owners[~values.mask], values.compressed()


def hectares(summary: dict[str, Any]) -> str:
    low, best, high = (summary[f"old_growth_ha{end}"] for end in ("_low", "", "_high"))
    return "no hectares" if best is None else f"{best:,.0f} ha ({low:,.0f} to {high:,.0f})"


def from_plots(folder: Path, stands: gpd.GeoDataFrame, draws: int) -> None:
    squares = stands.total_bounds
    x, y = (np.linspace(squares[k], squares[k + 2], n + 1) for k, n in ((0, 4), (1, 8)))
    boxes = shapely.box(x[:-1, None], y[:-1], x[1:, None], y[1:]).ravel()
    gpd.GeoSeries(boxes, crs=stands.crs).to_file(folder / "squares.gpkg")
    old = stands[stands["kind"] == "old"].union_all()
    by_zone, truth = shapely.area(shapely.intersection(boxes, old)) / 1e4, old.area / 1e4
    found = []
    for draw in range(draws):
        rng = np.random.default_rng(draw)
        drawn = stands.sample(PLOTS, replace=True, weights=stands.area, random_state=rng)
        points = drawn.sample_points(1, rng=rng).centroid.to_crs(4326)
        plots = {"lon": points.x, "lat": points.y, "kind": drawn["kind"]}
        pd.DataFrame(plots).to_csv(folder / "plots.csv", index=False)
        own = {
            "labels": {"path": "plots.csv", "label": LABEL},
            "zones": {"squares": "squares.gpkg"},
        }
        own |= {"forest": NORWAY / "stands.gpkg"} | (SHORT if draw else {})
        result, seconds = clock(lambda own=own: study(folder, **own).run(progress=False))
        owners, probability = on_map(result, stands)
        means = (
            pd.Series(probability).groupby(owners).mean().drop([-1, *drawn.index], errors="ignore")
        )
        auc = roc_auc_score(stands["kind"][means.index] == "old", means)
        zones = result.table("zones").iloc[:-1]
        true = by_zone[zones["zone"].astype(int) - 1]
        held = (zones["old_growth_ha_low"] <= true) & (true <= zones["old_growth_ha_high"])
        found.append(
            [result.summary[f"old_growth_ha{end}"] / truth for end in ("_low", "", "_high")]
        )
        print(
            f"Draw {draw}: ROC-AUC {auc:.3f} on the other stands (goal 0.87); "
            f"{hectares(result.summary)}, {result.summary['labelling']}, truth {truth:.0f}; "
            f"{len(result.patches)} patches; {held.sum()} of {len(held)} zones' ranges hold their "
            f"truth; {seconds:.0f} s",
            flush=True,
        )
        if not draw:
            survey = design_survey(result, sites=400)
            inside = survey.sites.to_crs(stands.crs).within(old).to_numpy()
            pd.read_csv(survey.sheet).assign(old_growth=inside * 1).to_csv(
                survey.sheet, index=False
            )
            print(f"  A survey of 400 sites: {hectares(estimate_survey(result).summary)}")
    low, best, high = np.transpose(found)
    print(
        f"The range held the truth in {((low <= 1) & (high >= 1)).sum()} of {draws} draws. In the "
        f"median, the estimate is {np.median(best):.2f}x and its upper end {np.median(high):.2f}x"
    )


def travel(folder: Path, stands: gpd.GeoDataFrame) -> None:
    """Fit on each half, delete all but a copy of the result, and apply that to both halves."""
    north = stands.centroid.y > stands.centroid.y.median()
    halves = {"north": stands[north], "south": stands[~north]}
    for name, other in ("north", "south"), ("south", "north"):
        (first := folder / name).mkdir()
        halves[name].to_file(first / "stands.gpkg")
        made = study(first, parcels={"path": "stands.gpkg", "label": LABEL}, **SHORT)
        copy = shutil.copytree(made.run(progress=False).path, folder / f"{name}-model")
        shutil.rmtree(first)
        for ground in other, name:
            halves[ground].to_file(folder / f"{ground}.gpkg")
            parcels = {"path": f"{ground}.gpkg", "label": LABEL}
            result = study(folder, parcels=parcels, from_result=copy).run(progress=False)
            truth = halves[ground].query("kind == 'old'").area.sum() / 1e4
            text = f"{hectares(result.summary)}, truth {truth:.0f}"
            if ground == name:
                same = result.read("probability.tif") == Result(copy).read("probability.tif")
                print(f"The {name}'s model on its own ground: {text}; the same raster: {same}")
            else:
                auc = result.metrics.query("metric == 'roc_auc'")["value"].iloc[0]
                print(f"The {name}'s model in the {other}: {text}; ROC-AUC {auc:.3f}", flush=True)


def main(quick: bool) -> None:
    if not NORWAY.exists():
        print("Skipped: Norway's data is absent")
        return
    stands = gpd.read_file(NORWAY / "stands.gpkg")
    stands["kind"] = np.where(stands["age"] >= OLD_YEARS, "old", "other")
    with tempfile.TemporaryDirectory() as folder:
        from_plots(Path(folder), stands, 1 if quick else DRAWS)
    with tempfile.TemporaryDirectory() as folder:
        travel(Path(folder), stands)


if __name__ == "__main__":
    main("--quick" in sys.argv)
