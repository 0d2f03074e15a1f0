"""The CSV files that tables and figures link to."""

import pandas as pd

from ogfcloud.result import Result


def to_csv(table: pd.DataFrame) -> bytes:
    """A CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    formula = {r"^([=+\-@\t\r])": r"'\1"}
    header = table.columns.to_series().replace(formula, regex=True).tolist()
    safe = table.replace(formula, regex=True)
    return safe.to_csv(index=False, header=header, lineterminator="\n").encode()


def csv_path(name: str) -> str:
    """Where one of a result's tables lies in its folder."""
    return "metrics.csv" if name == "metrics" else f"tables/{name}.csv"


def save_csv(result: Result, name: str, numbers: pd.DataFrame) -> str:
    """Write numbers that the report worked out itself, and return their path in the folder."""
    path = f"figures/{name}.csv"
    (result.path / path).parent.mkdir(exist_ok=True)
    (result.path / path).write_bytes(to_csv(numbers))
    return path
