"""Stages `overlap`, `pixel_metrics` and `reliability`: more views of the held-out scores."""

import numpy as np
import pandas as pd

from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.calibration import cross_calibrate, reliability
from ogfcloud.stages.analyses.refits import gather_tables, key_columns, stack
from ogfcloud.stages.model import held_out_pixels, train_final_model
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.stages.validate import validate
from ogfcloud.validation.metrics import compute_metrics, overlap_coefficient, score_histogram


def measure_overlap(run: Run) -> None:
    """The overlap of the two classes' parcel scores, and the histograms behind it."""
    labels, complete = run.get(build_table).labels, run.get(validate).complete
    run.findings.tables |= {
        "overlap": pd.DataFrame(
            key_columns(*key) | {"overlap": overlap_coefficient(labels, scores)}
            for key, scores in complete.items()
        ),
        "score_histograms": stack({k: score_histogram(labels, s) for k, s in complete.items()}),
    }


def measure_pixels(run: Run) -> None:
    """Skill with each pixel as a case of its own."""
    training, validation = run.get(build_table), run.get(validate)
    parcels = training.folds, training.labels, training.pixels
    tasks = {
        key: task(pixel_skill, validation.pixel_records(*key), *parcels)
        for key in validation.complete
    }
    run.findings.tables["pixel_metrics"] = gather_tables(run, "pixel_metrics", tasks)


def measure_reliability(run: Run) -> None:
    """Test the map's calibration: on the scores that it learns from, each fold by the others."""
    # The final model's card lists the tables that an update keeps, so these are named before it.
    run.findings.tables |= dict.fromkeys(["reliability", "calibration_errors"], pd.DataFrame())
    training, model = run.get(build_table), run.get(train_final_model)
    parcels = training.folds, training.labels, training.pixels
    measuring = task(reliability_curves, model.held_out_records, *parcels)
    curves = gather_tables(run, "reliability", {(model.candidate, 0.0): measuring})
    keys, errors = [*key_columns(model.candidate, 0.0), "level", "scores"], ["ece", "mce"]
    run.findings.tables |= {
        "reliability": curves.drop(columns=errors),
        "calibration_errors": curves[keys + errors].drop_duplicates(keys),
    }


def pixel_skill(
    store: Store, records: list[str], folds: np.ndarray, labels: np.ndarray, pixels: np.ndarray
) -> Record:
    """Task: the metrics of all held-out pixels."""
    scores = held_out_pixels(store, records, np.repeat(folds, pixels))
    labels = np.repeat(labels, pixels)
    skill = compute_metrics(labels, scores) | {"overlap": overlap_coefficient(labels, scores)}
    return {"table": pd.DataFrame([{"pixels": len(labels), "prevalence": labels.mean(), **skill}])}


def reliability_curves(
    store: Store, records: list[str], folds: np.ndarray, labels: np.ndarray, pixels: np.ndarray
) -> Record:
    """Task: the reliability of raw and of calibrated scores, for parcels and for pixels."""
    scores = held_out_pixels(store, records, np.repeat(folds, pixels))
    means = np.add.reduceat(scores, np.cumsum(pixels) - pixels, dtype=float) / pixels
    levels = {
        "parcel": (means, labels, folds),
        "pixel": (scores, np.repeat(labels, pixels), np.repeat(folds, pixels)),
    }
    curves = []
    for level, (raw, truth, parts) in levels.items():
        for kind, values in [("raw", raw), ("calibrated", cross_calibrate(raw, truth, parts))]:
            found = reliability(values, truth)
            curves.append(
                found.curve.assign(level=level, scores=kind, ece=found.ece, mce=found.mce)
            )
    return {"table": pd.concat(curves)}
