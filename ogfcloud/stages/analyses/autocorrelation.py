"""Stage `autocorrelation`: variograms and Moran's I of labels, predictors and residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from ogfcloud.cube.shapes import load_shapes
from ogfcloud.cube.table import Table, load_index
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.stages.analyses import lattice
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.model import held_out_pixels
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.stages.validate import validate
from ogfcloud.validation.moran import BANDS_IN_LAGS, morans_i
from ogfcloud.validation.variogram import choose_lag_m, points_inside, variograms

POINTS = 5000
_STAGE = "autocorrelation"


@dataclass(frozen=True)
class Measure:
    """How a group of variables is measured. All groups share their distances."""

    group: str
    layer: str
    variables: list[str]
    lag_m: float
    seed: int

    def sample(self, count: int) -> np.ndarray:
        """Choose among this many points, in the same way for every group."""
        return np.random.default_rng(self.seed).choice(count, min(count, POINTS), replace=False)

    def __call__(self, points: np.ndarray, values: np.ndarray) -> Record:
        """The three tables for some (point, variable) values."""
        frame = pd.DataFrame(values, columns=self.variables)
        found = variograms(points, frame, lag_m=self.lag_m)
        curves = found.semivariance.melt(
            var_name="variable", value_name="semivariance", ignore_index=False
        )
        curves = curves.assign(pairs=found.pairs).reset_index()
        curves["variance"] = curves["variable"].map(frame.astype(float).var())
        distances_m = [lags * self.lag_m for lags in BANDS_IN_LAGS]
        # Permutations take nearly all the time, and nobody tests an embedding's bands one by one.
        permutations = 0 if self.group == "embedding" else 999
        moran = morans_i(
            points, frame, distances_m=distances_m, permutations=permutations, seed=self.seed
        )
        tables = {"variograms": curves, "variogram_fits": found.fits, "morans_i": moran}
        key = pd.DataFrame([{"group": self.group, "layer": self.layer}])
        return {name: key.merge(table, "cross") for name, table in tables.items()}


def measure_autocorrelation(run: Run) -> None:
    """Residuals are those of the unbuffered held-out scores."""
    training, validation = run.get(build_table), run.get(validate)
    shapes = run.inputs.parcels.training_shapes[training.rows]
    lag_m, seed = choose_lag_m(points_inside(shapes)), run.config.seed
    names = [", ".join(candidate) for candidate in validation.folds]
    residuals = np.column_stack(
        [training.labels - validation.scores[c, 0] for c in validation.folds]
    )
    tasks = [
        task(measure_parcels, Measure(group, "", variables, lag_m, seed), training.shapes, values)
        for group, variables, values in [
            ("label", ["label"], training.labels[:, None]),
            ("parcel residual", names, residuals),
        ]
    ]
    tasks.append(
        task(
            measure_pixel_residuals,
            Measure("pixel residual", "", names, lag_m, seed),
            next(iter(training.tables.values())),
            run.inputs.grid.geobox,
            [validation.pixel_records(candidate, 0.0) for candidate in validation.folds],
            training.folds,
            training.labels,
        )
    )
    records = run.gather(_STAGE, tasks + _predictor_tasks(run, lag_m))
    for name in ("variograms", "variogram_fits", "morans_i"):
        run.findings.tables[name] = pd.concat(record[name] for record in records)


def measure_parcels(store: Store, measure: Measure, shapes: str, values: np.ndarray) -> Record:
    """Task: measure (parcel, variable) values at a point inside each parcel."""
    return measure(points_inside(load_shapes(store, shapes)), values)


def measure_pixel_residuals(
    store: Store,
    measure: Measure,
    table: Table,
    geobox: GeoBox,
    records: list[list[str]],
    folds: np.ndarray,
    labels: np.ndarray,
) -> Record:
    """Task: measure each candidate's residuals at a sample of the labelled pixels."""
    index = load_index(store, table.pieces, table.seed)
    chosen, folds = measure.sample(index.counts.sum()), np.repeat(folds, index.counts)
    scores = np.column_stack([held_out_pixels(store, own, folds)[chosen] for own in records])
    residuals = np.repeat(labels, index.counts)[chosen, None] - scores
    return measure(_centres(geobox, *index.cells[:, chosen]), residuals)


def measure_layer(store: Store, measure: Measure, records: list[str], geobox: GeoBox) -> Record:
    """Task: measure a layer at a sample of the lattice's cells."""
    parts = [load(store, record, "cells")["cells"] for record in records]
    everywhere = np.sort(np.concatenate(parts))
    chosen = np.sort(everywhere[measure.sample(len(everywhere))])
    values = np.empty((len(chosen), len(measure.variables)))
    for record, cells in zip(records, parts, strict=True):
        here = np.isin(cells, chosen)
        rows = lattice.layer_values(store, record, measure.layer)
        values[np.searchsorted(chosen, cells[here])] = rows[here]
    return measure(_centres(geobox, *np.divmod(chosen, geobox.width)), values)


def _predictor_tasks(run: Run, lag_m: float) -> list[Task]:
    """Sample the cube and find its components, then give the tasks that measure them."""
    cube, findings, tasks, explained = run.get(build_cube), run.findings, [], []
    names = [name for name in cube.layers if not run.config.holds_coordinates([name])]
    if not names:
        return []
    sample = lattice.sample_cube(run, _STAGE, cube, names)
    cells = sum(map(len, sample.cells))
    for name in names if cells > 1 else []:
        layer = cube.layers[name]
        group = "embedding" if lattice.is_embedding(layer) else "predictor"
        measure = Measure(group, name, layer.bands, lag_m, run.config.seed)
        tasks.append(task(measure_layer, measure, sample.records, sample.geobox))
        if group == "embedding" and cells > len(layer.bands):
            address = lattice.find_components(run, _STAGE, sample, layer)
            found = load(run.store, address)
            axes = [f"{name}:PC{number + 1}" for number in range(lattice.COMPONENTS)]
            measure = Measure("component", name, axes, lag_m, run.config.seed)
            tasks.append(task(measure_layer, measure, [address], sample.geobox))
            picture = lattice.to_geotiff(sample, found[f"{name}-values"])
            findings.files[f"components/{name}.tif"] = picture
            columns = {"layer": name, "variable": axes, "explained": found["explained"]}
            explained.append(pd.DataFrame(columns))
    if explained:
        findings.tables["components"] = pd.concat(explained)
    return tasks


def _centres(geobox: GeoBox, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.column_stack(geobox.transform @ (columns + 0.5, rows + 0.5))
