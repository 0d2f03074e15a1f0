"""Stage `validate`: nested cross-validation of each feature set and model, at each buffer."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from itertools import product

import numpy as np
import pandas as pd

from ogfcloud.cube.shapes import load_shapes
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Job, task
from ogfcloud.sources.fine import FineSource
from ogfcloud.stages.fitting import Candidate, Fit, plan_fit, score_fold, strategy_of
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training, build_table
from ogfcloud.stages.tuning import Tuning, tune
from ogfcloud.validation.buffers import choose_buffer_km, training_mask, widest_buffer_m
from ogfcloud.validation.jackknife import skill_intervals


@dataclass(frozen=True)
class Outer:
    """One candidate with one fold held out."""

    tuning: Tuning
    fit: Fit
    """The refit with the tuned hyper-parameters and no buffer."""
    records: dict[float, str]
    """By buffer: the record of `score_fold`. A buffer that leaves nothing to train on has none."""


@dataclass(frozen=True)
class Validation:
    """Held-out results. Keys with a float add the buffer in kilometres."""

    buffers_km: list[float]
    folds: dict[Candidate, dict[int, Outer]]
    scores: dict[tuple[Candidate, float], np.ndarray]
    """Each training parcel's held-out score; NaN where its fold could not be trained."""

    @property
    def complete(self) -> dict[tuple[Candidate, float], np.ndarray]:
        """The scores at the buffers that let every fold be trained."""
        return {key: own for key, own in self.scores.items() if not np.isnan(own).any()}

    def pixel_records(self, candidate: Candidate, buffer_km: float) -> list[str]:
        """The records with each fold's held-out pixel scores."""
        return [outer.records[buffer_km] for outer in self.folds[candidate].values()]


def validate(run: Run) -> Validation:
    """Tune and refit for each outer fold, then pool the held-out scores."""
    config, training = run.config, run.get(build_table)
    buffers_km = choose_buffers(run, training.shapes, training.labels)
    candidates = [Candidate(*pair) for pair in product(config.sets, dict.fromkeys(config.models))]
    jobs = [
        outer_fold(run, "validate", training, candidate, fold, buffers_km)
        for candidate, fold in product(candidates, training.fold_names)
    ]
    outers = iter(run.runner.drive("validate", jobs))
    folds = {one: {fold: next(outers) for fold in training.fold_names} for one in candidates}
    scores = {
        (one, km): pool(
            run, training, {k: outer.records.get(km) for k, outer in folds[one].items()}
        )
        for one, km in product(candidates, buffers_km)
    }
    validation = Validation(buffers_km, folds, scores)
    _describe(run, training, validation)
    return validation


def pool(run: Run, training: Training, records: Mapping[int, str | None]) -> np.ndarray:
    """Join each fold's held-out parcel scores. A fold with no record gets NaN."""
    scores = np.full(len(training.folds), np.nan)
    for fold, address in records.items():
        if address:
            scores[training.folds == fold] = load(run.store, address, "parcels")["parcels"]
    return scores


def classify(training: Training, folds: dict[int, Outer], scores: np.ndarray) -> np.ndarray:
    """Class each parcel by its own fold's inner threshold, which its label had no part in."""
    return (
        scores >= np.array([outer.tuning.threshold for outer in folds.values()])[training.folds - 1]
    )


def choose_buffer(store: Store, shapes: str, labels: np.ndarray, seed: int) -> Record:
    """Task: a buffer from the range of the labels."""
    return asdict(choose_buffer_km(load_shapes(store, shapes), labels, seed=seed))


def outer_fold(
    run: Run,
    stage: str,
    training: Training,
    candidate: Candidate,
    fold: int,
    buffers_km: list[float],
    *,
    tuner: Callable[[Run, str, Training, Candidate, int], Job[Tuning]] = tune,
) -> Job[Outer]:
    """Announce one outer fold's tasks, and return the job that runs them."""
    distances_m = training.distances_m[fold - 1]
    masks = {km: training_mask(distances_m, training.folds, fold, km * 1000) for km in buffers_km}
    masks = {km: mask for km, mask in masks.items() if training.can_train(mask)}
    effort = strategy_of(run.config).rungs[-1].effort
    search = tuner(run, stage, training, candidate, fold)
    run.runner.progress.expect(stage, len(masks), len(masks) * effort)

    def job() -> Job[Outer]:
        tuning = yield from search
        fit = plan_fit(run.config, training, candidate, tuning.parameters, masks[0], (fold,))
        test = training.folds == fold
        refits = {
            km: task(score_fold, fit.on(training, mask), test, True, effort=effort)
            for km, mask in masks.items()
        }
        yield list(refits.values())
        return Outer(tuning, fit, {km: refit.address for km, refit in refits.items()})

    return job()


def choose_buffers(run: Run, shapes: str, labels: np.ndarray) -> list[float]:
    """The study's buffers in kilometres, from 0 up, with `auto` worked out."""
    asked = run.config.validation.buffers_km
    buffers_km = {0.0, *(float(km) for km in asked if km != "auto")}
    if "auto" in asked:
        choosing = task(choose_buffer, shapes, labels, run.config.seed)
        (choice,) = run.gather("validate", [choosing])
        buffers_km.add(choice["buffer_km"])
        run.findings.summary["auto_buffer"] = choice
        run.findings.notes.append(
            f"A buffer was chosen before any model was scored. {choice['reason']}"
        )
    _note_wide_windows(run, max(buffers_km))
    return sorted(buffers_km)


def _note_wide_windows(run: Run, buffer_km: float) -> None:
    # Buffers are from edge to edge, so the cells' centres are one cell further apart.
    config = run.config
    apart_km = round(buffer_km + config.grid.resolution_m / 1000, 6)
    for name in config.predictors:
        source = config.layers[name]
        if isinstance(source, FineSource) and round(source.widest_window_km, 6) > apart_km:
            run.findings.notes.append(
                f"Layer {name} has windows {source.widest_window_km:g} km wide, and the widest "
                f"buffer is {buffer_km:g} km. Training and tested cells share input pixels, which "
                "may flatter the skill. Add a buffer that wide to validation.buffers_km."
            )


def _describe(run: Run, training: Training, validation: Validation) -> None:
    findings = run.findings
    parcels = findings.parcels.iloc[training.rows][["parcel_id", "label", "fold"]]
    gaps = {km: _untrained(training, validation, km) for km in validation.buffers_km}
    held_out, metrics = [], []
    for (candidate, km), scores in validation.scores.items():
        key = {**candidate._asdict(), "buffer_km": km}
        held_out.append(parcels.assign(**key, score=scores))
        predicted = classify(training, validation.folds[candidate], scores)
        found = skill_intervals(training.labels, scores, training.zones, predicted=predicted)
        for metric, skill in found.items():
            metrics.append({**key, "metric": metric, **skill._asdict(), "note": gaps[km]})
    outers = [(c, k, o) for c, folds in validation.folds.items() for k, o in folds.items()]
    findings.tables |= {
        "held_out": pd.concat(held_out, ignore_index=True).astype({"label": "int64"}),
        "metrics": pd.DataFrame(metrics),
        "trials": pd.concat(
            outer.tuning.trials.assign(**candidate._asdict(), fold=training.fold_names[fold])
            for candidate, fold, outer in outers
        ),
    }
    findings.notes += filter(None, gaps.values())
    if any(np.isnan(outer.tuning.value) for *_, outer in outers):
        findings.notes.append(
            "Some folds left too few inner folds with both classes to tune on. They use the first "
            "candidate's hyper-parameters and a threshold of 0.5."
        )


def _untrained(training: Training, validation: Validation, km: float) -> str:
    """Why a buffer has no pooled figure, or nothing if it has one."""
    folds = next(iter(validation.folds.values()))
    names = [str(training.fold_names[k]) for k, outer in folds.items() if km not in outer.records]
    if not names:
        return ""
    widest_m = widest_buffer_m(training.distances_m, training.folds, training.labels)
    return (
        f"No skill is given for a {km:g} km buffer: it leaves no training parcels of one class or "
        f"both when holding out fold {' or '.join(names)}. {buffer_advice(widest_m)}"
    )


def buffer_advice(widest_m: float) -> str:
    """What to do about a buffer that is too wide for the labels."""
    return (
        f"The labels allow at most {widest_m // 100 / 10:g} km. Put `auto`, or a buffer well below "
        "that, in validation.buffers_km."
    )
