"""Is the validation as hard as the map?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ogfcloud.report.blocks import Block, Picture, Table, Text
from ogfcloud.report.numbers import buffer, count, percent
from ogfcloud.report.pictures import BLUE, GREY, INK, RED, chart, line_style, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result

_GROUPS = {"mapped": "Unlabelled parcels", "region": "The AOA's area"}
_WORTH_SAYING = 0.01
_MEASURES = {"distance_km": ("in space", " km"), "dissimilarity": ("in features (DI)", "")}


def blocks(result: Result) -> Iterator[Block]:
    """Which buffer is most like the map, the distances behind that, and skill by DI."""
    if "distances" not in result.tables:
        return
    yield Text(
        "A test speaks for the map if its parcels lie as far from their training data as the "
        "mapped ground does. A nearer test tends to flatter the map; a further one undersells it."
    )
    if "buffer_match" in result.tables:
        for _, rows in result.table("buffer_match").groupby(["group", "measure"], sort=False):
            yield Text(verdict(rows))
    else:
        yield Text("Every mapped parcel trained the model, so there is no new ground to compare.")
    distances = result.table("distances")
    yield _cumulative(
        distances, "distance_km", "Distance in space", "To the nearest training parcel (km)"
    )
    yield _cumulative(distances, "dissimilarity", "Distance in features", "DI of a pixel")
    yield _skill(result.table("skill_by_dissimilarity"), result.summary["aoa_threshold"])
    yield _density(distances.dropna(subset="point_density"))


def verdict(rows: pd.DataFrame) -> str:
    """Name the closest test among the rows of `buffer_match` for one group and measure."""
    best = rows[rows["closest"]].iloc[0]
    where, unit = _MEASURES[best["measure"]]
    test = f"a {buffer(best['buffer_km'])}" if best["buffer_km"] else "no buffer"
    text = (
        f"{_GROUPS[best['group']]}, {where}: the closest test is the one with {test}. Its median "
        f"distance is {best['test_median']:.3g}{unit}, against {best['map_median']:.3g}{unit} here."
    )
    if rows["test_median"].max() < best["map_median"]:
        text += " At the median every test is easier, so skill here may be lower than reported."
    elif rows["test_median"].min() > best["map_median"]:
        text += " At the median every test is harder."
    if (untested := rows["map_beyond"].min()) >= _WORTH_SAYING:
        text += f" No test speaks for the {percent(untested)} that is further than any test case."
    return text


def _named(distances: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for (group, km), rows in distances.groupby(["group", "buffer_km"], dropna=False, sort=False):
        yield _GROUPS.get(group) or f"Test, {buffer(km).lower()}", rows


def _cumulative(distances: pd.DataFrame, measure: str, title: str, label: str) -> Picture:
    axes, shares = chart(label, "Share that is this near (%)"), np.linspace(0, 100, 201)
    of_maps: dict[str, dict[str, Any]] = {
        _GROUPS["mapped"]: {"color": INK, "linewidth": 2.5},
        _GROUPS["region"]: {"color": GREY, "linewidth": 2.5, "linestyle": ":"},
    }
    for number, (name, rows) in enumerate(_named(distances.dropna(subset=measure))):
        style = of_maps.get(name, line_style(number))
        axes.plot(np.percentile(rows[measure], shares), shares, label=name, **style)
    axes.set_ylim(0, 101)
    caption = "A line further to the right is a harder task. Large groups are sampled."
    return Picture(title, to_png(axes), [csv_path("distances")], caption)


def _skill(bins: pd.DataFrame, threshold: float) -> Picture:
    axes, di = chart("Mean DI of held-out parcels", "Held-out skill, no buffer"), bins["median"]
    for metric, name, colour in [("roc_auc", "ROC-AUC", BLUE), ("pr_auc", "PR-AUC", RED)]:
        low, high = bins[f"{metric}_low"], bins[f"{metric}_high"]
        axes.fill_between(di, low, high, color=colour, alpha=0.12, lw=0)
        axes.plot(di, bins[metric], ".-", color=colour, label=name)
    axes.plot(di, bins["prevalence"], ":", color=RED, label="PR-AUC of guessing")
    axes.axvline(threshold, color=GREY, linestyle="--", label="AOA threshold")
    axes.set_ylim(0, 1.02)
    axes.locator_params("x", nbins=5)
    caption = (
        "Each point is a group of parcels of equal count, with its 95% interval. Compare ROC-AUC, "
        "as PR-AUC moves with each group's prevalence. A group of one class has no point."
    )
    return Picture("Skill by DI", to_png(axes), [csv_path("skill_by_dissimilarity")], caption)


def _density(distances: pd.DataFrame) -> Table:
    cells = pd.DataFrame(
        {
            "Pixels of": name,
            "Sampled": count(len(rows)),
            "With none": percent((rows["point_density"] == 0).mean()),
            "Quartiles": ", ".join(
                map("{:.0f}".format, rows["point_density"].quantile([0.25, 0.5, 0.75]))
            ),
        }
        for name, rows in _named(distances)
    )
    caption = (
        "How many training pixels are within the AOA's threshold of a pixel. A low count means "
        "that the prediction rests on few examples, even inside the area of applicability."
    )
    return Table("Local point density", cells, [csv_path("distances")], caption)
