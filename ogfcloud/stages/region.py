"""Stage `region`: map all forest in the AOA's area at the study's own resolution.

Imagery is streamed and never stored: the Carpathians' embeddings alone are 200 GB.
"""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.cube.stack import Stack
from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.errors import some
from ogfcloud.grid import Tile, touched_cells
from ogfcloud.sources.base import Layout, Patch, Source
from ogfcloud.stages.analyses.summaries import is_forest
from ogfcloud.stages.aoa import Assessed, assess_applicability
from ogfcloud.stages.aoa_parcels import assessed_at, assessed_near
from ogfcloud.stages.cube import read_tile
from ogfcloud.stages.fitting import load_model
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.items import Found, Item
from ogfcloud.stages.map import add_rasters, classify_pixels
from ogfcloud.stages.model import Deployed, train_final_model
from ogfcloud.stages.run import Run

_HECTARES = ("forest", "unmapped", "old_growth", "old_growth_not_applicable")


@dataclass(frozen=True)
class _Stream:
    """One layer of one tile, to be read from its source."""

    name: str
    source: Source
    layout: Layout
    items: list[Item]

    def read(self, geobox: GeoBox, inside: np.ndarray) -> Patch:
        return read_tile(self.source, self.items, self.layout, geobox, inside)


def check_region(inputs: Inputs) -> None:
    """Find the mistakes in the layers that the region's map would read."""
    config = inputs.config
    if config.aoa.map:
        layers = [layer for name in config.mappable_sets for layer in config.sets[name]]
        inputs.check_layers([str(config.aoa.forest), *layers], inputs.region_grid)


def map_region(run: Run) -> None:
    """Map the region with the model that this run fitted, if the study asks for it."""
    if run.config.aoa.map:
        map_region_with(run, run.get(train_final_model), run.get(assess_applicability))


def map_region_with(run: Run, model: Deployed, assessed: Assessed) -> None:
    """Score the region's forest, one tile per task."""
    grid, findings = run.inputs.region_grid, run.findings
    names = [str(run.config.aoa.forest), *model.layers]
    founds = {name: run.use_items(name, grid) for name in names}
    near = assessed_near(grid, grid.tiles, assessed.cube.grid, assessed.records)
    scoring = Deployed(model.layers, model.address, model.pixel, model.parcel)
    tasks = {tile: _tile_task(run, tile, founds, scoring, near[tile]) for tile in grid.tiles}
    parts = run.gather("region", [*tasks.values()], "cells", "faults")
    cells = np.sum([part["cells"] for part in parts], axis=0)
    faults = sorted({tuple(fault) for part in parts for fault in part["faults"]})
    for fault, pairs in groupby(faults, key=lambda pair: pair[0]):
        findings.notes.append(
            f"In the region's map: {fault.format(some(item for _, item in pairs))}"
        )
    hectares = {
        f"region_{name}_ha": count * grid.cell_ha
        for name, count in zip(_HECTARES, cells, strict=True)
    }
    findings.summary |= hectares
    add_rasters(run, grid, {tile: done.address for tile, done in tasks.items()}, model, "region_")
    findings.notes.append(
        "The region's map is by pixel and has no interval. Its skill was measured only where "
        "there are labels: read it together with the area of applicability."
    )


def score_region_tile(
    store: Store,
    streams: list[_Stream],
    geobox: GeoBox,
    area: shapely.Geometry,
    model: Deployed,
    assessed: list[tuple[GeoBox, str]],
) -> Record:
    """Task: score a tile's forest. The first stream is the mask; without forest it is the last."""
    mask, *layers = streams
    inside = touched_cells(area, geobox, centre=True)
    cover = Stack([mask.layout], [mask.read(geobox, inside)])
    shares = cover.rows(np.arange(inside.size)).reshape(inside.shape)
    forest, scores = is_forest(shares, mask.name), np.full(inside.shape, np.nan, np.float32)
    patches = []
    if forest.any():
        patches = [layer.read(geobox, forest) for layer in layers]
        stack = Stack([layer.layout for layer in layers], patches)
        valid = np.logical_and.reduce([patch.valid() for patch in patches])
        for pixels, rows in stack.batches(np.flatnonzero(valid)):
            scores.flat[pixels] = load_model(store, model.address).score(rows)
    maps = classify_pixels(scores, model.pixel)
    applicable = assessed_at(store, assessed, geobox, maps["old_growth"] == 1)[1]
    unmapped = inside & np.isnan(scores) & (forest | np.isnan(shares))
    return maps | {
        "cells": [forest.sum(), unmapped.sum(), len(applicable), (applicable != 1).sum()],
        "faults": sorted(fault for patch in patches for fault in patch.faults),
    }


def _tile_task(
    run: Run,
    tile: Tile,
    founds: dict[str, Found],
    model: Deployed,
    assessed: list[tuple[GeoBox, str]],
) -> Task:
    grid = run.inputs.region_grid
    rest = grid.tile_geobox(tile), grid.area_in(tile), model, assessed
    # Its address follows from the items' content, wherever the workers find their files.
    content = [(found.source, found.layout, found.key_of(tile)) for found in founds.values()]
    work = task(score_region_tile, content, *rest)
    if run.runner.is_finished(work):
        return work
    streams = [
        _Stream(name, found.source, found.layout, run.items_for_workers(found, tile))
        for name, found in founds.items()
    ]
    return replace(work, arguments=(streams, *rest))
