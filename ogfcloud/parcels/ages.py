"""Stand ages: reading them, and choosing between the parcel map and management plans."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import shapely
from pandas.api.types import is_numeric_dtype

from ogfcloud.errors import InputError, some
from ogfcloud.parcels.columns import spelling, spellings
from ogfcloud.parcels.overlaps import share, shared_ground
from ogfcloud.parcels.settings import Value

MAX_AGE = 998
"""Above this, a number is a code for "unknown" or a calendar year far more often than an age."""

_AGE = r"^([+-]?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?) ?(?:y|yrs?|years?|ani|ans|år|jahre)?$"
_AGE_CLASS = r"[ivx]+"
_THOUSANDS = r"[1-9][.,]\d{3}"


def read_ages(column: pd.Series, location: str, *, unknown: Iterable[Value] = ()) -> pd.Series:
    """Read ages in years. Zero, negative numbers, words and the `unknown` codes give NaN.

    Any other value that is not one plausible number, such as "40-60" or the age class "III", is
    refused: read as unknown, it would let a young stand pass for old-growth.

    Examples
    --------
    >>> read_ages(pd.Series(["120", "80,5", "95 years", "0", "n/a"]), "stands.csv").tolist()
    [120.0, 80.5, 95.0, nan, nan]
    """
    text = spellings(column)
    text = text.mask(text.isin([spelling(value) for value in [*unknown, "#DIV/0!"]]), "")
    ages = text.str.extract(_AGE)[0].str.replace(",", ".").astype(float)
    unclear = (ages.isna() & text.str.contains(r"\d")) | (ages > MAX_AGE)
    unclear |= text.str.fullmatch(_AGE_CLASS)
    # "9,999" may be a spreadsheet's way to write a code, unless other ages have decimals too.
    marked = text.str.contains(r"\d[.,]\d")
    if not is_numeric_dtype(column) and text[marked].str.fullmatch(_THOUSANDS).all():
        unclear |= marked
    if unclear.any():
        raise InputError(
            f"{location}: column {column.name!r} holds "
            f"{some(map(repr, column[unclear].astype(str).unique()))}. Give each age as one "
            f"number of years up to {MAX_AGE}, or list the value in parcels.rules.unknown_ages."
        )
    return ages.where(ages > 0).rename(column.name)


def match_plan(shapes: np.ndarray, plan: np.ndarray, *, min_overlap: float = 0.9) -> np.ndarray:
    """Find the polygon of a management plan that is the same stand as each parcel.

    The two must share at least `min_overlap` of each one's area (Ratsakatika et al.).

    Returns
    -------
    numpy.ndarray
        For each parcel, a position in `plan`, or -1.

    Examples
    --------
    >>> parcels = np.array([shapely.box(0, 0, 10, 10), shapely.box(10, 0, 20, 10)])
    >>> plan = np.array([shapely.box(10, 0, 30, 10), shapely.box(0, 0, 9, 10)])
    >>> match_plan(parcels, plan).tolist()
    [1, -1]
    """
    parcel, polygon, common = shared_ground(shapes, plan)
    larger = np.maximum(shapely.area(shapes)[parcel], shapely.area(plan)[polygon])
    same = share(common, larger) >= min_overlap
    match = np.full(len(shapes), -1)
    match[parcel[same]] = polygon[same]
    return match


def nearest_age(ages: np.ndarray, years: Sequence[int], year: int) -> tuple[np.ndarray, np.ndarray]:
    """Take each parcel's age from the record nearest `year` that has one; the earlier on a tie.

    Parameters
    ----------
    ages
        (records, parcels), NaN where a record gives no age.
    years
        The year of each record.
    year
        The reference year.

    Returns
    -------
    age, record : numpy.ndarray
        The age as it was recorded, and the position of its record; NaN and -1 if there is none.

    Examples
    --------
    >>> age, record = nearest_age(np.array([[54, 64], [50, np.nan]]), [2022, 2018], 2020)
    >>> age.tolist(), record.tolist()
    ([50.0, 64.0], [1, 0])
    """
    order = np.lexsort(np.array([years, [abs(recorded - year) for recorded in years]]))
    record = order[np.isnan(ages[order]).argmin(axis=0)]
    age = ages[record, np.arange(ages.shape[1])]
    return age, np.where(np.isnan(age), -1, record)
