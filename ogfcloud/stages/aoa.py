"""Stage `aoa`: where the imagery is like enough to the training pixels for the model to apply."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from ogfcloud.core.ground import AoaTile, Ground, GroundTile, Overlapping
from ogfcloud.core.map_model import AoaReference, MapModel, load_reference
from ogfcloud.core.rasters import GeoTiff, Mosaic
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Grid, Tile
from ogfcloud.models.devices import device
from ogfcloud.stages.cube import cube_on

_RASTERS = [
    ("dissimilarity", "float32", "Dissimilarity index: how unlike the training pixels a cell is"),
    ("applicable", "uint8", "1 inside the area of applicability, else 0"),
]


@dataclass(frozen=True)
class Aoa:
    """The area of applicability."""

    cube: Cube
    tiles: dict[Tile, Ref[AoaTile]]
    by_scope: pd.DataFrame
    """For each of the model's scorers: `applicable_ha`, `assessed_ha` and `threshold`."""

    def overlapping(self, grid: Grid, tiles: Iterable[Tile]) -> dict[Tile, Overlapping]:
        """For some tiles of any grid, the windows and records of its own tiles that they meet."""
        own = self.cube.grid
        places = [(own.tile_geobox(tile), ref) for tile, ref in self.tiles.items()]
        index = shapely.STRtree([own.outline(tile) for tile in self.tiles])
        return {t: [places[i] for i in sorted(index.query(grid.outline(t)))] for t in tiles}


def assess_applicability(
    run: Run, cube: Cube, ground: Ground, model: MapModel
) -> tuple[Aoa, Outputs]:
    """Compare cells with the training pixels: all of them, or each region's with its own."""
    cube, outputs = cube_on(run, cube, run.inputs.aoa_grid, model.layers)
    grid, regions = cube.grid, [scorer.regions for scorer in model.scorers]
    scopes, everywhere = list(zip(model.references, regions, strict=True)), regions == [None]
    grounds = dict.fromkeys(grid.tiles) if everywhere else ground.tiles
    gpu = run.devices.searches_on_gpu()
    tiles = run.compute_keyed(
        {
            tile: assess_tile(cube.tile(tile, model.layers), own, scopes).using(gpu=gpu)
            for tile, own in grounds.items()
        }
    )
    inside, assessed = np.sum([tile.cells for tile in run.load(tiles.values(), "cells")], axis=0).T
    references = run.load(model.references, "threshold", "rule")
    by_scope = {
        "applicable_ha": inside * grid.cell_ha,
        "assessed_ha": assessed * grid.cell_ha,
        "threshold": [reference.threshold for reference in references],
    }
    rule: dict[str, object] = {"aoa_threshold": references[0].threshold} if everywhere else {}
    rule |= {"aoa_rule": references[0].rule}
    summary = {
        **rule,
        "aoa_resolution_m": grid.resolution_m,
        "applicable_ha": inside.sum() * grid.cell_ha,
        "not_applicable_ha": (assessed - inside).sum() * grid.cell_ha,
    }
    tags = {key.upper(): value for key, value in rule.items()}
    rasters = {
        name: GeoTiff(Mosaic(grid, tiles, name), dtype, description, tags)
        for name, dtype, description in _RASTERS
    }
    return Aoa(cube, tiles, pd.DataFrame(by_scope)), outputs + Outputs(summary, rasters=rasters)


@task
def assess_tile(
    store: Store,
    tile: CubeTile,
    ground: Ref[GroundTile] | None,
    scopes: Sequence[tuple[Ref[AoaReference], tuple[int, ...] | None]],
) -> AoaTile:
    """Compare the cells of some regions of the ground, or else all, with each reference."""
    owners = ground.load(store).owners if ground else None
    dissimilarity, applicable, nearest_label = np.full((3, *tile.geobox.shape), np.nan, np.float32)
    cells = []
    for reference, regions in scopes:
        wanted = tile.valid(store) if owners is None else np.isin(owners, regions or ())
        for pixels, rows in tile.batches(store, wanted):
            aoa, labels = load_reference(store, reference, device())
            index, nearest = aoa.nearest(rows)
            dissimilarity.flat[pixels] = index
            applicable.flat[pixels] = index <= aoa.threshold_
            nearest_label.flat[pixels] = labels[nearest]
        cells.append([(applicable[wanted] == 1).sum(), wanted.sum()])
    classes = applicable.astype(np.float16), nearest_label.astype(np.float16)
    return AoaTile(dissimilarity, *classes, np.array(cells))
