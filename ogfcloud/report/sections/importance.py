"""The gain of every feature set's layers and bands."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import count, share_bar
from ogfcloud.report.tables import csv_path, names
from ogfcloud.result import Result

_LEADING_BANDS = 8


def gain(result: Result) -> Iterator[Block]:
    """Importance by layer and by band, for every feature set."""
    if "gain_by_layer" not in result.tables:
        return
    layers = result.table("gain_by_layer")
    cells = {
        "Layer": layers["layer"],
        "Bands": layers["bands"].map(count),
        "Gain": layers["gain"].map(share_bar),
    }
    caption = (
        "Each band's share of the gain, averaged over the folds' unbuffered models and summed by "
        "layer. Gain is the mean per split, so a layer of many bands collects more for that alone."
    )
    files = [csv_path("gain_by_layer")]
    yield Table("Gain by layer", pd.DataFrame(names(layers) | cells), files, caption)
    candidates = result.table("gain_by_band").groupby(["feature_set", "model"], sort=False)
    bands = pd.concat(rows.nlargest(_LEADING_BANDS, "gain") for _, rows in candidates)
    cells = names(bands) | {"Band": bands["band"], "Gain": bands["gain"].map(share_bar)}
    title = f"The {_LEADING_BANDS} leading bands of each feature set"
    yield Table(title, pd.DataFrame(cells), [csv_path("gain_by_band")], folded=True)
