"""Stages `area` and `hectares`: how refits on redrawn blocks of labels would class the ground."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ogfcloud.core.fitting import Fit, StoredModel, strategy_of
from ogfcloud.core.ground import GroundTile, UnitSums, add_up, mean_of
from ogfcloud.core.map_model import MapCalibration, MapModel, Replicates, Scorer, score_batches
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.formats import REPLICATES, pack_replicates
from ogfcloud.engine.records import Ref, load_shared, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.calibration import log_odds
from ogfcloud.models.boosting import BoostedTrees
from ogfcloud.stages.hectares import ClassedMap
from ogfcloud.stages.map import Map
from ogfcloud.stages.model import FittedModel
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.bootstrap import draw_blocks, interval
from ogfcloud.validation.metrics import midway_threshold

MODELS_PER_TASK = 101
"""Each reading of a tile serves this many replicates."""
SAMPLE_PIXELS, _FEWEST_IN_A_PARCEL = 300_000, 16
"""Replicates score a sample of about so many, which shows how each differs from the map."""
FULL_FIT_VALUES = 2_000_000
"""Trees that learnt from more rows times columns have replicates of less effort."""


def refit_replicates(
    run: Run, labels: ParcelLabels, model: FittedModel, calibration: MapCalibration
) -> tuple[Replicates, Outputs]:
    """Learn from each draw that holds both classes. A block drawn twice weighs double."""
    training, wanted, seed = labels.training, run.config.map.area_replicates, run.config.seed
    baseline, fits, thresholds, notes = _baseline(run, model), [], [], []
    balanced = run.config.kind_of(model.finals[0].split.candidate.model).balanced
    for number, counts in enumerate(draw_blocks(int(labels.blocks.max()), wanted, seed=seed)):
        weights = counts[labels.blocks - 1]
        if training.can_train(weights > 0):
            fits.append(replace(baseline.on(training, weights), stream=(seed, number)))
            thresholds.append(_threshold(model, calibration, training.labels, weights, balanced))
    if len(fits) < wanted:
        notes.append(
            f"{wanted - len(fits)} of the {wanted} area replicates drew blocks of one class only, "
            "and were left out of the interval."
        )
    models = run.compute(fit.keep() for fit in ([baseline, *fits] if fits else []))
    packing = (
        {REPLICATES: pack_refits(models, thresholds)} if model.finals[0].stored.reusable else {}
    )
    return Replicates(models, thresholds), Outputs(notes=notes, files=run.compute_keyed(packing))


def map_replicates(
    run: Run,
    model: MapModel,
    calibration: MapCalibration,
    mapped: Map,
    classed: ClassedMap,
    replicates: Replicates,
) -> Outputs:
    """The hectares that each replicate classes, at its own threshold and at the model's."""
    summary = {"area_replicates": len(replicates.thresholds)}
    if not replicates.models or np.isnan(classed.classified_ha):
        return Outputs(summary | {"classified_ha_low": None, "classified_ha_high": None})
    thresholds, hectares = (
        np.array(replicates.thresholds),
        mapped.ground.pixels * mapped.grid.cell_ha,
    )
    fixed = calibration.parcel.threshold
    if classed.parcels is None:
        # A replicate's threshold is for the labels' means, so pixels take only its shift.
        shifts, fixed = log_odds(thresholds) - log_odds(fixed), calibration.pixel.threshold
        thresholds = _shifted(fixed, shifts)
        cuts = np.column_stack([[fixed, *thresholds], np.full(len(thresholds) + 1, fixed)])
        shares = _changes(run, model, mapped, replicates, cuts)[..., 0].T
        own, at_fixed = np.clip(classed.classified_ha + shares * hectares, 0, hectares)
    else:
        scores = mapped.scores + _changes(run, model, mapped, replicates, None)[:, 0]
        own, at_fixed = (scores >= thresholds[:, None]) @ hectares, (scores >= fixed) @ hectares
    table = {
        "replicate": np.arange(len(own)) + 1,
        "classified_ha": own,
        "threshold": thresholds,
        "fixed_threshold_ha": at_fixed,
    }
    ends = dict(zip(["classified_ha_low", "classified_ha_high"], interval(own), strict=True))
    return Outputs(summary | ends, tables={"area_replicates": pd.DataFrame(table)})


@task
def pack_refits(store: Store, models: list[Ref[StoredModel]], thresholds: list[float]) -> bytes:
    """The file with which a result needs no cache to give a later map its interval."""
    contents = store.ahead(lambda model: model.load(store).content, models)
    return pack_replicates(contents, thresholds, [])


@dataclass(frozen=True)
class SampleSums(UnitSums):
    """Its `sums` are (scorer, cut, unit), flattened."""

    pixels: np.ndarray
    """The size of each unit's sample."""


@task
def sum_scores(
    store: Store,
    tile: CubeTile,
    stored: Ref[GroundTile],
    chances: Ref[np.ndarray],
    scorers: list[Scorer],
    cuts: np.ndarray | None,
) -> SampleSums:
    """Sum a sample's raw scores by unit or, given (scorer, cut) thresholds, count what passes."""
    ground = stored.load(store)
    drawn = tile.draw(ground.owners, load_shared(store, chances))
    sums = np.zeros((len(scorers) if cuts is None else cuts.size, len(ground.units)))
    for pixels, scores in score_batches(store, tile.batches(store, drawn), scorers):
        values = scores if cuts is None else scores[:, None] >= cuts[..., None]
        sums += ground.sum(pixels, values.reshape(len(sums), -1))
    (counts,) = ground.sum(np.flatnonzero(drawn), [np.ones(drawn.sum())])
    return SampleSums(ground.units, sums, counts)


def _baseline(run: Run, model: FittedModel) -> Fit:
    """The fit on all labels that each replicate repeats on its draw, and is compared with."""
    (final,) = model.finals
    fit, training = final.fit, final.split.training
    values = np.minimum(training.pixels, fit.pixels).sum() * len(fit.table.features)
    # The settings of other kinds of model would mean something else on fewer rows.
    if values <= FULL_FIT_VALUES or (fit.model, fit.strategy) != ("xgboost", "fast"):
        return fit
    rung = strategy_of(run.config, len(training.labels)).halfway
    parameters = BoostedTrees.shorten(fit.parameters, rung.share, rescale=True)
    return replace(fit, pixels=rung.pixels, parameters=parameters)


def _threshold(
    model: FittedModel,
    calibration: MapCalibration,
    labels: np.ndarray,
    weights: np.ndarray,
    balanced: bool,
) -> float:
    """The cut that a draw would choose, without the refit for each fold that it would take.

    F1 is nearly flat around its peak, so a few labels can move the cut far. The final model's
    held-out scores stand in for the draw's own, whose odds rise with its share of old-growth.
    """
    drawn, cut = labels.repeat(weights), calibration.parcel.threshold
    if calibration.threshold_rule == "f1":
        cut = midway_threshold(drawn, model.held_out.repeat(weights))
    return cut if balanced else float(_shifted(cut, logit(drawn.mean()) - logit(labels.mean())))


def _shifted(cut: float, log_odds_by: np.ndarray) -> np.ndarray:
    """A cut that no score can pass stays so."""
    return np.where(cut > 1, cut, expit(logit(cut) + log_odds_by))


def _changes(
    run: Run, model: MapModel, mapped: Map, replicates: Replicates, cuts: np.ndarray | None
) -> np.ndarray:
    """By (replicate, cut, unit), how far a sample's mean lies above the baseline's."""
    ground, gpu = mapped.ground, run.devices.scores_on_gpu(model.kind)
    units = len(ground.pixels)
    size = max(SAMPLE_PIXELS / np.count_nonzero(ground.pixels), _FEWEST_IN_A_PARCEL)
    chances = put(run.store, size / np.maximum(ground.pixels, 1))
    models = replicates.models
    scorers = [replace(model.scorers[0], model=ref) for ref in models]
    groups = [slice(at, at + MODELS_PER_TASK) for at in range(0, len(models), MODELS_PER_TASK)]
    # Group by group, so that a worker loads each model once.
    parts = run.gather(
        sum_scores(
            mapped.imagery[tile],
            ref,
            chances,
            scorers[group],
            None if cuts is None else cuts[group],
        ).using(gpu=gpu)
        for group in groups
        for tile, ref in ground.tiles.items()
    )
    by_group = [
        parts[at : at + len(ground.tiles)] for at in range(0, len(parts), len(ground.tiles))
    ]
    (pixels,) = add_up((UnitSums(part.units, part.pixels) for part in by_group[0]), 1, units)
    sums = np.vstack([add_up(own, len(own[0].sums), units) for own in by_group])
    means = mean_of(sums, pixels).reshape(len(models), -1, units)
    return means[1:] - means[0]
