"""The maps: what was predicted, what it was learnt from, where it applies, and what changed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.colors import ListedColormap

from ogfcloud.engine.formats import SUMMARY
from ogfcloud.report import styles
from ogfcloud.report.blocks import Block, Card, Picture, Table, Text
from ogfcloud.report.numbers import MISSING, count, hectares, plain, score
from ogfcloud.report.pictures import BLUE, ORANGE, View, paint_parcels, paint_values, read_overview
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result

_PARCELS = "parcels.gpkg"
_DOT_PIXELS = 2.5
_LOST: dict[str, tuple[str, Callable[[Any], str]]] = {
    "parcel_id": ("Parcel", str),
    "latitude": ("Latitude", "{:.5f}".format),
    "longitude": ("Longitude", "{:.5f}".format),
    "mapped_ha": ("Hectares", "{:,.1f}".format),
    "lost_ha": ("Hectares lost", "{:,.2f}".format),
    "first_seen": ("First seen", "{:%Y-%m-%d}".format),
    "probability_before": ("Probability before", plain),
    "probability": ("Probability now", plain),
    "left_aoa": ("Left the area of applicability", lambda left: "yes" if left else "no"),
}


def overviews(result: Result) -> Iterator[Block]:
    """Maps of the mapped ground, then of the area of applicability, which may be far larger."""
    yield from (_likelihood if result.presence_only else _parcels)(result)
    if "applicable_ha" not in result.summary:
        return
    view = View.of(result.path / "applicable.tif")
    if scale := styles.raster_scales(result).get("dissimilarity"):
        caption = (
            "How unlike the nearest training pixel each cell is. Blue is within the threshold of "
            f"{result.summary['aoa_threshold']:.3g}, and red is beyond it."
        )
        yield _raster_map(
            result, view, "Dissimilarity index", scale, ["dissimilarity.tif"], caption
        )
    file, legend = "applicable.tif", styles.APPLICABILITY
    png = paint_values(read_overview(result.path / file, view), ListedColormap([*legend.values()]))
    caption = (
        f"Assessed in cells of {result.summary['aoa_resolution_m']:g} m. A large area is shown by "
        "the commoner class, which hides small patches."
    )
    yield Picture("Area of applicability", png, [file], caption, legend, scale_bar=view.scale_bar)


def region(result: Result) -> Iterator[Block]:
    """The region's hectares and its probabilities."""
    if "region_forest_ha" not in result.summary:
        return

    def area(name: str) -> str:
        found = result.summary[f"region_{name}"]
        return MISSING if found is None else f"{hectares(found)} ha"

    rows = {
        "Range": f"{area('old_growth_ha_low')} to {area('old_growth_ha_high')}",
        "Classed as old-growth": area("classified_ha"),
        "Of that, where the model does not apply": area("classified_not_applicable_ha"),
        "Unmapped (no data)": area("unmapped_ha"),
    }
    text = "Skill was measured only where labels are, and the range allows for that."
    if not result.summary["region_model_applies"]:
        rows = {"Old-growth where the model applies": area("old_growth_applicable_ha")}
        text = "The model does not apply to most of this forest, so no total is given."
    title, detail = "Old-growth in the region", f"in {area('forest_ha')} of forest"
    yield Card(title, area("old_growth_ha"), detail, rows, text, [SUMMARY])
    files = ["region_probability.tif", "region_old_growth.tif"]
    view = View.of(result.path / files[0])
    caption = "White ground is not forest, or has no data."
    yield _raster_map(result, view, "Probability in the region", styles.PROBABILITY, files, caption)


def change(result: Result) -> Iterator[Block]:
    """The list of parcels to check, and the change in each pixel's probability."""
    if "declined" not in result.tables:
        return
    summary, lost = result.summary, result.table("declined")
    year = f", from imagery of {summary['compared_year']}" if summary["compared_year"] else ""
    kind = "Parcels" if "parcel_id" in lost else "Patches"
    why = "with a confirmed alert" if "first_seen" in lost else "whose score fell beyond noise"
    yield Text(
        f"Compared with result {summary['compared_with']}{year}. {kind} of old-growth {why}: "
        f"{count(len(lost))}, of {count(summary['declined_ha'])} ha."
    )
    if len(lost):
        cells = {head: lost[name].map(show) for name, (head, show) in _LOST.items() if name in lost}
        caption = (
            "This is a reason to look, not proof of felling: storms, beetles and bad imagery "
            "have the same effect."
        )
        files = [csv_path("declined")]
        yield Table(f"{kind} to check", pd.DataFrame(cells), files, caption, limit=50)
    view = View.of(result.path / "change.tif", within=_bounds(result))
    caption = "Red pixels are less likely to be old-growth than before."
    yield _raster_map(result, view, "Change in probability", styles.CHANGE, ["change.tif"], caption)


def _parcels(result: Result) -> Iterator[Block]:
    view = View.of(result.path / "probability.tif", within=_bounds(result))
    yield Text(
        "These are overviews, with grid north at the top: open the linked files in a GIS for "
        "detail. White ground has no value. Parcels too small to draw are shown as dots."
    )
    yield _probability(result, view)
    if result.has_parcels:
        yield _classes(result, view)
    if "label_values" not in result.tables:
        return
    file = "labels.gpkg" if "plots" in result.summary else _PARCELS
    shapes = styles.labelled_shapes(result).geometry.to_numpy()
    caption = "The reference labels, on which the model was tested."
    yield _shape_map(shapes, view, "Labels", styles.label_classes(result), [file], caption)
    if "folds" in result.tables:
        caption = "Each fold is tested by a model that was trained on the others."
        files = [file, csv_path("folds")]
        yield _shape_map(shapes, view, "Folds", styles.fold_classes(result), files, caption)


def _bounds(result: Result) -> np.ndarray | None:
    return result.parcels.total_bounds if result.has_parcels else None


def _raster_map(
    result: Result, view: View, title: str, scale: styles.Scale, files: list[str], caption: str
) -> Picture:
    """A picture of the first of some files, whose values are continuous."""
    png = paint_values(scale.shares(read_overview(result.path / files[0], view)), scale.colours)
    return Picture(title, png, files, caption, ramp=scale.ramp, scale_bar=view.scale_bar)


def _probability(result: Result, view: View) -> Picture:
    caption = (
        "Each pixel's calibrated probability. A pixel is classed as old-growth from "
        f"{score(result.summary['pixel_threshold'])}."
    )
    files = ["probability.tif", "old_growth.tif"]
    return _raster_map(
        result, view, "Probability of old-growth", styles.PROBABILITY, files, caption
    )


def _classes(result: Result, view: View) -> Picture:
    caption = (
        "A parcel is classed as old-growth from a probability of "
        f"{score(result.summary['parcel_threshold'])}. These are the classified hectares."
    )
    shapes, classes = result.parcels.geometry.to_numpy(), styles.mapped_classes(result)
    return _shape_map(shapes, view, "Parcel classes", classes, [_PARCELS], caption)


def _shape_map(
    shapes: np.ndarray,
    view: View,
    title: str,
    classes: styles.Classes,
    files: list[str],
    caption: str,
) -> Picture:
    legend = {name: colour for name, (_, colour) in classes.items()}
    png = paint_parcels(((shapes[mask], colour) for mask, colour in classes.values()), view)
    return Picture(title, png, files, caption, legend, scale_bar=view.scale_bar)


def _likelihood(result: Result) -> Iterator[Block]:
    file = "likelihood.tif"
    view, samples = View.of(result.path / file), result.table("samples")
    caption = "Higher is more like the known sites. White ground is not forest, or has no data."
    yield _raster_map(result, view, "Relative likelihood", styles.LIKELIHOOD, [file], caption)
    dots = shapely.buffer(shapely.points(samples[["x", "y"]]), _DOT_PIXELS * view.pixel_m)
    legend = {"Pseudo-absence": ORANGE, "Presence": BLUE}
    classes = [(dots[samples["label"] == k], colour) for k, colour in enumerate(legend.values())]
    caption = "A pseudo-absence is forest away from known sites. It may be valuable all the same."
    png = paint_parcels(classes, view)
    yield Picture("Samples", png, ["samples.gpkg"], caption, legend, scale_bar=view.scale_bar)
