"""Stage `cube`: read each layer onto the grid, one tile per task."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pystac
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.cube.layer import Layer, Window
from ogfcloud.cube.tiles import Cube
from ogfcloud.grid import Grid, Tile, touched_cells
from ogfcloud.runtime.keys import digest
from ogfcloud.runtime.records import Record, load
from ogfcloud.runtime.store import Store
from ogfcloud.runtime.tasks import Task
from ogfcloud.sources.base import Layout, Patch, Source
from ogfcloud.stages.items import Found, Item
from ogfcloud.stages.run import Run


def build_cube(run: Run) -> Cube:
    """The layers that some feature set uses, on the study's grid."""
    cube = build_layers(run, "cube", run.inputs.grid, run.config.predictors)
    rows = []
    for name, layer in cube.layers.items():
        found = run.inputs.found(name, cube.grid)
        rows.append(
            {
                "layer": name,
                "source": found.source.source,
                "bands": len(layer.bands),
                "items": len(found.items),
                "coverage": cube.coverage[name],
                "space": layer.layout.space,
                "attribution": layer.layout.attribution,
            }
        )
    run.findings.tables["layers"] = pd.DataFrame(rows)
    return cube


def build_layers(run: Run, stage: str, grid: Grid, names: Iterable[str]) -> Cube:
    """Build what is missing or out of date of some layers on a grid."""
    layers, tasks = {}, {}
    for name in names:
        found = run.use_items(name, grid)
        # New scenes replace some tiles of a catalogue's layer; other files make another layer.
        files = None if found.source.catalogued else found.keys
        folder = f"cache/cube/{name}-{digest(found.source, grid, found.layout, files)}"
        layers[name] = Layer(name, folder, found.layout)
        tasks[name] = _tile_tasks(run, layers[name], found)
    run.runner.compute(stage, [task for tiles in tasks.values() for task in tiles.values()])
    records = {name: {tile: task.address for tile, task in tasks[name].items()} for name in tasks}
    coverage = {name: _complete(run.store, layers[name], records[name]) for name in layers}
    for name, share in coverage.items():
        run.inputs.check_coverage(name, grid, share)
    return Cube(grid, layers, records, coverage)


def write_tile(
    store: Store,
    source: Source,
    items: list[Item],
    layer: Layer,
    window: Window,
    geobox: GeoBox,
    area: shapely.Geometry,
) -> Record:
    """Task: read one tile of a layer, blank what lies outside the area, and store it."""
    inside = touched_cells(area, geobox)
    patch = read_tile(source, items, layer.layout, geobox, inside)
    layer.write(store, window, patch)
    valid = patch.valid()
    return {
        "valid": np.packbits(valid, axis=1),
        "cells": [valid.sum(), inside.sum()],
        "checksum": patch.checksum(),
    }


def read_tile(
    source: Source, items: list[Item], layout: Layout, geobox: GeoBox, inside: np.ndarray
) -> Patch:
    """A source's pixels in a tile, missing outside a mask, and everywhere if it has no items."""
    if not items:
        return layout.blank(geobox.shape.yx)
    patch = source.read([pystac.Item.from_dict(item) for item in items], layout, geobox)
    for planes in (patch.values, patch.scale, patch.quality):
        if planes is not None and not inside.all():
            planes[..., ~inside] = 0 if planes.dtype == np.int8 else np.nan
    return patch


def _tile_tasks(run: Run, layer: Layer, found: Found) -> dict[Tile, Task]:
    grid, store = found.grid, run.store
    addresses = {
        tile: f"{layer.records}/{tile[0]}_{tile[1]}-{found.key_of(tile)}.zip" for tile in grid.tiles
    }
    finished = _drop_stale(store, layer, addresses)
    if len(finished) < len(addresses):
        store.remove(layer.mark)
        layer.create(store, grid)
    return {
        tile: Task(
            write_tile,
            (
                found.source,
                [] if tile in finished else run.items_for_workers(found, tile),
                layer,
                grid.window(tile),
                grid.tile_geobox(tile),
                grid.area_in(tile),
            ),
            address,
            effort=1 + len(layer.bands) * len(found.by_tile[tile]),
        )
        for tile, address in addresses.items()
    }


def _drop_stale(store: Store, layer: Layer, wanted: dict[Tile, str]) -> set[Tile]:
    """Delete the records of tiles whose items changed or whose data is gone; return the rest."""
    tiles = {address: tile for tile, address in wanted.items()}
    stored, finished = layer.stored_tiles(store), set()
    for address in (f"{layer.records}/{name}" for name in store.files(layer.records)):
        tile = tiles.get(address)
        if tile in stored or (tile and not load(store, address, "cells")["cells"][0]):
            finished.add(tile)
        else:
            store.remove(layer.mark)
            store.remove(address)
    return finished


def _complete(store: Store, layer: Layer, records: dict[Tile, str]) -> float:
    """Mark a layer as complete, and return the share of the area's cells that it has."""
    mark = store.read_json(layer.mark)
    if mark is None:
        valid, inside = np.sum([load(store, r, "cells")["cells"] for r in records.values()], axis=0)
        mark = {"coverage": float(valid / inside)}
        store.write_json(layer.mark, mark)
    return mark["coverage"]
