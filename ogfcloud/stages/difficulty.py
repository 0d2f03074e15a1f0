"""Stage `difficulty`: is the validation as hard as the map?"""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.cube.shapes import load_shapes, put_shapes
from ogfcloud.cube.table import load_table
from ogfcloud.engine.records import Record, load, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.density import local_point_density
from ogfcloud.mapping.nearest import NearestRows
from ogfcloud.stages.aoa import assess_applicability, fit_reference, load_reference
from ogfcloud.stages.fitting import Fit
from ogfcloud.stages.map import map_parcels
from ogfcloud.stages.model import train_final_model
from ogfcloud.stages.run import Run
from ogfcloud.stages.samples import sample_parcels
from ogfcloud.stages.table import build_table
from ogfcloud.stages.validate import validate
from ogfcloud.validation.buffers import nearest_distances, training_mask
from ogfcloud.validation.difficulty import match_buffers
from ogfcloud.validation.jackknife import jackknife_skill

MOST_CASES = 2000
"""Of each group. A share of that many is right to about 2 points."""
DI_BINS = 5


@dataclass(frozen=True)
class Cases:
    """Parcels or points to measure from, and the training data that each is measured to."""

    shapes: str
    rows: str | None
    """The record with a pixel of each, if they have one."""
    splits: list[tuple[np.ndarray, np.ndarray]]
    """Pairs of masks: some cases, and their training parcels."""


def measure_difficulty(run: Run) -> None:
    """Compare the tests with the map, in space and in features."""
    training, model = run.get(build_table), run.get(train_final_model)
    own_grid = run.inputs.aoa_training_grid == run.inputs.grid
    # A coarser grid's reference is of averaged cells, which single pixels cannot be compared with.
    reference = run.get(assess_applicability).reference if own_grid else _reference_of_pixels(run)
    cases = _cases(run)
    tasks = [task(measure_cases, c, training.shapes, model.fit, reference) for c in cases.values()]
    distances = pd.concat(
        [
            part["table"].assign(group=group, buffer_km=km)
            for (group, km), part in zip(cases, run.gather("difficulty", tasks), strict=True)
        ],
        ignore_index=True,
    ).reindex(columns=["group", "buffer_km", "distance_km", "dissimilarity", "point_density"])
    run.findings.tables |= {"distances": distances, "skill_by_dissimilarity": _skill_by_di(run)}
    if (distances["group"] != "test").any():
        run.findings.tables["buffer_match"] = _match(distances)


def measure_cases(store: Store, cases: Cases, trained: str, fit: Fit, reference: str) -> Record:
    """Task: each case's distance to its training parcels, its DI and its local point density."""
    shapes, targets = load_shapes(store, cases.shapes), load_shapes(store, trained)
    table = pd.DataFrame(index=range(len(shapes)), columns=["distance_km"], dtype=float)
    for some, kept in cases.splits:
        table.loc[some, "distance_km"] = nearest_distances(shapes[some], targets[kept]) / 1000
    if cases.rows is None:
        return {"table": table}
    rows, (train, owners) = load(store, cases.rows)["rows"], _training_pixels(store, fit)
    aoa = load_reference(store, reference, "cpu")[0]
    state = aoa.to_arrays()
    used = state["weights"] > 0
    for some, kept in cases.splits:
        known = train[kept[owners]]
        nearest, _ = NearestRows(known[:, used], state["scale"]).query(rows[some][:, used])
        table.loc[some, "dissimilarity"] = nearest / aoa.mean_distance_
        table.loc[some, "point_density"] = local_point_density(aoa, known, rows[some])
    return {"table": table}


def _training_pixels(store: Store, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The rows that a fit learnt from, and the parcel of each."""
    index, stack = load_table(store, fit.table)
    sample, taken = index.sample(fit.weights > 0, fit.pixels, fit.stream)
    return stack.rows(sample), np.repeat(np.flatnonzero(fit.weights), taken)


def _reference_of_pixels(run: Run) -> str:
    model, folds = run.get(train_final_model), run.get(build_table).folds
    rule, transform = run.config.aoa.threshold, run.inputs.grid.geobox.transform[:6]
    fitting = task(fit_reference, model.fit, folds, model.importance, rule, transform, [])
    return run.runner.compute("difficulty", [fitting])[0]


def _cases(run: Run) -> dict[tuple[str, float], Cases]:
    """By group and buffer: test parcels, mapped parcels that trained nothing, and a wider area."""
    training, model, seed = run.get(build_table), run.get(train_final_model), run.config.seed
    samples = sample_parcels(run, "difficulty", run.get(map_parcels))
    first = samples.pixels[samples.pixels["rank"] == 0].sort_values("lot")  # not by row order
    rows = np.vstack([load(run.store, record, "rows")["rows"] for record in samples.records])
    shapes, everything = run.inputs.parcels.frame.geometry.to_numpy(), training.folds > 0

    def draw(among: pd.Series) -> tuple[np.ndarray, str, str]:
        drawn = first[among].sample(min(MOST_CASES, among.sum()), random_state=seed)
        parcels = drawn["parcel"].to_numpy()
        # Buffers are measured from the shapes that training pixels were taken from.
        own = np.where(np.isin(parcels, training.rows), trained[parcels], shapes[parcels])
        return parcels, put_shapes(run.store, own), put(run.store, rows=rows[drawn.index])

    trained, tested = run.inputs.parcels.training_shapes, first["parcel"].isin(training.rows)
    parcels, *stored = draw(tested)
    folds, cases = training.folds[pd.Index(training.rows).get_indexer(parcels)], {}
    for km in [km for one, km in run.get(validate).complete if one == model.candidate]:
        splits = [
            (folds == k, training_mask(training.distances_m[k - 1], training.folds, k, 1000 * km))
            for k in np.unique(folds)
        ]
        cases["test", km] = Cases(stored[0], stored[1], splits)
    if not tested.all():
        parcels, *stored = draw(~tested)
        cases["mapped", np.nan] = Cases(stored[0], stored[1], [(parcels >= 0, everything)])
    if run.config.aoa.area:
        area = gpd.GeoSeries([run.inputs.aoa_grid.area])
        points = shapely.get_parts(area.sample_points(MOST_CASES, rng=seed).to_numpy())
        split = np.ones(len(points), bool), everything
        cases["region", np.nan] = Cases(put_shapes(run.store, points), None, [split])
    return cases


def _match(distances: pd.DataFrame) -> pd.DataFrame:
    is_test, matches = distances["group"] == "test", []
    for group, cases in distances[~is_test].groupby("group"):
        for measure in ("distance_km", "dissimilarity"):
            if cases[measure].notna().all():
                tests = dict(iter(distances[is_test].groupby("buffer_km")[measure]))
                found = match_buffers(tests, cases[measure].to_numpy())
                matches.append(found.assign(group=group, measure=measure))
    return pd.concat(matches).set_index(["group", "measure"]).reset_index()


def _skill_by_di(run: Run) -> pd.DataFrame:
    """Unbuffered skill in bins of equal count, by the DI that each parcel had when held out."""
    training, reference = run.get(build_table), run.get(assess_applicability).reference
    scores = run.get(validate).scores[run.get(train_final_model).candidate, 0]
    held_out = pd.Series(load_reference(run.store, reference, "cpu")[0].train_di_)
    di = held_out.groupby(load(run.store, reference, "parcels")["parcels"]).mean()
    edges = di.quantile(np.arange(1, DI_BINS) / DI_BINS).to_numpy()
    labels, zones = training.labels, training.zones
    return pd.DataFrame(
        {
            "low": own.min(),
            "median": own.median(),
            "high": own.max(),
            "parcels": len(own),
            "prevalence": labels[own.index].mean(),
            **jackknife_skill(labels[own.index], scores[own.index], zones[own.index]),
        }
        for _, own in di.groupby(np.searchsorted(edges, di))
    )
