"""The patches of a watch's state: dated, ranked by a map of old-growth, and pictured."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.alerts.losses import CONFIRMED, STATE, cohorts
from ogfcloud.alerts.spectra import false_colour
from ogfcloud.core.run import Run
from ogfcloud.engine.formats import RESULTS
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.grid import Tile
from ogfcloud.io.bands import Band
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.warp import warp
from ogfcloud.mapping.patches import Pieces, find_pieces, inner_points, join_pieces
from ogfcloud.report.alerts import Chip, to_png
from ogfcloud.result import Result
from ogfcloud.stages.scenes import Scenes, unpack
from ogfcloud.stages.watch import FollowedTile, State, StateTile

_SMALLEST_PICTURE, _LARGEST_PICTURE = 48, 192
"""In pixels across. Wider ground is shown more coarsely."""


def find_losses(
    run: Run,
    state: State,
    records: Mapping[Tile, FollowedTile],
    min_patch_ha: float,
    result: Result | None,
    after: int | None = None,
) -> gpd.GeoDataFrame:
    """The patches of each cohort: confirmed ones first, and then by what they took.

    With `after`, a day as the state counts them, they hold only what was confirmed later.
    """
    grid, mapped = state.grid, map_of(result) if result else None
    min_cells = grid.cells_in(min_patch_ha)
    wanted = [(cohort, tile) for tile, record in records.items() for cohort in record.cohorts]
    wanted = wanted or [(1, grid.tiles[0])]  # for the columns of a table with no rows
    pieces = run.gather(
        outline_losses(state.tile(t), grid.tile_geobox(t), cohort, after, min_cells, mapped)
        for cohort, t in wanted
    )
    by_cohort = pd.Series(pieces).groupby([cohort for cohort, _ in wanted])
    found = pd.concat([join_pieces(own, grid.geobox) for _, own in by_cohort], ignore_index=True)
    days = found[list(STATE)].astype(float).replace(np.inf, np.nan)
    dates = {name: pd.to_datetime(days[name], unit="D").dt.as_unit("ms") for name in STATE}
    columns = {**dates, "area_ha": (found["cells"] * grid.cell_ha).round(6)}
    if result:
        areas = (found[["probability", "classified"]] * grid.cell_ha).round(4)
        columns["old_growth_ha"], columns["classified_ha"] = (
            areas[name].where(found["mapped"] > 0) for name in areas
        )
        columns["probability"] = (found["probability"] / found["mapped"]).round(4)
        columns |= _parcel_of(found, result)
    patches = gpd.GeoDataFrame(columns | dict(inner_points(found)), geometry=found.geometry)
    order = patches.assign(sure=patches["confirmed"].notna())
    keys = ["sure", *["old_growth_ha"] * bool(result), "area_ha"]
    patches = patches.loc[order.sort_values(keys, ascending=False, kind="stable").index]
    patches.insert(0, "rank", np.arange(len(patches)) + 1)
    return patches.reset_index(drop=True)


def map_of(result: Result) -> tuple[str, float]:
    """Where in its output a result has its probabilities, and their threshold of old-growth."""
    return f"{RESULTS}/{result.id}/probability.tif", result.summary["pixel_threshold"]


def read_map(store: Store, file: str, geobox: GeoBox) -> np.ndarray:
    """A published raster's values on a tile."""
    with RasterFile(store.url(file)) as raster:
        return warp(raster.image([Band(resampling="nearest")], geobox.transform.a), geobox)[0]


@task
def outline_losses(
    store: Store,
    tile: StateTile,
    geobox: GeoBox,
    cohort: int,
    after: int | None,
    min_cells: int,
    mapped: tuple[str, float] | None,
) -> Pieces:
    """A tile's pieces of one cohort, with their first dates and the old-growth that they took."""
    state, sums = tile.read(store), {}
    if mapped:
        probability = read_map(store, mapped[0], geobox)
        sums = {"probability": np.nan_to_num(probability), "mapped": np.isfinite(probability)}
        sums["classified"] = probability >= mapped[1]
    return find_pieces(
        (cohorts(state) == cohort) & (after is None or state[CONFIRMED] > after),
        (tile.window[0].start, tile.window[1].start),
        sums=sums,
        minima=dict(zip(STATE, np.nan_to_num(state, nan=np.inf), strict=True)),
        min_cells=min_cells,
        diagonal=True,
    )


def _parcel_of(patches: gpd.GeoDataFrame, result: Result) -> dict[str, pd.Series]:
    """The parcel that holds the most of each patch, if the result has parcels."""
    if not result.has_parcels:
        return {}
    parcels = result.parcels.to_crs(patches.crs)
    ours, theirs = parcels.sindex.query(patches.geometry, "intersects", sort=True)
    shared = shapely.intersection(patches.geometry.array[ours], parcels.geometry.array[theirs])
    ids = parcels["parcel_id"].convert_dtypes().array[theirs]
    met = pd.DataFrame({"parcel_id": ids, "area": shapely.area(shared)}, ours).query("area > 0")
    best = met.sort_values("area", ascending=False, kind="stable")["parcel_id"]
    return {"parcel_id": best[~best.index.duplicated()].reindex(patches.index)}


@dataclass(frozen=True)
class Crop:
    """The pixels that a picture shows."""

    rows: np.ndarray
    columns: np.ndarray


def picture_losses(run: Run, scenes: Scenes, patches: gpd.GeoDataFrame) -> list[Chip]:
    """For each patch, the scene in which it last stood and the newest that decided it."""
    to_pixels, chips, tasks = ~scenes.grid.geobox.transform, [], []
    days = zip(
        patches["last_standing"], patches["confirmed"].fillna(patches["first_seen"]), strict=True
    )
    for outline, pair in zip(patches.geometry, days, strict=True):
        shape = shapely.transform(outline, lambda x, y: to_pixels @ (x, y), interleaved=False)
        corners = np.reshape(shape.bounds, (2, 2))
        side = max(_SMALLEST_PICTURE, int(1.5 * np.ptp(corners, axis=0).max()))
        step = -(-side // _LARGEST_PICTURE)
        side, (left, top) = (
            side - side % step,
            (corners.mean(axis=0) - side / 2).astype(int).tolist(),
        )
        crop = Crop(np.arange(top, top + side, step), np.arange(left, left + side, step))
        tasks += [_picture(scenes, crop, day) for day in pair]
        chips.append((shape, (left, top, side)))
    pictures = run.gather(tasks)
    width_m = scenes.grid.resolution_m
    return [
        Chip(pictures[2 * at], pictures[2 * at + 1], shape, box, box[2] * width_m)
        for at, (shape, box) in enumerate(chips)
    ]


def _picture(scenes: Scenes, crop: Crop, day: pd.Timestamp) -> Task[bytes]:
    grid = scenes.grid
    tiles = product(*(np.unique(at // grid.tile_size).tolist() for at in (crop.rows, crop.columns)))
    views = [(tile, ref) for tile in tiles for _, ref in scenes.views(tile, [day.date()])]
    parts = [([[part.start, part.stop] for part in grid.window(t)], ref) for t, ref in views]
    return draw_scene(parts, crop).using(effort=0.1)


@task
def draw_scene(store: Store, parts: list[tuple[list[list[int]], Ref[bytes]]], crop: Crop) -> bytes:
    """A picture of a crop, from the scenes that it meets, each with its rows and columns."""
    picture = np.full((len(crop.rows), len(crop.columns), 3), 255, np.uint8)
    scenes = store.ahead(lambda part: part[1].load(store), parts)
    for (((top, bottom), (left, right)), _), packed in zip(parts, scenes, strict=True):
        rows = (top <= crop.rows) & (crop.rows < bottom)
        columns = (left <= crop.columns) & (crop.columns < right)
        scene = unpack(packed, (bottom - top, right - left))
        seen = scene[:, crop.rows[rows, None] - top, crop.columns[columns] - left]
        picture[np.ix_(rows, columns)] = false_colour(seen)
    return to_png(picture)
