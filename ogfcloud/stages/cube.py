"""Stage `cube`: read each layer onto the grid, a tile or a few neighbours per task."""

import logging
import posixpath
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.core.inputs import Inputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.items import LayerItems, TileItems
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.tiles import Cube, WrittenTile
from ogfcloud.engine.keys import cache_key, digest
from ogfcloud.engine.records import SUFFIX, Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.errors import some
from ogfcloud.grid import Grid, Tile, touched_cells
from ogfcloud.io.warp import Window, spans
from ogfcloud.sources.embedding import measure_seams, seam_table

T = TypeVar("T")

_SEAM_RATIO = 2.0
"""A seam stands out if values jump this many times as far across it as beside it."""
_SEAM_PIXELS = 30
"""On a shorter seam, the ratio can be chance."""

log = logging.getLogger(__name__)

Records = dict[Tile, Ref[WrittenTile]]


def build_cube(run: Run) -> tuple[Cube, Outputs]:
    """The layers that some feature set uses, on the study's grid."""
    cube, outputs = build_layers(run, run.inputs.grid, run.config.predictors)
    rows, seams = [], {}
    manifests = run.store.at_once(
        lambda one: run.store.read_json(one.manifest), cube.layers.values()
    )
    for (name, layer), manifest in zip(cube.layers.items(), manifests, strict=True):
        found = run.inputs.items(name, cube.grid)
        seams[name] = _seams(found, manifest)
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
    tables = {"layers": pd.DataFrame(rows)}
    if seams := {name: table for name, table in seams.items() if len(table)}:
        table = pd.concat(seams, names=["layer"]).reset_index("layer")
        tables["seams"] = table.reset_index(drop=True)
    return cube, outputs + Outputs(tables=tables)


def build_layers(run: Run, grid: Grid, names: Iterable[str]) -> tuple[Cube, Outputs]:
    """Build what is missing or out of date of some layers on a grid."""
    founds, outputs = use_items(run, grid, names)
    layers = {name: _layer(name, found) for name, found in founds.items()}
    records = {name: _records(layers[name], found) for name, found in founds.items()}

    def each_layer(request: Callable[..., T]) -> list[T]:
        return run.store.at_once(
            lambda name: request(run, layers[name], grid, records[name]), layers
        )

    finished = zip(founds, each_layer(_finished_tiles), strict=True)
    run.compute(
        [
            t
            for n, done in finished
            for t in _tile_tasks(run, layers[n], founds[n], records[n], done)
        ]
    )
    coverage = {}
    for name, manifest in zip(layers, each_layer(_complete), strict=True):
        coverage[name] = manifest["coverage"]
        notes = _notes(run.inputs, name, grid, manifest)
        for note in notes if grid == run.inputs.grid else ():
            log.warning(note)  # a cube that is built alone has no result to carry it
        run.inputs.check_coverage(name, grid, coverage[name], notes)
        outputs += Outputs(notes=notes)
    return Cube(grid, layers, records, coverage), outputs


def cube_on(run: Run, cube: Cube, grid: Grid, layers: tuple[str, ...]) -> tuple[Cube, Outputs]:
    """Some of the study's layers on its own grid or on another."""
    if grid == cube.grid:
        return cube.only(layers), Outputs()
    other, outputs = build_layers(run, grid, layers)
    return other.corrected(cube.corrections), outputs


def use_items(run: Run, grid: Grid, names: Iterable[str]) -> tuple[dict[str, LayerItems], Outputs]:
    """Some layers' items, which from now on are kept, and are listed in the result."""
    founds = {name: run.inputs.items(name, grid) for name in names}
    run.store.at_once(lambda found: found.freeze(run.store), founds.values())
    listed = {run.inputs.listing(name, grid): found.published for name, found in founds.items()}
    return founds, Outputs(items=listed)


def layer_notes(inputs: Inputs, names: Iterable[str], grid: Grid) -> list[str]:
    """What the searches for some layers left out and, of those built, what reading found wrong."""
    layers = [_layer(name, inputs.items(name, grid)) for name in names]
    manifests = inputs.store.at_once(lambda layer: layer.read_manifest(inputs.store), layers)
    pairs = zip(layers, manifests, strict=True)
    return [
        note for layer, manifest in pairs for note in _notes(inputs, layer.name, grid, manifest)
    ]


def _notes(inputs: Inputs, name: str, grid: Grid, manifest: dict[str, Any] | None) -> list[str]:
    found = inputs.items(name, grid)
    notes = list(found.notes)
    if manifest:
        notes += [fault.format(some(ids)) for fault, ids in manifest["faults"].items()]
        notes += manifest["missing"]
        notes += _seam_notes(_seams(found, manifest)) if grid == inputs.grid else []
    # A model's notes are carried to later years, so each says which year it is about.
    year = f" in {inputs.config.year}" if inputs.config.year else ""
    return [f"Layer {name}{year}: {note}" for note in notes]


@dataclass(frozen=True)
class Target:
    """A tile to be written."""

    window: Window
    place: Window
    """Its rows and columns among the pixels that are read with it."""
    area: shapely.Geometry
    record: Ref[WrittenTile]


@task
def write_tiles(
    store: Store, items: TileItems, layer: Layer, geobox: GeoBox, targets: list[Target]
) -> WrittenTile:
    """Read a window of a layer, blank what lies outside the area, and store its tiles.

    Each tile has a record of its own. The last is the task's.
    """
    inside = np.zeros(geobox.shape, bool)
    for target in targets:
        inside[target.place] = touched_cells(target.area, geobox[target.place])
    whole = items.read(geobox, inside)
    for target in targets:
        patch = whole.crop(*target.place)
        layer.write(store, target.window, patch)
        seams = measure_seams(patch, layer.layout)
        written = WrittenTile.of(patch, inside[target.place].sum(), bool(items.items), seams)
        if target is not targets[-1]:
            target.record.save(store, written)
    return written


def _layer(name: str, found: LayerItems) -> Layer:
    family = cache_key(found.source, found.grid, found.layout)
    return Layer(name, f"cache/cube/{name}-{family}/{digest(found.keys)}", found.layout)


def _records(layer: Layer, found: LayerItems) -> Records:
    names = {tile: f"{tile[0]}_{tile[1]}-{found.key_of(tile)}" for tile in found.grid.tiles}
    return {
        t: Ref(f"{layer.family}/tiles/{name}{SUFFIX}", WrittenTile) for t, name in names.items()
    }


def _tile_tasks(
    run: Run, layer: Layer, found: LayerItems, records: Records, finished: set[Tile]
) -> list[Task]:
    grid = found.grid

    def task_for(tiles: list[Tile]) -> Task:
        corners = np.array([[(s.start, s.stop) for s in grid.window(tile)] for tile in tiles])
        start, stop = corners[..., 0].min(axis=0), corners[..., 1].max(axis=0)
        targets = [
            Target(grid.window(tile), spans(*(own.T - start)), grid.area_in(tile), records[tile])
            for tile, own in zip(tiles, corners, strict=True)
        ]
        items = run.tile_items(found, tiles[0])
        return write_tiles(items, layer, grid.geobox[spans(start, stop)], targets).using(
            effort=len(tiles) * (1 + len(layer.bands) * len(items.items)),
            address=targets[-1].record.address,
        )

    # Only tiles with the same items go together, so that each record follows from its own.
    across, groups = found.source.tiles_across(grid), defaultdict[tuple, list[Tile]](list)
    for tile in grid.tiles:
        if tile not in finished:
            groups[tile[0] // across, tile[1] // across, *found.by_tile[tile]].append(tile)
    run.progress.reuse(len(finished))
    return [task_for(tiles) for tiles in groups.values()]


def _finished_tiles(run: Run, layer: Layer, grid: Grid, records: Records) -> set[Tile]:
    """The tiles that need no reading, once those that other versions have are copied from there."""
    store = run.store
    sizes = {f"{layer.family}/{name}": size for name, size in store.sizes(layer.family).items()}
    if not all(sizes.values()):
        raise store.damaged(layer.family)
    recorded = {tile for tile, ref in records.items() if ref.address in sizes}
    absent = [tile for tile in recorded if f"{layer.folder}/{layer.shards(tile)[-1]}" not in sizes]
    written = zip(absent, run.load((records[tile] for tile in absent), "valid_cells"), strict=True)
    lost = {tile for tile, record in written if record.valid_cells}
    if lost or len(recorded) < len(records):
        store.delete([layer.manifest] if layer.manifest in sizes else [])
        layer.create(store, grid)
    manifests = [path for path in sizes if path.endswith(posixpath.basename(layer.manifest))]
    for other in (replace(layer, folder=posixpath.dirname(path)) for path in manifests):
        if not lost:
            break
        theirs = set((other.read_manifest(store) or {}).get("tiles", ()))
        shared = [tile for tile in lost if records[tile].address in theirs]
        lost -= set(
            compress(shared, store.at_once(partial(_copy, store, other, layer, sizes), shared))
        )
    store.delete(records[tile].address for tile in lost)
    return recorded - lost


def _copy(store: Store, source: Layer, layer: Layer, files: Container[str], tile: Tile) -> bool:
    """Copy a tile from another version of a layer, if that still has it."""
    shards = [shard for shard in layer.shards(tile) if f"{source.folder}/{shard}" in files]
    for shard in shards:
        store.copy(f"{source.folder}/{shard}", f"{layer.folder}/{shard}")
    return layer.shards(tile)[-1] in shards


def _complete(run: Run, layer: Layer, grid: Grid, records: Records) -> dict[str, Any]:
    """Write a layer's manifest, with the share of the area's cells that it has, and its flaws."""
    if manifest := layer.read_manifest(run.store):
        return manifest
    layer.create(run.store, grid)
    tiles = run.load(records.values(), "valid_cells", "area_cells", "faults", "missing", "seams")
    faults = defaultdict(list)
    for fault, item in sorted({tuple(pair) for tile in tiles for pair in tile.faults}):
        faults[fault].append(item)
    missing = [set(tile.missing) for tile in tiles if tile.missing is not None]
    manifest = {
        "tiles": [ref.address for ref in records.values()],
        "coverage": sum(t.valid_cells for t in tiles) / sum(t.area_cells for t in tiles),
        "faults": faults,
        "seams": [row for tile in tiles for row in tile.seams],
        "missing": sorted(set.intersection(*missing)) if missing else [],
    }
    run.store.write_json(layer.manifest, manifest)
    return manifest


def _seams(found: LayerItems, manifest: dict[str, Any]) -> pd.DataFrame:
    ids = [item["id"] for item in found.items]
    return seam_table([np.reshape(manifest["seams"], (-1, 6))], ids)


def _seam_notes(seams: pd.DataFrame) -> list[str]:
    plain = seams[(seams["ratio"] >= _SEAM_RATIO) & (seams["pixels"] >= _SEAM_PIXELS)]
    return [
        f"The provider's tiles show at {len(plain)} of {len(seams)} seams. Between {worst.first} "
        f"and {worst.second}, values jump {worst.ratio:.1f} times as far as on the ground beside. "
        "Distrust straight edges in the map; the table `seams` lists them all."
        for worst in plain.head(1).itertuples()
    ]
