"""Carry the area of applicability over to the parcels, whatever grid it was assessed on."""

from collections.abc import Iterable

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Grid, Tile, cells_at
from ogfcloud.stages.map import Mapped
from ogfcloud.stages.run import Run


def assess_parcels(run: Run, mapped: Mapped, grid: Grid, records: dict[Tile, str]) -> None:
    """Give each parcel its pixels' mean dissimilarity, and the share of them that is applicable."""
    near = assessed_near(run.inputs.grid, mapped.records, grid, records)
    tasks = [
        task(sum_applicability, address, mapped.tiles[tile].geobox, near[tile])
        for tile, address in mapped.records.items()
    ]
    totals = np.zeros((3, len(mapped.pixels)))
    for part in run.gather("aoa", tasks):
        totals[:, part["parcels"]] += part["totals"]
    assessed, dissimilarity, applicable = totals
    findings, divisor = run.findings, np.where(assessed, assessed, np.nan)
    findings.parcels["dissimilarity"] = dissimilarity / divisor
    findings.parcels["applicable_share"] = applicable / divisor
    old_growth = findings.parcels["old_growth"].fillna(False).to_numpy(bool)
    # Unknown, not zero, if the AOA was assessed somewhere else.
    outside = (assessed - applicable)[old_growth].sum() if assessed[old_growth].all() else np.nan
    findings.summary["old_growth_not_applicable_ha"] = outside * run.inputs.grid.cell_ha


def sum_applicability(
    store: Store, mapped: str, geobox: GeoBox, assessed: list[tuple[GeoBox, str]]
) -> Record:
    """Task: for a mapped tile's parcels, their assessed pixels, and the sums of both AOA maps."""
    record = load(store, mapped, "owners", "parcels")
    parcels, owners = record["parcels"], record["owners"]
    places = np.searchsorted(parcels, owners[owners >= 0])
    values = assessed_at(store, assessed, geobox, owners >= 0)
    known = ~np.isnan(values[0])
    sums = [np.bincount(places[known], plane, len(parcels)) for plane in (None, *values[:, known])]
    return {"parcels": parcels, "totals": np.array(sums)}


def assessed_near(
    grid: Grid, tiles: Iterable[Tile], aoa_grid: Grid, records: dict[Tile, str]
) -> dict[Tile, list[tuple[GeoBox, str]]]:
    """For some tiles of a grid, the windows and records of the AOA's tiles that they meet."""
    assessed = [(aoa_grid.tile_geobox(tile), address) for tile, address in records.items()]
    index = shapely.STRtree([aoa_grid.outline(tile) for tile in records])
    return {tile: [assessed[i] for i in sorted(index.query(grid.outline(tile)))] for tile in tiles}


def assessed_at(
    store: Store, assessed: list[tuple[GeoBox, str]], geobox: GeoBox, wanted: np.ndarray
) -> np.ndarray:
    """The dissimilarity and the applicability at a mask of a tile's pixels; NaN if unknown."""
    rows, columns = np.nonzero(wanted)
    y, x = geobox.coordinates["y"].values[rows], geobox.coordinates["x"].values[columns]
    values = np.full((2, len(rows)), np.nan)
    for window, address in assessed:
        here, cells = cells_at(window, x, y)
        if here.any():
            maps = load(store, address, "dissimilarity", "applicable")
            values[:, here] = maps["dissimilarity"].take(cells), maps["applicable"].take(cells)
    return values
