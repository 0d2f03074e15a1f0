"""Pick and name the rows of tables that hold several feature sets and models."""

import pandas as pd

from ogfcloud.report.numbers import buffer
from ogfcloud.result import Result


def of_mapped(result: Result, table: str) -> pd.DataFrame:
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
