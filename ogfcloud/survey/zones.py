"""A survey's hectares for each zone of a result."""

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.parcels.zones import OUTSIDE
from ogfcloud.result import Result
from ogfcloud.survey.estimators import melded_area


def estimate_zones(
    result: Result, sites: gpd.GeoDataFrame, strata: pd.DataFrame, counts: np.ndarray
) -> pd.DataFrame:
    """Divide the estimate among the zones, by where the sites that were found old-growth lie.

    `counts` holds each stratum's effective sites that were found old-growth, and not so.
    """
    table, outlines = result.table("zones"), result.vector("zones")
    visited = sites[sites["found"].notna()].to_crs(outlines.crs)
    # A site on a border goes east, or else south, as its pixel does.
    places = visited.translate(0.1, -0.1)
    site, shape = outlines.sindex.query(places, "within")
    members = outlines.iloc[shape][["zoning", "zone"]].assign(site=site).drop_duplicates()
    by_zone = members.groupby(["zoning", "zone"])["site"].agg(list).to_dict()
    for zoning in table["zoning"].unique():
        inside = members["site"][members["zoning"] == zoning]
        by_zone[zoning, OUTSIDE] = np.setdiff1d(range(len(visited)), inside).tolist()
    stratum, old = strata.index.get_indexer(visited["stratum"]), visited["found"].to_numpy(float)
    weights = counts[:, 0] / np.maximum(np.bincount(stratum, old, len(strata)), 1)
    rows, known = [], dict[bytes, np.ndarray]()
    for zone in table.itertuples():
        own = by_zone.get((zone.zoning, zone.zone), [])
        found = weights * np.bincount(stratum[own], old[own], len(strata))
        if found.tobytes() not in known:  # most small zones have no such site
            split = np.column_stack([found, np.maximum(counts.sum(axis=1) - found, 0)])
            known[found.tobytes()] = melded_area(split, strata["area_ha"].to_numpy())
        # One site can stand for more ground than a small zone has.
        rows.append([len(own), *np.minimum(known[found.tobytes()], zone.forest_ha)])
    columns = ["sites", "old_growth_ha", "old_growth_ha_low", "old_growth_ha_high"]
    return table[["zoning", "zone", "forest_ha"]].join(pd.DataFrame(rows, columns=columns))
