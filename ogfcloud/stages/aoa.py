"""Stage `aoa`: where the imagery is like enough to the training pixels for the model to apply."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.core.ground import Ground, GroundTile, UnitSums, add_up, mean_of
from ogfcloud.core.map_model import AoaReference, MapModel, load_reference
from ogfcloud.core.run import Run
from ogfcloud.core.stage import GeoTiff, Mosaic, Outputs
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Grid, Tile, cells_at
from ogfcloud.models.devices import device
from ogfcloud.stages.area import ParcelMap
from ogfcloud.stages.cube import cube_on
from ogfcloud.stages.map import Map

_UNASSESSED_SHARE = 0.001
_RASTERS = [
    ("dissimilarity", "float32", "Dissimilarity index: how unlike the training pixels a cell is"),
    ("applicable", "uint8", "1 inside the area of applicability, else 0"),
]


@dataclass(frozen=True)
class AoaTile:
    """(y, x) planes, with NaN where nothing was assessed."""

    dissimilarity: np.ndarray
    applicable: np.ndarray
    nearest_label: np.ndarray
    """The label of each cell's nearest training pixel."""
    cells: np.ndarray
    """For each reference, the cells inside and all that it assessed."""


Overlapping = list[tuple[GeoBox, Ref[AoaTile]]]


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


@dataclass(frozen=True)
class ParcelAoa:
    """The area of applicability, by parcel."""

    applicable_share: np.ndarray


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


def assess_parcels(
    run: Run, mapped: Map, classed: ParcelMap, aoa: Aoa
) -> tuple[ParcelAoa, Outputs]:
    """Give each parcel its pixels' mean dissimilarity, and the share of them that is applicable."""
    grid, ground = mapped.grid, mapped.ground
    near = aoa.overlapping(grid, ground.tiles)
    parts = run.gather(
        sum_applicability(ref, grid.tile_geobox(t), near[t]) for t, ref in ground.tiles.items()
    )
    assessed, dissimilarity, applicable = add_up(parts, 3, len(ground.pixels))
    shares, parcels = mean_of(applicable, assessed), classed.parcels
    classified = parcels["old_growth"].fillna(False).to_numpy(bool) * parcels["mapped_ha"]
    return ParcelAoa(shares), Outputs(
        summary={
            "old_growth_not_applicable_ha": _outside(parcels["old_growth_ha"].to_numpy(), shares),
            "classified_not_applicable_ha": _outside(classified.to_numpy(), shares),
        },
        parcels={
            "dissimilarity": pd.Series(mean_of(dissimilarity, assessed)),
            "applicable_share": pd.Series(shares),
        },
    )


def _outside(hectares: np.ndarray, applicable_shares: np.ndarray) -> float:
    """The part of each parcel's hectares that is not applicable, added up.

    It is unknown, not zero, if the AOA was assessed somewhere else.
    """
    unknown = hectares[np.isnan(applicable_shares)].sum() > _UNASSESSED_SHARE * hectares.sum()
    return np.nan if unknown else hectares @ (1 - np.nan_to_num(applicable_shares, nan=1))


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


@task
def sum_applicability(
    store: Store, stored: Ref[GroundTile], geobox: GeoBox, assessed: Overlapping
) -> UnitSums:
    """For a tile's parcels: their assessed pixels, and the sums of both maps of the AOA."""
    ground = stored.load(store)
    values = assessed_at(store, assessed, geobox, ground.owners >= 0)
    known = ~np.isnan(values[0])
    pixels = np.flatnonzero(ground.owners >= 0)[known]
    return UnitSums(ground.units, ground.sum(pixels, [np.ones(len(pixels)), *values[:, known]]))


def assessed_at(
    store: Store, assessed: Overlapping, geobox: GeoBox, wanted: np.ndarray
) -> np.ndarray:
    """The dissimilarity and the applicability at a mask of a tile's pixels; NaN if unknown."""
    rows, columns = np.nonzero(wanted)
    y, x = geobox.coordinates["y"].values[rows], geobox.coordinates["x"].values[columns]
    values = np.full((2, len(rows)), np.nan)
    for window, ref in assessed:
        here, cells = cells_at(window, x, y)
        if here.any():
            tile = ref.load(store)
            values[:, here] = tile.dissimilarity.take(cells), tile.applicable.take(cells)
    return values
