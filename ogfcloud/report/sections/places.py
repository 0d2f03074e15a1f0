"""Patches, parcels, zones, plots and known sites: what the map says of each, and their tables."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.parcels.settings import PATCH_COLUMNS
from ogfcloud.report import styles
from ogfcloud.report.advice import OVERLAP
from ogfcloud.report.blocks import Block, Places, Text
from ogfcloud.report.numbers import area, count, difference, hectares, percent, score
from ogfcloud.report.outlines import outlines
from ogfcloud.report.sections.maps import (
    MARKED,
    best_patches,
    marked,
    shown_patches,
    to_visit,
    zone_name,
)
from ogfcloud.report.tables import csv_path, of_mapped
from ogfcloud.report.words import words
from ogfcloud.result import DRIVER, Result

Fact = tuple[str, str, Callable[[Any], str]]
"""A title, the column that it is from, and how to word a value."""
_MOST_NAMED, _MOST_SITES = 200, 50_000
_SURE = 0.5
_APPLIES: Fact = ("Map applies to", "applicable_share", percent)
_POSITION: list[Fact] = [(k.capitalize(), k, "{:.5f}".format) for k in ("latitude", "longitude")]


def stands(result: Result) -> Iterator[Block]:
    """The patches, the parcels and the region's patches, best first."""
    if result.summary.get("model_applies") is False:
        yield Text("The model does not apply to most of this ground, so these ranks say little.")
    if result.summary.get("patches") == 0:
        yield Text(f"The map has no patch of {words(result).name} that is large enough to list.")
    if result.summary.get("patches"):
        yield _patches(result, shown_patches(result), "patches", "Patches", "Patch", marked(result))
        # Large patches lead, and most hold a label, so a printed page might show none to visit.
        if len(new := to_visit(result)) and new["rank"].max() > MARKED:
            title = "The best patches with no label, where the map applies"
            places = _patches(result, new.reset_index(drop=True), "patches", title, "Patch")
            yield replace(places, kind="", legend={}, filters={}, caption="", files=())
    if result.has_parcels:
        yield _parcels(result)
    if result.summary.get("region_patches"):
        found = best_patches(result, "region_patches")
        yield _patches(result, found, "region_patches", "Patches in the region", "Region's patch")


def _patches(
    result: Result,
    found: gpd.GeoDataFrame,
    file: str,
    title: str,
    noun: str,
    numbered: gpd.GeoDataFrame | None = None,
) -> Places:
    name, threshold = words(result).name, score(result.summary["pixel_threshold"])
    zonings = found.columns.difference([*PATCH_COLUMNS, "geometry"], False)
    old, other = found["labelled_old_ha"] > 0, found["labelled_other_ha"] > 0
    kinds = ["Some of each class", f"Some {name}", "Some other forest"]
    labels = np.select([old & other, old, other], kinds, "No label")
    facts: list[Fact] = [
        ("Rank", "rank", str),
        ("Area (ha)", "area_ha", hectares),
        ("Probability", "probability", score),
        _APPLIES,
        ("Labels in it", "labelled", str),
        *((f"In {zoning}", zoning, str) for zoning in zonings),
        *_POSITION,
    ]
    cells = _cells(found.assign(labelled=labels), facts)
    more = f" These are the best {len(found):,} of {result.summary[file]:,}, which the files hold."
    ranks = None if numbered is None else numbered["rank"].astype(str)
    return Places(
        title,
        "patch" if file == "patches" else "wider patch",
        [f"{noun} {rank}" for rank in found["rank"].tolist()],
        cells,
        _drawing(result, found, ranks) | {"colour": styles.PATCH},
        {title: styles.PATCH},
        listed=list(cells),
        filters=_filters(~found["labelled"], found["applicable_share"]),
        files=[f"{file}.{ending}" for ending in ("csv", "gpkg", "gpx")],
        caption=f"A patch is connected pixels that are classed as {name}, from a probability of "
        f"{threshold}. They are ranked by how much of it each is expected to hold where the map "
        f"applies, and labels are believed.{more * (result.summary[file] > len(found))}",
    )


def _parcels(result: Result) -> Places:
    parcels, said = result.parcels, words(result)
    expected = parcels["old_growth_ha"].fillna(parcels["probability"] * parcels["mapped_ha"])
    merit = (expected * parcels["applicable_share"].fillna(1)).fillna(0).round(6)
    classes = parcels["old_growth"].to_numpy(float, na_value=-1)
    order = np.lexsort([-parcels["probability"].fillna(0), -merit, -classes])
    inside = parcels.representative_point().to_crs(4326)
    names = np.array(["Not mapped", *said.classes])[classes.astype(int) + 1]
    shown = parcels.assign(
        rank=np.argsort(order) + 1,
        predicted=names,
        latitude=inside.bounds["miny"],
        longitude=inside.bounds["minx"],
    )
    own = "label_values" in result.tables and "plots" not in result.summary
    facts: list[Fact] = [
        ("Parcel", "parcel_id", str),
        ("Rank", "rank", str),
        ("Area (ha)", "area_ha", hectares),
        ("Mapped (ha)", "mapped_ha", hectares),
        ("Predicted", "predicted", str),
        ("Probability", "probability", score),
        _APPLIES,
        ("Mean dissimilarity", "dissimilarity", "{:.3g}".format),
        ("Score", "score", score),
        ("Change in score", "score_change", difference),
        *_POSITION,
    ]
    cells = _cells(shown, facts)
    if own:
        cells = cells.join(_label_cells(result, parcels, "parcel_id"))
    listed = ["Parcel", "Rank", "Mapped (ha)", "Predicted", "Probability", _APPLIES[0]]
    return Places(
        "Parcels",
        "parcel",
        [f"Parcel {one}" for one in parcels["parcel_id"].tolist()],
        cells.iloc[order],
        _drawing(result, parcels) | {"drivers": _drivers(result)},
        listed=[*listed, *["Reference label"] * own, "Latitude", "Longitude"],
        filters=_filters(parcels["label"].isna() if own else None, parcels["applicable_share"]),
        files=["parcels.gpkg"],
        caption=f"Those classed as {said.name}, from a probability of "
        f"{score(result.summary['parcel_threshold'])}, come first, ranked as the patches are. A "
        "parcel's figures are of its mapped hectares, which are its pixels with data.",
    )


def zones(result: Result) -> Iterator[Block]:
    """A table for each zoning, of the mapped ground and then of the region."""
    if "zones" not in result.tables:
        return
    said, drawn = words(result), result.vector("zones")
    facts: list[Fact] = [
        ("Zone", "zone", str),
        ("Mapped (ha)", "forest_ha", hectares),
        (f"{said.title} (ha)", "old_growth_ha", hectares),
        ("Range (ha)", "range", str),
        (f"Classed as {said.name} (ha)", "classified_ha", hectares),
        _APPLIES,
    ]
    for table in (name for name in ("zones", "region_zones") if name in result.tables):
        for zoning, rows in (
            result.table(table).query("forest_ha > 0").groupby("zoning", sort=False)
        ):
            rows = _with_shapes(rows, drawn[drawn["zoning"] == zoning], "zone")
            low, high = rows["old_growth_ha_low"], rows["old_growth_ha_high"]
            ranges = (low.map(hectares) + " to " + high.map(hectares)).where(low < high)
            cells = _cells(rows.assign(range=ranges), facts)
            order = np.lexsort([-rows["old_growth_ha"].fillna(0), rows.geometry.is_empty])
            title = str(zoning) if table == "zones" else f"{zoning}, in the wider region"
            caption = "Each range is that zone's own, so they do not add up to that of the whole."
            yield _zoning(result, title, rows, cells.iloc[order], table, caption)
    for note in result.summary["notes"]:
        if note.startswith(OVERLAP):
            yield Text(note)


def regions(result: Result) -> Iterator[Block]:
    """The parts of a presence-only study that each have a model."""
    if "regions" not in result.tables:
        return
    rows = result.table("regions")
    drawn = gpd.GeoDataFrame({"region": []}, geometry=[])
    if (result.path / "regions.gpkg").exists():
        drawn = result.vector("regions")
    rows = _with_shapes(rows, drawn, "region")
    facts: list[Fact] = [
        ("Region", "region", str),
        ("Assessed (ha)", "forest_ha", hectares),
        _APPLIES,
        ("Samples in known sites", "presences", count),
        ("Samples of other forest", "pseudo_absences", count),
        ("Bands", "bands", count),
    ]
    shares = 1 - rows["not_applicable_ha"] / rows["forest_ha"]
    cells = _cells(rows.assign(applicable_share=shares), facts)
    yield _zoning(result, "Regions", rows, cells, "regions", "Each row is one mapped model.")


def _zoning(
    result: Result,
    title: str,
    rows: gpd.GeoDataFrame,
    cells: pd.DataFrame,
    table: str,
    caption: str,
) -> Places:
    names = cells.iloc[:, 0].sort_index().map(zone_name)
    drawn = table != "region_zones" and not rows.is_empty.all()
    drawing = _drawing(result, rows, names[~rows.is_empty].head(_MOST_NAMED))
    return Places(
        title,
        "zone" if drawn else "",
        names.tolist(),
        cells,
        drawing | {"colour": styles.ZONE},
        {title: styles.ZONE} if drawn else {},
        listed=list(cells),
        files=[csv_path(table)],
        caption=caption,
        limit=20,
    )


def _with_shapes(rows: pd.DataFrame, drawn: gpd.GeoDataFrame, key: str) -> gpd.GeoDataFrame:
    """Rows with all the polygons of their name. One that has none gets an empty shape."""
    parts = drawn.explode()
    parts = parts[parts.geom_type == "Polygon"]
    joined = {name: shapely.MultiPolygon(list(own)) for name, own in parts.groupby(key)["geometry"]}
    shapes = [joined.get(name, shapely.Polygon()) for name in rows[key].astype(str)]
    return gpd.GeoDataFrame(rows.reset_index(drop=True), geometry=shapes)


def references(result: Result) -> Iterator[Block]:
    """The plots, or the known sites."""
    if "plots" in result.summary:
        plots, classes = result.labels, styles.label_classes(result)
        members = [(colour, np.flatnonzero(mask).tolist()) for mask, colour in classes.values()]
        yield Places(
            "Plots",
            "plot",
            [f"Plot {one}" for one in plots["plot_id"].tolist()],
            _label_cells(result, plots, "plot_id"),
            _drawing(result, plots) | {"classes": members},
            {name: colour for name, (_, colour) in classes.items()},
        )
    if (result.path / "sites.gpkg").exists():
        sites = result.vector("sites")
        sites = sites.iloc[np.argsort(-sites.area.to_numpy(), stable=True)[:_MOST_SITES]]
        sizes = pd.DataFrame({"area_ha": sites.area.to_numpy() / 10_000}).replace(0, np.nan)
        sites.geometry = sites.geometry.where(
            sites.area > 0, sites.centroid.buffer(_cell_m(result))
        )
        title = "Known sites" if len(sites) < _MOST_SITES else "The largest known sites"
        drawing = _drawing(result, sites) | {"colour": styles.PATCH}
        cells = _cells(sizes, [("Area", "area_ha", area)])
        yield Places(
            title, "site", ["Known site"] * len(sites), cells, drawing, {title: styles.PATCH}
        )


def _label_cells(result: Result, rows: pd.DataFrame, key: str) -> pd.DataFrame:
    names = dict(enumerate(words(result).classes))
    rows = rows.assign(label=rows["label"].astype(float).map(names).fillna("No label"))
    if "held_out" in result.tables:
        held_out = of_mapped(result, "held_out").query("buffer_km == 0").set_index(key)
        rows = rows.assign(held_out=rows[key].map(held_out["score"]))
    facts: list[Fact] = [("Reference label", "label", str), ("Held-out score", "held_out", score)]
    return _cells(pd.DataFrame(rows).convert_dtypes(), [*facts, ("Fold", "fold", str)])


def _cells(rows: pd.DataFrame, facts: list[Fact]) -> pd.DataFrame:
    """The facts whose columns are there, as text, with None for a missing value."""
    texts = {
        title: [None if pd.isna(value) else say(value) for value in rows[column].tolist()]
        for title, column, say in facts
        if column in rows
    }
    return pd.DataFrame(texts, dtype=object)


def _filters(unlabelled: pd.Series | None, applicable_share: pd.Series) -> dict[str, list[int]]:
    kept = {"No label": unlabelled, "Map applies to most of it": applicable_share > _SURE}
    return {name: mask.astype(int).tolist() for name, mask in kept.items() if mask is not None}


def _cell_m(result: Result) -> float:
    return result.summary["settings"]["grid"]["resolution_m"]


def _drawing(result: Result, rows: gpd.GeoDataFrame, names: pd.Series | None = None) -> dict:
    """The outlines, and the names to write on some of them, each with its position, x and y."""
    shapes, marks = rows.geometry.to_numpy(), []
    if names is not None:
        points = shapely.get_coordinates(shapely.point_on_surface(shapes[names.index])).tolist()
        marks = [(n, name, *xy) for (n, name), xy in zip(names.items(), points, strict=True)]
    return {"outlines": outlines(shapes, _cell_m(result)), "marks": marks}


def _drivers(result: Result) -> list[tuple[str, list[float | None]]]:
    if "drivers" not in result.tables:
        return []
    table = result.table("drivers").set_index("parcel_id").reindex(result.parcels["parcel_id"])
    return [
        (name.removeprefix(DRIVER), [None if np.isnan(v) else v for v in values.round(2).tolist()])
        for name, values in table.items()
        if name.startswith(DRIVER)
    ]
