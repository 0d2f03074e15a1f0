"""What went into the run: folds, labels, layers and settings."""

from collections.abc import Iterator

import pandas as pd
import yaml

from ogfcloud.report.blocks import Block, Listing, Table, Text
from ogfcloud.report.csvs import csv_path
from ogfcloud.report.numbers import count, hectares, percent
from ogfcloud.result import Result


def folds(result: Result) -> Iterator[Block]:
    """The size and balance of each fold."""
    if "folds" not in result.tables:
        return
    table = result.table("folds")
    cells = {
        "Fold": table["fold"].astype(str),
        "Parcels": table["parcels"].map(count),
        "Old-growth": table["positives"].map(count),
        "Prevalence": (table["positives"] / table["parcels"]).map(percent),
        "Hectares": table["area_ha"].map(hectares),
        "Pixels": table["pixels"].map(count),
    }
    yield Table("Labelled parcels by fold", pd.DataFrame(cells), [csv_path("folds")])


def labels(result: Result) -> Iterator[Block]:
    """How each value of the label column was read or, without one, which rules applied."""
    if "label_audit" not in result.tables:
        return
    summary, files = result.summary, [csv_path("label_audit")]
    yield Text(
        f"Of {count(summary['parcels'])} parcels, {count(summary['parcels_labelled'])} have a "
        "label. The audit file gives the reason for each parcel."
    )
    if "label_values" in result.tables and len(table := result.table("label_values")):
        cells = {
            "Value": table["value"].astype("string").fillna(""),
            "Parcels": table["count"].map(count),
            "Read as": table["read_as"],
        }
        yield Table("Label values", pd.DataFrame(cells), [csv_path("label_values"), *files])
    else:
        reasons = result.table("label_audit")["reason"].value_counts()
        cells = {"Reason": reasons.index, "Parcels": reasons.map(count)}
        yield Table("Reasons for the labels", pd.DataFrame(cells), files)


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
    yield Table("Input layers", pd.DataFrame(cells), [csv_path("layers")], caption, limit=None)
    for credit, names in table.groupby("attribution", sort=False)["layer"]:
        if credit:
            yield Text(f"Attribution for {', '.join(names)}: {credit}")


def settings(result: Result) -> Iterator[Block]:
    """The study file as it was run."""
    text = yaml.safe_dump(result.summary["settings"], sort_keys=False, allow_unicode=True)
    yield Listing("The study's settings, with their defaults", text)
