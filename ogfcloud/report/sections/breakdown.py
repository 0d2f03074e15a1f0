"""Held-out skill by fold, and by forest type, elevation and slope."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import count, estimate, estimate_bar, percent, plain
from ogfcloud.report.tables import csv_path, of_mapped, side_by_side
from ogfcloud.result import Result


def blocks(result: Result) -> Iterator[Block]:
    """Every candidate by fold, and the mapped one by stratum."""
    if "fold_metrics" in result.tables:
        rows = result.table("fold_metrics")
        heads = "Fold " + rows["fold"].astype(str)
        cells = side_by_side(rows, heads, rows["pr_auc"].map(plain))
        chance = ", ".join(rows.drop_duplicates("fold")["prevalence"].map(plain))
        caption = (
            f"Guessing would score each fold's prevalence: {chance}. A fold has no figure if it "
            "holds one class, or if the buffer leaves nothing to train on."
        )
        yield Table("PR-AUC by fold", cells, [csv_path("fold_metrics")], caption)
    if "stratum_metrics" in result.tables:
        rows = of_mapped(result, "stratum_metrics").query("buffer_km == 0")
        cells = strata(rows) | {
            "Parcels": rows["parcels"].map(count),
            "Prevalence": rows["prevalence"].map(percent),
            "PR-AUC": [estimate(r.pr_auc, r.pr_auc_low, r.pr_auc_high) for r in rows.itertuples()],
            "ROC-AUC": roc_bars(rows),
        }
        caption = (
            "Without a buffer. Compare strata by ROC-AUC, which does not move with prevalence. A "
            "stratum of one class has no figure, and it has no interval if either class lies in a "
            "single zone of the six. The CSV has every feature set and buffer."
        )
        files = [csv_path("stratum_metrics")]
        yield Table("The mapped model by stratum", pd.DataFrame(cells), files, caption, limit=50)


def strata(rows: pd.DataFrame) -> dict[str, object]:
    """The cell that names each row's stratum."""
    return {"Stratum": rows["by"].str.replace("_", " ").str.capitalize() + ": " + rows["stratum"]}


def roc_bars(rows: pd.DataFrame) -> list[object]:
    """ROC-AUC with its interval, beside chance."""
    numbers = rows[["roc_auc", "roc_auc_low", "roc_auc_high"]].to_numpy()
    return [estimate_bar(*row, chance=0.5) for row in numbers]
