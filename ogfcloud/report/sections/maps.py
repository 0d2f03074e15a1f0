"""The maps: what was predicted, what it was learnt from, and where it applies."""

from collections.abc import Iterator

from matplotlib.colors import ListedColormap

from ogfcloud.report import styles
from ogfcloud.report.blocks import Block, Picture, Text
from ogfcloud.report.csvs import csv_path
from ogfcloud.report.maps import View, paint_parcels, paint_values, read_overview
from ogfcloud.result import Result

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
    caption = "The reference labels that the model learnt from and was tested on."
    yield _parcel_map(result, view, "Labels", styles.label_classes(result), [_PARCELS], caption)
    if "folds" in result.tables:
        caption = "Each fold is tested by a model that was trained on the others."
        files = [_PARCELS, csv_path("folds")]
        yield _parcel_map(result, view, "Folds", styles.fold_classes(result), files, caption)
    if "aoa_threshold" in result.summary:
        view = View.of(result.path / "applicable.tif")
        yield _dissimilarity(result, view)
        yield applicability_map(result, view)


def raster_map(
    result: Result, view: View, title: str, scale: styles.Scale, files: list[str], caption: str
) -> Picture:
    """A picture of the first of some files, whose values are continuous."""
    png = paint_values(scale.shares(read_overview(result.path / files[0], view)), scale.colours)
    return Picture(title, png, files, caption, ramp=scale.ramp, scale_bar=view.scale_bar)


def _probability(result: Result, view: View) -> Picture:
    caption = (
        "Each pixel's calibrated probability. A pixel is classed as old-growth from "
        f"{result.summary['pixel_threshold']:.2f}."
    )
    files = ["probability.tif", "old_growth.tif"]
    return raster_map(result, view, "Probability of old-growth", styles.PROBABILITY, files, caption)


def _classes(result: Result, view: View) -> Picture:
    caption = (
        "A parcel is classed as old-growth from a probability of "
        f"{result.summary['parcel_threshold']:.2f}. The headline hectares are those of this map."
    )
    classes = styles.mapped_classes(result)
    return _parcel_map(result, view, "Parcel classes", classes, [_PARCELS], caption)


def _parcel_map(
    result: Result, view: View, title: str, classes: styles.Classes, files: list[str], caption: str
) -> Picture:
    shapes = result.parcels.geometry.to_numpy()
    legend = {name: colour for name, (_, colour) in classes.items()}
    png = paint_parcels(((shapes[mask], colour) for mask, colour in classes.values()), view)
    return Picture(title, png, files, caption, legend, scale_bar=view.scale_bar)


def _dissimilarity(result: Result, view: View) -> Picture:
    caption = (
        "How unlike the nearest training pixel each cell is. Blue is within the threshold of "
        f"{result.summary['aoa_threshold']:.3g}, and red is beyond it."
    )
    scale = styles.dissimilarity_scale(result)
    return raster_map(result, view, "Dissimilarity index", scale, ["dissimilarity.tif"], caption)


def applicability_map(result: Result, view: View) -> Picture:
    """A picture of where the model applies."""
    file, legend = "applicable.tif", styles.APPLICABILITY
    return Picture(
        "Area of applicability",
        paint_values(read_overview(result.path / file, view), ListedColormap([*legend.values()])),
        [file],
        f"Assessed in cells of {result.summary['aoa_resolution_m']:g} m. A large area is shown by "
        "the commoner class, which hides small patches.",
        legend,
        scale_bar=view.scale_bar,
    )
