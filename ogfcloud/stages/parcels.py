"""Stage `table` for parcels or plots: gather the labelled ones' pixels, and cut them into folds."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.core.fitting import Candidate, Training
from ogfcloud.core.labels import Extract, Labels, OuterFold, Validation, extract
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tuning import Search, Split, Tuning, tune
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError, some
from ogfcloud.parcels.load import Parcels
from ogfcloud.validation.bootstrap import assign_blocks
from ogfcloud.validation.buffers import fold_distances, widest_buffer_m
from ogfcloud.validation.folds import assign_folds
from ogfcloud.validation.jackknife import assign_zones, skill_intervals
from ogfcloud.validation.metrics import average_precision


@dataclass(frozen=True)
class ParcelLabels(Labels):
    """The labelled parcels or plots that have pixels. `samples` is indexed as `inputs.labels`."""

    calibrated = True
    headline_metric = "pr_auc"

    training: Training
    blocks: np.ndarray
    """From 1: what the bootstrap of the hectares redraws."""
    zones: np.ndarray
    """From 1: what the intervals of skill leave out in turn."""

    def trainings(self, feature_set: str) -> list[Training]:
        return [self.training]

    def tune(self, run: Run, split: Split) -> Tuning:
        return tune(run, split)

    def expect_tuning(self, run: Run, split: Split) -> None:
        Search(run, split).expect()

    def choose(
        self,
        run: Run,
        folds: dict[Candidate, list[OuterFold]],
        scores: dict[tuple[Candidate, float], np.ndarray],
    ) -> tuple[Candidate, Outputs]:
        """Choose by inner folds: a held-out score would flatter a map that it had picked."""
        sets, model = run.config.mappable_sets, run.config.map.model
        inner = {
            candidate: np.nansum([outer.tuning.pr_auc for outer in outers])
            for candidate, outers in folds.items()
            if candidate.feature_set in sets and model in (None, candidate.model)
        }
        if len(inner) == 1 or any(inner.values()):
            return max(inner, key=inner.__getitem__), Outputs()
        note = (
            "With no inner folds to choose by, the mapped feature set and model are those with the "
            "best held-out PR-AUC, which flatters that figure a little."
        )
        best = max(inner, key=lambda one: average_precision(self.training.labels, scores[one, 0]))
        return best, Outputs(notes=[note])

    def measure(self, run: Run, validation: Validation) -> Outputs:
        training, rows = self.training, []
        gaps = {km: self._untrained(validation, km) for km in validation.buffers_km}
        for (candidate, km), scores in validation.scores.items():
            # Each parcel is classed by its fold's inner threshold, which its label had no part in.
            cuts = np.array([outer.tuning.threshold for outer in validation.folds[candidate]])
            predicted = scores >= cuts[training.folds - 1]
            found = skill_intervals(training.labels, scores, self.zones, predicted=predicted)
            for metric, skill in found.items():
                figures = skill._asdict()
                rows.append({**candidate.key(km), "metric": metric, **figures, "note": gaps[km]})
        outers = [outer for folds in validation.folds.values() for outer in folds]
        trials = pd.concat(outer.tuning.history.assign(**outer.split.key) for outer in outers)
        metrics, notes = pd.DataFrame(rows), [gap for gap in gaps.values() if gap]
        if any(np.isnan(outer.tuning.pr_auc) for outer in outers):
            notes.append(
                "Some folds left too few inner folds with both classes to tune on. They use the "
                "first candidate's hyper-parameters and a threshold of 0.5."
            )
        if not validation.skill(metrics, "pr_auc")["low"].iloc[0] > training.labels.mean():
            notes.append(
                "The mapped model is not shown to beat chance on labels that it never saw. Do not "
                "rely on this map or its hectares."
            )
        return Outputs(notes=notes, tables={"metrics": metrics, "trials": trials})

    def _untrained(self, validation: Validation, km: float) -> str:
        """Why a buffer has no pooled figure, or nothing if it has one."""
        training, outers = self.training, validation.folds[validation.chosen]
        names = [str(outer.split.key["fold"]) for outer in outers if km not in outer.scores]
        if not names:
            return ""
        widest_m = widest_buffer_m(training.distances_m, training.folds, training.labels)
        return (
            f"No skill is given for a {km:g} km buffer: it leaves no training parcels of one class "
            f"or both when holding out fold {' or '.join(names)}. {buffer_advice(widest_m)}"
        )


def label_parcels(run: Run, inputs: ParcelInputs, cube: Cube) -> tuple[ParcelLabels, Outputs]:
    """Extract the pixel table, and partition the parcels that are in it."""
    parcels, labelled = inputs.labels, inputs.labelled
    pixels = extract(run, cube, parcels.training_shapes[labelled])
    rows = labelled[pixels.counts > 0]
    inputs.check_classes(rows, "wholly encloses a pixel that every layer has data for")
    labels, notes = cut_into_folds(
        run, parcels.frame.iloc[rows], parcels.training_shapes[rows], pixels
    )
    described = _describe(parcels, labels, labelled[pixels.counts == 0])
    return labels, described + Outputs(notes=notes)


def cut_into_folds(
    run: Run, frame: gpd.GeoDataFrame, outlines: np.ndarray, pixels: Extract
) -> tuple[ParcelLabels, list[str]]:
    """The labels of some parcels, which all have pixels, and notes on their folds."""
    shapes, classes = put(run.store, outlines), frame["label"].to_numpy(np.int8)
    own, names = pd.factorize(frame["fold"], sort=True) if "fold" in frame else (None, None)
    folds = run.config.validation.folds if own is None else own + 1
    (parts,) = run.gather([partition_parcels(shapes, classes, folds, run.config.seed)])
    training = Training(
        rows=np.arange(len(frame)),
        labels=classes,
        pixels=pixels.counts[pixels.counts > 0],
        folds=parts.folds,
        fold_names=dict(enumerate(range(1, parts.folds.max() + 1) if names is None else names, 1)),
        distances_m=parts.distances_m,
        tables=pixels.tables,
        around=pixels.around,
    )
    _check_folds(training, "labels" if run.config.labels else "parcels")
    samples = pd.DataFrame(frame[[frame.columns[0], "label"]]).astype({"label": "int64"})
    samples["fold"] = pd.Series(parts.folds, frame.index).map(training.fold_names).convert_dtypes()
    return ParcelLabels(samples, shapes, training, parts.blocks, parts.zones), parts.notes


@dataclass(frozen=True)
class Partition:
    """The parts into which the labelled parcels are cut, as `ParcelLabels` describes them."""

    folds: np.ndarray
    blocks: np.ndarray
    zones: np.ndarray
    distances_m: np.ndarray
    notes: list[str]


@task
def partition_parcels(
    store: Store, stored: Ref[np.ndarray], labels: np.ndarray, folds: int | np.ndarray, seed: int
) -> Partition:
    """Make that many folds, unless they are given, and the blocks and zones."""
    shapes, notes = stored.load(store), []
    if isinstance(folds, int):
        made = assign_folds(shapes, labels, folds, seed=seed)
        folds, notes = made.ids, made.notes
    blocks, zones = assign_blocks(shapes, seed=seed), assign_zones(shapes, labels, seed=seed)
    return Partition(folds, blocks, zones, fold_distances(shapes, folds), notes)


def buffer_advice(widest_m: float) -> str:
    """What to do about a buffer that is too wide for the labels."""
    return (
        f"The labels allow at most {widest_m // 100 / 10:g} km. Put `auto`, or a buffer well below "
        "that, in validation.buffers_km."
    )


def _check_folds(training: Training, block: str) -> None:
    for fold, name in training.fold_names.items():
        if not training.can_train(training.folds != fold):
            raise InputError(
                f"{block}.fold: without fold {name}, the labels that have pixels lack a class, so "
                "no model can be trained. Spread each class over two folds or more."
            )


def describe_labels(parcels: Parcels, columns: dict[str, pd.Series]) -> Outputs:
    """How the labels were read. More columns go to the parcels, or else to a file of the plots."""
    frame = parcels.frame.assign(**columns, area_ha=parcels.frame.area / 10_000)
    outputs = Outputs(
        summary={"parcels_labelled": frame["label"].count()},
        notes=parcels.notes,
        tables={"label_audit": parcels.audit, "label_values": parcels.label_values},
    )
    if parcels.noun == "plot":
        return outputs + Outputs({"plots": len(frame)}, vectors={"labels": frame})
    return outputs + Outputs(parcels=dict(frame.drop(columns="geometry").items()))


def _describe(parcels: Parcels, labels: ParcelLabels, without_pixels: np.ndarray) -> Outputs:
    rows, samples = labels.samples.index, labels.samples
    columns = {
        "fold": samples["fold"],
        "block": pd.Series(labels.blocks, rows).convert_dtypes(),
        "zone": pd.Series(labels.zones, rows).convert_dtypes(),
    }
    used = samples.assign(area_ha=parcels.frame.area / 10_000, pixels=labels.training.pixels)
    folds = (
        used.astype({"label": "Int64"})
        .groupby("fold", as_index=False)
        .agg(
            parcels=("label", "size"),
            positives=("label", "sum"),
            area_ha=("area_ha", "sum"),
            pixels=("pixels", "sum"),
        )
    )
    lack = "lie on" if parcels.noun == "plot" else "wholly enclose"
    left_out = (
        f"Labelled {parcels.noun}s that {lack} no pixel with data in the area were left "
        f"out of training and validation: {len(without_pixels):,} "
        f"({parcels.ids.name} {some(parcels.ids.iloc[without_pixels])})."
    )
    return describe_labels(parcels, columns) + Outputs(
        summary={
            "parcels_without_pixels": len(without_pixels),
            "prevalence": labels.training.labels.mean(),
        },
        notes=[left_out] if len(without_pixels) else [],
        tables={"folds": folds},
    )
