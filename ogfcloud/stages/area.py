"""Stage `area`: classes and hectares, and how refits on redrawn blocks of labels would class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ogfcloud.core.fitting import StoredModel
from ogfcloud.core.ground import GroundTile, UnitSums, add_up, mean_of
from ogfcloud.core.inputs import ParcelInputs
from ogfcloud.core.map_model import (
    Calibration,
    MapCalibration,
    MapModel,
    Replicates,
    Scorer,
    score_batches,
)
from ogfcloud.core.run import Run
from ogfcloud.core.stage import GeoTiff, Mosaic, Outputs
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.formats import REPLICATES, THRESHOLD_TAG, pack_replicates
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Grid, Tile
from ogfcloud.stages.map import Map, ScoredTile
from ogfcloud.stages.model import FittedModel
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.bootstrap import draw_blocks, interval
from ogfcloud.validation.metrics import midway_threshold

MODELS_PER_TASK = 25
"""Each reading of a tile serves this many replicates."""


@dataclass(frozen=True)
class ClassedTile:
    """A tile's (y, x) probabilities and classes, with NaN where it is not mapped."""

    probability: np.ndarray
    old_growth: np.ndarray
    old_growth_pixels: int

    @classmethod
    def of(cls, scores: np.ndarray, pixel: Calibration) -> Self:
        """Calibrate and class raw scores."""
        old_growth = scores >= pixel.threshold
        classes = np.where(np.isnan(scores), np.nan, old_growth).astype(np.float16)
        return cls(pixel.probability(scores).astype(np.float32), classes, old_growth.sum())


@dataclass(frozen=True)
class ParcelMap:
    """The calibrated map."""

    parcels: gpd.GeoDataFrame
    """Every parcel as it was read, with the columns that `count_hectares` adds."""
    tiles: dict[Tile, Ref[ClassedTile]]


def refit_replicates(
    run: Run, labels: ParcelLabels, model: FittedModel, calibration: MapCalibration
) -> tuple[Replicates, Outputs]:
    """Learn from each draw that holds both classes. A block drawn twice weighs double."""
    training, wanted, seed = labels.training, run.config.map.area_replicates, run.config.seed
    fits, thresholds, notes = [], [], []
    balanced = run.config.kind_of(model.finals[0].split.candidate.model).balanced
    for number, counts in enumerate(draw_blocks(int(labels.blocks.max()), wanted, seed=seed)):
        weights = counts[labels.blocks - 1]
        if training.can_train(weights > 0):
            fits.append(replace(model.finals[0].fit.on(training, weights), stream=(seed, number)))
            thresholds.append(_threshold(model, calibration, training.labels, weights, balanced))
    if len(fits) < wanted:
        notes.append(
            f"{wanted - len(fits)} of the {wanted} area replicates drew blocks of one class only, "
            "and were left out of the interval."
        )
    models = run.compute(fit.keep() for fit in fits)
    packing = (
        {REPLICATES: pack_refits(models, thresholds)} if model.finals[0].stored.reusable else {}
    )
    return Replicates(models, thresholds), Outputs(notes=notes, files=run.compute_keyed(packing))


def count_hectares(
    run: Run,
    inputs: ParcelInputs,
    model: MapModel,
    calibration: MapCalibration,
    mapped: Map,
    replicates: Replicates,
) -> tuple[ParcelMap, Outputs]:
    """Add up the estimate, class the pixels and the parcels, and map again with each replicate."""
    ground, cell_ha = mapped.ground, mapped.grid.cell_ha
    pixel, parcel = calibration.pixel, calibration.parcel
    tiles = run.compute_keyed({t: class_tile(ref, pixel) for t, ref in mapped.tiles.items()})
    counts = run.load(tiles.values(), "old_growth_pixels")
    scored, hectares = ground.pixels > 0, ground.pixels * cell_ha
    old_growth = mapped.scores >= parcel.threshold
    estimates, classified_ha = calibration.hectares(mapped.scores, hectares), hectares @ old_growth
    columns = {
        "mapped_ha": pd.Series(hectares),
        "score": pd.Series(mapped.scores),
        "probability": pd.Series(parcel.probability(mapped.scores)),
        "old_growth": pd.Series(old_growth, dtype="boolean").where(scored),
        "old_growth_ha": pd.Series(estimates[1]),
        "geometry": inputs.parcels.frame.geometry,
    }
    summary = {
        **_with_ends("old_growth_ha", estimates.sum(axis=1)),
        "labelling": calibration.labelling,
        "not_old_growth_ha": hectares.sum() - estimates[1].sum(),
        "classified_ha": classified_ha,
        **_with_ends("map_precision", estimates @ old_growth / (classified_ha or np.nan)),
        "mapped_ha": hectares.sum(),
        "unmapped_ha": ground.left_out["no_data"] * cell_ha,
        "old_growth_pixel_ha": sum(tile.old_growth_pixels for tile in counts) * cell_ha,
        "parcels_old_growth": old_growth.sum(),
        "parcels_unmapped": (~scored).sum(),
        "parcel_threshold": parcel.probability_threshold,
        "pixel_threshold": pixel.probability_threshold,
    }
    outputs = Outputs(summary, parcels=columns, rasters=class_rasters(mapped.grid, tiles, pixel))
    outputs += _interval(run, model, parcel.threshold, mapped, replicates)
    return ParcelMap(inputs.parcels.frame.assign(**columns), tiles), outputs


def _with_ends(key: str, values: np.ndarray) -> dict[str, float]:
    low, best, high = values
    return {key: best, f"{key}_low": low, f"{key}_high": high}


def class_rasters(
    grid: Grid, tiles: Mapping[Tile, Ref], pixel: Calibration, prefix: str = ""
) -> dict[str, GeoTiff]:
    """The rasters of some `ClassedTile` records."""
    tags = {THRESHOLD_TAG: pixel.probability_threshold}
    return {
        prefix + name: GeoTiff(Mosaic(grid, tiles, name), dtype, description, tags)
        for name, dtype, description in [
            ("probability", "float32", "Calibrated probability that a pixel is old-growth"),
            ("old_growth", "uint8", "1 where a pixel is classed as old-growth, else 0"),
        ]
    }


@task
def pack_refits(store: Store, models: list[Ref[StoredModel]], thresholds: list[float]) -> bytes:
    """The file with which a result needs no cache to give a later map its interval."""
    contents = store.ahead(lambda model: model.load(store).content, models)
    return pack_replicates(contents, thresholds, [])


@task
def class_tile(store: Store, scored: Ref[ScoredTile], pixel: Calibration) -> ClassedTile:
    """Calibrate and class a tile's scores."""
    return ClassedTile.of(scored.load(store).scores, pixel)


@task
def sum_scores(
    store: Store, tile: CubeTile, stored: Ref[GroundTile], scorers: list[Scorer]
) -> UnitSums:
    """The (scorer, parcel) sums of raw scores in a tile."""
    ground = stored.load(store)
    batches = score_batches(store, tile.batches(store, ground.owners >= 0), scorers)
    return UnitSums(ground.units, np.sum([ground.sum(*batch) for batch in batches], axis=0))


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
    if balanced:
        return cut
    return float(expit(logit(cut) + logit(drawn.mean()) - logit(labels.mean())))


def _interval(
    run: Run, model: MapModel, threshold: float, mapped: Map, replicates: Replicates
) -> Outputs:
    """The hectares that each replicate maps, at its own threshold and at the model's."""
    summary = {"area_replicates": len(replicates.models)}
    if not replicates.models:
        return Outputs(summary | {"classified_ha_low": None, "classified_ha_high": None})
    scores, pixels = _remap(run, model, mapped, replicates), mapped.ground.pixels
    thresholds, cell_ha = np.array(replicates.thresholds), mapped.grid.cell_ha
    table = pd.DataFrame(
        {
            "replicate": np.arange(len(scores)) + 1,
            "classified_ha": (scores >= thresholds[:, None]) @ pixels * cell_ha,
            "threshold": thresholds,
            "fixed_threshold_ha": (scores >= threshold) @ pixels * cell_ha,
        }
    )
    low, high = interval(table["classified_ha"])
    ends = {"classified_ha_low": low, "classified_ha_high": high}
    return Outputs(summary | ends, tables={"area_replicates": table})


def _remap(run: Run, model: MapModel, mapped: Map, replicates: Replicates) -> np.ndarray:
    """The (replicate, parcel) mean scores."""
    ground, gpu = mapped.ground, run.devices.scores_on_gpu(model.kind)

    def remap(scorers: list[Scorer]) -> np.ndarray:
        tasks = (sum_scores(mapped.imagery[t], ref, scorers) for t, ref in ground.tiles.items())
        parts = run.gather(one.using(gpu=gpu) for one in tasks)
        return add_up(parts, len(scorers), len(ground.pixels))

    scorers = [replace(model.scorers[0], model=ref) for ref in replicates.models]
    groups = [scorers[at : at + MODELS_PER_TASK] for at in range(0, len(scorers), MODELS_PER_TASK)]
    return mean_of(np.vstack(run.side_by_side(remap, groups)), ground.pixels)
