"""Stage `area`, first step: estimate the real hectares, and make probabilities add up to them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike

from ogfcloud.core.fitting import FoldScores, held_out_pixels
from ogfcloud.core.ground import GroundTile, ScoredTile, add_up
from ogfcloud.core.ground_sample import (
    TileSample,
    estimate_parcels,
    estimate_pixels,
    sample_pixels,
    sample_tile,
)
from ogfcloud.core.map_model import Calibration, MapCalibration
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.halo import tile_for
from ogfcloud.cube.table import PixelTable
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.calibration import log_odds, tally
from ogfcloud.mapping.hectares import regional_margin
from ogfcloud.stages.map import Map
from ogfcloud.stages.model import FittedModel
from ogfcloud.stages.parcels import ParcelLabels

PIXELS_PER_PARCEL = 32
"""About so many of a larger parcel's pixels describe it."""
PIXELS, _FEWEST_PIXELS = 20_000, 20
"""About so many stand for the ground, where the labels are not those of its parcels."""


@dataclass(frozen=True)
class LabelledCalibration(MapCalibration):
    """The calibration that this run learnt, on ground where labelled forest counts as labelled."""

    learnt_here = True

    shares: np.ndarray
    """(low, best, high) for each parcel, or no rows."""
    curve: Calibration | None

    @property
    def unlabelled(self) -> Calibration | None:
        return self.curve

    def parcel_shares(self, scores: np.ndarray) -> np.ndarray:
        return self.shares


class Found(NamedTuple):
    """An estimate, and how it is divided."""

    total_ha: np.ndarray
    labelling: str
    tally: tuple[np.ndarray, np.ndarray]
    """That of all mapped pixels' scores."""
    shares: np.ndarray
    curve: Calibration | None = None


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
    apart, pixels = run.config.labels is not None, mapped.ground.pixels
    found = (
        _by_pixel(run, inputs, cube, labels, model, mapped, pixel)
        if apart
        else _by_parcel(run, inputs, cube, labels, model, mapped, parcel)
    )
    shares = found.total_ha / (pixels.sum() * mapped.grid.cell_ha)
    by_parcel = (mapped.scores[pixels > 0], pixels[pixels > 0]) if inputs.parcels else found.tally
    calibration = MapCalibration(
        pixel=pixel.for_ground(*found.tally, shares, rule),
        parcel=parcel.for_ground(*by_parcel, shares, rule),
        threshold_rule=rule,
        labelling=found.labelling,
        by_parcel=not apart,
        regional_margin=regional_margin(
            parcel.slope * log_odds(model.held_out),
            training.labels,
            training.pixels,
            training.folds,
        ),
    )
    learnt = LabelledCalibration(**vars(calibration), shares=found.shares, curve=found.curve)
    home = {"area": inputs.fingerprints["area"], "pixels": mapped.ground.extent}
    return learnt, Outputs(card=asdict(calibration) | {"ground": home})


def _by_parcel(
    run: Run,
    inputs: ParcelInputs,
    cube: Cube,
    labels: ParcelLabels,
    model: FittedModel,
    mapped: Map,
    curve: Calibration,
) -> Found:
    """Compare the labelled parcels with the others."""
    pixels, columns = mapped.ground.pixels, _columns(labels, model)
    chances = put(run.store, PIXELS_PER_PARCEL / np.maximum(pixels, 1))
    samples = run.compute(sample_tile(*tile, chances) for tile in _tiles(cube, columns, mapped))
    table = _table(inputs, labels, pixels * mapped.grid.cell_ha)
    table["log_odds"] = curve.slope * log_odds(mapped.scores)
    (found,) = run.gather([estimate_parcels(put(run.store, table), samples)])
    shares = np.zeros((3, len(pixels)))
    shares[:, pixels > 0] = found.parcels_ha / table["area_ha"][pixels > 0].to_numpy()
    tiles = run.load(samples, "scores", "counts")
    return Found(found.total_ha, found.labelling, _joined(tiles), shares)


def _by_pixel(
    run: Run,
    inputs: ParcelInputs,
    cube: Cube,
    labels: ParcelLabels,
    model: FittedModel,
    mapped: Map,
    curve: Calibration,
) -> Found:
    """Compare one pixel of each label with a sample of the pixels that have none."""
    (shapes, classes), pixels = inputs.labelled_shapes, mapped.ground.pixels
    stored, cell_ha = put(run.store, shapes), mapped.grid.cell_ha
    chances = put(run.store, np.full(len(pixels), PIXELS / pixels.sum()))
    columns = _columns(labels, model)
    samples = run.compute(sample_pixels(*t, chances, stored) for t in _tiles(cube, columns, mapped))
    tiles = run.load(samples, "units", "sums", "scores", "counts", "unlabelled", "places")
    (labelled,) = add_up(tiles, 1, len(shapes))
    rest, labelling = np.zeros(3), "complete"
    if sum(len(tile.places) for tile in tiles) >= _FEWEST_PIXELS:
        table = _table(inputs, labels, pd.Series(labelled, inputs.labelled)).iloc[
            labels.samples.index
        ]
        (found,) = run.gather([estimate_pixels(columns, put(run.store, table), samples)])
        rest, labelling = found.total_ha, found.labelling
    elif labelled.sum() < pixels.sum():
        rest = np.array([0, classes @ labelled / labelled.sum(), 1])
    scores, counts = (np.hstack([getattr(t, n) for t in tiles]) for n in ("scores", "unlabelled"))
    total_ha = (classes @ labelled + rest * counts.sum()) * cell_ha
    unlabelled = curve.for_ground(*tally(scores, counts), rest, "f1") if counts.any() else curve
    return Found(total_ha, labelling, _joined(tiles), np.empty((0, len(pixels))), unlabelled)


def _columns(labels: ParcelLabels, model: FittedModel) -> PixelTable:
    """The mapped bands and their context, whatever the model sees, since a seed can change that."""
    training, (final,) = labels.training, model.finals
    return training.around.widen(training.tables[final.split.candidate.feature_set], halo=0)


def _tiles(
    cube: Cube, columns: PixelTable, mapped: Map
) -> Iterator[tuple[CubeTile, Ref[GroundTile], Ref[ScoredTile]]]:
    layers = tuple(layer.name for layer in columns.layers)
    for tile, ground in mapped.ground.tiles.items():
        yield tile_for(cube, tile, layers, columns.surroundings), ground, mapped.tiles[tile]


def _joined(tiles: Sequence[TileSample]) -> tuple[np.ndarray, np.ndarray]:
    return tally(np.hstack([t.scores for t in tiles]), np.hstack([t.counts for t in tiles]))


def _table(inputs: ParcelInputs, labels: ParcelLabels, area: ArrayLike) -> pd.DataFrame:
    frame = inputs.labels.frame
    centres, folds = shapely.centroid(frame.geometry.to_numpy()), np.zeros(len(frame), int)
    folds[labels.samples.index] = labels.training.folds
    columns = {
        "label": frame["label"].to_numpy(float, na_value=np.nan),
        "area_ha": area,
        "x": shapely.get_x(centres),
        "y": shapely.get_y(centres),
        "fold": folds,
    }
    return pd.DataFrame(columns, frame.index)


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
