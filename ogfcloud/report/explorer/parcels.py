"""The parcels of the interactive map: compact outlines, and what a click says of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import rasterio
import shapely

from ogfcloud.report.candidates import of_mapped
from ogfcloud.report.numbers import MISSING, difference, hectares, percent, score
from ogfcloud.result import DRIVER, Result

MOST_VERTICES = 1_000_000
_TOLERANCES = (0.25, 1, 4, 16)
"""In cells. Outlines are simplified by the first of these that leaves few enough vertices."""
_STEPS_PER_CELL = 16
_CLASSES = {1: "Old-growth", 0: "Not old-growth"}


def parcel_data(result: Result) -> dict[str, Any]:
    """Plain values, with an entry in each list for each parcel."""
    with rasterio.open(result.path / "probability.tif") as raster:
        cell_m = raster.res[0]
    parcels = result.parcels
    return {
        "ids": parcels["parcel_id"].astype(str).tolist(),
        "bounds": parcels.total_bounds.tolist(),
        "cell_m": cell_m,
        **outlines(parcels.geometry.to_numpy(), cell_m),
        "facts": _facts(result),
        "drivers": _drivers(result),
    }


def outlines(shapes: np.ndarray, cell_m: float) -> dict[str, Any]:
    """Each shape's number of rings, each ring's number of vertices, and the moves between those.

    Moves are x and y in whole steps, and the first is from the origin.

    >>> found = outlines(np.array([shapely.Polygon([(10, 0), (40, 0), (10, 20)])]), cell_m=16)
    >>> found["rings"], found["vertices"], found["step_m"], found["moves"]
    ([1], [4], 1.0, [10, 0, 30, 0, -30, 20, 0, -20])
    """
    for tolerance in _TOLERANCES:
        simple = shapely.simplify(shapes, tolerance * cell_m, preserve_topology=False)
        # A parcel narrower than the tolerance would vanish.
        lost = shapely.is_empty(simple) & (shapely.area(shapes) > 0)
        simple[lost] = shapely.oriented_envelope(shapes[lost])
        if shapely.get_num_coordinates(simple).sum() <= MOST_VERTICES:
            break
    polygons, owners = shapely.get_parts(simple, return_index=True)
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    step_m = cell_m / _STEPS_PER_CELL
    points = np.rint(shapely.get_coordinates(rings) / step_m).astype(np.int64)
    return {
        "rings": np.bincount(owners[polygon], minlength=len(shapes)).tolist(),
        "vertices": shapely.get_num_coordinates(rings).tolist(),
        "step_m": step_m,
        "moves": np.diff(points, axis=0, prepend=0).ravel().tolist(),
    }


def _facts(result: Result) -> list[tuple[str, list[str | None]]]:
    """The rows of a parcel's card. A row whose text is None is left out."""
    parcels = result.parcels
    if "held_out" in result.tables:
        held_out = of_mapped(result, "held_out").query("buffer_km == 0").set_index("parcel_id")
        parcels = parcels.assign(held_out=parcels["parcel_id"].map(held_out["score"]))
    rows: list[tuple[str, str, Callable[[Any], str], str | None]] = [
        ("Mapped as", "old_growth", _CLASSES.__getitem__, "Unmapped"),
        ("Probability", "probability", score, None),
        ("Score", "score", score, None),
        ("Change in score", "score_change", difference, None),
        ("Label", "label", _CLASSES.__getitem__, "No label"),
        ("Held-out score", "held_out", score, None),
        ("Fold", "fold", str, None),
        ("Dissimilarity (DI)", "dissimilarity", "{:.3g}".format, MISSING),
        ("Model applies to", "applicable_share", percent, None),
        ("Hectares", "area_ha", hectares, None),
    ]
    return [
        (title, [missing if pd.isna(value) else say(value) for value in parcels[column].tolist()])
        for title, column, say, missing in rows
        if column in parcels
    ]


def _drivers(result: Result) -> list[tuple[str, list[float | None]]]:
    if "drivers" not in result.tables:
        return []
    table = result.table("drivers").set_index("parcel_id").reindex(result.parcels["parcel_id"])
    return [
        (name.removeprefix(DRIVER), [None if np.isnan(v) else v for v in values.round(2).tolist()])
        for name, values in table.items()
        if name.startswith(DRIVER)
    ]
