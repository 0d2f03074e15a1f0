"""Stage `map`: score each forest cell with its region's model, into one mosaic."""

from typing import NamedTuple

import numpy as np

from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Tile
from ogfcloud.stages.fitting import load_model
from ogfcloud.stages.presence.forest import ForestTile, find_forest, forest_tiles
from ogfcloud.stages.presence.model import Fitted, mapped_models
from ogfcloud.stages.run import Raster, Run

_DESCRIPTION = "Relative likelihood that a cell is like the known sites, from 0 to 1"


class Part(NamedTuple):
    """The cells of a tile that one model scores."""

    tile: ForestTile
    model: str
    columns: tuple[int, ...]


def map_likelihood(run: Run) -> dict[Tile, str]:
    """Score the forest, and return the records of `score_forest`."""
    models, tiles = mapped_models(run), run.get(find_forest).records
    tasks = [task(score_forest, parts_of(run, tile, models)) for tile in tiles]
    records = dict(zip(tiles, run.runner.compute("map", tasks), strict=True))
    raster = Raster(run.inputs.grid, [*records.items()], "likelihood", "float32", _DESCRIPTION)
    run.findings.rasters["likelihood"] = raster
    if len(models) > 1:
        run.findings.notes.append(
            "Each region has its own model and its own scale. Compare cells within a region, and "
            "expect steps at the borders."
        )
    return records


def parts_of(run: Run, tile: Tile, models: list[Fitted]) -> list[Part]:
    """Divide a tile's forest among one candidate's models."""
    layers = run.config.sets[models[0].choice.feature_set]
    found = forest_tiles(run, tile, layers, [one.choice.scope.regions for one in models])
    return [Part(cells, models[k].address, models[k].choice.table.columns) for k, cells in found]


def score_forest(store: Store, parts: list[Part]) -> Record:
    """Task: a tile's likelihoods."""
    return {"likelihood": score_parts(store, parts, True)}


def score_parts(store: Store, parts: list[Part], wanted: np.ndarray | bool) -> np.ndarray:
    """The scores of a mask of a tile's forest, with NaN elsewhere."""
    scores = np.full(parts[0].tile.geobox.shape.yx, np.nan, np.float32)
    for tile, model, columns in parts:
        for pixels, rows in tile.batches(store, tile.valid(store) & wanted):
            scores.flat[pixels] = load_model(store, model).score(rows[:, columns])
    return scores
