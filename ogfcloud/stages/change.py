"""Stage `change` of an update: what differs from an earlier result, and which old-growth fell.

Losses come from the alerts wherever scenes showed the forest. Two years' scores are the second best
instrument: a model need not score felled ground low, and they wander where nothing happened.
"""

from dataclasses import dataclass
from datetime import date
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from ogfcloud.alerts.losses import EPOCH, unseen_after
from ogfcloud.config.blocks import WatchSettings
from ogfcloud.config.study import Config
from ogfcloud.core.ground import GroundTile, UnitSums, add_up
from ogfcloud.core.map_model import MapModel
from ogfcloud.core.rasters import GeoTiff, Mosaic
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tally import ClassedTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import NoImageryError
from ogfcloud.grid import Grid, Tile
from ogfcloud.mapping.patches import Pieces, find_pieces, inner_points, join_pieces
from ogfcloud.parcels.overlaps import shared_ground
from ogfcloud.report.words import words
from ogfcloud.result import Result
from ogfcloud.sources.season import days_of
from ogfcloud.sources.sentinel2 import Sentinel2
from ogfcloud.stages.aoa import Aoa
from ogfcloud.stages.drift import Years, inputs_of, radar_differs, radar_layers
from ogfcloud.stages.hectares import ClassedMap
from ogfcloud.stages.losses import find_losses, map_of, read_map
from ogfcloud.stages.map import Map
from ogfcloud.stages.watch import NoForestError, State, StateTile, Watch

SMALLEST_FALL = 0.1
_APPLICABLE_SHARE = 0.5
"""A parcel has left the area of applicability if this share of its pixels has."""
_LEFT_NOTED = 0.05


@dataclass(frozen=True)
class Baseline:
    """What an update follows on from."""

    result: Result | None
    """The result that it is compared with, if any is fit for that."""
    summary: dict[str, Any]
    """What it takes over from the study's latest result."""


@dataclass(frozen=True)
class ChangeTile(UnitSums, Pieces):
    """By unit, the pixels that cannot be compared, and those that the alerts did not see.

    Its pieces are the old-growth among the latter whose probability fell.
    """

    change: np.ndarray
    """Its (y, x) probability, less the earlier one."""


@dataclass(frozen=True)
class Losses:
    """What the alerts confirmed between two maps."""

    patches: gpd.GeoDataFrame
    min_patch_ha: float
    state: State
    after: int
    """The last day of the earlier map, as the state counts days."""

    def least_ha(self, area_ha: pd.Series) -> pd.Series:
        """The loss that counts in each of some areas: half of it, or a whole patch if less."""
        return (area_ha / 2).clip(1e-6, max(self.min_patch_ha, 1e-6))

    def view_of(self, grid: Grid, tile: Tile) -> tuple[StateTile, int]:
        """The state's tile that holds one of the map's, which may be smaller, and `after`."""
        row, column = (start // self.state.grid.tile_size for start in grid.corner(tile))
        return self.state.tile((row, column)), self.after


def compare(
    run: Run, baseline: Baseline, model: MapModel, mapped: Map, classed: ClassedMap, aoa: Aoa
) -> Outputs:
    """Add a change layer, and list the old-growth that was lost: by parcel, or else by patch."""
    if (earlier := baseline.result) is None:
        note = (
            "No change is given, because this model has no earlier result of a whole year, and "
            "part of a year cannot be compared with another year or with more of the same."
        )
        return Outputs(baseline.summary, [note])
    grid, then, ground = mapped.grid, earlier.summary["year"], mapped.ground
    before = inputs_of(run, then) if then != run.config.year else None
    min_cells = grid.cells_in(run.config.map.min_patch_ha)
    losses, outputs = _losses(run, model, earlier)
    tiles = run.compute_keyed(
        {
            tile: subtract_tile(
                (ref, ground.tiles[tile]),
                grid.tile_geobox(tile),
                grid.corner(tile),
                map_of(earlier),
                radar_layers(run, before, model.layers, tile) if before else [],
                losses.view_of(grid, tile) if losses else None,
                min_cells,
            )
            for tile, ref in classed.tiles.items()
        }
    )
    parts = run.load(tiles.values(), "units", "sums", *Pieces.__annotations__)
    unlike, unseen = add_up(parts, 2, len(ground.pixels))
    if classed.parcels is not None and earlier.has_parcels:
        by_score = unseen > ground.pixels / 2
        outputs += _declined_parcels(classed.parcels, earlier, losses, by_score, unlike > 0)
    else:
        outputs += _declined_patches(grid, parts, losses)
    description = "Probability of old-growth now, less that of the earlier result"
    tags = {"COMPARED_WITH": earlier.id}
    raster = GeoTiff(Mosaic(grid, tiles, "change"), "float32", description, tags)
    compared = {"compared_with": earlier.id, "compared_year": then}
    compared["declined_by"] = "alerts" if losses else "scores"
    notes = _notes(earlier, aoa, unlike.sum() * grid.cell_ha)
    return Outputs(baseline.summary | compared, notes, rasters={"change": raster}) + outputs


def last_day(config: Config, year: int) -> date:
    """The last of a year that any dated predictor reads."""
    dated = [config.layers[name] for name in config.predictors if config.layers[name].years]
    seasons = [getattr(source, "season", None) for source in dated]
    return max(days_of(year, season)[1] for season in seasons or [None])


def fall_threshold(changes: np.ndarray) -> float:
    """How far a score must fall before noise cannot explain it.

    Forest does not become old-growth within a few years, so rises in score are noise, and they
    measure it without being swayed by felling, however widespread. The threshold is six times
    the median rise, and at least `SMALLEST_FALL`. To lose half of its score is always enough.

    Parameters
    ----------
    changes
        Every parcel's new score minus its old one. NaN is ignored.

    Examples
    --------
    >>> fall_threshold(np.array([-0.9, -0.8, -0.1, 0.0, 0.05, 0.0625, 0.9]))
    0.375
    >>> fall_threshold(np.array([-0.9, 0.0, 0.0]))
    0.1
    """
    rises = changes[changes > 0]
    return max(6 * float(np.median(rises)) if len(rises) else 0, SMALLEST_FALL)


def same_parcels(now: gpd.GeoDataFrame, before: gpd.GeoDataFrame) -> np.ndarray:
    """Whether each parcel had its id and its place before. Ids that are row numbers can shift."""
    then = before.to_crs(now.crs).set_index("parcel_id").bounds.reindex(now["parcel_id"])
    return np.isclose(now.bounds, then, rtol=0, atol=0.01, equal_nan=True).all(axis=1)


@task
def subtract_tile(
    store: Store,
    now: tuple[Ref[ClassedTile], Ref[GroundTile]],
    geobox: GeoBox,
    corner: tuple[int, int],
    earlier: tuple[str, float],
    radar: Years,
    followed: tuple[StateTile, int] | None,
    min_cells: int,
) -> ChangeTile:
    """Compare a mapped tile with an earlier result's raster, and that result's threshold."""
    (file, threshold), ground = earlier, now[1].load(store)
    before, unlike = read_map(store, file, geobox), radar_differs(radar, geobox)
    after = np.where(unlike, np.nan, now[0].load(store, "probability").probability)
    unseen = np.ones(geobox.shape, bool)
    if followed:
        state, day = followed
        top, left = (at - part.start for at, part in zip(corner, state.window, strict=True))
        unseen = unseen_after(state.read(store), day)[top:, left:][: len(before), : geobox.width]
    fallen = unseen & (before >= threshold) & (after < np.minimum(before / 2, threshold))
    pieces = find_pieces(fallen, corner, sums={"probability": before}, min_cells=min_cells)
    mapped = np.flatnonzero(ground.owners >= 0)
    sums = ground.sum(mapped, [unlike.take(mapped), unseen.take(mapped)])
    return ChangeTile(**vars(pieces), units=ground.units, sums=sums, change=after - before)


def _watch_settings(run: Run, model: MapModel) -> WatchSettings | None:
    layers = run.config.layers
    scenes = [n for n in model.layers if isinstance(layers[n], Sentinel2) and layers[n].years]
    return run.config.watch or (WatchSettings(layer=scenes[0]) if scenes else None)


def _losses(run: Run, model: MapModel, earlier: Result) -> tuple[Losses | None, Outputs]:
    """From the series' first year on, as a later baseline would find its own year's cuts again."""
    then, now, settings = earlier.summary["year"], run.config.year, _watch_settings(run, model)
    if not (settings and then and now and then < now):
        return None, Outputs()
    first, after = earlier.summary["origin"]["year"] or then, last_day(run.config, then) - EPOCH
    try:
        watch = Watch.of(inputs_of(run, first), settings.layer, last_day(run.config, now))
        records = watch.follow(run)
    except (NoForestError, NoImageryError):
        note = f"The scenes of {first} show no forest to watch, so losses are judged by scores."
        return None, Outputs(notes=[note])
    state, least_ha = watch.states[-1], settings.min_patch_ha
    patches = find_losses(run, state, records, least_ha, earlier, after.days)
    return Losses(patches, least_ha, state, after.days), Outputs()


def _declined_parcels(
    now: gpd.GeoDataFrame,
    earlier: Result,
    losses: Losses | None,
    by_score: np.ndarray,
    unlike: np.ndarray,
) -> Outputs:
    before = earlier.parcels.set_index("parcel_id").reindex(now["parcel_id"]).set_index(now.index)
    same = same_parcels(now, earlier.parcels)
    change = (now["score"] - before["score"]).where(same & ~unlike)
    was_old = before["old_growth"].fillna(False) & same
    left = before["applicable_share"] - now["applicable_share"] >= _APPLICABLE_SHARE
    listed = now[["parcel_id", "mapped_ha"]].assign(
        score_change=change,
        **now[["probability", "old_growth"]],
        probability_before=before["probability"],
        left_aoa=left,
    )
    threshold = fall_threshold(change.to_numpy())
    fell = -change > np.minimum(threshold, before["score"] / 2)
    lost = by_score & (fell | left) & change.notna()
    known, order = change.notna(), ["score_change"]
    if losses:
        listed = listed.assign(**_overlap(now, losses.patches))
        lost |= listed["lost_ha"] >= losses.least_ha(now.area / 10_000)
        known, order = same & (known | lost | ~by_score), ["lost_ha", *order]
    declined = (was_old & lost).where(known)
    rising = [key == "score_change" for key in order]
    listed = listed[declined.fillna(False)].sort_values(order, ascending=rising, kind="stable")
    notes = []
    if unseen := int((was_old & now["score"].isna()).sum()):
        notes.append(f"Parcels of {words(earlier).name} that have no data now: {unseen:,}.")
    if not same.all():
        notes.append(f"Parcels that are new or redrawn have no change: {(~same).sum():,}.")
    return Outputs(
        summary={
            "fall_threshold": None if losses and not (was_old & by_score).any() else threshold,
            "parcels_declined": len(listed),
            "declined_ha": listed["mapped_ha"].sum(),
        },
        notes=notes,
        tables={"declined": listed.reset_index(drop=True)},
        parcels={"score_change": change, "declined": declined},
    )


def _overlap(parcels: gpd.GeoDataFrame, alerts: gpd.GeoDataFrame) -> pd.DataFrame:
    """Each parcel's hectares under the alerts, and the day on which the first of them was seen."""
    ours, theirs, shared_m2 = shared_ground(parcels.geometry.to_numpy(), alerts.geometry.to_numpy())
    columns = {
        "lost_ha": shared_m2 / 10_000,
        "first_seen": alerts["first_seen"].array[theirs],
    }
    met = pd.DataFrame(columns, parcels.index[ours]).query("lost_ha > 0")
    sums = met.groupby(level=0).agg({"lost_ha": "sum", "first_seen": "min"}).reindex(parcels.index)
    return sums.fillna({"lost_ha": 0}).round({"lost_ha": 6})


def _declined_patches(grid: Grid, parts: list[ChangeTile], losses: Losses | None) -> Outputs:
    found = join_pieces(parts, grid.geobox).sort_values("probability", ascending=False)
    patches = found[["geometry"]].assign(
        lost_ha=found["cells"] * grid.cell_ha,
        probability_before=found["probability"] / found["cells"],
        **inner_points(found),
    )
    if losses:
        names = {"classified_ha": "lost_ha", "probability": "probability_before"}
        cuts = losses.patches.rename(columns=names)
        old = cuts["lost_ha"] >= losses.least_ha(cuts["area_ha"])
        patches = pd.concat([cuts.loc[old, [*patches, "first_seen"]], patches.to_crs(cuts.crs)])
    patches = patches.reset_index(drop=True)
    return Outputs(
        summary={"patches_declined": len(patches), "declined_ha": patches["lost_ha"].sum()},
        tables={"declined": pd.DataFrame(patches.drop(columns="geometry"))},
        vectors={"declined": patches},
    )


def _notes(earlier: Result, aoa: Aoa, unlike_ha: float) -> list[str]:
    summary, notes, scopes = earlier.summary, [], aoa.by_scope.sum()
    then = summary["not_applicable_ha"] / (summary["applicable_ha"] + summary["not_applicable_ha"])
    now = 1 - scopes["applicable_ha"] / scopes["assessed_ha"]
    if now - then >= _LEFT_NOTED:
        notes.append(
            f"Ground has left the area of applicability: {now:.0%} is outside it, and {then:.0%} "
            "was before. The forest there has changed, or the imagery has."
        )
    if unlike_ha:
        notes.append(
            f"TESSERA embedded {unlike_ha:,.1f} ha with radar in one of the two years only. Scores "
            "differ there for that reason, and no change is taken from them."
        )
    return notes
