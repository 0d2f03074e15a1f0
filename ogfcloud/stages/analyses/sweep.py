"""Stage `sweep`: skill as the buffer widens, beside a random control and a coordinate control."""

from dataclasses import replace

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from ogfcloud.config.study import Config
from ogfcloud.cube.layer import Layer
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.sources.coordinates import Coordinates
from ogfcloud.stages.analyses.refits import pooled_scores, refit, stack
from ogfcloud.stages.fitting import Candidate
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training, build_table
from ogfcloud.stages.validate import Outer, outer_fold, validate
from ogfcloud.validation.sweep import compare_arms, sweep_arms

CONTROL = "coordinates only"
_ARMS = ("buffered", "control")


def sweep_buffers(run: Run) -> None:
    """Refit the study's first model on each feature set, with its tuned hyper-parameters."""
    config, training = run.config, run.get(build_table)
    tuned = {c: f for c, f in run.get(validate).folds.items() if c.model == config.models[0]}
    if lacks_coordinates(config):
        control = Candidate(CONTROL, config.models[0])
        tuned[control] = _tune_on_coordinates(run, training, control)
    arms = {
        km: sweep_arms(training.distances_m, training.folds, km * 1000, seed=config.seed)
        for km in sorted({0.0, *config.analyses.sweep_km})
    }
    refits = {
        (candidate, km, arm): {
            fold: refit(training, outer, fold, outer.fit.on(training, masks[fold - 1]))
            for fold, outer in folds.items()
        }
        for km, pair in arms.items()
        for arm, masks in zip(_ARMS, pair, strict=True)
        if all(map(training.can_train, [*pair[0], *masks]))
        for candidate, folds in tuned.items()
    }
    scores = pooled_scores(run, "sweep", training, refits)
    missing = np.full(len(training.labels), np.nan)

    def measure(candidate: Candidate, km: float) -> pd.DataFrame:
        both = [scores.get((candidate, km, arm), missing) for arm in _ARMS]
        return pd.DataFrame([compare_arms(training.labels, *both, zones=training.zones)])

    table = stack({(one, km): measure(one, km) for one in tuned for km in arms})
    notes = {km: _why_missing(training, *pair) for km, pair in arms.items()}
    run.findings.tables |= {
        "sweep": table.assign(note=table["buffer_km"].map(notes)),
        "sweep_training": _training_left(training, arms),
    }


def lacks_coordinates(config: Config) -> bool:
    """Whether the sweep must make its own coordinate control, as no feature set is one."""
    return CONTROL not in config.sets and not any(
        all(config.holds_coordinates([layer]) for layer in used) for used in config.sets.values()
    )


def locate_pixels(store: Store, piece: str, geobox: GeoBox) -> Record:
    """Task: a piece of the pixel table with its pixels' coordinates as the only layer."""
    record = load(store, piece, "owners", "cells")
    rows, columns = record["cells"] + 0.5
    return record | {"xy-values": np.array(geobox.transform @ (columns, rows), np.float32)}


def _tune_on_coordinates(run: Run, training: Training, control: Candidate) -> dict[int, Outer]:
    """A table of its own, since a new layer in the cube would change the key of every other fit."""
    table, grid = next(iter(training.tables.values())), run.inputs.grid
    tasks = [task(locate_pixels, piece, grid.geobox) for piece in table.pieces]
    layer = Layer("xy", "", Coordinates().layout([], grid, None))
    table = replace(table, pieces=tuple(run.runner.compute("sweep", tasks)), layers=(layer,))
    located = replace(training, tables={control.feature_set: table})
    jobs = [outer_fold(run, "sweep", located, control, k, [0.0]) for k in training.fold_names]
    return dict(zip(training.fold_names, run.runner.drive("sweep", jobs), strict=True))


def _why_missing(training: Training, buffered: np.ndarray, control: np.ndarray) -> str:
    for name, masks in [("The buffer", buffered), ("The random control", control)]:
        folds = [
            str(f) for k, f in training.fold_names.items() if not training.can_train(masks[k - 1])
        ]
        if folds:
            return f"{name} leaves a class with no training parcels for fold {', '.join(folds)}."
    return ""


def _training_left(
    training: Training, arms: dict[float, tuple[np.ndarray, np.ndarray]]
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "buffer_km": km,
            "fold": name,
            "parcels": buffered[fold - 1].sum(),
            "share_left": buffered[fold - 1].sum() / (training.folds != fold).sum(),
            "positives": training.labels[buffered[fold - 1]].sum(),
            "control_parcels": control[fold - 1].sum(),
            "control_positives": training.labels[control[fold - 1]].sum(),
        }
        for km, (buffered, control) in arms.items()
        for fold, name in training.fold_names.items()
    )
