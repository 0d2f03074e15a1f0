"""Stage `region`: map all forest in the AOA's area at the study's own resolution.

Imagery is streamed and never stored: the Carpathians' embeddings alone are 200 GB.
"""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.core.inputs import Inputs
from ogfcloud.core.map_model import (
    Batches,
    MapCalibration,
    MapModel,
    Scorer,
    score_plane,
)
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.shares import in_forest_mask
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tally import tally_ground
from ogfcloud.cube.halo import Surroundings
from ogfcloud.cube.items import TileItems
from ogfcloud.cube.tiles import Cube, Stack
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import some
from ogfcloud.grid import touched_cells
from ogfcloud.stages.aoa import Aoa
from ogfcloud.stages.cube import use_items


@dataclass(frozen=True)
class RegionTile:
    """A tile of the region's map."""

    scores: np.ndarray
    """As in a `ScoredTile`."""
    cells: dict[str, int]
    """Counts that the summary gives as hectares."""
    faults: list[list[str]]


def check_region(inputs: Inputs) -> None:
    """Find the mistakes in the layers that the region's map would read."""
    config = inputs.config
    if config.aoa.map:
        layers = [layer for name in config.mappable_sets for layer in config.sets[name]]
        inputs.check_layers([str(config.region_forest), *layers], inputs.region_grid)


def map_region(
    run: Run,
    inputs: ParcelInputs,
    cube: Cube,
    model: MapModel,
    calibration: MapCalibration,
    aoa: Aoa,
) -> Outputs:
    """Score the region's forest, if the study asks for it, and count it as any other ground."""
    if not run.config.aoa.map:
        return Outputs()
    grid = inputs.region_grid
    founds, outputs = use_items(run, grid, [str(run.config.region_forest), *model.layers])
    for name, correction in cube.corrections.items():
        founds[name] = replace(
            founds[name], layout=replace(founds[name].layout, correction=correction)
        )
    tiles = run.compute_keyed(
        {
            tile: score_region_tile(
                [(name, run.tile_items(found, tile)) for name, found in founds.items()],
                grid.tile_geobox(tile),
                grid.area_in(tile, halo=model.surroundings.halo),
                model.surroundings,
                model.scorers[0],
            )
            for tile in grid.tiles
        }
    )
    parts = run.load(tiles.values(), "cells", "faults")
    faults = sorted({tuple(fault) for part in parts for fault in part.faults})
    notes = [
        f"In the region's map: {fault.format(some(item for _, item in pairs))}"
        for fault, pairs in groupby(faults, key=lambda pair: pair[0])
    ]
    notes.append(
        "The region's map is by pixel. Its skill was measured only where there are labels: read it "
        "together with the area of applicability."
    )
    summary = {
        f"region_{name}_ha": sum(part.cells[name] for part in parts) * grid.cell_ha
        for name in parts[0].cells
    }
    scored = {tile: (ref, None) for tile, ref in tiles.items()}
    near = aoa.overlapping(grid, tiles)
    tally = tally_ground(run, inputs, grid, scored, near, calibration.elsewhere())
    return outputs + Outputs(summary, notes) + tally.outputs("region_")


@task
def score_region_tile(
    store: Store,
    layers: list[tuple[str, TileItems]],
    geobox: GeoBox,
    area: shapely.Geometry,
    surroundings: Surroundings,
    scorer: Scorer,
) -> RegionTile:
    """Score a tile's forest. The first layer is the mask; without forest, no other is read."""
    (name, mask), *predictors = layers
    inside = touched_cells(area, geobox, centre=True)
    cover = Stack([mask.layout], [mask.read(geobox, inside)])
    shares = cover.rows(np.arange(inside.size)).reshape(inside.shape)
    forest = in_forest_mask(shares, name)
    batches: Batches = ()
    patches, valid = [], forest
    if forest.any():
        # As in a cube, a pixel's surroundings are all the ground in the area, forest or not.
        around, halo = geobox.pad(surroundings.halo), surroundings.halo
        patches = [items.read(around, touched_cells(area, around)) for _, items in predictors]
        stack = Stack([items.layout for _, items in predictors], patches)
        has_data = np.logical_and.reduce([patch.valid() for patch in patches])
        valid = forest & has_data[halo : halo + geobox.height, halo : halo + geobox.width]
        batches = surroundings.batches(stack, has_data, valid)
    scores = score_plane(store, inside.shape, [(scorer, batches)])
    unmapped = inside & ~valid & (forest | np.isnan(shares))
    cells = {"forest": forest.sum(), "unmapped": unmapped.sum()}
    faults = sorted(list(fault) for patch in patches for fault in patch.faults)
    return RegionTile(scores, cells, faults)
