import io
import re

import pandas as pd
import pytest

from ogfcloud.report.tables import to_csv


def test_formulas_are_disarmed_and_numbers_are_not():
    table = pd.DataFrame({"=name": ["=1+1", "@a", "old"], "value": [-1.5, 2, None]})
    assert to_csv(table) == b"'=name,value\r\n'=1+1,-1.5\r\n'@a,2.0\r\nold,\r\n"


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
@pytest.mark.parametrize("text", ["=1", "\t=1", "a\r=1", "a\n+1", "a;=1;", 'a;"@b"'])
def test_text_starts_no_new_row_and_no_formula_wherever_cells_are_split(text, dtype):
    saved = to_csv(pd.DataFrame({"id": pd.Series([text], dtype=dtype), "value": 1}))
    assert pd.read_csv(io.BytesIO(saved))["id"].str.replace("'", "").tolist() == [text]
    cells = re.split(r"[,;\t\r\n]", saved.decode())
    assert not any(cell.lstrip('"').startswith(tuple("=+-@")) for cell in cells)
