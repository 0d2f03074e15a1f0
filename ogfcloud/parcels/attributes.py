"""The parcels' columns, whether they are in the map or in a separate table."""

from dataclasses import dataclass, field

import pandas as pd

from ogfcloud.errors import InputError, some
from ogfcloud.io.names import find_column, plain_text
from ogfcloud.io.sheets import read_sheet
from ogfcloud.parcels.columns import spellings
from ogfcloud.parcels.settings import AttributeSettings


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
