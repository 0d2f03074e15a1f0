"""The layers of the interactive map: rasters as images of bounded size, and classes of parcels."""

import io
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window, from_bounds

from ogfcloud.report import styles
from ogfcloud.report.blocks import MapImage, MapLayer
from ogfcloud.result import Result

MOST_PIXELS = 4_000_000
"""In one image, whatever the raster's size."""
_LONGEST_SIDE = 8192  # browsers cannot draw much longer images
_SHADES = 64  # even, so that no shade straddles the middle of a scale, where the DI's threshold is


def map_layers(result: Result) -> list[MapLayer]:
    """The layers that a result has. The map opens on the first."""
    layers = [
        _raster(result, "Probability", "probability.tif", styles.PROBABILITY),
        _parcels("Class", styles.mapped_classes(result)),
        _parcels("Labels", styles.label_classes(result)),
    ]
    if "folds" in result.tables:
        layers.append(_parcels("Folds", styles.fold_classes(result)))
    if "aoa_threshold" in result.summary:
        scale = styles.dissimilarity_scale(result)
        layers.append(_raster(result, "Dissimilarity", "dissimilarity.tif", scale))
    if "compared_with" in result.summary:
        layers.append(_raster(result, "Change", "change.tif", styles.CHANGE))
    if "region_forest_ha" in result.summary:
        layers.append(_raster(result, "Region", "region_probability.tif", styles.PROBABILITY))
    return layers


def _parcels(title: str, classes: styles.Classes) -> MapLayer:
    legend = {name: colour for name, (_, colour) in classes.items()}
    members = [(colour, np.flatnonzero(mask).tolist()) for mask, colour in classes.values()]
    return MapLayer(title, "Each parcel has one colour.", legend=legend, classes=members)


def _raster(result: Result, title: str, name: str, scale: styles.Scale) -> MapLayer:
    return raster_layer(result, title, name, scale, bounds=result.parcels.total_bounds)


def raster_layer(
    result: Result, title: str, name: str, scale: styles.Scale, *, bounds: Iterable[float]
) -> MapLayer:
    """All of a raster and, if that is coarse, a finer image of the ground within some bounds."""
    file: Path = result.path / name
    with rasterio.open(file) as raster:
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
    return MapLayer(title, f"{caption}.", ramp=scale.ramp, images=images)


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
