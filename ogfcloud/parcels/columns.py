"""The parcels' columns, from the map or a joined table, however their values are spelt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ogfcloud.errors import InputError, some
from ogfcloud.io.names import NOTHING, find_column, plain_text
from ogfcloud.io.sheets import read_sheet
from ogfcloud.parcels.settings import AttributeSettings, LabelSettings, Value

OLD, NOT_OLD, UNLISTED, BLANK = "old-growth", "not old-growth", "in neither list", "blank"

_BOOLEANS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)(?:[.,]0*)?")
_DECIMAL = re.compile(r"[+-]?\d*\.\d+")
_ENCODING_HINT = (
    " If accents look garbled, name the file's code page with its `encoding`, such as"
    " parcels.encoding, labels.encoding or parcels.attributes.encoding."
)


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
    spelt = np.array([spelling(value) for value in values], dtype=object)
    return pd.Series(spelt[codes], column.index, dtype=str)


def is_blank(column: pd.Series) -> pd.Series:
    """Where a column is empty, or holds what programs write for empty, such as NA."""
    return spellings(column).isin(NOTHING)


def is_one_of(column: pd.Series, values: Iterable[Value], key: str, location: str) -> pd.Series:
    """Where a column holds one of the values of the setting `key`, in any spelling.

    A value that the column never holds is refused, since a misspelt one would lose parcels unseen.
    """
    spelt, wanted = spellings(column), {_spelling_in(column, value): value for value in values}
    present = set(spelt.unique())
    if absent := [value for word, value in wanted.items() if word not in present]:
        held = some(map(repr, column.astype("string").value_counts().index), most=20)
        accents = not f"{absent[0]}{held}".isascii()
        raise InputError(
            f"{key}: no row has {absent[0]!r} in column {column.name!r} of {location}, which "
            f"holds {held or 'nothing'}. Correct the value or remove it."
            + (_ENCODING_HINT if accents else "")
        )
    return spelt.isin(wanted)


def _spelling_in(column: pd.Series, value: Value) -> str:
    """Among numbers 1.50 is 1.5. Among texts it may be another code."""
    decimal = pd.api.types.is_float_dtype(column) and _DECIMAL.fullmatch(str(value))
    return spelling(float(value) if decimal else value)


def as_written(column: pd.Series) -> pd.Series:
    """A column's whole numbers as integers, or else its text, trimmed. Blanks are missing."""
    if pd.api.types.is_numeric_dtype(column) and (column.dropna() % 1 == 0).all():
        return column.astype("Int64")
    return column.astype("string").str.strip().replace("", pd.NA)


def check_ids(ids: pd.Series, location: str, block: str) -> None:
    """Refuse ids that are missing or not distinct."""
    remedy = f"Give each row its own id, or leave out {block}.id to number the rows."
    if ids.isna().any():
        rows = some(ids.index[ids.isna()] + 1)
        raise InputError(f"{location}: column {ids.name!r} is blank in row {rows}. {remedy}")
    if ids.duplicated().any():
        twice = some(ids[ids.duplicated()].unique())
        raise InputError(f"{location}: column {ids.name!r} has duplicate ids: {twice}. {remedy}")


def read_labels(
    column: pd.Series, settings: LabelSettings, location: str, block: str
) -> pd.DataFrame:
    """Read labels from a column.

    Returns
    -------
    pandas.DataFrame
        Each row's `label` (1, 0 or missing), the `reason` for it, the `value` as it is written,
        and what that was `read_as`.
    """
    if (spelt := spellings(column))[spelt != ""].nunique() == 1:
        raise InputError(
            f"{location}: column {column.name!r} holds one class only, "
            f"{str(column[spelt != ''].iloc[0])!r}. Label some rows of each class."
        )
    old = is_one_of(column, settings.positive, f"{block}.label.positive", location)
    not_old = is_one_of(column, settings.negative, f"{block}.label.negative", location)
    if (old & not_old).any():
        raise InputError(
            f"{block}.label: {str(column[old & not_old].iloc[0])!r} is both positive and "
            "negative. Keep it in one list."
        )
    value = column.astype("string").fillna("")
    read_as = np.select([old, not_old, spelt == ""], [OLD, NOT_OLD, BLANK], UNLISTED)
    reason = f"{column.name} is " + ("'" + value + "': " + read_as).mask(spelt == "", BLANK)
    label = old.astype("Int64").where(old | not_old)
    return pd.DataFrame({"label": label, "reason": reason, "value": value, "read_as": read_as})


def read_folds(
    column: pd.Series, needed: pd.Series, ids: pd.Series, location: str, block: str
) -> pd.Series:
    """The user's folds as sorted categories. Each parcel that is `needed` must have one.

    A value that only other parcels hold, such as 0 for "none", is not a fold.
    """
    spelt = spellings(column)
    if (lacking := needed & is_blank(column)).any():
        raise InputError(
            f"{location}: labelled row {some(ids[lacking])} has no fold in column "
            f"{column.name!r}. Fill it in, or leave out {block}.fold."
        )
    names = sorted(spelt[needed].unique(), key=_natural_order)
    if len(names) < 2:
        raise InputError(
            f"{location}: column {column.name!r} puts all labels in one fold. Use "
            f"several folds, or leave out {block}.fold."
        )
    shown = as_written(column).groupby(spelt).first()[names].tolist()
    codes = pd.Index(names).get_indexer(spelt)
    return pd.Series(pd.Categorical.from_codes(codes, shown, ordered=True), column.index)


def _natural_order(name: str) -> list[str | int]:
    """Sort 'fold 2' before 'fold 10'."""
    pieces = re.split(r"(^-\d+|\d+)", name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def read_names(column: pd.Series) -> pd.Series:
    """Read class names, giving those that differ only in case or spacing their first spelling."""
    names = as_written(column).astype("string").mask(is_blank(column))
    return names.groupby(spellings(column)).transform("first")


def list_values(column: pd.Series, meaning: str) -> list[str]:
    """A note of the values in a column that were read in one way, if there are any."""
    counts = [
        f"{value!r} ({count:,})" for value, count in column.astype(str).value_counts().items()
    ]
    return [f"Values of {column.name} read as {meaning}: {some(counts)}."] if counts else []


@dataclass(frozen=True)
class Attributes:
    """One row of values for each row of the parcel map."""

    table: pd.DataFrame
    location: str
    """The file or files that the columns come from, for messages."""
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> pd.Series:
        return self.table[find_column(self.table, name, self.location)]

    def join(self, ids: pd.Series, settings: AttributeSettings) -> "Attributes":
        """Add the columns of a CSV file or spreadsheet. They replace any of the same name."""
        key = settings.id or str(ids.name)
        sheet = read_sheet(settings.path, key, sheet=settings.sheet, encoding=settings.encoding)
        keys = sheet.pop(find_column(sheet, key, settings.path))
        rows, notes = _match_rows(ids, keys, sheet, settings.path)
        added = set(map(plain_text, sheet.columns))
        replaced = [name for name in self.table if plain_text(name) in added]
        if replaced:
            notes.append(
                f"Columns in both the map and the table came from the table: {some(replaced)}."
            )
        joined = sheet.reindex(rows).set_axis(self.table.index)
        table = pd.concat([self.table.drop(columns=replaced), joined], axis=1)
        return Attributes(table, f"{self.location} (joined to {settings.path})", notes)


def _match_rows(
    ids: pd.Series, keys: pd.Series, sheet: pd.DataFrame, location: str
) -> tuple[pd.Series, list[str]]:
    """The number of the table's row for each parcel, if it has one, and notes on the rest."""
    # Spreadsheets strip leading zeros, so 7 finds "007" unless the map tells the two apart.
    mine, theirs = spellings(ids), spellings(keys)
    if mine[mine != ""].nunique() < ids.nunique():
        mine, theirs = ids.astype("string").fillna(""), keys
    theirs = theirs[~pd.concat([theirs, sheet], axis=1).duplicated()]
    used = theirs.isin(mine[mine != ""])
    if (twice := theirs[used].duplicated(keep=False)).any():
        raise InputError(
            f"{location}: rows {some(twice.index[twice])} repeat an id with other values "
            f"({some(keys[twice.index[twice]].unique())}). Keep one row for each parcel."
        )
    rows = mine.map(pd.Series(used.index[used], theirs[used]))
    spare, lacking = used.index[~used], ids[rows.isna()]
    if len(spare) and len(lacking):
        raise InputError(
            f"{location}: the id in row {some(spare)} ({some(map(repr, keys[spare]))}) is not in "
            f"the map, while parcel {some(lacking)} has no row. Correct those ids, which a "
            "spreadsheet may have turned into dates or rounded numbers, or delete those rows."
        )
    notes = []
    if len(spare):
        notes.append(f"Rows of the attribute table that match no parcel: {len(spare):,}.")
    if len(lacking):
        notes.append(f"Parcels with no row in the attribute table: {len(lacking):,}.")
    return rows, notes
