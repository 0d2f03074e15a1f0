"""Read a survey's sheet as it comes back, and refuse what is not the sample that was drawn."""

import re

import numpy as np
import pandas as pd
from pyproj import Geod

from ogfcloud.errors import InputError, some, suggest
from ogfcloud.io.names import plain_text
from ogfcloud.io.sheets import read_sheet
from ogfcloud.survey.record import Survey

_ANSWERS = {
    **dict.fromkeys(["yes", "y", "true", "1", "1.0", "1,0"], 1.0),
    **dict.fromkeys(["no", "n", "false", "0", "0.0", "0,0"], 0.0),
    **dict.fromkeys(["", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"], np.nan),
    **dict.fromkeys(["not visited", "unvisited", "inaccessible"], np.nan),
}
_DASHES = re.compile("[-\N{HYPHEN}-\N{HORIZONTAL BAR}\N{MINUS SIGN}]")
_GPS_ERROR_M = 15
_FEWEST_DECIMALS = 3
_ONLY_THE_SAMPLE = (
    "Only the sites that `survey design` drew are a probability sample: other places, the ranking "
    "and training labels would bias the estimate."
)


def read_answers(
    location: str, surveys: dict[str, Survey], *, name: str, sheet: str | None = None
) -> tuple[Survey, pd.Series]:
    """Find a sheet's survey, and give each of its sites 1, 0, or NaN if it was not visited.

    The positive class's `name` counts as yes.
    """
    rows = _read(location, sheet)
    rows["answer"] = _answers(rows["old_growth"], name, location)
    # A row without an answer changes nothing, be it a footnote or another crew's site.
    rows = rows[rows["answer"].notna()]
    if rows.empty:
        raise InputError(f"{location} has no answers. Fill in old_growth with yes or no.")
    survey, sites = _identify(rows["site"], surveys, location)
    if (twice := sites.duplicated(keep=False)).any():
        raise InputError(
            f"{location} answers for a site more than once: {_cite(sites[twice].sort_values())}. "
            "Keep one row for each."
        )
    if (moved := _moved(rows, survey.sites.loc[sites], location)).any():
        raise InputError(
            f"{location} has sites more than {_GPS_ERROR_M} m from where they were drawn: "
            f"{_cite(sites[moved])}. {_ONLY_THE_SAMPLE} Leave old_growth blank for a site that "
            "could not be reached."
        )
    return survey, rows["answer"].set_axis(sites).reindex(survey.sites.index)


def _read(location: str, sheet: str | None) -> pd.DataFrame:
    try:
        table = read_sheet(location, "site", sheet=sheet)
    except InputError as error:
        if "has no column" not in str(error):
            raise
        raise InputError(f"{error} {_ONLY_THE_SAMPLE} Give the survey's sheet.") from None
    names, columns = table.columns.map(_words), {}
    for name in ("site", "old_growth", "latitude", "longitude"):
        found = table.loc[:, names == _words(name)]
        if found.shape[1] > 1:
            raise InputError(f"{location} has several columns named {name!r}. Keep one.")
        if not found.shape[1]:
            raise InputError(f"{location} has no column {name!r}. {suggest(name, table.columns)}")
        columns[name] = found.iloc[:, 0]
    return pd.DataFrame(columns)


def _words(text: str) -> str:
    return plain_text(_DASHES.sub(" ", text.removeprefix("'")))


def _answers(cells: pd.Series, name: str, location: str) -> pd.Series:
    words, known = cells.map(_words), {_words(name): 1.0, _words(f"not {name}"): 0.0} | _ANSWERS
    # Without its dash, -1 would pass for 1.
    unclear = ~words.isin(known) | cells.str.match(rf"'?{_DASHES.pattern}\s*\d")
    if unclear.any():
        raise InputError(
            f"{location}: old_growth is unclear in {_cite(cells[unclear])}. Write yes or no, or "
            "leave it blank for a site that was not visited."
        )
    return words.map(known)


def _identify(
    cells: pd.Series, surveys: dict[str, Survey], location: str
) -> tuple[Survey, pd.Series]:
    """The survey that a sheet names, and each row's site as the survey spells it."""
    words = cells.map(_words)
    named = [name for name in surveys if words.str.startswith(f"{_words(name)} ").any()]
    if len(named) > 1:
        raise InputError(f"{location} mixes the surveys {some(named)}. Give each its own sheet.")
    drawn = surveys[named[0]].sites.index if named else []
    sites = words.map({_words(site): site for site in drawn})
    if sites.isna().any():
        raise InputError(
            f"{location} answers for sites that are not in survey {some(named or surveys)}: "
            f"{_cite(cells[sites.isna()])}. {_ONLY_THE_SAMPLE} Correct or remove those rows."
        )
    return surveys[named[0]], sites


def _moved(rows: pd.DataFrame, drawn: pd.DataFrame, location: str) -> np.ndarray:
    x, y = (_degrees(rows[axis], drawn[axis], location) for axis in ("longitude", "latitude"))
    metres = Geod(ellps="WGS84").inv(x, y, drawn["longitude"], drawn["latitude"])[2]
    return ~(np.asarray(metres) <= _GPS_ERROR_M)


def _degrees(cells: pd.Series, drawn: pd.Series, location: str) -> np.ndarray:
    """Coordinates as given, or as drawn where they differ only by a spreadsheet's rounding."""
    text = cells.str.normalize("NFKC").str.strip("'° ").str.replace(",", ".")
    text = text.str.replace(_DASHES, "-", regex=True)
    given = pd.to_numeric(text, errors="coerce").to_numpy(float)
    if (unreadable := ~(np.abs(given) <= 180)).any():
        raise InputError(
            f"{location}: {cells.name} is not in decimal degrees in {_cite(cells[unreadable])}. "
            "Restore it from sites.gpkg."
        )
    decimals = text.str.partition(".")[2].str.len().clip(lower=_FEWEST_DECIMALS).to_numpy(int)
    return np.where(np.abs(given - drawn) <= 0.501 * 10.0**-decimals, drawn, given)


def _cite(cells: pd.Series) -> str:
    return some(f"row {row} ({text!r})" for row, text in cells.items())
