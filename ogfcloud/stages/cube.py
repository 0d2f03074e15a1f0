"""Stage `cube`: read each layer onto the grid, a tile or a few neighbours per task."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pystac
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.cube.layer import Layer
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.keys import cache_key, digest
from ogfcloud.engine.records import Record, load, save
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task
from ogfcloud.errors import some
from ogfcloud.grid import Grid, Tile, touched_cells
from ogfcloud.io.warp import Window, spans
from ogfcloud.sources.base import Layout, Patch, Source
from ogfcloud.sources.embedding import measure_seams, seam_table
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.items import Found, Item
from ogfcloud.stages.run import Run

_SEAM_RATIO = 2.0
"""A seam stands out if values jump this many times as far across it as beside it."""
_SEAM_PIXELS = 30
"""On a shorter seam, the ratio can be chance."""

log = logging.getLogger(__name__)


def build_cube(run: Run) -> Cube:
    """The layers that some feature set uses, on the study's grid."""
    cube = build_layers(run, "cube", run.inputs.grid, run.config.predictors)
    rows, seams = [], {}
    for name, layer in cube.layers.items():
        found = run.inputs.found(name, cube.grid)
        seams[name] = _seams(found, run.store.read_json(layer.manifest))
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
    if seams := {name: table for name, table in seams.items() if len(table)}:
        table = pd.concat(seams, names=["layer"]).reset_index("layer")
        run.findings.tables["seams"] = table.reset_index(drop=True)
    return cube


def build_layers(run: Run, stage: str, grid: Grid, names: Iterable[str]) -> Cube:
    """Build what is missing or out of date of some layers on a grid."""
    layers, records, tasks = {}, {}, []
    for name in names:
        found = run.use_items(name, grid)
        layers[name] = _layer(name, found)
        records[name] = _record_addresses(layers[name], found)
        tasks += _tile_tasks(run, layers[name], found, records[name])
    run.runner.compute(stage, tasks)
    coverage = {}
    for name, layer in layers.items():
        mark = _complete(run.store, layer, records[name], run.inputs.found(name, grid))
        notes = layer_notes(run.inputs, [name], grid)
        for note in notes:
            if note not in run.findings.notes:
                run.findings.notes.append(note)
                log.warning(note)  # a cube that is built alone has no result to carry it
        coverage[name] = mark["coverage"]
        run.inputs.check_coverage(name, grid, coverage[name], notes)
    return Cube(grid, layers, records, coverage)


def layer_notes(inputs: Inputs, names: Iterable[str], grid: Grid) -> list[str]:
    """What the searches for some layers left out and, of those built, what reading found wrong."""
    # A model's notes are carried to later years, so each says which year it is about.
    year, notes = f" in {inputs.config.year}" if inputs.config.year else "", []
    for name in names:
        found = inputs.found(name, grid)
        own, mark = list(found.notes), inputs.store.read_json(_layer(name, found).manifest)
        if mark and mark["items"] == digest(found.keys):
            own += [fault.format(some(ids)) for fault, ids in mark["faults"].items()]
            own += mark.get("lacks", [])
            own += _seam_notes(_seams(found, mark)) if grid == inputs.grid else []
        notes += [f"Layer {name}{year}: {note}" for note in own]
    return notes


@dataclass(frozen=True)
class Target:
    """A tile to be written, and the address of its record."""

    window: Window
    place: Window
    """Its rows and columns among the pixels that are read with it."""
    area: shapely.Geometry
    address: str


def write_tiles(
    store: Store,
    source: Source,
    items: list[Item],
    layer: Layer,
    geobox: GeoBox,
    targets: list[Target],
) -> Record:
    """Task: read a window of a layer, blank what lies outside the area, and store its tiles.

    Each tile has a record of its own. The last is the task's.
    """
    inside = np.zeros(geobox.shape, bool)
    for target in targets:
        inside[target.place] = touched_cells(target.area, geobox[target.place])
    whole = read_tile(source, items, layer.layout, geobox, inside)
    for target in targets:
        patch = whole.crop(*target.place)
        layer.write(store, target.window, patch)
        valid = patch.valid()
        record = {
            "valid": np.packbits(valid, axis=1),
            "cells": [valid.sum(), inside[target.place].sum()],
            "checksum": patch.checksum(),
            "faults": sorted(patch.faults),
            "lacks": sorted(patch.lacks) if items else None,
            "seams": measure_seams(patch, layer.layout).tolist(),
        }
        if target is not targets[-1]:
            save(store, target.address, record)
    return record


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


def _layer(name: str, found: Found) -> Layer:
    # New scenes replace some tiles of a catalogue's layer; other files make another layer.
    files = None if found.source.catalogued else found.keys
    key = cache_key(found.source, found.grid, found.layout, files)
    return Layer(name, f"cache/cube/{name}-{key}", found.layout)


def _record_addresses(layer: Layer, found: Found) -> dict[Tile, str]:
    return {
        tile: f"{layer.records}/{tile[0]}_{tile[1]}-{found.key_of(tile)}.zip"
        for tile in found.grid.tiles
    }


def _tile_tasks(run: Run, layer: Layer, found: Found, addresses: dict[Tile, str]) -> list[Task]:
    grid, store = found.grid, run.store
    finished = _drop_stale(store, layer, addresses)
    if len(finished) < len(addresses):
        store.remove(layer.manifest)
        layer.create(store, grid)

    def task_for(tiles: list[Tile]) -> Task:
        items = [] if tiles[0] in finished else run.items_for_workers(found, tiles[0])
        corners = np.array([[(s.start, s.stop) for s in grid.window(tile)] for tile in tiles])
        start, stop = corners[..., 0].min(axis=0), corners[..., 1].max(axis=0)
        targets = [
            Target(grid.window(tile), spans(*(own.T - start)), grid.area_in(tile), addresses[tile])
            for tile, own in zip(tiles, corners, strict=True)
        ]
        arguments = found.source, items, layer, grid.geobox[spans(start, stop)], targets
        effort = len(tiles) * (1 + len(layer.bands) * len(found.by_tile[tiles[0]]))
        return Task(write_tiles, arguments, targets[-1].address, effort)

    # Only tiles with the same items go together, so that each record follows from its own.
    across, groups = found.source.tiles_across(grid), defaultdict[tuple, list[Tile]](list)
    for tile in grid.tiles:
        square = tile[0] // across, tile[1] // across
        groups[tile if tile in finished else (square, *found.by_tile[tile])].append(tile)
    return [task_for(tiles) for tiles in groups.values()]


def _drop_stale(store: Store, layer: Layer, wanted: dict[Tile, str]) -> set[Tile]:
    """Delete the records of tiles whose items changed or whose data is gone; return the rest."""
    tiles = {address: tile for tile, address in wanted.items()}
    stored, finished = layer.stored_tiles(store), set()
    for address in (f"{layer.records}/{name}" for name in store.files(layer.records)):
        tile = tiles.get(address)
        if tile in stored or (tile and not load(store, address, "cells")["cells"][0]):
            finished.add(tile)
        else:
            store.remove(layer.manifest)
            store.remove(address)
    return finished


def _complete(store: Store, layer: Layer, records: dict[Tile, str], found: Found) -> dict[str, Any]:
    """Mark a layer as complete, with the share of the area's cells that it has, and its flaws."""
    mark, key = store.read_json(layer.manifest), digest(found.keys)
    if mark and mark["items"] == key:
        return mark
    tiles = [
        load(store, address, "cells", "faults", "lacks", "seams") for address in records.values()
    ]
    valid, inside = np.sum([tile["cells"] for tile in tiles], axis=0)
    faults = defaultdict(list)
    for fault, item in sorted({tuple(pair) for tile in tiles for pair in tile["faults"]}):
        faults[fault].append(item)
    seams = [row for tile in tiles for row in tile["seams"]]
    mark = {"items": key, "coverage": float(valid / inside), "faults": faults, "seams": seams}
    lacks = [set(tile["lacks"]) for tile in tiles if tile.get("lacks") is not None]
    mark["lacks"] = sorted(set.intersection(*lacks)) if lacks else []
    store.write_json(layer.manifest, mark)
    return mark


def _seams(found: Found, mark: dict[str, Any]) -> pd.DataFrame:
    return seam_table([np.reshape(mark["seams"], (-1, 6))], [item["id"] for item in found.items])


def _seam_notes(seams: pd.DataFrame) -> list[str]:
    plain = seams[(seams["ratio"] >= _SEAM_RATIO) & (seams["pixels"] >= _SEAM_PIXELS)]
    return [
        f"The provider's tiles show at {len(plain)} of {len(seams)} seams. Between {worst.first} "
        f"and {worst.second}, values jump {worst.ratio:.1f} times as far as on the ground beside. "
        "Distrust straight edges in the map; the table `seams` lists them all."
        for worst in plain.head(1).itertuples()
    ]
