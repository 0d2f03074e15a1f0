"""The maps: what was predicted, what it was learnt from, and where it applies."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from ogfcloud.report.blocks import Block, Picture, Text
from ogfcloud.report.charts import COLOURS, PALE, RED, SKY
from ogfcloud.report.csvs import csv_path
from ogfcloud.report.maps import View, paint_parcels, paint_values, ramp, read_overview
from ogfcloud.result import Result

_OLD_GROWTH, _OTHER, _UNKNOWN = "#00583f", "#efd9a7", "#9aa4ad"
_PARCELS = "parcels.gpkg"


def blocks(result: Result) -> Iterator[Block]:
    """Maps of the parcels, then of the area of applicability, which may be far larger."""
    view = View.of(result.path / "probability.tif", within=result.parcels.total_bounds)
    yield Text(
        "These are overviews, with grid north at the top: open the linked files in a GIS for "
        "detail. White ground has no value. Parcels too small to draw are shown as dots."
    )
    yield _probability(result, view)
    yield _classes(result, view)
    yield _labels(result, view)
    if "folds" in result.tables:
        yield _folds(result, view)
    if "aoa_threshold" in result.summary:
        view = View.of(result.path / "applicable.tif")
        yield _dissimilarity(result, view)
        yield _applicability(result, view)


def _probability(result: Result, view: View) -> Picture:
    file, colours = "probability.tif", colormaps["viridis"]
    return Picture(
        "Probability of old-growth",
        paint_values(read_overview(result.path / file, view), colours),
        [file, "old_growth.tif"],
        "Each pixel's calibrated probability. A pixel is classed as old-growth from "
        f"{result.summary['pixel_threshold']:.2f}.",
        ramp=ramp(colours, ["0", "0.5", "1"]),
        scale_bar=view.scale_bar,
    )


def _classes(result: Result, view: View) -> Picture:
    mapped = result.parcels["old_growth"].astype("boolean")
    classes = {
        "Not old-growth": (~mapped, _OTHER),
        "Unmapped": (mapped.isna(), _UNKNOWN),
        "Old-growth": (mapped, _OLD_GROWTH),
    }
    caption = (
        "A parcel is classed as old-growth from a probability of "
        f"{result.summary['parcel_threshold']:.2f}. The headline hectares are those of this map."
    )
    return _parcel_map(result, view, "Parcel classes", classes, [_PARCELS], caption)


def _labels(result: Result, view: View) -> Picture:
    label = result.parcels["label"]
    classes = {
        "No label": (label.isna(), _UNKNOWN),
        "Not old-growth": (label == 0, _OTHER),
        "Old-growth": (label == 1, _OLD_GROWTH),
    }
    caption = "The reference labels that the model learnt from and was tested on."
    return _parcel_map(result, view, "Labels", classes, [_PARCELS], caption)


def _folds(result: Result, view: View) -> Picture:
    fold, names = result.parcels["fold"], result.table("folds")["fold"]
    classes = {"In no fold": (fold.isna(), PALE)}
    for first, colour in enumerate(COLOURS[: len(names)]):
        sharing = names.iloc[first :: len(COLOURS)]
        classes[f"Fold {', '.join(map(str, sharing))}"] = (fold.isin(sharing), colour)
    caption = "Each fold is tested by a model that was trained on the others."
    return _parcel_map(result, view, "Folds", classes, [_PARCELS, csv_path("folds")], caption)


def _parcel_map(
    result: Result,
    view: View,
    title: str,
    classes: dict[str, tuple[pd.Series, str]],
    files: list[str],
    caption: str,
) -> Picture:
    """Classes are masks of the parcels, with a colour. Empty ones are left out of the legend."""
    shapes = result.parcels.geometry.to_numpy()
    shown = {
        name: (shapes[mask.to_numpy(bool, na_value=False)], colour)
        for name, (mask, colour) in classes.items()
        if mask.any()
    }
    legend = {name: colour for name, (_, colour) in shown.items()}
    png = paint_parcels(shown.values(), view)
    return Picture(title, png, files, caption, legend, scale_bar=view.scale_bar)


def _dissimilarity(result: Result, view: View) -> Picture:
    file, colours = "dissimilarity.tif", colormaps["RdYlBu_r"]
    threshold = result.summary["aoa_threshold"]
    index = read_overview(result.path / file, view).astype(np.float64)
    # The threshold is the middle of the scale. It is 0 if every training pixel has a twin.
    scaled = index / max(2 * threshold, 1e-30)
    return Picture(
        "Dissimilarity index",
        paint_values(scaled, colours),
        [file],
        "How unlike the nearest training pixel each cell is. Blue is within the threshold of "
        f"{threshold:.3g}, and red is beyond it.",
        ramp=ramp(colours, ["0", f"{threshold:.3g}", f"{2 * threshold:.3g}+"]),
        scale_bar=view.scale_bar,
    )


def _applicability(result: Result, view: View) -> Picture:
    file, legend = "applicable.tif", {"Does not apply": RED, "Model applies": SKY}
    return Picture(
        "Area of applicability",
        paint_values(read_overview(result.path / file, view), ListedColormap([*legend.values()])),
        [file],
        f"Assessed in cells of {result.summary['aoa_resolution_m']:g} m. A large area is shown by "
        "the commoner class, which hides small patches.",
        legend,
        scale_bar=view.scale_bar,
    )
