"""Stage `map`: score the ground with the model, one tile per task."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ogfcloud.core.ground import Ground, GroundTile, ScoredTile, add_up, mean_of
from ogfcloud.core.map_model import MapModel, Scorer, score_plane
from ogfcloud.core.presence_inputs import PresenceInputs
from ogfcloud.core.rasters import GeoTiff, Mosaic
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.halo import tile_for
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Grid, Tile


@dataclass(frozen=True)
class Map:
    """The raw scores of the ground."""

    grid: Grid
    ground: Ground
    imagery: dict[Tile, CubeTile]
    """What the model read in each tile."""
    tiles: dict[Tile, Ref[ScoredTile]]
    scores: np.ndarray
    """Each unit's mean; NaN if it has no pixels."""

    @property
    def mosaic(self) -> Mosaic:
        """The raster of scores."""
        return Mosaic(self.grid, self.tiles, "scores")


def map_ground(run: Run, cube: Cube, ground: Ground, model: MapModel) -> tuple[Map, Outputs]:
    """Score the pixels, and average them by unit."""
    gpu = run.devices.scores_on_gpu(model.kind)
    imagery = {t: tile_for(cube, t, model.layers, model.surroundings) for t in ground.tiles}
    tiles = run.compute_keyed(
        {t: score_tile(imagery[t], ground.tiles[t], model.scorers).using(gpu=gpu) for t in imagery}
    )
    (sums,) = add_up(run.load(tiles.values(), "units", "sums"), 1, len(ground.pixels))
    notes = []
    if model.surroundings.patch_halo:
        notes.append(
            "The mapped model sees texture, but the area of applicability compares single pixels. "
            "Ground of familiar values in an unfamiliar pattern counts as inside it."
        )
    if len(model.scorers) > 1:
        notes.append(
            "Each region has its own model and its own scale. Compare cells within a region, and "
            "expect steps at the borders."
        )
    return Map(cube.grid, ground, imagery, tiles, mean_of(sums, ground.pixels)), Outputs(
        notes=notes
    )


def map_likelihood(inputs: PresenceInputs, mapped: Map) -> Outputs:
    """With no ground that is known to lack value, the raw scores are the map."""
    description = "Relative likelihood that a cell is like the known sites, from 0 to 1"
    return Outputs(rasters={"likelihood": GeoTiff(mapped.mosaic, "float32", description)})


@task
def score_tile(
    store: Store, tile: CubeTile, stored: Ref[GroundTile], scorers: Sequence[Scorer]
) -> ScoredTile:
    """Score a tile's ground."""
    ground = stored.load(store)
    scores, mapped = score_owned(store, tile, ground.owners, scorers), ground.owners >= 0
    return ScoredTile(ground.units, ground.sum(np.flatnonzero(mapped), [scores[mapped]]), scores)


def score_owned(
    store: Store, tile: CubeTile, owners: np.ndarray, scorers: Sequence[Scorer]
) -> np.ndarray:
    """The (y, x) raw scores of the pixels that have a unit, each from that unit's model."""
    parts = ((one, tile.batches(store, one.covers(owners))) for one in scorers)
    return score_plane(store, owners.shape, parts)
