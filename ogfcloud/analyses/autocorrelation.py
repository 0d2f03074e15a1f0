"""Variograms and Moran's I of labels, predictors and residuals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from ogfcloud.analyses import components
from ogfcloud.analyses.base import Analysis
from ogfcloud.core.fitting import FoldScores, held_out_pixels
from ogfcloud.core.labels import Validation
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.table import PixelTable
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.report.blocks import Block, Picture, Table, Text
from ogfcloud.report.numbers import percent, plain
from ogfcloud.report.pictures import (
    INK,
    View,
    chart,
    colour_key,
    line_style,
    paint_bands,
    read_overview,
    to_png,
)
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.moran import BANDS_IN_LAGS, morans_i
from ogfcloud.validation.variogram import (
    VARIOGRAM_MODELS,
    choose_lag_m,
    fitted_curve,
    points_inside,
    variograms,
)

POINTS = 5000
_DISTANCE = "Distance (km)"
_FILES = [csv_path("variograms"), csv_path("variogram_fits")]
_KEYS = ["group", "variable"]


class Autocorrelation(Analysis):
    """Variograms and Moran's I of labels, predictors and held-out residuals.

    They are measured on all training parcels, or on 5,000 pixels. Variograms have 40 bins of up to
    1 km, and Moran's I has 999 permutations. An embedding, or any layer of 32 bands or more, also
    gives its five leading components.
    """

    slow = True
    title = "Autocorrelation"
    follows = "Skill"

    def run(self, run: Run, cube: Cube, labels: ParcelLabels, validation: Validation) -> Outputs:
        """Residuals are those of the unbuffered held-out scores."""
        training, candidates = labels.training, list(validation.folds)
        lag_m = choose_lag_m(points_inside(labels.shapes.load(run.store)))
        of_labels = Measure("label", "", ["label"], lag_m, run.config.seed)
        of_residuals = replace(of_labels, variables=[", ".join(one) for one in candidates])
        residuals = np.column_stack([training.labels - validation.scores[c, 0] for c in candidates])
        tasks = [
            measure_parcels(of_labels, labels.shapes, training.labels[:, None]),
            measure_parcels(
                replace(of_residuals, group="parcel residual"), labels.shapes, residuals
            ),
            measure_pixel_residuals(
                replace(of_residuals, group="pixel residual"),
                training.any_table,
                cube.grid.geobox,
                [validation.fold_scores(candidate, 0.0) for candidate in candidates],
                training.folds,
                training.labels,
            ),
        ]
        of_predictors, outputs = _predictor_tasks(run, cube, lag_m)
        found = run.gather(tasks + of_predictors)
        tables = {name: pd.concat(vars(one)[name] for one in found) for name in vars(found[0])}
        return outputs + Outputs(tables=tables)

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Variograms, false-colour pictures, then ranges and Moran's I."""
        if "variograms" not in result.tables:
            return
        curves, fits = result.table("variograms"), result.table("variogram_fits")
        yield Text(
            "A semivariogram rises with distance until places no longer resemble each other. That "
            "distance is the range. A buffer shorter than the labels' range leaves some of a "
            "model's skill to nearness. Moran's I is 0 for no resemblance, and nears 1 for a "
            "strong one."
        )
        yield _labels(curves[curves["group"] == "label"], fits[fits["group"] == "label"])
        for title, groups, by, caption in [
            ("Predictors", ["predictor", "embedding"], "layer", "A line for each band, by layer."),
            ("Embeddings' components", ["component"], "variable", "Of the standardised bands."),
            (
                "Residuals",
                ["parcel residual"],
                "variable",
                "Label minus unbuffered held-out score.",
            ),
        ]:
            if len(rows := curves[curves["group"].isin(groups)]):
                yield _relative(title, rows, by, caption)
        yield from _false_colour(result)
        yield from _tables(fits, result.table("morans_i"))


@dataclass(frozen=True)
class Dependence:
    """The three tables of one group of variables."""

    variograms: pd.DataFrame
    variogram_fits: pd.DataFrame
    morans_i: pd.DataFrame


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

    def __call__(self, points: np.ndarray, values: np.ndarray) -> Dependence:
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
        key = pd.DataFrame([{"group": self.group, "layer": self.layer}])
        return Dependence(*(key.merge(table, "cross") for table in (curves, found.fits, moran)))


@task
def measure_parcels(
    store: Store, measure: Measure, shapes: Ref[np.ndarray], values: np.ndarray
) -> Dependence:
    """Measure (parcel, variable) values at a point inside each parcel."""
    return measure(points_inside(shapes.load(store)), values)


@task
def measure_pixel_residuals(
    store: Store,
    measure: Measure,
    table: PixelTable,
    geobox: GeoBox,
    refits: list[list[Ref[FoldScores]]],
    folds: np.ndarray,
    labels: np.ndarray,
) -> Dependence:
    """Measure each candidate's residuals at a sample of the labelled pixels."""
    index = table.index(store)
    chosen, folds = measure.sample(index.counts.sum()), np.repeat(folds, index.counts)
    scores = np.column_stack([held_out_pixels(store, own, folds)[chosen] for own in refits])
    residuals = np.repeat(labels, index.counts)[chosen, None] - scores
    return measure(_centres(geobox, *index.cells[:, chosen]), residuals)


@task
def measure_layer(store: Store, measure: Measure, parts: list[Ref], geobox: GeoBox) -> Dependence:
    """Measure a layer at some of the cells of a thinned cube."""
    positions = store.at_once(lambda part: part.load(store, "positions").positions, parts)
    everywhere = np.sort(np.concatenate(positions))
    chosen = np.sort(everywhere[measure.sample(len(everywhere))])
    values = np.empty((len(chosen), len(measure.variables)))
    for part, cells in zip(parts, positions, strict=True):
        here = np.isin(cells, chosen)
        rows = components.layer_values(store, part, measure.layer)
        values[np.searchsorted(chosen, cells[here])] = rows[here]
    return measure(_centres(geobox, *np.divmod(chosen, geobox.width)), values)


def _predictor_tasks(run: Run, cube: Cube, lag_m: float) -> tuple[list[Task[Dependence]], Outputs]:
    """Thin the cube and find its components, then give the tasks that measure them."""
    names = [name for name in cube.layers if not run.config.holds_coordinates([name])]
    if not names:
        return [], Outputs()
    thinned, tasks, files, explained = components.thin_cube(run, cube, names), [], {}, []
    cells = sum(map(len, thinned.positions))
    for name in names if cells > 1 else []:
        layer = cube.layers[name]
        group = "embedding" if components.is_embedding(layer) else "predictor"
        measure = Measure(group, name, layer.bands, lag_m, run.config.seed)
        tasks.append(measure_layer(measure, thinned.parts, thinned.geobox))
        if group == "embedding" and cells > len(layer.bands):
            ref = components.find_components(run, thinned, layer)
            found = ref.load(run.store)
            axes = [f"{name}:PC{number + 1}" for number in range(components.COMPONENTS)]
            measure = replace(measure, group="component", variables=axes)
            tasks.append(measure_layer(measure, [ref], thinned.geobox))
            files[f"components/{name}.tif"] = components.to_geotiff(thinned, found.values[name])
            columns = {"layer": name, "variable": axes, "explained": found.explained}
            explained.append(pd.DataFrame(columns))
    tables = {"components": pd.concat(explained)} if explained else {}
    return tasks, Outputs(tables=tables, files=files)


def _centres(geobox: GeoBox, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.column_stack(geobox.transform @ (columns + 0.5, rows + 0.5))


def _labels(curve: pd.DataFrame, fits: pd.DataFrame) -> Picture:
    axes, lags_m = chart(_DISTANCE, "Semivariance"), curve["lag_m"]
    axes.plot(lags_m / 1000, curve["semivariance"], ".", color=INK, label="Measured")
    distances_m = np.linspace(0, lags_m.max(), 200)
    for number, (_, fit) in enumerate(fits.dropna(subset="range_m").iterrows()):
        label = f"{fit['model'].capitalize()}: {_range(fit['range_m'], fit['status'])}"
        values = fitted_curve(fit, distances_m)
        axes.plot(distances_m / 1000, values, label=label, **line_style(number))
    axes.set_ylim(bottom=0)
    return Picture("Labels", to_png(axes), _FILES, "With three fitted models and their ranges.")


def _relative(title: str, curves: pd.DataFrame, by: str, caption: str) -> Picture:
    axes, key = chart(_DISTANCE, "Semivariance / variance"), colour_key(curves[by])
    for _, rows in curves.groupby("variable"):
        faint = rows["group"].iloc[0] == "embedding"
        axes.plot(
            rows["lag_m"] / 1000,
            rows["semivariance"] / rows["variance"],
            color=key[rows[by].iloc[0]],
            alpha=0.3 if faint else 1,
            linewidth=0.6 if faint else 1.3,
            zorder=1 if faint else 2,
        )
    axes.set_ylim(bottom=0)
    return Picture(title, to_png(axes), _FILES, caption, key)


def _false_colour(result: Result) -> Iterator[Picture]:
    if "components" not in result.tables:
        return
    for layer, rows in result.table("components").groupby("layer", sort=False):
        file = f"components/{layer}.tif"
        if (result.path / file).exists():
            view = View.of(result.path / file)
            bands = np.array([read_overview(result.path / file, view, band) for band in (1, 2, 3)])
            caption = (
                "The first three principal components as red, green and blue. They hold "
                f"{percent(rows['explained'].iloc[:3].sum())} of the variance. Like colours are "
                "like ground; the colours themselves mean nothing."
            )
            title, files = f"False colour: {layer}", [file, csv_path("components")]
            yield Picture(title, paint_bands(bands), files, caption, scale_bar=view.scale_bar)


def _tables(fits: pd.DataFrame, moran: pd.DataFrame) -> Iterator[Table]:
    files = [csv_path("variogram_fits"), csv_path("morans_i")]
    fits = fits.assign(text=list(map(_range, fits["range_m"], fits["status"])))
    order = pd.MultiIndex.from_frame(fits.loc[fits["group"] != "embedding", _KEYS]).unique()
    ranges = fits.pivot(index=_KEYS, columns="model", values="text")[list(VARIOGRAM_MODELS)]
    index = moran.pivot(index=_KEYS, columns="distance_m", values="morans_i").map(plain)
    cells = ranges.join(index.rename(columns=_within)).loc[order].reset_index()
    cells = cells.rename(columns=lambda name: name[0].upper() + name[1:])
    caption = (
        "A range is unresolved if it is under one distance bin (too short) or reaches 90% of the "
        "longest distance (too long). Predictors are sampled over the whole area, forest or not. "
        "Moran's I compares each point with all others within the distance."
    )
    yield Table("Range by model, and Moran's I", cells, files, caption)
    layers = []
    for layer, rows in fits[fits["group"] == "embedding"].groupby("layer", sort=False):
        km = rows[rows["status"] == "resolved"].groupby("variable")["range_m"].median() / 1000
        own = moran[(moran["group"] == "embedding") & (moran["layer"] == layer)]
        layers.append(
            {
                "Layer": layer,
                "Bands resolved": f"{len(km)} of {rows['variable'].nunique()}",
                "Range (km)": _quartiles(km),
                **{_within(m): _quartiles(i) for m, i in own.groupby("distance_m")["morans_i"]},
            }
        )
    if layers:
        caption = "The median over the bands, and their interquartile range."
        yield Table("Embeddings, band by band", pd.DataFrame(layers), files, caption)


def _range(range_m: float, status: str) -> str:
    return f"{range_m / 1000:.3g} km" if status == "resolved" else status


def _within(distance_m: float) -> str:
    return f"I, {distance_m / 1000:g} km"


def _quartiles(values: pd.Series) -> str:
    low, middle, high = map(plain, values.quantile([0.25, 0.5, 0.75]))
    return f"{middle} ({low} to {high})" if values.notna().any() else middle
