"""The maps: what was predicted, what it was learnt from, where it applies, and what changed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely
from cachetools import cached
from matplotlib.colors import ListedColormap

from ogfcloud.mapping.patches import inner_points
from ogfcloud.report import styles
from ogfcloud.report.blocks import Block, Picture, Table, Text
from ogfcloud.report.numbers import MISSING, count, plain, position, score
from ogfcloud.report.pictures import (
    BLUE,
    ORANGE,
    View,
    paint_outlines,
    paint_parcels,
    paint_values,
    read_overview,
)
from ogfcloud.report.tables import csv_path
from ogfcloud.report.words import words
from ogfcloud.result import Result

MARKED = 10
"""So many of the best patches are listed on paper and numbered on the maps, with any to visit."""
MOST_PATCHES, MOST_VERTICES_READ = 25_000, 4_000_000
"""A page with more would be slow to make and to open. The files have them all."""
_READ_AT_ONCE = 500
_TO_VISIT, _MOST_NAMED = 5, 12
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


def best_patches(result: Result, file: str) -> gpd.GeoDataFrame:
    """As many of a file's patches as a page can show."""
    parts, vertices = [], 0
    for start in range(0, min(result.summary[file], MOST_PATCHES), _READ_AT_ONCE):
        rows = slice(start, start + _READ_AT_ONCE)
        parts.append(gpd.read_file(result.path / f"{file}.gpkg", rows=rows))
        if (vertices := vertices + parts[-1].count_coordinates().sum()) > MOST_VERTICES_READ:
            break
    return pd.concat(parts, ignore_index=True)


@cached(WeakKeyDictionary(), key=lambda result: result)
def shown_patches(result: Result) -> gpd.GeoDataFrame:
    """The `best_patches` of the mapped ground, which several sections draw on."""
    return best_patches(result, "patches")


def to_visit(result: Result) -> pd.DataFrame:
    """The best patches that have no label, among those to which the map mostly applies."""
    if not (result.summary.get("patches") and result.summary["model_applies"]):
        return pd.DataFrame()
    # The share may be unknown.
    return shown_patches(result).query("~labelled & ~(applicable_share <= 0.5)").head(_TO_VISIT)


def marked(result: Result) -> gpd.GeoDataFrame:
    """The patches whose ranks are written on the maps."""
    patches = shown_patches(result)
    return patches.loc[patches.index[:MARKED].union(to_visit(result).index)]


def zone_name(zone: str) -> str:
    """A name that cannot be taken for a patch's rank."""
    return f"Zone {zone}" if zone.isdecimal() else zone


def still(result: Result) -> Picture:
    """The map of the printed brief, with the zones or regions, and the best patches numbered."""
    name = "likelihood" if result.presence_only else "probability"
    view = View.of(result.path / f"{name}.tif", within=_bounds(result))
    picture = _likelihood(result, view) if result.presence_only else _probability(result, view)
    crs, png, legend = result.summary["settings"]["grid"]["crs"], picture.png, dict(picture.legend)
    x, y = (view.left + view.right) / 2, (view.bottom + view.top) / 2
    middle = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
    caption = f"{picture.caption} The middle is at {position(*middle[::-1])}, and grid north is up."
    named = gpd.GeoSeries()
    if (result.path / "regions.gpkg").exists():
        named = result.vector("regions").set_index("region").geometry
        png = paint_outlines(png, named.to_numpy(), styles.ZONE, view)
    if "zones" in result.tables:
        zoning, zones = next(iter(result.vector("zones").groupby("zoning", sort=False)))
        png = paint_outlines(png, zones.geometry.to_numpy(), styles.ZONE, view)
        legend[f"Borders: {zoning}"] = styles.ZONE
        if zones["zone"].nunique() <= _MOST_NAMED:
            largest = zones.loc[zones.area.groupby(zones["zone"]).idxmax()]
            named = largest.set_index("zone").geometry.rename(zone_name)
    if result.summary.get("patches"):
        ranked = marked(result).set_index("rank").geometry
        named = pd.concat([named, ranked]) if len(named) else ranked
        caption += " Numbers are the ranks of the best patches."
    seen = named.make_valid().clip_by_rect(view.left, view.bottom, view.right, view.top)
    points = seen[~seen.is_empty].representative_point()
    marks = [(str(key), *view.shares(point.x, point.y)) for key, point in points.items()]
    return replace(picture, png=png, caption=caption, legend=legend, marks=marks)


def overviews(result: Result) -> Iterator[Block]:
    """Maps of the mapped ground, then of the area of applicability, which may be far larger."""
    yield from (_samples if result.presence_only else _parcels)(result)
    if "applicable_ha" not in result.summary:
        return
    view = View.of(result.path / "applicable.tif")
    if scale := styles.raster_scales(result).get("dissimilarity"):
        caption = "How unlike the nearest training pixel each cell is. Red is beyond the limit."
        files = ["dissimilarity.tif"]
        yield _raster_map(result, view, "Dissimilarity index", scale, files, caption)
    file, legend = "applicable.tif", styles.APPLICABILITY
    png = paint_values(read_overview(result.path / file, view), ListedColormap([*legend.values()]))
    caption = (
        f"Assessed in cells of {result.summary['aoa_resolution_m']:g} m. A large area is shown by "
        "the commoner class, which hides small patches."
    )
    legend = legend | styles.blank(result, "applicable")
    yield Picture("Area of applicability", png, [file], caption, legend, scale_bar=view.scale_bar)
    if "region_forest_ha" in result.summary:
        files = ["region_probability.tif", "region_old_growth.tif"]
        view, caption = View.of(result.path / files[0]), "Predicted for each pixel of forest."
        title = "Probability in the region"
        yield _raster_map(result, view, title, styles.PROBABILITY, files, caption)


def change(result: Result) -> Iterator[Block]:
    """The list of parcels to check, and the change in each pixel's probability."""
    if "declined" not in result.tables:
        return
    summary, lost, name = result.summary, result.table("declined"), words(result).name
    year = f", from imagery of {summary['compared_year']}" if summary["compared_year"] else ""
    kind = "Parcels" if "parcel_id" in lost else "Patches"
    why = "whose score fell beyond noise"
    if "first_seen" in lost:
        why = "with a confirmed alert" + f", or {why}" * lost["first_seen"].hasnans
    yield Text(
        f"Compared with result {summary['compared_with']}{year}. {kind} of {name} {why}: "
        f"{count(len(lost))}, of {count(summary['declined_ha'])} ha."
    )
    if len(lost):
        if "latitude" not in lost:
            shapes = result.parcels.set_index("parcel_id").loc[lost["parcel_id"]]
            lost = lost.assign(**inner_points(shapes).set_axis(lost.index))
        shown = ((head, lost[key], show) for key, (head, show) in _LOST.items() if key in lost)
        cells = {head: own.dropna().map(show) for head, own, show in shown}
        caption = (
            "This is a reason to look, not proof of felling: storms, beetles and bad imagery "
            "have the same effect."
        )
        files = [csv_path("declined")]
        yield Table(
            f"{kind} to check", pd.DataFrame(cells).fillna(MISSING), files, caption, limit=50
        )
    view = View.of(result.path / "change.tif", within=_bounds(result))
    caption = f"Red pixels are less likely to be {name} than before."
    yield _raster_map(result, view, "Change in probability", styles.CHANGE, ["change.tif"], caption)


def _parcels(result: Result) -> Iterator[Block]:
    view = View.of(result.path / "probability.tif", within=_bounds(result))
    yield Text(
        "These are overviews, with grid north at the top: open the linked files in a GIS for "
        "detail. Shapes too small to draw are shown as dots."
    )
    yield _probability(result, view)
    if result.has_parcels:
        yield _classes(result, view)
    if "label_values" not in result.tables:
        return
    file = "labels.gpkg" if "plots" in result.summary else _PARCELS
    shapes = styles.labelled_shapes(result).geometry.to_numpy()
    if "plots" in result.summary:
        small = shapely.area(shapes) < (2 * _DOT_PIXELS * view.pixel_m) ** 2
        dots = shapely.buffer(shapely.centroid(shapes), _DOT_PIXELS * view.pixel_m, quad_segs=2)
        shapes = np.where(small, dots, shapes)
    caption = "What the study's records say. These are no predictions."
    yield _shape_map(
        shapes, view, "Reference labels", styles.label_classes(result), [file], caption
    )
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
    legend = styles.blank(result, files[0].removesuffix(".tif"))
    return Picture(title, png, files, caption, legend, scale.ramp, view.scale_bar)


def _probability(result: Result, view: View) -> Picture:
    name = words(result).name
    caption = (
        f"The model's prediction for each pixel, which is classed as {name} from "
        f"{score(result.summary['pixel_threshold'])}."
    )
    files = ["probability.tif", "old_growth.tif"]
    return _raster_map(result, view, f"Probability of {name}", styles.PROBABILITY, files, caption)


def _classes(result: Result, view: View) -> Picture:
    caption = (
        f"A parcel is classed as {words(result).name} from a probability of "
        f"{score(result.summary['parcel_threshold'])}. These are the classified hectares."
    )
    shapes, classes = result.parcels.geometry.to_numpy(), styles.mapped_classes(result)
    return _shape_map(shapes, view, "Predicted classes", classes, [_PARCELS], caption)


def _shape_map(
    shapes: np.ndarray,
    view: View,
    title: str,
    classes: styles.Classes,
    files: list[str],
    caption: str,
) -> Picture:
    legend = {name: colour for name, (_, colour) in classes.items()}
    legend["White: other ground"] = styles.BLANK
    png = paint_parcels(((shapes[mask], colour) for mask, colour in classes.values()), view)
    return Picture(title, png, files, caption, legend, scale_bar=view.scale_bar)


def _likelihood(result: Result, view: View) -> Picture:
    caption, files = "Higher is more like the known sites.", ["likelihood.tif"]
    return _raster_map(result, view, "Relative likelihood", styles.LIKELIHOOD, files, caption)


def _samples(result: Result) -> Iterator[Block]:
    view, samples = View.of(result.path / "likelihood.tif"), result.table("samples")
    yield _likelihood(result, view)
    dots = shapely.buffer(shapely.points(samples[["x", "y"]]), _DOT_PIXELS * view.pixel_m)
    legend = {"Pseudo-absence": ORANGE, "Presence": BLUE}
    classes = [(dots[samples["label"] == k], colour) for k, colour in enumerate(legend.values())]
    caption = "A pseudo-absence is forest away from known sites. It may be valuable all the same."
    png, legend = paint_parcels(classes, view), legend | {"White: not sampled": styles.BLANK}
    yield Picture("Samples", png, ["samples.gpkg"], caption, legend, scale_bar=view.scale_bar)
