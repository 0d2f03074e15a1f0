"""A result's tables: their rows by feature set and model, and the CSV files that pages link to."""

from typing import TYPE_CHECKING

import pandas as pd

from ogfcloud.report.numbers import buffer

if TYPE_CHECKING:
    from ogfcloud.result import Result


def of_mapped(result: "Result", table: str) -> pd.DataFrame:
    """The rows of a table that are about the mapped feature set and model."""
    rows, summary = result.table(table), result.summary
    return rows[
        (rows["feature_set"] == summary["feature_set"]) & (rows["model"] == summary["model"])
    ]


def names(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """The cells that say which candidate each row is about, and at which buffer if it has one."""
    cells = {"Features, model": rows["feature_set"] + ", " + rows["model"]}
    return cells | {"Test": rows["buffer_km"].map(buffer)} if "buffer_km" in rows else cells


def side_by_side(rows: pd.DataFrame, heads: pd.Series, cells: pd.Series) -> pd.DataFrame:
    """A row for each candidate and buffer, and a column for each head, in their first order."""
    keys = pd.DataFrame(names(rows))
    index = pd.MultiIndex.from_frame(keys)
    wide = pd.Series(cells.to_numpy(), pd.MultiIndex.from_frame(keys.assign(head=heads))).unstack()
    return wide.reindex(index=index.unique(), columns=heads.unique()).reset_index()


def to_csv(table: pd.DataFrame) -> bytes:
    """A CSV in which text that a spreadsheet would run as a formula starts with an apostrophe.

    Where decimals have commas, a spreadsheet splits at semicolons and so overlooks the quotes.
    """
    formula = {r'(^|[;\t\r\n])("*[=+\-@])': r"\1'\2"}
    header = table.columns.to_series().replace(formula, regex=True).tolist()
    plain = table.astype(dict.fromkeys(table.select_dtypes("category"), object))
    safe = plain.replace(formula, regex=True)
    # Python 3.11 quotes a carriage return in a cell only if the lines end with one.
    return safe.to_csv(index=False, header=header, lineterminator="\r\n").encode()


def csv_path(name: str) -> str:
    """Where one of a result's tables lies in its folder."""
    return "metrics.csv" if name == "metrics" else f"tables/{name}.csv"


def save_csv(result: "Result", name: str, numbers: pd.DataFrame) -> str:
    """Write numbers that the report worked out itself, and return their path in the folder."""
    path = f"figures/{name}.csv"
    (result.path / path).parent.mkdir(exist_ok=True)
    (result.path / path).write_bytes(to_csv(numbers))
    return path
