"""Stage `change` of an update: what differs from an earlier result, by pixel and by parcel."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from ogfcloud.core.run import Run
from ogfcloud.core.stage import GeoTiff, Mosaic, Outputs
from ogfcloud.core.tally import ClassedTile
from ogfcloud.engine.formats import RESULTS
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.io.rasters import Band, RasterFile
from ogfcloud.io.warp import warp
from ogfcloud.result import Result
from ogfcloud.stages.hectares import ClassedMap

SMALLEST_FALL = 0.1
_APPLICABLE_SHARE = 0.5
"""A parcel counts as inside the area of applicability if this share of its pixels is."""


@dataclass(frozen=True)
class Baseline:
    """What an update follows on from."""

    result: Result | None
    """The result that it is compared with, if any is fit for that."""
    summary: dict[str, Any]
    """What it takes over from the study's latest result."""


@dataclass(frozen=True)
class ChangeTile:
    """A tile's (y, x) probability, less the earlier one."""

    change: np.ndarray


def compare(run: Run, baseline: Baseline, classed: ClassedMap) -> Outputs:
    """Add a change layer, and list the old-growth parcels whose score fell beyond the noise."""
    if (earlier := baseline.result) is None:
        note = (
            "No change is given, because this model has no earlier result of a whole year, and "
            "part of a year cannot be compared with another year or with more of the same."
        )
        return Outputs(baseline.summary, [note])
    grid, file = run.inputs.grid, f"{RESULTS}/{earlier.id}/probability.tif"
    tiles = run.compute_keyed(
        {t: subtract_tile(ref, grid.tile_geobox(t), file) for t, ref in classed.tiles.items()}
    )
    description = "Probability of old-growth now, less that of the earlier result"
    tags = {"COMPARED_WITH": earlier.id}
    raster = GeoTiff(Mosaic(grid, tiles, "change"), "float32", description, tags)
    compared = {"compared_with": earlier.id, "compared_year": earlier.summary["year"]}
    outputs = Outputs(baseline.summary | compared, rasters={"change": raster})
    return outputs if classed.parcels is None else outputs + _declined(classed.parcels, earlier)


def fall_threshold(changes: np.ndarray) -> float:
    """How far a score must fall before noise cannot explain it.

    Forest does not become old-growth within a few years, so rises in score are noise, and they
    measure it without being swayed by felling, however widespread. The threshold is twice the
    99th percentile of the changes, and at least `SMALLEST_FALL`.

    Parameters
    ----------
    changes
        Every parcel's new score minus its old one. NaN is ignored.

    Examples
    --------
    >>> fall_threshold(np.array([-0.9, -0.8, -0.1, 0.0, 0.15, 0.15]))
    0.3
    >>> fall_threshold(np.array([-0.9, 0.0, 0.0]))
    0.1
    """
    known = changes[~np.isnan(changes)]
    return max(2 * float(np.quantile(known, 0.99)) if len(known) else 0, SMALLEST_FALL)


def same_parcels(now: gpd.GeoDataFrame, before: gpd.GeoDataFrame) -> np.ndarray:
    """Whether each parcel had its id and its place before. Ids that are row numbers can shift."""
    then = before.to_crs(now.crs).set_index("parcel_id").bounds.reindex(now["parcel_id"])
    return np.isclose(now.bounds, then, rtol=0, atol=0.01, equal_nan=True).all(axis=1)


@task
def subtract_tile(store: Store, now: Ref[ClassedTile], geobox: GeoBox, earlier: str) -> ChangeTile:
    """Compare a mapped tile with an earlier result's raster."""
    with RasterFile(store.url(earlier)) as file:
        image = file.image([Band(resampling="nearest")], abs(geobox.resolution.x))
        before = warp(image, geobox)[0]
    return ChangeTile(now.load(store).probability - before)


def _declined(now: gpd.GeoDataFrame, earlier: Result) -> Outputs:
    before = earlier.parcels.set_index("parcel_id").reindex(now["parcel_id"]).set_index(now.index)
    same = same_parcels(now, earlier.parcels)
    change = (now["score"] - before["score"]).where(same)
    threshold = fall_threshold(change.to_numpy())
    was_old = before["old_growth"].fillna(False) & same
    declined = (was_old & (change < -threshold)).where(change.notna())
    listed = pd.DataFrame(
        {
            **now[["parcel_id", "mapped_ha"]],
            "score_change": change,
            **now[["probability", "old_growth"]],
            "probability_before": before["probability"],
            "left_aoa": (before["applicable_share"] >= _APPLICABLE_SHARE)
            & (now["applicable_share"] < _APPLICABLE_SHARE),
        }
    )[declined.fillna(False)]
    notes = []
    if unseen := int((was_old & now["score"].isna()).sum()):
        notes.append(f"Old-growth parcels that have no data now, and so no change: {unseen:,}.")
    if not same.all():
        notes.append(f"Parcels that are new or redrawn have no change: {(~same).sum():,}.")
    return Outputs(
        summary={
            "fall_threshold": threshold,
            "parcels_declined": len(listed),
            "declined_ha": listed["mapped_ha"].sum(),
        },
        notes=notes,
        tables={"declined": listed.sort_values("score_change", ignore_index=True)},
        parcels={"score_change": change, "declined": declined},
    )
