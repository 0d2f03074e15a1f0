"""Does the range of hectares hold the truth, however a forest was labelled?

Run ``python -m benchmarks.hectares [--quick] [--data FOLDER] [PART ...]``. The folder holds the
real data sets that the tests read. The estimate needs no map, only the bands, their context and the
folds, so each run calls the estimator alone. The part `whole` checks that against whole studies,
and `rivals` needs ``pip install quapy ppi-python``.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xgboost
import yaml
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from benchmarks import DATA
from benchmarks.context import norway
from ogfcloud import Study
from ogfcloud.core.run import open_run
from ogfcloud.demo import Landscape, write_demo, write_landscape
from ogfcloud.demo.folder import true_old_growth_ha
from ogfcloud.features.context import learn_context
from ogfcloud.mapping.calibration import Platt
from ogfcloud.mapping.hectares import estimate_hectares
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.pipeline import compute, read_inputs, schedule
from ogfcloud.validation.folds import assign_folds

PIXELS_PER_PARCEL, GROUND_PIXELS, PLOTS, FOLDS = 32, 20_000, 800, 6
SMALL_SEARCH = {
    "validation": {"trials": 1, "buffers_km": 0, "max_trees": 80, "pixels_per_parcel": 8},
    "map": {"area_replicates": 0},
}
"""The estimate does not depend on these."""


@dataclass(frozen=True)
class Forest:
    """Stands, or pixels that stand for some ground, of which all ages are known."""

    features: np.ndarray
    age: np.ndarray
    area_ha: np.ndarray
    shapes: np.ndarray
    centres: np.ndarray
    limit: int = 120

    @property
    def old(self) -> np.ndarray:
        return self.age >= self.limit

    @property
    def true_ha(self) -> float:
        return self.area_ha @ self.old

    def take(self, rows: np.ndarray) -> Self:
        arrays = {key: one[rows] for key, one in vars(self).items() if key != "limit"}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Draw:
    """The choices that someone who labels a forest can make."""

    forest: Forest
    rng: np.random.Generator

    def some(self, count: int, among: Any = True, *, weights: Any = 1) -> np.ndarray:
        """So many at random, or all if there are fewer."""
        among = np.broadcast_to(among, self.forest.age.shape)
        lots = np.where(among, self.rng.exponential(size=len(among)) / weights, np.inf)
        return among & (lots <= np.sort(lots)[count - 1])

    def up_to(self, age: int) -> np.ndarray:
        return (self.forest.age >= 1) & (self.forest.age <= age)

    def beyond_middle(self, east: int, north: int) -> np.ndarray:
        along = self.forest.centres @ [east, north]
        return along > (along.min() + along.max()) / 2


Labelling = Callable[[Draw, np.ndarray], np.ndarray]
USUAL: dict[str, Labelling] = {
    "2,000 at random": lambda d, old: d.some(2000),
    "150 old, 150 others": lambda d, old: d.some(150, old) | d.some(150, ~old),
    "150 old, 600 young": lambda d, old: d.some(150, old) | d.some(600, d.up_to(80)),
    "All old and young": lambda d, old: old | d.up_to(80),
    "Northern half": lambda d, old: d.beyond_middle(0, 1),
}
OTHERS: dict[str, Labelling] = {
    "500 at random": lambda d, old: d.some(500),
    "1,000, by their area": lambda d, old: d.some(1000, weights=d.forest.area_ha),
    "60 old, 900 others": lambda d, old: d.some(60, old) | d.some(900, ~old),
    "60 old, 300 up to 50 years": lambda d, old: d.some(60, old) | d.some(300, d.up_to(50)),
    "Southern half": lambda d, old: d.beyond_middle(0, -1),
    "Eastern half": lambda d, old: d.beyond_middle(1, 0),
    "Western half": lambda d, old: d.beyond_middle(-1, 0),
    "Only the oldest, 600 young": lambda d, old: (
        d.some(150, d.forest.age >= np.median(d.forest.age[old])) | d.some(600, d.up_to(80))
    ),
}
Case = tuple[Forest, np.ndarray, int]
"""A forest, what is labelled in it, and a seed."""


def describe(study: Study, layers: list[str], stands: gpd.GeoDataFrame) -> tuple[Forest, Forest]:
    """A study's stands and its pixels, with the columns that the estimator is given for each."""
    cube, rng = study.cube(progress=False), np.random.default_rng(0)
    geobox, planes = cube.odc.geobox, [cube[name].to_numpy().astype("f4") for name in layers]
    owners = centre_pixels(stands.geometry.to_numpy(), geobox)
    mapped = (owners >= 0) & ~np.isnan(np.concatenate(planes)).any(axis=0)
    for bands in list(planes):
        context = learn_context("measures", list(map(str, range(len(bands)))), bands[:, mapped].T)
        reduced = context.planes(bands.reshape(len(bands), -1))
        planes.append(context.around(reduced.reshape(-1, *mapped.shape)))
    rows, owners = np.vstack([one[:, mapped] for one in planes]).T, owners[mapped]
    counts, cell_ha = np.bincount(owners), study.config.grid.resolution_m**2 / 10_000
    drawn = rng.random(len(owners)) <= PIXELS_PER_PARCEL / counts[owners]
    by_stand = pd.DataFrame(rows[drawn]).groupby(owners[drawn])
    features = np.hstack([by_stand.mean(), by_stand.std(ddof=0)], dtype="f4")
    age, shapes, kept = stands["age"].to_numpy(), stands.geometry.to_numpy(), counts.nonzero()[0]
    centres = shapely.get_coordinates(shapely.centroid(shapes[kept]))
    places = np.column_stack(geobox.transform @ (np.argwhere(mapped).T[::-1] + 0.5))
    return (
        Forest(features, age[kept], counts[kept] * cell_ha, shapes[kept], centres),
        Forest(rows, age[owners], np.full(len(rows), cell_ha), shapely.points(places), places),
    )


def labelled(stands: Forest, labelling: Labelling, draws: int) -> Iterator[Case]:
    """Each draw of a labelling, or only the first if it leaves nothing to chance."""
    first = labelling(Draw(stands, np.random.default_rng(0)), stands.old)
    yield stands, first, 0
    for seed in range(1, draws):
        if (
            (known := labelling(Draw(stands, np.random.default_rng(seed)), stands.old)) == first
        ).all():
            return
        yield stands, known, seed


def plots(pixels: Forest, draws: int) -> Iterator[Case]:
    """Plots of one pixel at random places, and a sample of the pixels that stands for the rest."""
    for seed in range(draws):
        chosen = np.random.default_rng(seed).choice(len(pixels.age), PLOTS + GROUND_PIXELS, False)
        sample, known = pixels.take(chosen), np.arange(len(chosen)) < PLOTS
        scale = np.where(known, 1, (len(pixels.age) - PLOTS) / GROUND_PIXELS)
        yield replace(sample, area_ha=sample.area_ha * scale), known, seed


def folds_of(forest: Forest, known: np.ndarray, seed: int) -> np.ndarray:
    folds = np.zeros(len(known), int)
    folds[known] = assign_folds(forest.shapes[known], 1 * forest.old[known], FOLDS, seed=seed).ids
    return folds


def ours(forest: Forest, known: np.ndarray, seed: int) -> dict[str, Any]:
    found = estimate_hectares(
        forest.features,
        np.where(known, forest.old, np.nan),
        area_ha=forest.area_ha,
        centres=forest.centres,
        folds=folds_of(forest, known, seed),
        seed=seed,
    )
    return dict(zip(["low", "best", "high"], found.total_ha, strict=True), kind=found.labelling)


def show(title: str, true_ha: float, runs: list[dict[str, Any]]) -> None:
    """Print medians as multiples of the truth, and how often the range held it."""
    found = pd.DataFrame(runs)
    ratios = (found[["low", "best", "high"]] / true_ha).round(6)
    held, (low, best, high) = (ratios["low"] <= 1) & (ratios["high"] >= 1), ratios.median()
    print(
        f"  {title:<27} {best:.2f} ({low:.2f} to {high:.2f}), held in {held.sum()} of {len(held)}; "
        f"{found['kind'].value_counts().to_dict()}",
        flush=True,
    )


def cases(
    stands: Forest, pixels: Forest | None, labellings: dict[str, Labelling], draws: int
) -> Iterator[tuple[str, Iterator[Case]]]:
    for title, labelling in labellings.items():
        yield title, labelled(stands, labelling, draws)
    if pixels:
        yield f"{PLOTS} plots", plots(replace(pixels, limit=stands.limit), draws)


def measure(name: str, stands: Forest, *how: Any) -> None:
    print(f"{name}, from {stands.limit} years: {stands.true_ha:,.0f} ha")
    for title, some in cases(stands, *how):
        show(title, stands.true_ha, [ours(*case) for case in some])


def theirs(forest: Forest, known: np.ndarray, seed: int) -> dict[str, float]:
    """The hectares by QuaPy and ppi_py, from calibrated held-out scores of plain XGBoost."""
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
    from quapy.method.aggregative import EMQ, PACC, HDy

    x, old, rng = forest.features[known], 1 * forest.old[known], np.random.default_rng(seed)
    model = xgboost.XGBClassifier(n_estimators=50, max_depth=3, max_bin=32, n_jobs=1)
    split = PredefinedSplit(folds_of(forest, known, seed)[known])
    scores = cross_val_predict(model, x, old, cv=split, method="predict_proba")[:, 1]
    platt, area_ha = Platt.fit(scores, old), forest.area_ha[~known]
    held_out, rest = (
        platt(scores),
        platt(model.fit(x, old).predict_proba(forest.features)[~known, 1]),
    )
    weights = {"w": forest.area_ha[known], "w_unlabeled": area_ha}
    shares = {"PPI": ppi_mean_pointestimate(old, held_out, rest, **weights)}
    shares["low"], shares["high"] = ppi_mean_ci(old, held_out, rest, alpha=0.05, **weights)
    by_area = rng.choice(rest, 20_000, p=area_ha / area_ha.sum())  # QuaPy takes no weights
    for kind in (PACC, EMQ, HDy):
        options = {"exact_train_prev": False} if kind is EMQ else {}  # take it from the scores
        quantifier = kind(model, fit_classifier=False, val_split=(x, old), **options)
        quantifier.aggregation_fit(np.column_stack([1 - held_out, held_out]), old)
        shares[kind.__name__] = quantifier.aggregate(np.column_stack([1 - by_area, by_area]))[1]
    counted = forest.area_ha[known] @ old
    return {key: counted + np.clip(one, 0, 1).item() * area_ha.sum() for key, one in shares.items()}


def rivals(stands: Forest, pixels: Forest, draws: int) -> None:
    print("QuaPy and ppi_py on Norway, as multiples of the truth")
    for title, some in cases(stands, pixels, USUAL, draws):
        found = pd.DataFrame(theirs(*case) for case in some) / stands.true_ha
        held = (found.pop("low") <= 1) & (found.pop("high") >= 1)
        medians = found.median().round(2).to_dict()
        print(f"  {title:<27} {medians}; PPI held in {held.sum()} of {len(held)}", flush=True)


def whole_study(settings: dict[str, Any], stands: Forest, known: np.ndarray) -> Study:
    """A study of Norway with these labels."""
    path, kinds = Path(settings["output"]).with_name("labels.gpkg"), ["other", "old"]
    columns = {"kind": np.where(known, np.take(kinds, stands.old), None)}
    gpd.GeoDataFrame(columns, geometry=stands.shapes, crs=settings["grid"]["crs"]).to_file(path)
    label = {"column": "kind", "positive": "old", "negative": "other"}
    return Study.from_dict(settings | SMALL_SEARCH | {"parcels": {"path": path, "label": label}})


def estimate_of(summary: dict[str, Any]) -> dict[str, Any]:
    low, best, high = (summary[f"old_growth_ha{end}"] for end in ("_low", "", "_high"))
    return {"low": low, "best": best, "high": high, "kind": summary["labelling"]}


def whole(settings: dict[str, Any], stands: Forest) -> None:
    print("Whole studies of Norway, each above the estimator alone")
    for title, some in cases(stands, None, USUAL, 1):
        case = next(some)
        summary = whole_study(settings, *case[:2]).run(progress=False).summary
        show(title, stands.true_ha, [estimate_of(summary)])
        show("", stands.true_ha, [ours(*case)])


def seeds(folder: Path) -> None:
    """Run the demo's mapped feature set with eight seeds, as far as the hectares."""
    path, found = write_demo(folder / "demo"), []
    settings = yaml.safe_load(path.read_text()) | SMALL_SEARCH
    settings["feature_sets"] = {"embeddings": settings["feature_sets"]["embeddings"]}
    for seed in range(42, 50):
        inputs = read_inputs(Study.from_dict(settings | {"seed": seed}, path.parent).config)
        with open_run(inputs, "local", workers=1, progress=False) as run:
            summary = compute(run, schedule(inputs, until="hectares"))[1].summary
        found.append(estimate_of(summary))
        show(f"The demo, seed {seed}", true_old_growth_ha(path), found[-1:])
    best = pd.DataFrame(found)["best"]
    print(f"  {best.mean():,.0f} ha, and all within {(best / best.mean() - 1).abs().max():.1%}")


def read_norway(data: Path, folder: Path) -> tuple[dict[str, Any], Forest, Forest]:
    settings, stands = (
        norway(data) | {"output": folder / "out"},
        gpd.read_file(data / "stands.gpkg"),
    )
    return settings, *describe(Study.from_dict(settings), list(settings["layers"]), stands)


def simulate(seed: int, folder: Path) -> tuple[Forest, Forest]:
    """The demo's kind of landscape. Its old-growth is 150 years or more, and other forest 130."""
    landscape = Landscape(seed=seed, n_parcels=6000)
    study = Study.from_file(write_landscape(landscape, folder / str(seed)))
    stands, pixels = describe(study, ["terrain", "embeddings"], landscape.parcels)
    return replace(stands, limit=150), pixels


def main(parts: list[str], data: Path, folder: Path, draws: int) -> None:
    if "simulated" in parts:
        for seed in (1, 2):
            measure(f"Simulated landscape {seed}", *simulate(seed, folder), USUAL, draws // 2)
    if "seeds" in parts:
        seeds(folder)
    if not data.is_dir():
        print(f"Norway: skipped, because there is no {data}")
        return
    settings, stands, pixels = read_norway(data, folder)
    for limit in (120, 100) * ("norway" in parts):
        measure("Norway", replace(stands, limit=limit), pixels, USUAL, draws)
    if "others" in parts:
        for limit, labellings in [(120, OTHERS), (110, USUAL), (135, USUAL)]:
            measure("Norway", replace(stands, limit=limit), None, labellings, draws // 2)
    if "whole" in parts:
        whole(settings, stands)
    if "rivals" in parts:
        rivals(stands, pixels, draws)


if __name__ == "__main__":
    usual = ["simulated", "seeds", "norway", "others", "whole"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=usual, help=", ".join([*usual, "rivals"]))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--quick", action="store_true", help="4 draws in place of 20")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(
            options.parts,
            options.data.resolve() / "norway",
            Path(scratch),
            4 if options.quick else 20,
        )
