"""Places in a CSV file or spreadsheet: two columns of coordinates, or one of WKT."""

import re
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from ogfcloud.errors import InputError, some
from ogfcloud.io.crs import DEGREES
from ogfcloud.io.files import file_name, is_local
from ogfcloud.io.names import NOTHING, find_column, plain_text
from ogfcloud.io.sheets import SPREADSHEETS, HeaderRule, read_sheet

_TABLES = (".csv", ".tsv", ".txt", *SPREADSHEETS)

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")  # rows that are no place

_NAMES = {
    "wkt": r"wkt|wkt ?geom(etry)?|geom(etry)?( wkt)?|the geom|shape",
    "longitude": r"lon|long|lng|longitud(e|ine)?|decimallongitude",
    "latitude": r"lat|latitud(e|ine)?|decimallatitude",
    "x": r"x|xcoord|east|easting|utm ?[ex]",
    "y": r"y|ycoord|north|northing|utm ?[ny]",
}
# Words around such a name that do not change what it means.
_QUALIFIERS = re.compile(
    r"\b(coord(inate)?|point|plot|gps|dd|dms|dec(imal)?|deg(rees)?|wgs ?(19)?84|m)\b|°[en]?|\W"
)

_NUMBER = r"\d+(?:[.,]\d+)?"
_SIXTIETHS = r"[0-5]?\d(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"(?P<before>[NSEW])? ?(?P<sign>[+-])?(?P<degrees>{_NUMBER})"
    rf"(?:[°: ]+(?P<minutes>{_SIXTIETHS})(?:[': ]+(?P<seconds>{_SIXTIETHS}))?)?"
    r"[°'\" ]*(?P<after>[NSEW])?"
)
_MARKS = str.maketrans(
    dict.fromkeys("\N{MASCULINE ORDINAL INDICATOR}\N{RING ABOVE}", "°")
    | dict.fromkeys("\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}\N{ACUTE ACCENT}", "'")
    | dict.fromkeys("\N{DOUBLE PRIME}\N{RIGHT DOUBLE QUOTATION MARK}", '"')
    | dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}", "-")
    | dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " ")
    | dict.fromkeys("\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}")
)


def is_table(location: str) -> bool:
    """Whether a file's name is that of a CSV file, perhaps gzipped, or of a spreadsheet."""
    return file_name(location).name.lower().removesuffix(".gz").endswith(_TABLES)


def read_places(
    location: str,
    *,
    x: str | None = None,
    y: str | None = None,
    crs: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> gpd.GeoDataFrame:
    """Read a table's rows as text, each with its shape, or None if its coordinates are blank.

    Without `crs` or a .prj file, coordinates that can be degrees are taken as those of a GPS.
    The rows are indexed by their numbers in the file.
    """
    if bool(x) != bool(y):
        raise InputError(f"{location}: name both `x` and `y`, or neither.")
    header = HeaderRule(
        lambda cells: bool(_choices(cells)), "columns of coordinates", _ask_for_columns
    )
    table = read_sheet(location, x or header, sheet=sheet, encoding=encoding)
    table = table[~table.iloc[:, 0].map(plain_text).str.rstrip(":").isin(_TOTALS)]
    if table.empty:
        raise InputError(f"{location} has no rows below its header.")
    system = pyproj.CRS(crs) if crs else _crs_beside(location)
    names = [x, y] if x and y else _coordinate_columns(list(table.columns), system, location)
    columns = [_blanked(table[find_column(table, name, location)]) for name in names]
    if len(columns) == 1:
        shapes, system = _read_wkt(columns[0], system, location)
        table = table.drop(columns=names)
    else:
        shapes = _read_points(columns[0], columns[1], system, location)
    if system is None and (np.abs(shapely.get_coordinates(shapes)) > (360, 180)).any():
        raise _no_crs(location)
    table = table.drop(columns="geometry", errors="ignore")
    return gpd.GeoDataFrame(table, geometry=shapes, crs=system or DEGREES)


def _choices(header: list[str]) -> dict[str, list[list[str]]]:
    """For each way in which a header gives places, the columns that could be each part of it."""
    bare = {cell: " ".join(_QUALIFIERS.sub(" ", plain_text(cell)).split()) for cell in header}
    like = {
        role: [cell for cell in header if re.fullmatch(pattern, bare[cell])]
        for role, pattern in _NAMES.items()
    }
    ways = {
        "wkt": [like["wkt"]],
        "degrees": [like["longitude"], like["latitude"]],
        "axes": [like["x"], like["y"]],
    }
    return {way: parts for way, parts in ways.items() if all(parts)}


def _ask_for_columns(header: list[str]) -> str:
    return f"Name them with `x` and `y`, from: {some(header, most=30)}."


def _coordinate_columns(header: list[str], system: pyproj.CRS | None, location: str) -> list[str]:
    choices = _choices(header)
    order = ("wkt", "axes", "degrees") if system and system.is_projected else tuple(choices)
    parts = next(choices[way] for way in order if way in choices)
    if any(len(columns) > 1 for columns in parts):
        hint = _ask_for_columns([column for columns in parts for column in columns])
        raise InputError(f"{location} has several sets of coordinates. {hint}")
    return [columns[0] for columns in parts]


def _crs_beside(location: str) -> pyproj.CRS | None:
    beside = Path(location).with_suffix(".prj")
    return pyproj.CRS(beside.read_text()) if is_local(location) and beside.exists() else None


def _no_crs(location: str) -> InputError:
    return InputError(
        f"{location} has no coordinate reference system (CRS), and its coordinates are not "
        "degrees. Name it with `crs`, such as EPSG:3844."
    )


def _blanked(column: pd.Series) -> pd.Series:
    column = column.str.translate(_MARKS).str.strip()
    return column.mask(column.str.lower().isin(NOTHING), "")


def _refuse(column: pd.Series, bad: pd.Series, location: str, remedy: str) -> None:
    if bad.any():
        raise InputError(
            f"{location}: column {column.name!r} holds {column[bad].iloc[0][:40]!r} in row "
            f"{some(column.index[bad])}. {remedy}"
        )


def _read_wkt(
    column: pd.Series, system: pyproj.CRS | None, location: str
) -> tuple[np.ndarray, pyproj.CRS | None]:
    code, text = (part for _, part in column.str.extract(r"(?is)(?:SRID=(\d+);)?(.*)").items())
    codes = code.dropna()
    if len(codes):
        _refuse(column, code.notna() & (code != codes.iloc[0]), location, "Use one SRID.")
        system = system or pyproj.CRS.from_epsg(codes.iloc[0])
    shapes = shapely.from_wkt(text.to_numpy(object), on_invalid="fix")
    _refuse(
        column,
        (column != "") & shapely.is_missing(shapes),
        location,
        "Give whole WKT, such as POINT (25.1 45.6), or name columns of coordinates with `x` and "
        "`y`. A spreadsheet cuts text off at 32,767 characters.",
    )
    return shapes, system


def _read_points(
    x: pd.Series, y: pd.Series, system: pyproj.CRS | None, location: str
) -> np.ndarray:
    for column, other in (x, y), (y, x):
        _refuse(column, (column != "") & (other == ""), location, f"Give its {other.name} too.")
    if system and system.is_projected:
        east, north = _read_lengths(x, y, location)
    else:
        east, north = x.map(lambda text: angle(text, "EW")), y.map(lambda text: angle(text, "NS"))
        if system is None and (x != "").any() and not (east.abs() <= 360).any():
            lengths = _lengths(x, ".").fillna(_lengths(x, ","))
            if (lengths.abs() > 360).any():
                raise _no_crs(location)
        for column, degrees, limit, example in (x, east, 360, "E"), (y, north, 90, "N"):
            remedy = (
                f"Give degrees up to {limit}, such as 45.51 or 45°30'36\"{example}, and check that "
                "longitude (`x`) and latitude (`y`) are not swapped."
            )
            _refuse(column, (column != "") & ~(degrees.abs() <= limit), location, remedy)
    remedy = "A place at 0, 0 stands for none. Give the true one, or leave both cells blank."
    _refuse(x, (east == 0) & (north == 0), location, remedy)
    points = shapely.points(east.to_numpy(float), north.to_numpy(float))
    points[x.eq("").to_numpy(bool)] = None
    return points


def angle(text: str, hemispheres: str) -> float:
    """Read degrees, perhaps with minutes, seconds and one of two letters. NaN if it is unclear.

    >>> [angle(text, "NS") for text in ["45,5", "45°30'S", "N 45 30 36", "-0:30", "45.5 E"]]
    [45.5, -45.5, 45.51, -0.5, nan]
    """
    if re.fullmatch(rf"[+-]?{_NUMBER}[eE][+-]?\d+", text):
        return float(text.replace(",", "."))
    if not (match := _ANGLE.fullmatch(text.upper())):
        return np.nan
    letter = (match["before"] or "") + (match["after"] or "")
    written = filter(None, match.group("degrees", "minutes", "seconds"))
    parts = [float(part.replace(",", ".")) for part in written]
    if letter not in ("", *hemispheres) or (match["sign"] == "-" and letter == hemispheres[0]):
        return np.nan
    if any(part % 1 for part in parts[:-1]):
        return np.nan
    sign = -1 if match["sign"] == "-" or letter == hemispheres[1] else 1
    return sign * sum(part / 60**place for place, part in enumerate(parts))


def _read_lengths(x: pd.Series, y: pd.Series, location: str) -> tuple[pd.Series, pd.Series]:
    """Read eastings and northings with the decimal mark that suits the most of them.

    If both suit all, as with 450,120, the mark divides thousands: no map is 1 km across.
    """
    readings = [pd.concat([_lengths(x, mark), _lengths(y, mark)], axis=1) for mark in ".,"]
    best = max(readings, key=lambda both: (both.count().sum(), both.abs().sum().sum()))
    east, north = best.iloc[:, 0], best.iloc[:, 1]
    for column, lengths in (x, east), (y, north):
        remedy = "Give plain numbers in the unit of `crs`, with one decimal mark throughout."
        _refuse(column, (column != "") & lengths.isna(), location, remedy)
    return east, north


def _lengths(column: pd.Series, mark: str) -> pd.Series:
    """Read numbers with one decimal mark, and the other mark or a space between thousands."""
    groups = " '" + ("," if mark == "." else ".")
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+" for group in groups)
    number = rf"[+-]?(?:\d+|{grouped})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    plain = column.str.replace(f"[{groups}]", "", regex=True).str.replace(mark, ".")
    return plain.where(column.str.fullmatch(number)).astype(float)
