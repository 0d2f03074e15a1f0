import pandas as pd

from ogfcloud.report.csvs import to_csv


def test_formulas_are_disarmed_and_numbers_are_not():
    table = pd.DataFrame({"=name": ["=1+1", "@a", "old"], "value": [-1.5, 2, None]})
    assert to_csv(table) == b"'=name,value\n'=1+1,-1.5\n'@a,2.0\nold,\n"
