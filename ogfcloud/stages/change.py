"""Stage `change` of an update: what differs from an earlier result, by pixel and by parcel."""

import geopandas as gpd
import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.io.rasters import Band, RasterFile
from ogfcloud.io.warp import warp
from ogfcloud.mapping.change import fall_threshold
from ogfcloud.result import RESULTS, Result
from ogfcloud.stages.map import Mapped
from ogfcloud.stages.run import Raster, Run

_APPLICABLE_SHARE = 0.5
"""A parcel counts as inside the area of applicability if this share of its pixels is."""


def compare(run: Run, mapped: Mapped, earlier: Result) -> None:
    """Add a change layer, and list the old-growth parcels whose score fell beyond the noise."""
    file = f"{RESULTS}/{earlier.id}/probability.tif"
    tasks = [
        task(subtract_tile, mapped.records[t], mapped.tiles[t].geobox, file) for t in mapped.tiles
    ]
    tiles = list(zip(mapped.tiles, run.runner.compute("change", tasks), strict=True))
    description = "Probability of old-growth now, less that of the earlier result"
    tags = {"COMPARED_WITH": earlier.id}
    findings = run.findings
    findings.rasters["change"] = Raster(
        run.inputs.grid, tiles, "change", "float32", description, tags
    )

    now = findings.parcels
    before = earlier.parcels.set_index("parcel_id").reindex(now["parcel_id"]).set_index(now.index)
    same = same_parcels(run.inputs.parcels.frame, earlier.parcels)
    now["score_change"] = (now["score"] - before["score"]).where(same)
    threshold = fall_threshold(now["score_change"].to_numpy())
    was_old = before["old_growth"].fillna(False) & same
    now["declined"] = (was_old & (now["score_change"] < -threshold)).where(
        now["score_change"].notna()
    )
    listed = pd.DataFrame(
        {
            **now[["parcel_id", "mapped_ha", "score_change", "probability", "old_growth"]],
            "probability_before": before["probability"],
            "left_aoa": (before["applicable_share"] >= _APPLICABLE_SHARE)
            & (now["applicable_share"] < _APPLICABLE_SHARE),
        }
    )[now["declined"].fillna(False)]
    findings.tables["declined"] = listed.sort_values("score_change", ignore_index=True)
    findings.summary |= {
        "compared_with": earlier.id,
        "compared_year": earlier.summary["year"],
        "fall_threshold": threshold,
        "parcels_declined": len(listed),
        "declined_ha": listed["mapped_ha"].sum(),
    }
    if unseen := int((was_old & now["score"].isna()).sum()):
        findings.notes.append(
            f"Old-growth parcels that have no data now, and so no change: {unseen:,}."
        )
    if not same.all():
        findings.notes.append(f"Parcels that are new or redrawn have no change: {(~same).sum():,}.")


def same_parcels(now: gpd.GeoDataFrame, before: gpd.GeoDataFrame) -> np.ndarray:
    """Whether each parcel had its id and its place before. Ids that are row numbers can shift."""
    then = before.to_crs(now.crs).set_index("parcel_id").bounds.reindex(now["parcel_id"])
    return np.isclose(now.bounds, then, rtol=0, atol=0.01, equal_nan=True).all(axis=1)


def subtract_tile(store: Store, mapped: str, geobox: GeoBox, earlier: str) -> Record:
    """Task: a mapped tile's probability, less that in an earlier result's raster."""
    with RasterFile(store.url(earlier)) as file:
        image = file.image([Band(1)], abs(geobox.resolution.x), resampling="nearest")
        before = warp(image, geobox)[0]
    return {"change": load(store, mapped, "probability")["probability"] - before}
