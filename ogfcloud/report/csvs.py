"""The CSV files that tables and figures link to."""

import pandas as pd

from ogfcloud.result import Result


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


def save_csv(result: Result, name: str, numbers: pd.DataFrame) -> str:
    """Write numbers that the report worked out itself, and return their path in the folder."""
    path = f"figures/{name}.csv"
    (result.path / path).parent.mkdir(exist_ok=True)
    (result.path / path).write_bytes(to_csv(numbers))
    return path
