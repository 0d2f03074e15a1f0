"""Where new training labels should help most. This is no sample, and gives no estimate."""

import geopandas as gpd
import numpy as np

from ogfcloud.errors import InputError


def rank_parcels(parcels: gpd.GeoDataFrame, *, count: int = 100) -> gpd.GeoDataFrame:
    """Rank unlabelled parcels that the model is unsure of and that are unlike its training data.

    A parcel's `priority` is the mean of its percentiles of uncertainty, p(1 - p), and of DI, or
    the first alone if it has no DI. Neighbours teach much the same, so each choice lowers the
    priority of those around it in proportion to their nearness. That reaches as far as the chosen
    parcels would lie apart if they were spread evenly.

    Parameters
    ----------
    parcels
        As `Result.parcels`.
    count
        How many to rank.

    Returns
    -------
    geopandas.GeoDataFrame
        Best first: `rank`, `parcel_id`, `priority`, `probability`, `dissimilarity`, `geometry`.

    Examples
    --------
    The second parcel is next in priority, but lies beside the first.

    >>> parcels = gpd.GeoDataFrame(
    ...     {"parcel_id": list("abc"), "probability": [0.5, 0.4, 0.1], "dissimilarity": [3, 2, 1]},
    ...     geometry=gpd.points_from_xy([0, 10, 5000], [0, 0, 0]),
    ... ).assign(label=None, mapped_ha=1)
    >>> rank_parcels(parcels, count=2)["parcel_id"].tolist()
    ['a', 'c']
    """
    if count < 1:
        raise InputError(f"count is {count}. Give 1 or more.")
    unlabelled = parcels[parcels["label"].isna() & (parcels["mapped_ha"] > 0)]
    signs = unlabelled[["dissimilarity"]].assign(
        uncertainty=unlabelled["probability"] * (1 - unlabelled["probability"])
    )
    priority = signs.rank(pct=True).mean(axis=1)
    xy = unlabelled.representative_point().get_coordinates().to_numpy()
    reach_m = np.sqrt(unlabelled["mapped_ha"].sum() * 10_000 / count)
    room, chosen = np.ones(len(xy)), []
    for _ in range(min(count, len(xy))):
        chosen.append(best := np.argmax(priority.to_numpy() * room))
        room = np.minimum(room, np.hypot(*(xy - xy[best]).T) / reach_m)
        room[best] = -1
    ranked = unlabelled.assign(priority=priority).iloc[chosen]
    columns = ["rank", "parcel_id", "priority", "probability", "dissimilarity", "geometry"]
    return ranked.assign(rank=np.arange(len(ranked)) + 1)[columns]
