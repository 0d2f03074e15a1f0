"""Draw a survey from a result, and write the files for the field."""

import tempfile
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.engine.formats import FORMAT, to_json
from ogfcloud.engine.keys import digest
from ogfcloud.engine.storage_errors import explained
from ogfcloud.io.crs import DEGREES, transformer
from ogfcloud.report.tables import to_csv
from ogfcloud.result import Result
from ogfcloud.survey.ground import open_ground
from ogfcloud.survey.ranking import rank_parcels
from ogfcloud.survey.record import (
    RANKINGS,
    RECORD,
    SHEET,
    SURVEYS,
    Survey,
    keep,
    output_of,
    with_points,
)
from ogfcloud.survey.sampling import MARGIN, allocate, draw, stratify

_LETTERS = list("BCDFGHJKLMNPQRSTVWXZ")  # no spreadsheet finds a month or a number in these


def design_survey(
    result: Result, *, margin: float = MARGIN, output: str | Path | None = None
) -> Survey:
    """Draw a stratified random sample of the mapped ground, and rank parcels for new labels.

    A site is the centre of a pixel, so a parcel's chance of a visit grows with its area. The same
    result and margin give the same survey, and no file is ever replaced.

    Parameters
    ----------
    result
        The map to check.
    margin
        The precision to aim for: half the width of the 95% interval, as a share of the old-growth
        area that the map's probabilities lead one to expect.
    output
        Where to keep the survey. Default: the output that holds the result.
    """
    store, summary = output_of(result, output), result.summary
    with explained(store), open_ground(result) as ground:
        parcels = stratify(result.parcels, cell_ha=ground.cell_ha)
        strata = allocate(parcels, margin=margin)
        # Seeded by the map too, so that a later map's sample owes nothing to this one.
        key = digest(summary["settings"]["seed"], parcels["score"].to_numpy(), float(margin))
        drawn = draw(parcels, strata, np.random.default_rng(int(key, 16)))
        sites = _describe(parcels.loc[drawn["parcel"]], ground.centres(drawn), strata)
        record = {
            "format": FORMAT,
            "result": result.id,
            "year": summary["year"],
            "simulated": summary["simulated"],
            "old_growth_ha": summary["old_growth_ha"],
            "margin": margin,
            "strata": strata.reset_index().to_dict("records"),
        }
        name = "".join(np.random.default_rng(int(digest(record, sites), 16)).choice(_LETTERS, 5))
        sites.insert(0, "site", [f"{name}-{number + 1:04}" for number in range(len(sites))])
        # A site that became a training label could no longer test the next map.
        ranking = rank_parcels(result.parcels.drop(drawn["parcel"].unique()))
        keep(store, _ranking_files(name, ranking) | _survey_files(name, sites, record))
    return Survey(store, name)


def _describe(parcels: pd.DataFrame, points: gpd.GeoSeries, strata: pd.DataFrame) -> pd.DataFrame:
    parcels = parcels.reset_index()
    return pd.DataFrame(
        {
            "parcel_id": parcels["parcel_id"].astype(str),
            **_degrees(points),
            "stratum": parcels["stratum"],
            "inclusion_probability": parcels["stratum"].map(strata["inclusion_probability"]),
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

    What goes to the field hides the map's opinion, which would sway the surveyor. The GPX holds
    no text of the user's, because viewers show a waypoint's text as HTML.
    """
    points = with_points(sites)
    sheet = sites[["site", "parcel_id", "latitude", "longitude"]].assign(old_growth="", notes="")
    files = {
        "sites.gpkg": _vector(points, "sites.gpkg"),
        "sites.gpx": _vector(
            points[["site", "geometry"]].rename(columns={"site": "name"}), "a.gpx"
        ),
        SHEET: to_csv(sheet),
        RECORD: to_json(record | {"sites": sites.to_dict("records")}),
    }
    return {f"{SURVEYS}/{name}/{file}": content for file, content in files.items()}


def _ranking_files(name: str, ranking: gpd.GeoDataFrame) -> dict[str, bytes]:
    if ranking.empty:
        return {}
    table = ranking.drop(columns="geometry").assign(**_degrees(ranking.representative_point()))
    return {
        f"{RANKINGS}/{name}.gpkg": _vector(ranking, "ranking.gpkg"),
        f"{RANKINGS}/{name}.csv": to_csv(table),
    }


def _vector(frame: gpd.GeoDataFrame, name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_file(Path(folder, name), index=False)
        return Path(folder, name).read_bytes()
