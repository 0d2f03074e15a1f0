"""The cells that a presence-only study maps: forest with every predictor, by region."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from ogfcloud.cube.shapes import pixel_owners, put_shapes
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError
from ogfcloud.grid import Tile, touched_cells
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.presence.sampling import is_forest
from ogfcloud.stages.analyses.other_maps import from_0_to_1
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.presence.inputs import inputs_of
from ogfcloud.stages.run import Run

_NO_SHARE_NOTED = 0.001

Placed = list[tuple[int, int, str]]
"""Each tile's first row and column in the grid, and its record."""


@dataclass(frozen=True)
class Forest:
    """The records of `find_forest_in`, for the tiles that have any."""

    records: dict[Tile, str]
    cells: dict[Tile, np.ndarray]
    """How many cells of each region a tile has."""


@dataclass(frozen=True)
class ForestTile(CubeTile):
    """A tile of which only the forest of some regions counts as valid."""

    forest: str
    regions: tuple[int, ...]

    def valid(self, store: Store) -> np.ndarray:
        return np.isin(load(store, self.forest, "regions")["regions"], self.regions)


def find_forest(run: Run) -> Forest:
    """Find each forest cell's region, and count the ground that cannot be mapped."""
    inputs, cube = inputs_of(run), run.get(build_cube)
    grid, layer = cube.grid, inputs.settings.forest_layer
    regions = put_shapes(run.store, np.array([*inputs.regions.values()]))
    rest = inputs.forest_band, regions, len(inputs.regions)
    tasks = {
        tile: task(find_forest_in, cube.tile(tile, [layer]), grid.area_in(tile), *rest)
        for tile in grid.tiles
    }
    parts = run.gather("table", [*tasks.values()], "cells", "others")
    cells = {t: part["cells"] for t, part in zip(tasks, parts, strict=True) if part["cells"].any()}
    gaps, astray, unknown, inside = np.sum([part["others"] for part in parts], axis=0)
    if not cells:
        raise InputError(
            f"presences.forest: no cell is over half forest in {inputs.settings.forest} and has "
            "data in every layer. Check that layer's class codes, and the extent of the others."
        )
    run.findings.summary |= {
        "mapped_forest_ha": np.sum([*cells.values()]) * grid.cell_ha,
        "unmapped_forest_ha": (gaps + astray) * grid.cell_ha,
    }
    for count, cause in [(gaps, "some layer has no data there"), (astray, "it is in no region")]:
        if count:
            run.findings.notes.append(
                f"{count * grid.cell_ha:,.1f} ha of forest is not mapped, because {cause}."
            )
    if unknown / inside > _NO_SHARE_NOTED:
        run.findings.notes.append(
            f"The forest share has no data for {unknown / inside:.1%} of the area. That ground is "
            "not counted as forest."
        )
    return Forest({tile: tasks[tile].address for tile in cells}, cells)


def find_forest_in(
    store: Store, tile: CubeTile, area: shapely.Geometry, band: int, regions: str, n_regions: int
) -> Record:
    """Task: the region of each forest cell that has every layer, and -1 for other cells."""
    inside = touched_cells(area, tile.geobox, centre=True)
    shares = np.full(inside.shape, np.nan, np.float32)
    for pixels, rows in tile.batches(store, inside):
        shares.flat[pixels] = rows[:, band]
    what = f"presences.forest: {tile.layers[0].bands[band]}"
    remedy = "Give 1 for forest and 0 for other ground, or a `landcover` layer's share"
    forest, valid = is_forest(from_0_to_1(shares, what, remedy)), tile.valid(store)
    owners = pixel_owners(store, regions, tile.geobox, centre_pixels).astype(np.int8)
    others = [forest & ~valid, forest & valid & (owners < 0), inside & np.isnan(shares), inside]
    owners[~(forest & valid)] = -1
    return {
        "regions": owners,
        "cells": np.bincount(owners[owners >= 0], minlength=n_regions),
        "others": [mask.sum() for mask in others],
    }


def forest_tiles(
    run: Run, tile: Tile, layers: tuple[str, ...], groups: list[tuple[int, ...]]
) -> Iterator[tuple[int, ForestTile]]:
    """For each group of regions that has forest in a tile, its position and its cells."""
    forest, whole = run.get(find_forest), run.get(build_cube).tile(tile, layers)
    for position, regions in enumerate(groups):
        if forest.cells[tile][list(regions)].any():
            yield position, ForestTile(**vars(whole), forest=forest.records[tile], regions=regions)


def mosaic(store: Store, tiles: Placed, plane: str, blank: np.ndarray) -> np.ndarray:
    """Fill an array of the whole grid with one plane of its tiles' records."""
    for top, left, address in tiles:
        values = load(store, address, plane)[plane]
        blank[top : top + len(values), left : left + values.shape[1]] = values
    return blank


def place(run: Run, records: dict[Tile, str]) -> Placed:
    """What `mosaic` takes."""
    size = run.inputs.grid.tile_size
    return [(row * size, column * size, address) for (row, column), address in records.items()]
