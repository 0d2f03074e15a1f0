"""A survey as it is kept, in a folder of its own beside the results."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import geopandas as gpd
import pandas as pd

from ogfcloud.engine.formats import RESULTS, read_survey
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.io.files import is_local
from ogfcloud.report.words import renamed
from ogfcloud.result import Result

SURVEYS, RANKINGS = "surveys", "rankings"
RECORD, SHEET = "design.json", "sheet.csv"


@dataclass(frozen=True)
class Survey:
    """A probability sample of a result's ground. It needs nothing of that result."""

    store: Store
    id: str
    """The name of its folder, with which the names of its sites begin."""

    @cached_property
    def record(self) -> dict[str, Any]:
        """What was drawn, from which result, and how."""
        return read_survey(self.store, f"{SURVEYS}/{self.id}/{RECORD}")

    @property
    def path(self) -> str:
        """The address of its folder."""
        return self.store.url(f"{SURVEYS}/{self.id}")

    @property
    def sheet(self) -> str:
        """The address of the sheet to fill in."""
        return f"{self.path}/{SHEET}"

    @property
    def strata(self) -> pd.DataFrame:
        """By stratum: `pixels`, `area_ha`, mean `chance`, `sites` and `inclusion_probability`."""
        return pd.DataFrame(self.record["strata"]).set_index("stratum")

    @property
    def sites(self) -> gpd.GeoDataFrame:
        """By site: its parcel, position, stratum, inclusion probability, chance and map class."""
        return with_points(pd.DataFrame(self.record["sites"])).set_index("site")

    def __str__(self) -> str:
        margin, margin_ha = self.record["margin"], self.record["margin_ha"]
        lines = [f"Survey {self.id}: {len(self.sites):,} sites, for ±{100 * margin:.3g}%"]
        lines[0] += f", or about ±{margin_ha:,.0f} ha" if margin_ha else ""
        name = self.record["positive_class"]
        for row in self.strata.itertuples():
            stratum = renamed(row.Index, name).ljust(len(name) + 4)
            lines.append(f"  {stratum}{row.area_ha:>12,.0f} ha{row.sites:>7,} sites")
        lines += [f"Sites: {self.path}", f"Fill in: {self.sheet}"]
        lines.append(f"  Under old_growth, write yes where the stand is {name}, and else no.")
        if self.store.exists(ranking := f"{RANKINGS}/{self.id}.gpkg"):
            lines.append(f"Parcels to label for training, not survey: {self.store.url(ranking)}")
        return "\n".join(lines)


def with_points(sites: pd.DataFrame) -> gpd.GeoDataFrame:
    """A table with its `longitude` and `latitude` as points."""
    points = gpd.points_from_xy(sites["longitude"], sites["latitude"], crs="EPSG:4326")
    return gpd.GeoDataFrame(sites, geometry=points)


def output_of(result: Result, output: str | Path | None) -> Store:
    """Where a result's surveys are kept: `output`, or else the output that it was published in."""
    if not isinstance(result, Result):
        raise InputError("A survey checks one published map. Give `study.latest()`.")
    if result.presence_only:
        raise InputError(
            f"{result.path} is a presence-only result, which has no classes for a survey to "
            "check. To compare it with field data, use presences.checks."
        )
    local = is_local(str(result.path))
    folder = Path(result.path).resolve().as_posix() if local else str(result.path).rstrip("/")
    if output is None:
        output, found, name = folder.rpartition(f"/{RESULTS}/")
        if not found or "/" in name:
            raise InputError(
                f"{result.path} is not in a study's output. Name a folder for surveys in `output`."
            )
    root = Path(output).expanduser().resolve().as_posix() if is_local(str(output)) else str(output)
    if f"{root}/".startswith(f"{folder}/"):
        raise InputError(f"{output} is inside a result, which never changes. Name another output.")
    return Store(root)


def find_surveys(store: Store, result: Result) -> dict[str, Survey]:
    """The complete surveys of a result's study in an output, by id."""
    files = map(PurePosixPath, store.files(SURVEYS))
    surveys = [Survey(store, file.parts[0]) for file in files if file.parts[1:] == (RECORD,)]
    studies = zip(surveys, store.at_once(lambda one: one.record["study"], surveys), strict=True)
    return {survey.id: survey for survey, name in studies if name in (None, result.summary["name"])}


def keep(store: Store, files: dict[str, bytes]) -> None:
    """Write the files that are missing, in order. One that is there may hold a season's work."""
    for path, content in files.items():
        if not store.exists(path):
            store.write(path, content)
