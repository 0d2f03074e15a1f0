"""The interactive map: rasters as images of bounded size, and parcels with what a click says.

`templates/explorer.js` draws it with Leaflet.
"""

import io
import math
from collections.abc import Callable, Iterator
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd
import rasterio
import shapely
from PIL import Image
from rasterio.windows import Window, from_bounds

from ogfcloud.report import styles
from ogfcloud.report.blocks import Block, Explorer, MapImage, MapLayer
from ogfcloud.report.numbers import MISSING, difference, hectares, percent, score
from ogfcloud.report.tables import of_mapped
from ogfcloud.result import DRIVER, Result

MOST_PIXELS = 4_000_000
"""In one image, whatever the raster's size."""
_LONGEST_SIDE = 8192  # browsers cannot draw much longer images
_SHADES = 64  # even, so that no shade straddles the middle of a scale, where the DI's threshold is
MOST_VERTICES = 1_000_000
_TOLERANCES = (0.25, 1, 4, 16)
"""In cells. Outlines are simplified by the first of these that leaves few enough vertices."""
_STEPS_PER_CELL = 16
_CLASSES = dict(enumerate(styles.PIXEL_CLASSES))
_TITLES = {
    "probability": "Probability",
    "likelihood": "Relative likelihood",
    "dissimilarity": "Dissimilarity",
    "change": "Change",
    "region_probability": "Region",
}


def blocks(result: Result) -> Iterator[Block]:
    """The layers to switch between, and what to say of each parcel. It opens on the first layer."""
    scales = styles.raster_scales(result)
    with rasterio.open(result.path / f"{next(iter(scales))}.tif") as raster:
        cell_m, bounds = raster.res[0], list(raster.bounds)
    parcels: dict[str, Any] = {"ids": [], "facts": [], "drivers": []}
    shapes, classes = np.array([], object), {}
    if result.has_parcels:
        shapes, bounds = result.parcels.geometry.to_numpy(), result.parcels.total_bounds.tolist()
        ids = result.parcels["parcel_id"].astype(str).tolist()
        parcels = {"ids": ids, "facts": _facts(result), "drivers": _drivers(result)}
        classes = {"Class": styles.mapped_classes(result)}
        if own := "label_values" in result.tables and "plots" not in result.summary:
            classes["Labels"] = styles.label_classes(result)
        if own and "folds" in result.tables:
            classes["Folds"] = styles.fold_classes(result)
    first, *others = (_raster(result, name, scale, bounds) for name, scale in scales.items())
    layers = [first, *starmap(_parcels, classes.items()), *others]
    yield Explorer(
        layers, parcels | outlines(shapes, cell_m) | {"bounds": bounds, "cell_m": cell_m}
    )


def _parcels(title: str, classes: styles.Classes) -> MapLayer:
    legend = {name: colour for name, (_, colour) in classes.items()}
    members = [(colour, np.flatnonzero(mask).tolist()) for mask, colour in classes.values()]
    return MapLayer(title, "Each parcel has one colour.", legend=legend, classes=members)


def _raster(result: Result, name: str, scale: styles.Scale, bounds: list[float]) -> MapLayer:
    """All of a raster and, if that is coarse, a finer image of the ground within some bounds."""
    with rasterio.open(result.path / f"{name}.tif") as raster:
        whole = Window(0, 0, raster.width, raster.height)
        around = from_bounds(*bounds, raster.transform)
        windows, cell_m, about = [whole], raster.res[0], raster.descriptions[0]
        if rasterio.windows.intersect(around, whole):
            (top, bottom), (left, right) = around.intersection(whole).toranges()
            near = Window.from_slices((int(top), math.ceil(bottom)), (int(left), math.ceil(right)))
            windows += [near] if _step(near) < _step(whole) else []
        images = [_image(raster, window, scale) for window in windows]
    caption = f"{about}. Cells of {cell_m:g} m"
    if _step(whole) > 1:
        shown = [f"{_step(window) * cell_m:g} m" for window in windows]
        caption += f", shown at about {', and around the parcels at '.join(shown)}"
    return MapLayer(_TITLES[name], f"{caption}.", ramp=scale.ramp, images=images)


def _step(window: Window) -> int:
    """How many cells along each side make one pixel of the image."""
    by_area = math.sqrt(window.width * window.height / MOST_PIXELS)
    return math.ceil(max(by_area, max(window.width, window.height) / _LONGEST_SIDE))


def _image(raster: rasterio.DatasetReader, window: Window, scale: styles.Scale) -> MapImage:
    shape = tuple(math.ceil(side / _step(window)) for side in (window.height, window.width))
    values = raster.read(1, window=window, out_shape=shape)
    shades = np.clip(np.ceil(scale.shares(values) * _SHADES), 1, _SHADES).astype(np.uint8)
    shades[values == raster.nodata] = 0
    image, png = Image.fromarray(shades), io.BytesIO()
    middles = (np.arange(_SHADES + 1) - 0.5) / _SHADES
    image.putpalette(scale.colours(middles, bytes=True)[:, :3].tobytes())
    image.save(png, "png", transparency=0, compress_level=3)
    rows, columns = np.array(window.toranges())
    (left, right), (top, bottom) = raster.transform @ (columns, rows)
    return MapImage(png.getvalue(), (left, bottom, right, top))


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
    if "held_out" in result.tables and "plots" not in result.summary:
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
