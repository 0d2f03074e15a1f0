"""Stage `summaries`: hectares by forest type, and inside the area of applicability."""

import numpy as np
import pandas as pd
import pystac

from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError, some
from ogfcloud.grid import Tile
from ogfcloud.mapping.summaries import applicable_cells, hectares_by_type
from ogfcloud.sources.raster import Raster
from ogfcloud.stages.analyses.other_maps import from_0_to_1, glance
from ogfcloud.stages.aoa import Assessed, assess_applicability
from ogfcloud.stages.cube import build_layers
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.run import Run

FOREST_SHARE = 0.5
_ELEVATION = "elevation_m"


def summarise(run: Run) -> None:
    """Sum up the maps of the model that this run fitted."""
    summarise_with(run, run.get(assess_applicability))


def summarise_with(run: Run, assessed: Assessed) -> None:
    """With no forest mask, the area of applicability is summed over all ground assessed."""
    findings, mask = run.findings, run.config.aoa.forest
    if "forest_type" in findings.parcels:
        findings.tables["hectares_by_type"] = hectares_by_type(findings.parcels)
    cube = assessed.cube
    terrain = [name for name, layer in cube.layers.items() if _ELEVATION in layer.layout.bands][:1]
    forest = build_layers(run, "summaries", cube.grid, [mask]) if mask else None

    def arguments(tile: Tile) -> tuple[CubeTile, CubeTile | None]:
        return cube.tile(tile, terrain), forest.tile(tile, forest.layers) if forest else None

    tasks = [task(count_tile, record, *arguments(t)) for t, record in assessed.records.items()]
    counts = pd.concat(record["table"] for record in run.gather("summaries", tasks))
    hectares = counts.groupby(["by", "group"], sort=False).sum() * cube.grid.cell_ha
    shown = hectares.any(axis=1) | (hectares.index.get_level_values("by") == "all")
    table = hectares[shown].add_suffix("_ha").reset_index()
    findings.tables["applicable_hectares"] = table.assign(ground="forest" if mask else "assessed")
    if mask and forest and (lacking := 1 - forest.coverage[mask]) > 0.001:
        findings.notes.append(
            f"The forest mask has no data for {lacking:.1%} of the ground that applicability is "
            "assessed on. That ground is not counted as forest."
        )


def check_forest(inputs: Inputs) -> None:
    """Refuse a forest mask that is not one band of shares."""
    if name := inputs.config.aoa.forest:
        grid = inputs.aoa_grid
        inputs.check_layers([name], grid)
        found = inputs.found(name, grid)
        if len(bands := found.layout.bands) > 1:
            raise InputError(
                f"aoa.forest: layer {name} has the bands {some(bands)}. Give a layer of one band."
            )
        if isinstance(found.source, Raster):
            items = [pystac.Item.from_dict(item) for item in found.items]
            nearest = found.source.model_copy(update={"resampling": "nearest"})
            is_forest(nearest.read(items, found.layout, glance(grid)).values, name)


def count_tile(store: Store, assessed: str, terrain: CubeTile, forest: CubeTile | None) -> Record:
    """Task: count the forest cells of a tile that `assess_tile` has assessed."""
    maps = load(store, assessed, "applicable", "nearest_label")
    applicable, nearest = maps["applicable"].ravel(), maps["nearest_label"].ravel()
    cells = np.flatnonzero(~np.isnan(applicable))
    if forest:
        shares = forest.read(store).rows(np.arange(len(applicable)))
        cells = np.flatnonzero(is_forest(shares, forest.layers[0].name))
    elevation_m = None
    if terrain.layers:
        band = terrain.layers[0].layout.bands.index(_ELEVATION)
        elevation_m = terrain.read(store).rows(cells)[:, band]
    return {"table": applicable_cells(applicable[cells], nearest[cells], elevation_m)}


def is_forest(shares: np.ndarray, layer: str) -> np.ndarray:
    """A mask of the cells that a layer of forest shares counts as forest."""
    remedy = "Give 1 for forest and 0 for other ground, or shares between them"
    return from_0_to_1(shares, f"aoa.forest: layer {layer}", remedy) >= FOREST_SHARE
