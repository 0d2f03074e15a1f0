"""Other maps, scored on the same parcels and compared with ours."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Table, Text
from ogfcloud.report.numbers import buffer, count, estimate, hectares, percent
from ogfcloud.report.sections.breakdown import roc_bars, strata
from ogfcloud.report.sections.scores import histogram
from ogfcloud.report.sections.skill import OTHER_METRICS
from ogfcloud.report.tables import csv_path, of_mapped
from ogfcloud.result import Result

_OURS = "This study"


def blocks(result: Result) -> Iterator[Block]:
    """Their skill, their hectares, and where they agree with our map."""
    if "existing_maps" not in result.tables:
        return
    maps = result.table("existing_maps")
    yield Text(
        "A parcel's score in another map is the mean of its pixels, and it counts as old-growth "
        "from 0.5. A map made for another purpose, or from the same records as these labels, will "
        "look worse or better than it is."
    )
    yield _skill(result)
    yield _areas(result, maps)
    yield _agreement(result.table("existing_agreement"))
    if "existing_strata" in result.tables:
        yield _strata(result)
    bins, file = result.table("existing_histograms"), csv_path("existing_histograms")
    for one in maps[maps["kind"] == "continuous"].itertuples():
        yield histogram(f"Scores of {one.map}", bins[bins["map"] == one.map], one.overlap, file)


def _skill(result: Result) -> Table:
    ours = of_mapped(result, "metrics")
    ours = ours.assign(map=f"{_OURS}, " + ours["buffer_km"].map(buffer).str.lower())
    rows = []
    for name, own in pd.concat([result.table("existing_metrics"), ours]).groupby("map", sort=False):
        found = {row.metric: estimate(row.value, row.low, row.high) for row in own.itertuples()}
        metrics = {"pr_auc": "PR-AUC"} | OTHER_METRICS
        rows.append({"Map": name} | {title: found[key] for key, title in metrics.items()})
    files = [csv_path("existing_metrics"), csv_path("metrics")]
    caption = "This study's figures are held-out. Brackets are 95% intervals."
    return Table("Skill on the labelled parcels", pd.DataFrame(rows), files, caption)


def _areas(result: Result, maps: pd.DataFrame) -> Table:
    ours = {key: result.summary[key] for key in ("old_growth_ha", "old_growth_pixel_ha")}
    rows = pd.concat([maps, pd.DataFrame([{"map": _OURS, "no_data_share": 0.0, **ours}])])
    cells = {
        "Map": rows["map"],
        "Hectares by parcel": rows["old_growth_ha"].map(hectares),
        "Share of mapped ground": (rows["old_growth_ha"] / result.summary["mapped_ha"]).map(
            percent
        ),
        "Hectares by pixel": rows["old_growth_pixel_ha"].map(hectares),
        "No data": rows["no_data_share"].map(percent),
    }
    caption = (
        "Within the ground that we mapped. Where a map has no data, it counts as not old-growth."
    )
    return Table("Old-growth area", pd.DataFrame(cells), [csv_path("existing_maps")], caption)


def _agreement(rows: pd.DataFrame) -> Table:
    cells = {
        "Map": rows["map"],
        "Among": rows["group"],
        "Parcels": rows["parcels"].map(count),
        "Same class": rows["agreement"].map(percent),
        "Old-growth in ours": rows["share_in_ours"].map(percent),
        "In theirs": rows["share_in_theirs"].map(percent),
    }
    caption = "Agreement is not accuracy: two maps can share a mistake."
    files = [csv_path("existing_agreement")]
    return Table("Agreement with our map", pd.DataFrame(cells), files, caption)


def _strata(result: Result) -> Table:
    rows, files = result.table("existing_strata"), [csv_path("existing_strata")]
    if "stratum_metrics" in result.tables:
        ours = of_mapped(result, "stratum_metrics").query("buffer_km == 0")
        rows = pd.concat([rows, ours.assign(map=f"{_OURS}, no buffer")], ignore_index=True)
        files.append(csv_path("stratum_metrics"))
    rows = pd.concat(own for _, own in rows.groupby(["by", "stratum"], sort=False))
    cells = strata(rows) | {"Map": rows["map"], "ROC-AUC": roc_bars(rows)}
    caption = "The orange mark is what guessing would score."
    return Table("Skill by stratum", pd.DataFrame(cells), files, caption)
