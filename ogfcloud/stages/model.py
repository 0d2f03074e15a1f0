"""Stage `model`: choose what to map, tune and fit it on all labels, and calibrate its scores."""

from dataclasses import asdict, dataclass

import numpy as np

from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.calibration import Platt
from ogfcloud.models.registry import MODELS
from ogfcloud.result import FORMAT, to_json
from ogfcloud.sources.base import Layout, Source
from ogfcloud.stages.fitting import Candidate, Fit, plan_fit, score_fold, train_model
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training, build_table
from ogfcloud.stages.tuning import NO_FOLD, tune
from ogfcloud.stages.validate import Validation, pool, validate
from ogfcloud.validation.metrics import average_precision, midway_threshold

CARD = "model/model.json"


@dataclass(frozen=True)
class Calibration:
    """How raw scores become probabilities and classes, for pixels or for parcels."""

    slope: float
    intercept: float
    threshold: float
    """A raw score at or above it is old-growth."""

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> "Calibration":
        """Learn from held-out scores."""
        return cls(**asdict(Platt.fit(scores, labels)), threshold=midway_threshold(labels, scores))

    @property
    def probability_threshold(self) -> float:
        """The threshold as a probability."""
        return float(self.probability(np.array([self.threshold]))[0])

    def probability(self, scores: np.ndarray) -> np.ndarray:
        """Calibrate scores."""
        return Platt(self.slope, self.intercept)(scores)


@dataclass(frozen=True)
class Deployed:
    """All that is needed to map with a model."""

    layers: tuple[str, ...]
    address: str
    """The record that `load_model` reads."""
    pixel: Calibration
    parcel: Calibration


@dataclass(frozen=True)
class FinalModel(Deployed):
    """The model that this run fitted on all labels."""

    candidate: Candidate
    fit: Fit
    importance: np.ndarray
    held_out: np.ndarray
    """What calibration learnt from: parcel scores of refits with these hyper-parameters."""
    held_out_records: list[str]
    """Those refits' records, for `held_out_pixels`."""


def train_final_model(run: Run) -> FinalModel:
    """Search once more, with every fold as an inner fold, and fit on all labels."""
    training, validation = run.get(build_table), run.get(validate)
    candidate = _choose(run, training, validation)
    (tuning,) = run.runner.drive("model", [tune(run, "model", training, candidate, NO_FOLD)])
    everything = np.ones(len(training.labels), bool)
    fit = plan_fit(run.config, training, candidate, tuning.parameters, everything, (NO_FOLD,))
    fitting = task(train_model, fit)
    # The outer folds' winners have other hyper-parameters, and so score on other scales. A cut
    # learnt from them could lie above every score of this model.
    folds = {
        fold: task(
            score_fold, fit.on(training, training.folds != fold), training.folds == fold, True
        )
        for fold in training.fold_names
    }
    run.runner.compute("model", [fitting, *folds.values()])
    records = {fold: done.address for fold, done in folds.items()}
    calibrating = task(
        calibrate_pixels, list(records.values()), training.folds, training.labels, training.pixels
    )
    (calibrated,) = run.gather("model", [calibrating])
    fitted, scores = load(run.store, fitting.address), pool(run, training, records)
    model = FinalModel(
        layers=run.config.sets[candidate.feature_set],
        address=fitting.address,
        candidate=candidate,
        fit=fit,
        importance=fitted["importance"],
        pixel=Calibration(**calibrated),
        parcel=Calibration.fit(scores, training.labels),
        held_out=scores,
        held_out_records=list(records.values()),
    )
    _describe(run, training, model)
    _save(run, model, fitted["model"])
    return model


def held_out_pixels(store: Store, records: list[str], pixel_folds: np.ndarray) -> np.ndarray:
    """The held-out score of each row of the pixel table."""
    scores = np.empty(len(pixel_folds), np.float32)
    for fold, address in enumerate(records, start=1):
        scores[pixel_folds == fold] = load(store, address, "pixels")["pixels"]
    return scores


def calibrate_pixels(
    store: Store, records: list[str], folds: np.ndarray, labels: np.ndarray, pixels: np.ndarray
) -> Record:
    """Task: calibrate on the held-out scores of all labelled pixels."""
    scores = held_out_pixels(store, records, np.repeat(folds, pixels))
    return asdict(Calibration.fit(scores, np.repeat(labels, pixels)))


def _choose(run: Run, training: Training, validation: Validation) -> Candidate:
    """Choose by inner folds: a held-out score would flatter a map that it had picked."""
    sets, model = run.config.mappable_sets, run.config.map.model
    inner = {
        candidate: np.nansum([outer.tuning.value for outer in folds.values()])
        for candidate, folds in validation.folds.items()
        if candidate.feature_set in sets and model in (None, candidate.model)
    }
    if len(inner) == 1 or any(inner.values()):
        return max(inner, key=inner.__getitem__)
    run.findings.notes.append(
        "With no inner folds to choose by, the mapped feature set and model are those with the "
        "best held-out PR-AUC, which flatters that figure a little."
    )
    return max(inner, key=lambda one: average_precision(training.labels, validation.scores[one, 0]))


def _describe(run: Run, training: Training, model: FinalModel) -> None:
    findings = run.findings
    findings.summary |= {
        **model.candidate._asdict(),
        "parcel_threshold": model.parcel.probability_threshold,
        "pixel_threshold": model.pixel.probability_threshold,
    }
    metrics = findings.tables["metrics"]
    skill = metrics[
        (metrics["feature_set"] == model.candidate.feature_set)
        & (metrics["model"] == model.candidate.model)
        & (metrics["metric"] == "pr_auc")
    ]
    findings.summary["pr_auc"] = skill[["buffer_km", "value", "low", "high"]].to_dict("records")
    if not skill["low"].iloc[0] > training.labels.mean():
        findings.notes.append(
            "The mapped model is not shown to beat chance: the interval of its held-out PR-AUC "
            "reaches the share of positive labels. Do not rely on this map or its hectares."
        )


def describe_layer(source: Source, layout: Layout) -> dict[str, object]:
    """What must be the same in any layer that a saved model is applied to."""
    settings = source.model_dump(mode="json", exclude_defaults=True)
    return {"bands": list(layout.bands), "space": layout.space, "settings": settings}


def _save(run: Run, model: FinalModel, content: bytes) -> None:
    findings, table = run.findings, model.fit.table
    file = "model" + MODELS[model.candidate.model].suffix
    card = {
        "format": FORMAT,
        **model.candidate._asdict(),
        "file": file,
        "library": model.fit.library,
        "parameters": model.fit.parameters,
        "year": run.config.year,
        "resolution_m": run.config.grid.resolution_m,
        "layers": [
            {"name": layer.name, **describe_layer(run.config.layers[layer.name], layer.layout)}
            for layer in table.layers
        ],
        "bands": table.bands,
        "importance": model.importance.tolist(),
        "pixel": asdict(model.pixel),
        "parcel": asdict(model.parcel),
        # All that was found so far is about the model, and stays true wherever it is applied.
        "summary": findings.summary,
        "notes": findings.notes,
        "tables": [name for name in findings.tables if name != "layers"],
    }
    findings.files |= {f"model/{file}": content, CARD: to_json(card)}
