"""The bands that each mapped model leans on, and how the likelihood changes along them."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Picture, Table, Text
from ogfcloud.report.numbers import share_bar
from ogfcloud.report.pictures import chart, colour_key, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result

_LEADING_BANDS = 6
_MOST_CHARTS = 12


def importance(result: Result) -> Iterator[Block]:
    """Each region's leading bands."""
    if "importance" not in result.tables:
        return
    regions = result.table("importance").groupby("region", sort=False)
    rows = pd.concat(own.nlargest(_LEADING_BANDS, "importance") for _, own in regions)
    bars = rows["importance"].map(share_bar)
    cells = {"Region": rows["region"], "Band": rows["band"], "Importance": bars}
    files = [csv_path(name) for name in ("importance", "pruning") if name in result.tables]
    caption = (
        "A band also stands for those that were pruned for resembling it. It may describe how the "
        "known sites were chosen, and is not shown to be a cause."
    )
    yield Table("Leading bands", pd.DataFrame(cells), files, caption)


def dependence(result: Result) -> Iterator[Block]:
    """A chart for each leading band, with a line for each region in which it leads."""
    if "partial_dependence" not in result.tables:
        return
    curves = result.table("partial_dependence")
    colours = colour_key(curves["region"])
    shares = result.table("importance").groupby("band")["importance"].max()
    yield Text(
        "Each line is the mean likelihood of a region's samples when one band is set to a value. "
        "Shading is a 95% interval from resampling squares under one fitted model: other samples "
        "would move the line further."
    )
    for band in shares[curves["band"].unique()].nlargest(_MOST_CHARTS).index:
        axes, own = chart("Value of the band", "Relative likelihood"), curves["band"] == band
        legend = {}
        for region, curve in curves[own].groupby("region", sort=False):
            legend[region] = colour = colours[region]
            axes.plot(curve["value"], curve["mean"], color=colour)
            axes.fill_between(curve["value"], curve["low"], curve["high"], color=colour, alpha=0.2)
        axes.set_ylim(0, 1)
        yield Picture(band, to_png(axes), [csv_path("partial_dependence")], "", legend)
