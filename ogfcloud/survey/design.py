"""Draw a survey from a result, rank parcels for new labels, and write the files for the field."""

from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.engine.formats import FORMAT, to_json
from ogfcloud.engine.keys import digest
from ogfcloud.engine.storage_errors import explained
from ogfcloud.errors import InputError
from ogfcloud.io.crs import DEGREES, transformer
from ogfcloud.io.vectors import to_bytes, to_gpx
from ogfcloud.report.tables import to_csv
from ogfcloud.report.words import words
from ogfcloud.result import Result
from ogfcloud.survey.frame import open_frame
from ogfcloud.survey.record import (
    RANKINGS,
    RECORD,
    SHEET,
    SURVEYS,
    Survey,
    find_surveys,
    keep,
    output_of,
    with_points,
)
from ogfcloud.survey.sampling import MARGIN, design_sample

_LETTERS = list("BCDFGHJKLMNPQRSTVWXZ")  # no spreadsheet finds a month or a number in these


def design_survey(
    result: Result,
    *,
    margin: float | None = None,
    sites: int | None = None,
    output: str | Path | None = None,
) -> Survey:
    """Draw a stratified random sample of the mapped ground, and rank parcels for new labels.

    A site is the centre of a pixel, so a parcel's chance of a visit grows with its area. The same
    result and request give the same survey, and no file is ever replaced.

    Parameters
    ----------
    result
        The map to check.
    margin
        The precision to aim for: half the width of the 95% interval, as a share of the old-growth
        area that the map's probabilities and labels lead one to expect. Default: 0.15.
    sites
        How many sites can be visited, in place of a margin. The survey then says what they buy.
    output
        Where to keep the survey. Default: the output that holds the result.
    """
    store, summary = output_of(result, output), result.summary
    with explained(store), open_frame(result) as frame:
        design = design_sample(frame.units, cell_ha=frame.cell_ha, margin=margin, sites=sites)
        margin = design.margin if sites else float(margin or MARGIN)
        # Seeded by the map too, so that a later map's sample owes nothing to this one.
        key = digest(summary["settings"]["seed"], design.units["score"].to_numpy(), sites or margin)
        drawn = design.draw(np.random.default_rng(int(key, 16)))
        table = _describe(design.units.loc[drawn["unit"]], frame.centres(drawn), design.strata)
        record = {
            "format": FORMAT,
            "study": summary["name"],
            "result": result.id,
            "year": summary["year"],
            "simulated": summary["simulated"],
            "old_growth_ha": frame.classified_ha,
            "margin": margin,
            "margin_ha": margin * design.expected_ha,
            "interval": "melded",
            "strata": design.strata.reset_index().to_dict("records"),
        }
        name = "".join(np.random.default_rng(int(digest(record, table), 16)).choice(_LETTERS, 5))
        # One that another release drew for this request may be in the field already.
        for other in find_surveys(store, result).values():
            if other.id != name and all(other.record[k] == record[k] for k in ("result", "margin")):
                return other
        table.insert(0, "site", [f"{name}-{number + 1:04}" for number in range(len(table))])
        # A site that became a training label could no longer test the next map.
        if result.has_parcels:
            keep(
                store,
                _ranking_files(name, rank_parcels(result.parcels.drop(drawn["unit"].unique()))),
            )
        keep(store, _survey_files(name, table, record | {"positive_class": words(result).name}))
    return Survey(store, name)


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


def _describe(parcels: pd.DataFrame, points: gpd.GeoSeries, strata: pd.DataFrame) -> pd.DataFrame:
    parcels = parcels.reset_index()
    return pd.DataFrame(
        {
            "parcel_id": parcels["parcel_id"].astype(str),
            **_degrees(points),
            "stratum": parcels["stratum"],
            "inclusion_probability": parcels["stratum"].map(strata["inclusion_probability"]),
            "chance": parcels["chance"],
            "mapped_old_growth": parcels["old_growth"].astype(bool),
            "training_label": parcels["label"].astype(float),
        }
    )


def _degrees(points: gpd.GeoSeries) -> dict[str, pd.Series]:
    degrees = gpd.GeoSeries(
        transformer(points.crs, DEGREES).transform_shapes(points.to_numpy()), points.index
    )
    return {"latitude": degrees.y.round(6), "longitude": degrees.x.round(6)}


def _survey_files(name: str, sites: pd.DataFrame, record: dict[str, Any]) -> dict[str, bytes]:
    """The record comes last, and marks the survey as complete.

    What goes to the field hides the map's opinion, which would sway the surveyor.
    """
    points = with_points(sites)
    sheet = sites[["site", "parcel_id", "latitude", "longitude"]].assign(old_growth="", notes="")
    files = {
        "sites.gpkg": to_bytes(points, "sites.gpkg"),
        "sites.gpx": to_gpx(sites[["latitude", "longitude"]].assign(name=sites["site"])),
        SHEET: to_csv(sheet),
        RECORD: to_json(record | {"sites": sites.to_dict("records")}),
    }
    return {f"{SURVEYS}/{name}/{file}": content for file, content in files.items()}


def _ranking_files(name: str, ranking: gpd.GeoDataFrame) -> dict[str, bytes]:
    if ranking.empty:
        return {}
    table = ranking.drop(columns="geometry").assign(**_degrees(ranking.representative_point()))
    return {
        f"{RANKINGS}/{name}.gpkg": to_bytes(ranking, "ranking.gpkg"),
        f"{RANKINGS}/{name}.csv": to_csv(table),
    }
