"""Read ids, labels and folds from columns, however their values are spelt."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ogfcloud.errors import InputError, some
from ogfcloud.parcels.settings import LabelSettings, Value
from ogfcloud.vectors import plain_text

OLD, NOT_OLD, UNLISTED, BLANK = "old-growth", "not old-growth", "in neither list", "blank"

# YAML reads these words as booleans, so a study file cannot tell them apart.
_BOOLEANS = dict.fromkeys(["true", "yes", "on"], "1") | dict.fromkeys(["false", "no", "off"], "0")
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)(?:[.,]0*)?")


def spelling(value: object) -> str:
    """One spelling for all the ways to write a value.

    >>> [spelling(value) for value in (" Old  Growth", 1.0, "01", True, "Yes", None)]
    ['old growth', '1', '1', '1', '1', '']
    """
    text = "" if pd.isna(value) else plain_text(str(value))
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return str(int(whole[1]))
    return _BOOLEANS.get(text, text)


def spellings(column: pd.Series) -> pd.Series:
    """The `spelling` of every value in a column."""
    codes, values = pd.factorize(column.to_numpy(), use_na_sentinel=False)
    return pd.Series(np.array([spelling(value) for value in values])[codes], column.index)


def is_one_of(column: pd.Series, values: Iterable[Value]) -> pd.Series:
    """Where a column holds one of the values, in any spelling."""
    return spellings(column).isin([spelling(value) for value in values])


def as_written(column: pd.Series) -> pd.Series:
    """A column's whole numbers as integers, or else its text, trimmed. Blanks are missing."""
    if pd.api.types.is_numeric_dtype(column) and (column.dropna() % 1 == 0).all():
        return column.astype("Int64")
    return column.astype("string").str.strip().replace("", pd.NA)


def read_ids(column: pd.Series, location: str) -> pd.Series:
    """Read ids, which must be present and distinct. Text keeps its leading zeros."""
    ids = as_written(column)
    remedy = "Give each parcel its own id, or leave out parcels.id to number the rows."
    if ids.isna().any():
        rows = some(ids.index[ids.isna()] + 1)
        raise InputError(f"{location}: column {column.name!r} is blank in row {rows}. {remedy}")
    if ids.duplicated().any():
        twice = some(ids[ids.duplicated()].unique())
        raise InputError(f"{location}: column {column.name!r} has duplicate ids: {twice}. {remedy}")
    return ids.astype("int64" if ids.dtype == "Int64" else str)


def read_labels(
    column: pd.Series, settings: LabelSettings, location: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read labels from a column.

    Returns
    -------
    labels : pandas.DataFrame
        Each row's `label` (1, 0 or missing) and the `reason` for it.
    values : pandas.DataFrame
        Each `value` in the column, its `count`, and what it was `read_as`.
    """
    spelt, raw = spellings(column), column.astype("string").fillna("")
    _check_words(settings, set(spelt), raw, location)
    old, not_old = is_one_of(column, settings.positive), is_one_of(column, settings.negative)
    read_as = np.select([old, not_old, spelt == ""], [OLD, NOT_OLD, BLANK], UNLISTED)
    reason = (f"{column.name} is '" + raw + "': " + read_as).mask(
        spelt == "", f"{column.name} is blank"
    )
    labels = pd.DataFrame({"label": old.astype("Int64").where(old | not_old), "reason": reason})
    counts = pd.DataFrame({"value": raw, "read_as": read_as}).value_counts().reset_index()
    return labels, counts[["value", "count", "read_as"]]


def _check_words(settings: LabelSettings, present: set[str], raw: pd.Series, location: str) -> None:
    negative = {spelling(word) for word in settings.negative}
    if both := [word for word in settings.positive if spelling(word) in negative]:
        raise InputError(
            f"parcels.label: {both[0]!r} is both positive and negative. Keep it in one list."
        )
    for key, words in [("positive", settings.positive), ("negative", settings.negative)]:
        if absent := [word for word in words if spelling(word) not in present]:
            raise InputError(
                f"parcels.label.{key}: no parcel has {absent[0]!r} in column {raw.name!r} of "
                f"{location}, which holds {some(map(repr, raw.value_counts().index), most=20)}. "
                "Correct the word or remove it; both classes need parcels."
            )


def read_folds(column: pd.Series, needed: pd.Series, ids: pd.Series, location: str) -> pd.Series:
    """Number the user's folds from 1, in sorted order. Each parcel that is `needed` must have one.

    A value that only other parcels hold, such as 0 for "none", is not a fold.
    """
    spelt = spellings(column)
    if (lacking := needed & (spelt == "")).any():
        raise InputError(
            f"{location}: labelled parcel {some(ids[lacking])} has no fold in column "
            f"{column.name!r}. Fill it in, or leave out parcels.fold."
        )
    names = sorted(spelt[needed].unique(), key=_natural_order)
    if len(names) < 2:
        raise InputError(
            f"{location}: column {column.name!r} puts all labelled parcels in one fold. Use "
            "several folds, or leave out parcels.fold."
        )
    return spelt.map({name: number for number, name in enumerate(names, 1)}).astype("Int64")


def _natural_order(name: str) -> list[str | int]:
    """Sort 'fold 2' before 'fold 10'."""
    pieces = re.split(r"(^-\d+|\d+)", name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def read_names(column: pd.Series) -> pd.Series:
    """Read class names, giving those that differ only in case or spacing their first spelling."""
    return as_written(column).astype("string").groupby(spellings(column)).transform("first")
