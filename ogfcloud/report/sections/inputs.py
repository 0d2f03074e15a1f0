"""What went into the map: the model's bands, its refits, the folds, labels, layers and settings."""

import json
from collections.abc import Iterator

import pandas as pd
import yaml
from matplotlib.ticker import MaxNLocator

from ogfcloud.report.blocks import Bar, Block, Listing, Picture, Table, Text
from ogfcloud.report.numbers import area, count, hectares, percent
from ogfcloud.report.pictures import BLUE, INK, PALE, chart, to_png
from ogfcloud.report.tables import csv_path, save_csv
from ogfcloud.report.words import renamed, words
from ogfcloud.result import Result


def refits(result: Result) -> Iterator[Block]:
    """A histogram of the hectares that each refit maps."""
    if "area_replicates" not in result.tables:
        return
    summary, areas = result.summary, result.table("area_replicates")["classified_ha"]
    axes = chart("Hectares that are classed as positive", "Refits")
    low, high = summary["classified_ha_low"], summary["classified_ha_high"]
    axes.axvspan(low, high, color=PALE, alpha=0.6, label="95% interval")
    # Areas that differ only by rounding would leave no room for the bins.
    axes.hist(areas.round(6), bins=20, color=BLUE, edgecolor="white", linewidth=0.5)
    axes.axvline(summary["classified_ha"], color=INK, label="This map")
    axes.margins(y=0.3)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    caption = (
        f"The model and its threshold were learnt {count(len(areas))} more times, from redrawn "
        f"blocks of labels. 95% of them class {hectares(low)} to {area(high)} as "
        f"{words(result).name}. Errors that all refits share do not show here, so this is no "
        "interval of the real area."
    )
    yield Picture("Hectares by refit", to_png(axes), [csv_path("area_replicates")], caption)


def bands(result: Result) -> Iterator[Block]:
    """The bands, most important first."""
    file = result.path / "model" / "model.json"
    if result.presence_only or not file.exists():
        return
    card = json.loads(file.read_bytes())
    table = pd.DataFrame({"band": card["bands"], "importance": card["importance"]})
    table = table.sort_values("importance", ascending=False, kind="stable")
    shares = table["importance"]
    bars = [Bar(percent(share), share / shares.max()) for share in shares]
    yield Table(
        "Share of the mapped model's importance",
        pd.DataFrame({"Band": table["band"], "Importance": bars}),
        [save_csv(result, "importance", table)],
        "These shares also weight the dissimilarity index. Bands that resemble each other split "
        "their importance, and none is shown to be a cause.",
        limit=15,
    )


def folds(result: Result) -> Iterator[Block]:
    """The size and balance of each fold."""
    if "folds" not in result.tables:
        return
    table, said = result.table("folds"), words(result)
    cells = {
        "Fold": table["fold"].astype(str),
        said.units: table["parcels"].map(count),
        said.title: table["positives"].map(count),
        "Prevalence": (table["positives"] / table["parcels"]).map(percent),
        "Hectares": table["area_ha"].map(hectares),
        "Pixels": table["pixels"].map(count),
    }
    yield Table(
        f"Labelled {said.unit}s by fold", pd.DataFrame(cells), [csv_path("folds")], limit=50
    )


def labels(result: Result) -> Iterator[Block]:
    """How each value of the label column, or each rule, was read."""
    if "label_values" not in result.tables:
        return
    summary, table = result.summary, result.table("label_values")
    cells = {
        "Value or rule": table["value"],
        words(result).units: table["count"].map(count),
        "Read as": table["read_as"].apply(renamed, name=words(result).name),
    }
    caption = (
        f"{count(summary['parcels_labelled'])} rows have a label. The audit file gives the reason "
        "for each row."
    )
    files = [csv_path("label_values"), csv_path("label_audit")]
    yield Table("Label values", pd.DataFrame(cells), files, caption, limit=50)


def layers(result: Result) -> Iterator[Block]:
    """Each layer's source, coverage and credit."""
    if "layers" not in result.tables:
        return
    table = result.table("layers")
    cells = {
        "Layer": table["layer"],
        "Source": table["source"],
        "Bands": table["bands"].map(count),
        "Items": table["items"].map(count),
        "Coverage": table["coverage"].map(percent),
    }
    caption = "Coverage is the share of the study area with data."
    yield Table("Input layers", pd.DataFrame(cells), [csv_path("layers")], caption)
    for credit, names in table.groupby("attribution", sort=False)["layer"]:
        if credit:
            yield Text(f"Attribution for {', '.join(names)}: {credit}")


def settings(result: Result) -> Iterator[Block]:
    """The study file as it was run."""
    text = yaml.safe_dump(result.summary["settings"], sort_keys=False, allow_unicode=True)
    yield Listing("The study's settings, with their defaults", text)
