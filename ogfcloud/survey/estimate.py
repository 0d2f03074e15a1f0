"""Error-adjusted hectares and the map's accuracy, from a survey's filled-in sheet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ogfcloud.engine.formats import FORMAT, to_json
from ogfcloud.engine.keys import digest
from ogfcloud.engine.storage_errors import explained
from ogfcloud.errors import InputError, some
from ogfcloud.report.tables import to_csv
from ogfcloud.report.words import renamed, words
from ogfcloud.result import Result
from ogfcloud.survey.answers import read_answers
from ogfcloud.survey.estimators import assisted_counts, estimate_counts
from ogfcloud.survey.frame import open_frame
from ogfcloud.survey.record import SURVEYS, Survey, find_surveys, keep, output_of
from ogfcloud.survey.zones import estimate_zones

OLD, OTHER = "old-growth", "not old-growth"

_ZONES_SHOWN = 20
_ACCURACIES = {
    "users_accuracy": "User's accuracy (mapped old-growth that is real)",
    "producers_accuracy": "Producer's accuracy (real old-growth that is mapped)",
    "overall_accuracy": "Overall accuracy",
}


@dataclass(frozen=True)
class Estimate:
    """What a survey found."""

    summary: dict[str, Any]
    """`old_growth_ha` with ``_low`` and ``_high``, the sites visited, notes and so on."""
    classes: pd.DataFrame
    """As `estimate_area` gives it, in hectares."""
    path: str
    """The folder in which all this is saved."""
    zones: pd.DataFrame | None = None
    """The same hectares for each zone of the result, if it has zones."""

    def __str__(self) -> str:
        old, summary = self.classes.loc[OLD], self.summary
        simulated = ", in simulated data" if summary["simulated"] else ""
        kind = summary["positive_class"]
        lines = [
            f"{renamed('Old-growth', kind)}: {old['area']:,.0f} ha (95% interval "
            f"{old['low']:,.0f} to {old['high']:,.0f}){simulated}",
            f"Sites visited: {summary['sites_visited']:,} of {summary['sites']:,}",
            f"The map {summary['result']} shows {summary['mapped_old_growth_ha']:,.0f} ha",
        ]
        for name, title in _ACCURACIES.items():
            value, low, high = old[[name, f"{name}_low", f"{name}_high"]]
            figure = "unknown" if np.isnan(value) else f"{value:.0%} ({low:.0%} to {high:.0%})"
            lines.append(f"  {renamed(title, kind)}: {figure}")
        zones = pd.DataFrame() if self.zones is None else self.zones.query("forest_ha > 0")
        for zone in zones.head(_ZONES_SHOWN).itertuples():
            lines.append(
                f"{zone.zoning}, {zone.zone}: {zone.old_growth_ha:,.0f} ha "
                f"({zone.old_growth_ha_low:,.0f} to {zone.old_growth_ha_high:,.0f})"
            )
        if len(zones) > _ZONES_SHOWN:
            lines.append(f"zones.csv has {len(zones) - _ZONES_SHOWN:,} more zones.")
        notes = [f"Note: {note}" for note in summary["notes"]]
        return "\n".join([*lines, *notes, f"Saved: {self.path}"])


def estimate_survey(
    result: Result,
    path: str | Path | None = None,
    *,
    sheet: str | None = None,
    output: str | Path | None = None,
) -> Estimate:
    """Estimate the true hectares of old-growth, and a map's accuracy, from a filled-in sheet.

    Parameters
    ----------
    result
        The map to judge. It need not be the one from which the survey was drawn.
    path
        The sheet, as CSV or a workbook. Default: the only survey's own, filled in where it lies.
    sheet
        Which sheet of a workbook, if several list sites.
    output
        Where the survey is kept. Default: the output that holds the result.
    """
    store = output_of(result, output)
    kind = words(result).name
    with explained(store):
        surveys = find_surveys(store, result)
        if not surveys:
            raise InputError(
                f"{store.root} holds no survey of this study, and only a probability sample gives "
                "an unbiased estimate. Draw one with `ogfcloud survey design`."
            )
        if path is None and len(surveys) > 1:
            raise InputError(f"{store.root} holds the surveys {some(surveys)}. Name the sheet.")
        location = str(path or next(iter(surveys.values())).sheet)
        survey, answers = read_answers(location, surveys, name=kind, sheet=sheet)
        mapped, about_map, notes = _judged_map(survey, result)
        sites = survey.sites.assign(found=answers, mapped=mapped)
        _check_visits(sites, kind, location)
        classes = estimate_sites(sites, survey.strata, interval=survey.record["interval"])
        summary = _summarise(survey, sites, classes, kind) | about_map
        summary["notes"] += notes
        files = {
            "classes.csv": to_csv(classes.reset_index()),
            "sites.csv": to_csv(sites[["stratum", "mapped", "found"]].reset_index()),
            "summary.json": to_json(summary),
        }
        zones = None
        if "zones" in result.tables:
            zones = estimate_zones(
                result, sites, survey.strata, _counts(sites, survey.strata).sum(1)
            )
            files["zones.csv"] = to_csv(zones)
        folder = f"{SURVEYS}/{survey.id}/estimates/{digest(files)[:8]}"
        keep(store, {f"{folder}/{name}": content for name, content in files.items()})
    return Estimate(summary, classes, store.url(folder), zones)


def estimate_sites(sites: pd.DataFrame, strata: pd.DataFrame, *, interval: str) -> pd.DataFrame:
    """Estimate from sites with a `stratum`, a `chance`, and `mapped` and `found` as 1, 0 or NaN."""
    areas, classes = strata["area_ha"].to_numpy(), pd.Index([OLD, OTHER])
    return estimate_counts(_counts(sites, strata), areas, classes, interval=interval)


def _counts(sites: pd.DataFrame, strata: pd.DataFrame) -> np.ndarray:
    """The effective sites by (stratum, map class or none, class found)."""
    visited = sites[sites["found"].notna()]
    stratum, found = strata.index.get_indexer(visited["stratum"]), visited["found"].to_numpy(int)
    mapped, chances = visited["mapped"].to_numpy(float), visited["chance"].to_numpy()
    counts = np.zeros((len(strata), 3, 2))
    np.add.at(counts, (stratum, np.nan_to_num(1 - mapped, nan=2).astype(int), 1 - found), 1)
    for k, mean_chance in enumerate(strata["chance"]):
        effective = assisted_counts(found[stratum == k], chances[stratum == k], mean_chance)
        counts[k] *= effective[::-1] / np.maximum(counts[k].sum(axis=0), 1)
    return counts


def _check_visits(sites: pd.DataFrame, kind: str, location: str) -> None:
    visits = sites.groupby("stratum")["found"].agg(["count", "size"])
    if len(few := visits[2 * visits["count"] < visits["size"]]):
        counts = some(f"{name} ({seen} of {drawn})" for name, seen, drawn in few.itertuples())
        raise InputError(
            f"{location} answers for under half of the sites in the strata "
            f"{renamed(counts, kind)}. The sites that are easy to reach are no probability "
            "sample. Visit more of them."
        )


def _judged_map(survey: Survey, result: Result) -> tuple[pd.Series, dict[str, Any], list[str]]:
    """Each site's class on the map whose accuracy is given, which map that is, and notes."""
    sites, notes = survey.sites, []
    with open_frame(result) as frame:
        now, name, hectares = frame.units_at(sites.geometry), result.id, frame.classified_ha
    mapped = now["old_growth"].astype(float)
    surveyed_ha, mapped_ha = survey.strata["area_ha"].sum(), result.summary["mapped_ha"]
    if mapped.isna().any() or not np.isclose(surveyed_ha, mapped_ha):
        notes.append(
            f"The hectares are for the {surveyed_ha:,.0f} ha that the survey was drawn from. "
            f"{result.id} maps {mapped_ha:,.0f} ha and lacks {mapped.isna().sum():,} of the sites. "
            "Its accuracy is known only for the ground that both share."
        )
    # Taking away a label that a visit showed to be wrong teaches the model too.
    was, label = (s.astype(float).fillna(-1) for s in (sites["training_label"], now["label"]))
    years = survey.record["year"], result.summary["year"]
    if learnt := (mapped.notna() & (label != was)).sum():
        mapped = sites["mapped_old_growth"].astype(float)
        name, hectares = survey.record["result"], survey.record["old_growth_ha"]
        notes.append(
            f"Training labels are new, changed or removed at {learnt:,} of the sites, which would "
            f"flatter {result.id}. Accuracy is that of the map from which they were drawn."
        )
    elif all(years) and years[0] != years[1]:
        notes.append(
            f"The survey was drawn from a map of {years[0]}, and {result.id} maps {years[1]}. The "
            "hectares are as visited. Forest that differs from then counts as the map's error."
        )
    return mapped, {"result": name, "mapped_old_growth_ha": hectares}, notes


def _summarise(
    survey: Survey, sites: pd.DataFrame, classes: pd.DataFrame, kind: str
) -> dict[str, Any]:
    areas, old, notes = survey.strata["area_ha"], classes.loc[OLD], []
    unvisited = sites["found"].isna().groupby(sites["stratum"]).sum()
    filled = (sites.assign(found=sites["found"].fillna(answer)) for answer in (0, 1))
    least, most = (
        estimate_sites(one, survey.strata, interval="normal")["area"][OLD] for one in filled
    )
    if unvisited.any():
        counts = some(f"{n:,} in {renamed(name, kind)}" for name, n in unvisited.items() if n)
        notes.append(
            f"Sites not visited: {unvisited.sum():,} ({counts}). They are taken to be like the "
            f"others in their stratum. If none of them is {kind}, the estimate is {least:,.0f} "
            f"ha; if all are, {most:,.0f} ha."
        )
    return {
        "format": FORMAT,
        "survey": survey.id,
        "simulated": survey.record["simulated"],
        "positive_class": kind,
        "surveyed_ha": areas.sum(),
        "old_growth_ha": old["area"],
        "old_growth_ha_low": old["low"],
        "old_growth_ha_high": old["high"],
        "old_growth_ha_if_no_unvisited": least,
        "old_growth_ha_if_all_unvisited": most,
        "sites": len(sites),
        "sites_visited": len(sites) - unvisited.sum(),
        "sites_unvisited": unvisited.to_dict(),
        "notes": notes,
    }
