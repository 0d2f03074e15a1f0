"""Stage `model`: fit the chosen candidate on all labels, and learn its AOA."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from affine import Affine

from ogfcloud.core.fitting import (
    NO_FOLD,
    Candidate,
    Fit,
    FoldScores,
    StoredModel,
    pool_folds,
)
from ogfcloud.core.labels import Labels, Validation
from ogfcloud.core.map_model import AoaReference, MapModel, Scorer, describe_layer
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tuning import Split, Tuning
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.formats import REFERENCE
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.errors import InputError
from ogfcloud.grid import cells_at
from ogfcloud.mapping.applicability import Applicability
from ogfcloud.models.devices import device
from ogfcloud.models.registry import MODELS
from ogfcloud.stages.cube import build_layers

MAX_LOST_ROWS = 0.05
NO_CONTEXT = "The mapped model sees single pixels: in the inner folds, context was no clear gain."
NOT_REUSABLE = (
    "The model is not reusable: its classifier holds code that cannot be saved without pickle, so "
    "this result cannot be applied to other imagery."
)


@dataclass(frozen=True)
class FinalFit:
    """A candidate's model of all the samples of one scope."""

    split: Split
    tuning: Tuning
    fit: Fit
    scorer: Scorer
    stored: StoredModel


@dataclass(frozen=True)
class FittedModel(MapModel):
    """The model that this run fitted."""

    finals: list[FinalFit]
    """For each scorer."""
    refits: list[Ref[FoldScores]]
    """What calibration learns from: for each fold, a refit with the final hyper-parameters."""
    held_out: np.ndarray
    """Their scores of the samples. Like `refits`, it is empty if the model is not calibrated."""


def fit_model(
    run: Run, cube: Cube, labels: Labels, validation: Validation
) -> tuple[FittedModel, Outputs]:
    """Search once more, with every fold as an inner fold, and fit on all labels."""
    candidate, inputs = validation.chosen, run.inputs
    finals, layers = fit_on_all(run, labels, [candidate]), run.config.sets[candidate.feature_set]
    coarse, outputs = [], Outputs()
    if inputs.aoa_training_grid != cube.grid:
        around, outputs = build_layers(run, inputs.aoa_training_grid, layers)
        coarse = [around.tile(tile, layers) for tile in around.grid.tiles]
    model = FittedModel(
        kind=finals[0].fit.model,
        layers=layers,
        surroundings=finals[0].fit.table.surroundings,
        scorers=tuple(final.scorer for final in finals),
        references=tuple(run.compute([reference_task(run, final, coarse) for final in finals])),
        finals=finals,
        refits=[],
        held_out=np.empty(0),
    )
    reusable = all(final.stored.reusable for final in finals)
    card = {
        **candidate._asdict(),
        "kind": model.kind,
        "library": MODELS[model.kind].library,
        "reusable": reusable,
        "year": run.config.year,
        "resolution_m": run.config.grid.resolution_m,
        "layers": [
            {"name": name, **describe_layer(run.config.layers[name], cube.layers[name].layout)}
            for name in layers
        ],
    }
    if any(layer in inputs.context_layers for layer in layers) and not model.surroundings.halo:
        outputs += Outputs(notes=[NO_CONTEXT])
    outputs += Outputs(card=card, notes=[] if reusable else [NOT_REUSABLE])
    if not labels.calibrated:
        return model, outputs + _save_regional(model)
    model = _hold_out(run, model)
    return model, outputs + _save_single(run, model)


def fit_on_all(run: Run, labels: Labels, candidates: Iterable[Candidate]) -> list[FinalFit]:
    """Tune and fit some candidates with no fold hidden, in each of their scopes."""

    def fit_one(split: Split) -> FinalFit:
        tuning = labels.tune(run, split)
        fit = tuning.fit(run, split)
        (model,) = run.compute([fit.keep()])
        scorer = Scorer(model, fit.table.columns, split.training.scope.regions, fit.recipe)
        return FinalFit(split, tuning, fit, scorer, model.load(run.store))

    splits = labels.splits(candidates, NO_FOLD)
    for split in splits:
        labels.expect_tuning(run, split)
    return run.side_by_side(fit_one, splits)


def reference_task(run: Run, final: FinalFit, coarse: list[CubeTile]) -> Task[AoaReference]:
    """The task that learns a model's AOA. A band that it does not read has a weight of 0."""
    fit = replace(final.fit, table=replace(final.fit.table, columns=None))
    weights = np.zeros(len(fit.table.bands), final.stored.importance.dtype)
    weights[list(final.scorer.columns or range(len(weights)))] = final.stored.importance
    folds, transform = final.split.training.folds, run.inputs.grid.geobox.transform[:6]
    learning = fit_reference(fit, folds, weights, run.config.aoa.threshold, transform, coarse)
    return learning.using(gpu=run.devices.searches_on_gpu())


@task
def fit_reference(
    store: Store,
    fit: Fit,
    folds: np.ndarray,
    weights: np.ndarray,
    rule: str,
    transform: tuple[float, ...],
    coarse: list[CubeTile],
) -> AoaReference:
    """Learn the AOA's threshold from a fit's training pixels, or from their coarse cells."""
    drawn, taken = fit.rows(store)
    if coarse:
        rows, columns = fit.table.index(store).cells[:, drawn]
        train = _read_at(store, coarse, *(Affine(*transform) @ (columns + 0.5, rows + 0.5)))
    else:
        train = fit.table.stack(store).rows(drawn)
    kept = np.isfinite(train).all(axis=1)
    if 1 - kept.mean() > MAX_LOST_ROWS:
        raise InputError(
            f"aoa.resolution_m: {1 - kept.mean():.0%} of the training pixels have no data at that "
            f"resolution; the limit is {MAX_LOST_ROWS:.0%}. Choose one nearer to grid.resolution_m."
        )
    samples = np.repeat(np.arange(len(taken), dtype=np.int32), taken)[kept]
    layouts = [layer.layout for layer in fit.table.layers]
    classes = np.flatnonzero([name in one.categorical for one in layouts for name in one.bands])
    aoa = Applicability(weights, rule, seed=fit.seed, categorical=classes.tolist(), device=device())
    aoa.fit(train if kept.all() else train[kept], folds=folds[samples])
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, labels=fit.labels[samples], **aoa.to_arrays())
    return AoaReference(content.getvalue(), aoa.threshold_, rule, samples)


def _hold_out(run: Run, model: FittedModel) -> FittedModel:
    """Refit without each fold, for calibration to learn from.

    The outer folds' winners have other hyper-parameters, and so score on other scales. A cut learnt
    from them could lie above every score of this model.
    """
    (final,) = model.finals
    training = final.split.training
    folds = training.folds
    refits = run.compute(
        final.fit.on(training, folds != fold).test(folds == fold) for fold in training.fold_names
    )
    scores = pool_folds(folds, (part.samples for part in run.load(refits, "samples")))
    return replace(model, refits=refits, held_out=scores)


def _read_at(store: Store, tiles: list[CubeTile], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The (point, band) values of the cells that points lie in."""
    n_bands = sum(len(layer.bands) for layer in tiles[0].layers)
    values = np.full((len(x), n_bands), np.nan, np.float32)
    for tile in tiles:
        here, cells = cells_at(tile.geobox, x, y)
        if here.any():
            values[here] = tile.read(store).rows(cells)
    return values


def _save_single(run: Run, model: FittedModel) -> Outputs:
    (final,), (reference,) = model.finals, run.load(model.references, "content")
    entry, files = _entry(final, "model")
    return Outputs(
        files=files | {REFERENCE: reference.content},
        card={
            **entry,
            "features": final.fit.table.features,
            "context": {
                layer: context.model_dump(mode="json")
                for layer, context in zip(model.layers, model.surroundings.context, strict=False)
                if context
            },
            "importance": final.stored.importance.tolist(),
        },
    )


def _save_regional(model: FittedModel) -> Outputs:
    entries, files = [], dict[str, bytes]()
    for number, final in enumerate(model.finals, start=1):
        entry, own = _entry(final, f"model-{number}")
        entries.append({"region": final.split.training.scope.name, **entry})
        files |= own
    return Outputs(files=files, card={"regions": entries})


def _entry(final: FinalFit, stem: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    """What the card says of a model, and its file unless it is not reusable."""
    fit = final.fit
    file = stem + MODELS[fit.model].suffix if final.stored.reusable else None
    entry = {"file": file, "parameters": fit.parameters, "bands": fit.table.bands}
    return entry, {f"model/{file}": final.stored.content} if file else {}
