"""The bands that the mapped model leans on."""

import json
from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Bar, Block, Table
from ogfcloud.report.csvs import save_csv
from ogfcloud.report.numbers import percent
from ogfcloud.result import Result


def blocks(result: Result) -> Iterator[Block]:
    """The bands, most important first."""
    file = result.path / "model" / "model.json"
    if not file.exists():
        return
    card = json.loads(file.read_bytes())
    bands = pd.DataFrame({"band": card["bands"], "importance": card["importance"]})
    bands = bands.sort_values("importance", ascending=False, kind="stable")
    shares = bands["importance"]
    bars = [Bar(percent(share), share / shares.max()) for share in shares]
    yield Table(
        "Share of the mapped model's importance",
        pd.DataFrame({"Band": bands["band"], "Importance": bars}),
        [save_csv(result, "importance", bands)],
        "These shares also weight the dissimilarity index. Bands that resemble each other split "
        "their importance, and none is shown to be a cause.",
        limit=15,
    )
