"""What tuning gained, and where its choices lie in the ranges that were searched."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import difference, plain
from ogfcloud.report.tables import csv_path, names
from ogfcloud.result import Result

_CANDIDATE = ["feature_set", "model"]


def blocks(result: Result) -> Iterator[Block]:
    """Medians over the outer folds."""
    if "tuning" not in result.tables:
        return
    folds = result.table("tuning").drop(columns="fold")
    rows = folds.groupby(_CANDIDATE, sort=False, as_index=False).median()
    cells = names(rows) | {
        "Inner PR-AUC": rows["inner_pr_auc"].map(plain),
        "Over the median trial": rows["over_median_trial"].map(difference),
        "Over the worst trial": rows["over_worst_trial"].map(difference),
    }
    caption = (
        "Medians over the folds. The chosen trial is compared with the rest in the search's first "
        "round, which they all enter. Inner scores chose it, so they flatter it."
    )
    files = [csv_path("tuning"), csv_path("trials")]
    yield Table("What tuning gained", pd.DataFrame(cells), files, caption)
    if len(places := result.table("tuned_parameters")):
        yield _parameters(places)


def _parameters(places: pd.DataFrame) -> Table:
    groups = places.groupby([*_CANDIDATE, "parameter", "low", "high"], sort=False, as_index=False)
    rows = groups.agg(
        value=("value", "median"), bound=("bound", _on_bounds), stuck=("bound", _mostly_on_one)
    )
    cells = names(rows) | {
        "Parameter": rows["parameter"],
        "Searched": rows["low"].map("{:.4g} to ".format) + rows["high"].map("{:.4g}".format),
        "Median choice": rows["value"].map("{:.4g}".format),
        "On a bound": rows["bound"],
    }
    caption = (
        "A real number within 5% of the range from its end counts as on that bound. A parameter "
        "that ends on the same bound in most folds might do better beyond it."
    )
    title = f"Hyper-parameters: {rows['stuck'].sum()} of {len(rows)} are on one bound in most folds"
    files = [csv_path("tuned_parameters")]
    return Table(title, pd.DataFrame(cells), files, caption, folded=True)


def _mostly_on_one(bounds: pd.Series) -> bool:
    return any((bounds == end).mean() > 0.5 for end in ("lower", "upper"))


def _on_bounds(bounds: pd.Series) -> str:
    counts = bounds[bounds != ""].value_counts()
    return ", ".join(f"{bound} in {n} of {len(bounds)} folds" for bound, n in counts.items())
