"""The map beside stands and plots whose category is known from the ground."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Picture, Table
from ogfcloud.report.numbers import count, difference, p_value
from ogfcloud.report.pictures import INK, chart, colour_key, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result


def blocks(result: Result) -> Iterator[Block]:
    """A box plot for each check, then Tukey's tests."""
    if "checks" not in result.tables:
        return
    counts = result.table("checks").set_index("check")
    for name, means in result.table("check_means").groupby("check", sort=False):
        yield _boxes(name, means, counts.loc[name])
    if len(tests := result.table("check_tests")):
        cells = {
            "Check": tests["check"],
            "From": tests["first"],
            "To": tests["second"],
            "Difference": list(map(difference, tests["difference"], tests["low"], tests["high"])),
            "p": tests["p_value"].map(p_value),
        }
        caption = (
            "Differences in mean likelihood, with simultaneous 95% intervals that allow for "
            "neighbours being alike. A category that lies in one place has none."
        )
        yield Table("Tukey's test", pd.DataFrame(cells), [csv_path("check_tests")], caption)


def _boxes(name: str, means: pd.DataFrame, counts: pd.Series) -> Picture:
    groups = list(means.groupby("category", sort=False)["likelihood"])
    legend = colour_key(
        f"{k}: {kind} ({count(len(own))})" for k, (kind, own) in enumerate(groups, 1)
    )
    axes = chart("Category", "Mean relative likelihood")
    drawn = axes.boxplot(
        [own for _, own in groups],
        patch_artist=True,
        medianprops={"color": INK},
        flierprops={"markersize": 2},
    )
    for box, colour in zip(drawn["boxes"], legend.values(), strict=True):
        box.set_facecolor(colour)
    axes.set_ylim(-0.02, 1.02)
    caption = (
        "A stand is the mean of 10 cells or more, and a plot that of its cell and four neighbours. "
        f"Left out: {count(counts['hold_a_sample'])} that hold a training sample, and "
        f"{count(counts['too_few_cells'])} with too few mapped cells. The check is independent "
        "only if these categories played no part in choosing the known sites."
    )
    return Picture(name, to_png(axes), [csv_path("check_means")], caption, legend)
