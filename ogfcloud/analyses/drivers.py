"""Which layers raised or lowered each parcel's score, from a few of its pixels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis
from ogfcloud.core.fitting import StoredModel
from ogfcloud.core.ground import Ground, GroundTile
from ogfcloud.core.map_model import MapModel
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Ref, load_shared, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Tile, centres_of
from ogfcloud.models.boosting import BoostedTrees
from ogfcloud.models.registry import MODELS
from ogfcloud.models.shapley import shapley_values
from ogfcloud.models.trees import read_trees
from ogfcloud.result import DRIVER
from ogfcloud.stages.map import Map

PIXELS_PER_PARCEL = 8


class Drivers(Analysis):
    """TreeSHAP by layer and parcel, if the model is boosted trees. A layer includes its context."""

    switchable = False

    def run(self, run: Run, inputs: ParcelInputs, model: MapModel, mapped: Map) -> Outputs:
        """Average the Shapley values of each parcel's drawn pixels."""
        if not (inputs.parcels and issubclass(MODELS[model.kind], BoostedTrees)):
            return Outputs()
        draws, pixels = draw_pixels(run, mapped.ground, mapped.imagery)
        layers = next(iter(mapped.imagery.values())).layers
        bands = [len(layer.bands) for layer in layers]
        context = [len(one.columns) if one else 0 for one in model.surroundings.context]
        groups = np.repeat([*range(len(bands)), *range(len(context))], bands + context)
        parts = run.gather(explain_draw(draw, model.scorers[0].model, groups) for draw in draws)
        values = np.vstack(parts)
        columns = [DRIVER + name for name in model.layers]
        by_parcel = pd.DataFrame(values[pixels.index], columns=columns).groupby(
            pixels["parcel"].to_numpy()
        )
        table = pd.DataFrame(inputs.parcels.frame[["parcel_id"]]).assign(pixels=by_parcel.size())
        table = table.join(by_parcel.mean(), how="inner").astype({"pixels": int})
        return Outputs(tables={"drivers": table.reset_index(drop=True)})


@dataclass(frozen=True)
class Draw:
    """The pixels of a tile that drew each parcel's lowest lots."""

    parcels: np.ndarray
    lots: np.ndarray
    places: np.ndarray
    """(pixel, 2): x and y."""
    rows: np.ndarray
    """(pixel, band), with any context that the tile adds."""


def draw_pixels(
    run: Run, ground: Ground, imagery: dict[Tile, CubeTile], most: int = PIXELS_PER_PARCEL
) -> tuple[list[Ref[Draw]], pd.DataFrame]:
    """A few pixels of every mapped parcel: always the same ones, however the grid is tiled.

    Returns each tile's draw, and the `parcel`, `lot` and `rank` of the pixels that are kept, by
    their positions among all draws' rows.
    """
    # A tile keeps only what has a real chance, or each would give `most` of a parcel that is all
    # of the ground. The odds that this leaves too few are below one in a million million.
    chances = put(run.store, (2 * most + 32) / np.maximum(ground.pixels, 1))
    draws = run.compute(draw_in(imagery[t], ref, chances, most) for t, ref in ground.tiles.items())
    parts = run.load(draws, "parcels", "lots")
    draws = [draw for draw, part in zip(draws, parts, strict=True) if len(part.parcels)]
    parcels, lots = (
        np.concatenate([p.parcels for p in parts]),
        np.concatenate([p.lots for p in parts]),
    )
    return draws, _first(parcels, lots, most)


@task
def draw_in(
    store: Store, tile: CubeTile, ground: Ref[GroundTile], chances: Ref[np.ndarray], most: int
) -> Draw:
    """Draw in one tile."""
    owners = ground.load(store).owners
    likely = tile.draw(owners, load_shared(store, chances))
    lots = tile.lots(likely)
    drawn = np.sort(_first(owners[likely], lots, most).index)
    wanted = np.zeros(owners.shape, bool)
    wanted.flat[np.flatnonzero(likely)[drawn]] = True
    rows = np.vstack([batch for _, batch in tile.batches(store, wanted)] or [np.empty(0)])
    return Draw(owners[wanted], lots[drawn], centres_of(tile.geobox, *np.nonzero(wanted)), rows)


@task
def explain_draw(
    store: Store, draw: Ref[Draw], model: Ref[StoredModel], groups: np.ndarray
) -> np.ndarray:
    """The (pixel, layer) Shapley values of one tile's draw."""
    trees = read_trees(BoostedTrees.from_bytes(model.load(store).content).booster)
    return shapley_values(trees, draw.load(store).rows, groups)


def _first(parcels: np.ndarray, lots: np.ndarray, most: int) -> pd.DataFrame:
    order = np.lexsort([lots, parcels])
    ranks = np.arange(len(order)) - np.searchsorted(parcels[order], parcels[order])
    pixels = pd.DataFrame(
        {"parcel": parcels[order], "lot": lots[order], "rank": ranks}, index=order
    )
    return pixels[ranks < most]
