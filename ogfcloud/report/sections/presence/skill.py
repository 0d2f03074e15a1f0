"""How alike the maps of several feature sets and models are."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import count, plain
from ogfcloud.report.tables import csv_path, of_mapped, side_by_side
from ogfcloud.result import Result


def correlations(result: Result) -> Iterator[Block]:
    """The mapped candidate beside each of the others."""
    if "map_correlations" not in result.tables:
        return
    summary, pairs = result.summary, result.table("map_correlations")
    swap = {name: f"other_{name}" for name in ("feature_set", "model")}
    before = pairs[(pairs[[*swap.values()]] == [summary[name] for name in swap]).all(axis=1)]
    after = of_mapped(result, "map_correlations").drop(columns=[*swap])
    rows = pd.concat([before, after.rename(columns={b: a for a, b in swap.items()})])
    caption = (
        f"Pearson's r over {count(pairs.groupby('region')['cells'].first().sum())} forest cells. "
        "Models of equal skill can still draw different maps. The file has every pair."
    )
    cells = side_by_side(rows, rows["region"], rows["pearson"].map(plain))
    title = f"Correlation with the map of {summary['feature_set']}, {summary['model']}"
    yield Table(title, cells, [csv_path("map_correlations")], caption)
