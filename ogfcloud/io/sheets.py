"""Tables as people save them, in CSV files or spreadsheets, read as text."""

import csv
import gzip
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BytesIO, StringIO

import fsspec
import pandas as pd
from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from ogfcloud.errors import InputError, ReadError, some, suggest
from ogfcloud.io.access import require_readable_scheme
from ogfcloud.io.files import file_name
from ogfcloud.io.names import plain_text

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"SQLite", b"PAR1")  # how other tables begin
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50_000  # characters

csv.field_size_limit(2**31 - 1)  # a cell may hold an outline as WKT

Rows = Iterator[tuple[int, list[str]]]
"""Each row's number, as a spreadsheet shows it, and its cells."""


@dataclass(frozen=True)
class HeaderRule:
    """How a table's header is told from the other rows."""

    matches: Callable[[list[str]], bool]
    description: str
    """What such a row has, for messages, such as "column 'id'"."""
    hint: Callable[[list[str]], str]
    """What to tell the user if no row matches, given the fullest one."""

    @classmethod
    def naming(cls, column: str) -> "HeaderRule":
        """The header is the first row that names a column."""
        wanted = plain_text(column)
        return cls(
            lambda cells: wanted in map(plain_text, cells),
            f"column {column!r}",
            lambda cells: suggest(column, cells),
        )


@dataclass(frozen=True)
class _Table:
    """A header, and the rows below it that are yet to be read."""

    header: list[str]
    rows: Rows


def read_sheet(
    location: str, key: str | HeaderRule, *, sheet: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Read a table from a CSV file or a spreadsheet.

    Nothing is converted, so ids keep their leading zeros. Titles above the header, empty rows and
    repeats of the header are skipped.

    Parameters
    ----------
    location
        A path or URL of delimited text, or of an Excel or OpenDocument workbook.
    key
        A column that the table must have, or another test of its header. It shows which row is the
        header, which delimiter is in use and which sheet is meant.
    sheet
        The sheet to read, if several have that column.
    encoding
        The Windows code page of a text file that is not in Unicode. Default: cp1252.

    Returns
    -------
    pandas.DataFrame
        Trimmed text, with "" for blanks, indexed by the row's number in the file.
    """
    location = str(location)
    key = HeaderRule.naming(key) if isinstance(key, str) else key
    require_readable_scheme(location)
    try:
        filesystem, path = fsspec.url_to_fs(location)
        content = filesystem.cat_file(path)
        if file_name(location).suffix.lower() == ".gz":
            content = gzip.decompress(content)
        if file_name(location).suffix.lower() in SPREADSHEETS:
            return _frame(_from_workbook(content, location, key, sheet), location)
        if content.startswith(_NOT_TEXT):
            raise OSError("it is not text, and its name does not end in .xlsx, .xls or .ods")
        if not content:
            raise OSError("it is empty")
        text = UnicodeDammit(content, user_encodings=["utf-8", encoding or "cp1252"]).unicode_markup
        return _frame(_from_text(text or "", location, key), location)
    except (OSError, EOFError, CalamineError, csv.Error) as error:
        raise ReadError(
            f"Cannot read {location}: {error}. Check the path, and that the file is a whole "
            "spreadsheet or CSV file."
        ) from None


def _from_workbook(content: bytes, location: str, key: HeaderRule, sheet: str | None) -> _Table:
    workbook = CalamineWorkbook.from_filelike(BytesIO(content))
    names = workbook.sheet_names
    if sheet is not None:
        names = [name for name in names if plain_text(name) == plain_text(sheet)]
        if not names:
            hint = suggest(sheet, workbook.sheet_names)
            raise InputError(f"{location} has no sheet {sheet!r}. {hint}")
    merges = file_name(location).suffix.lower() != ".ods"  # the library cannot list them there
    sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=merges) for name in names}
    readings = {name: _sheet_rows(sheets[name], merges=merges) for name in names}
    tables = _find_headers(readings, location, key)
    if len(tables) > 1:
        raise InputError(
            f"{location} has the {key.description} in several sheets: {some(tables)}. "
            "Name one with `sheet`."
        )
    return next(iter(tables.values()))


def _sheet_rows(sheet: CalamineSheet, *, merges: bool) -> Rows:
    cells = sheet.to_python(skip_empty_area=False)
    # Cells merged downwards show one value for all their rows, but only the first holds it.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in cells[top + 1 : bottom + 1]:
            row[left : left + 1] = cells[top][left : left + 1]
    for number, row in enumerate(cells, 1):
        yield number, [_cell_text(cell) for cell in row]


def _cell_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _from_text(text: str, location: str, key: HeaderRule) -> _Table:
    readings = {mark: _text_rows(text[:_HEADER_WITHIN], mark) for mark in _DELIMITERS}
    tables = _find_headers(readings, location, key)
    delimiter = max(tables, key=lambda mark: len(tables[mark].header))
    # An open quotation mark swallows the rest of the file, and with it this empty last line.
    *rows, (number, swallowed) = _text_rows(text + "\n\n", delimiter)
    if swallowed:
        raise InputError(f"{location}, row {number}: a quotation mark is never closed. Close it.")
    return _find_headers({delimiter: iter(rows)}, location, key)[delimiter]


def _text_rows(text: str, delimiter: str) -> Rows:
    reader = csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for number, row in enumerate(reader, 1):
        yield number, [cell.strip() for cell in row]


def _find_headers(readings: dict[str, Rows], location: str, key: HeaderRule) -> dict[str, _Table]:
    """Of several sheets, or ways to split one text, keep those that have the header."""
    tables = {}
    widest: list[str] = []
    for name, rows in readings.items():
        for _, cells in rows:
            if key.matches(cells):
                tables[name] = _Table(cells, rows)
                break
            widest = max(widest, list(filter(None, cells)), key=len)
    if not tables:
        hint = key.hint(widest) if widest else "It holds no table."
        raise InputError(f"{location} has no {key.description}. {hint}")
    return tables


def _frame(table: _Table, location: str) -> pd.DataFrame:
    width, rows = len(table.header), {}
    for number, cells in table.rows:
        if any(cells[width:]):
            raise InputError(
                f"{location}, row {number}: {len(cells)} cells under a header of {width}. Put "
                "quotation marks around a value that holds the delimiter."
            )
        if any(cells) and cells != table.header:
            rows[number] = (cells + [""] * width)[:width]
    frame = pd.DataFrame(list(rows.values()), list(rows), table.header, dtype=str)
    return frame.loc[:, frame.columns != ""]
