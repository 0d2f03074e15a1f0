"""Whether the skill depends on choices that should not matter."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import plain
from ogfcloud.report.tables import csv_path, side_by_side
from ogfcloud.result import Result

_ANALYSES = {
    "leave_one_fold_out": (
        "PR-AUC with one fold left out",
        "The other folds' held-out scores are pooled again. Nothing is refitted.",
    ),
    "pixel_weighting": (
        "PR-AUC by weighting of the training pixels",
        "Refitted with the same hyper-parameters.",
    ),
    "training_seeds": (
        "PR-AUC by training seed",
        "A seed sets the pixel sample and the model's own draws. Hyper-parameters stay the same.",
    ),
    "block_count": (
        "Percentile interval of PR-AUC by number of bootstrap blocks",
        "For comparison with studies that resample blocks. These run narrower than the 95% "
        "intervals under Skill. Widening with fewer blocks is a sign of long-range correlation.",
    ),
}


def blocks(result: Result) -> Iterator[Block]:
    """A table for each analysis, with its variants side by side."""
    for name, (title, caption) in _ANALYSES.items():
        if name not in result.tables:
            continue
        rows = result.table(name)
        if "pr_auc_low" in rows:
            cells = rows["pr_auc_low"].map(plain) + " to " + rows["pr_auc_high"].map(plain)
        else:
            cells, caption = rows["pr_auc"].map(plain), caption + _leaders(rows)
        table = side_by_side(rows, rows["variant"], cells)
        yield Table(title, table, [csv_path(name)], caption)


def _leaders(rows: pd.DataFrame) -> str:
    """How often a variant has the best candidate of the first variant at the same buffer."""
    scores = rows.pivot(
        index=["buffer_km", "variant"], columns=["feature_set", "model"], values="pr_auc"
    )
    best, first = scores.dropna().idxmax(axis=1), rows["variant"].iloc[0]
    same = [one == best[km, first] for (km, variant), one in best.items() if variant != first]
    if scores.shape[1] < 2 or not same:
        return ""
    return f" The best of the first column stays best in {sum(same)} of {len(same)} cases."
