"""Paired differences between feature sets and between models."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Bar, Block, Table, Text
from ogfcloud.report.numbers import MISSING, buffer, difference, p_value
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result


def blocks(result: Result) -> Iterator[Block]:
    """Each contrast at each buffer, then how much the buffers change it."""
    if "contrasts" not in result.tables:
        return
    table, files = result.table("contrasts"), [csv_path("contrasts")]
    yield Text(
        "Each difference in PR-AUC is measured on the same parcels. Where its 95% interval crosses "
        "the orange zero, neither side is shown to be better."
    )
    won = [
        f"{row.folds_won} of {row.folds_compared}" if pd.notna(row.difference) else MISSING
        for row in table.itertuples()
    ]
    cells = _pairs(table) | {
        "Difference": _dots(table[["difference", "low", "high"]]),
        "p": table["p_value"].map(p_value),
        "Holm's p": table["p_holm"].map(p_value),
        "Folds won": won,
    }
    caption = (
        "Holm's p corrects for the other comparisons of the same family at that buffer. The CSV "
        "names each row's family."
    )
    yield Table("Differences in PR-AUC", pd.DataFrame(cells), files, caption)
    if len(changed := table[table["change"].notna()]):
        cells = _pairs(changed) | {
            "Change from no buffer": _dots(changed[["change", "change_low", "change_high"]]),
            "p": changed["change_p_value"].map(p_value),
        }
        caption = (
            "A lead that is significant without a buffer, and not with one, has not thereby been "
            "shown to shrink. This table tests that directly. Its p-values are not corrected."
        )
        title = "How much a buffer changes each difference"
        yield Table(title, pd.DataFrame(cells), files, caption)


def _pairs(rows: pd.DataFrame) -> dict[str, object]:
    pairs = zip(rows["first"], rows["second"], strict=True)
    return {"Comparison": [_pair(*pair) for pair in pairs], "Test": rows["buffer_km"].map(buffer)}


def _pair(first: str, second: str) -> str:
    """Name what two candidates share only once.

    >>> _pair("s2, xgboost", "dem, xgboost"), _pair("s2, cnn_3", "s2, xgboost")
    ('s2 minus dem (xgboost)', 'cnn_3 minus xgboost (s2)')
    """
    (features, model), (other_features, other_model) = first.rsplit(", ", 1), second.rsplit(", ", 1)
    if model == other_model:
        return f"{features} minus {other_features} ({model})"
    return f"{model} minus {other_model} ({features})"


def _dots(estimates: pd.DataFrame) -> list[Bar | str]:
    """Rows of a value and its interval, on one scale with zero in the middle."""
    reach = 2.1 * max(estimates.abs().fillna(0).max(axis=None), 0.01)
    return [
        Bar(difference(*row), value, None if pd.isna(low) else (low, high), 0.5, dot=True)
        if pd.notna(value)
        else MISSING
        for row in estimates.to_numpy()
        for value, low, high in [0.5 + row / reach]
    ]
