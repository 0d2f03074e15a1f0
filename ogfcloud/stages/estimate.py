"""Stage `area`, first step: estimate the real hectares, and make probabilities add up to them."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import shapely

from ogfcloud.core.fitting import FoldScores, held_out_pixels
from ogfcloud.core.ground import GroundTile, UnitSums, add_up
from ogfcloud.core.inputs import ParcelInputs
from ogfcloud.core.map_model import Calibration, MapCalibration
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.calibration import log_odds, tally
from ogfcloud.mapping.hectares import Hectares, estimate_hectares
from ogfcloud.models.registry import MODELS
from ogfcloud.stages.map import Map, ScoredTile
from ogfcloud.stages.model import FittedModel
from ogfcloud.stages.parcels import ParcelLabels

PIXELS_PER_PARCEL = 32
"""About so many of a larger parcel's pixels describe it."""


@dataclass(frozen=True)
class LabelledCalibration(MapCalibration):
    """The calibration that this run learnt, on ground where it knows the labels."""

    parcels_ha: np.ndarray

    def hectares(self, scores: np.ndarray, area_ha: np.ndarray) -> np.ndarray:
        """The same totals as any `MapCalibration`, with labelled parcels counted as labelled."""
        return self.parcels_ha


@dataclass(frozen=True)
class TileSample(UnitSums):
    """For a sample of each parcel's pixels: their count, and each column's sum and squares."""

    scores: np.ndarray
    counts: np.ndarray
    """With `scores`, the `tally` of all of the tile's pixels."""


def estimate_area(
    run: Run,
    inputs: ParcelInputs,
    cube: Cube,
    labels: ParcelLabels,
    model: FittedModel,
    mapped: Map,
) -> tuple[LabelledCalibration, Outputs]:
    """Calibrate for the labels' own mix, and then move both curves to that of the mapped ground."""
    training, rule = labels.training, run.config.map.threshold
    learning = calibrate_pixels(model.refits, training.folds, training.labels, training.pixels)
    (pixel,), parcel = run.gather([learning]), Calibration.fit(model.held_out, training.labels)
    samples = _sample(run, cube, model, mapped)
    table = _table(inputs, labels, mapped).assign(log_odds=parcel.slope * log_odds(mapped.scores))
    scored = mapped.ground.pixels > 0
    estimating = estimate_parcels(put(run.store, table), samples, run.config.seed)
    (found,), tiles = run.gather([estimating]), run.load(samples, "scores", "counts")
    parcels_ha = np.zeros((3, len(scored)))
    parcels_ha[:, scored] = found.parcels_ha
    shares = found.total_ha / table["area_ha"].sum()
    by_parcel = mapped.scores[scored], mapped.ground.pixels[scored]
    by_pixel = tally(np.hstack([t.scores for t in tiles]), np.hstack([t.counts for t in tiles]))
    low, parcel, high = (parcel.for_ground(*by_parcel, share, rule) for share in shares)
    calibration = MapCalibration(
        pixel=pixel.for_ground(*by_pixel, shares[1], rule),
        parcel=parcel,
        threshold_rule=rule,
        labelling=found.labelling,
        range_intercepts=None if found.labelling == "complete" else (low.intercept, high.intercept),
    )
    learnt = LabelledCalibration(**vars(calibration), parcels_ha=parcels_ha)
    return learnt, Outputs(card=asdict(calibration))


def _sample(run: Run, cube: Cube, model: FittedModel, mapped: Map) -> list[Ref[TileSample]]:
    """Sample the columns that the model reads, or the plain bands if it reads patches."""
    ground, patches = mapped.ground, MODELS[model.kind].halo
    pixels = put(run.store, ground.pixels)
    return run.compute(
        sample_tile(
            cube.tile(t, model.layers) if patches else mapped.imagery[t], ref, pixels, scored
        )
        for (t, ref), scored in zip(ground.tiles.items(), mapped.tiles.values(), strict=True)
    )


def _table(inputs: ParcelInputs, labels: ParcelLabels, mapped: Map) -> pd.DataFrame:
    frame = inputs.parcels.frame
    centres, folds = shapely.centroid(frame.geometry.to_numpy()), np.zeros(len(frame), int)
    folds[labels.samples.index] = labels.training.folds
    columns = {
        "label": frame["label"].to_numpy(float, na_value=np.nan),
        "area_ha": mapped.ground.pixels * mapped.grid.cell_ha,
        "x": shapely.get_x(centres),
        "y": shapely.get_y(centres),
        "fold": folds,
    }
    return pd.DataFrame(columns)


@task
def calibrate_pixels(
    store: Store,
    refits: list[Ref[FoldScores]],
    folds: np.ndarray,
    labels: np.ndarray,
    pixels: np.ndarray,
) -> Calibration:
    """Calibrate on the held-out scores of all labelled pixels."""
    scores = held_out_pixels(store, refits, np.repeat(folds, pixels))
    return Calibration.fit(scores, np.repeat(labels, pixels))


@task
def sample_tile(
    store: Store,
    tile: CubeTile,
    stored: Ref[GroundTile],
    pixels: Ref[np.ndarray],
    scored: Ref[ScoredTile],
) -> TileSample:
    """Sum a sample of a tile's pixels by parcel. It is the same for any tiling and any seed."""
    ground = stored.load(store)
    mapped = ground.owners >= 0
    chances = PIXELS_PER_PARCEL / pixels.load(store)[ground.owners[mapped]]
    drawn = mapped.copy()
    drawn[mapped] = tile.lots(mapped) / 2.0**64 <= chances
    parts = [
        ground.sum(batch, [np.ones(len(batch)), *rows.T, *np.square(rows.T, dtype=float)])
        for batch, rows in tile.batches(store, drawn)
    ]
    scores = scored.load(store, "scores").scores[mapped]
    return TileSample(ground.units, np.sum(parts, axis=0), *tally(scores))


@task
def estimate_parcels(
    store: Store, stored: Ref[pd.DataFrame], samples: list[Ref[TileSample]], seed: int
) -> Hectares:
    """Estimate the mapped parcels' hectares, from the mean and the deviation of each column."""
    table = stored.load(store)
    tiles = store.at_once(lambda ref: ref.load(store, "units", "sums"), samples)
    tiles = [tile for tile in tiles if tile.sums.ndim]  # a sliver of a parcel may draw no pixel
    scored = table["area_ha"].to_numpy() > 0
    sums, table = add_up(tiles, len(tiles[0].sums), len(table))[:, scored], table[scored]
    means, squares = np.split(sums[1:] / sums[0], 2)
    return estimate_hectares(
        np.vstack([means, np.sqrt(np.maximum(squares - means**2, 0))]).T.astype(np.float32),
        table["label"].to_numpy(),
        area_ha=table["area_ha"].to_numpy(),
        centres=table[["x", "y"]].to_numpy(),
        folds=table["fold"].to_numpy(),
        map_log_odds=table["log_odds"].to_numpy(),
        seed=seed,
    )
