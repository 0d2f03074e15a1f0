"""The interactive map's layers: rasters as images of bounded size, and classes of parcels.

`templates/explorer.js` draws it with Leaflet.
"""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import rasterio
from matplotlib.colors import to_hex
from PIL import Image
from rasterio.windows import Window, from_bounds

from ogfcloud.config.blocks import BaseMap
from ogfcloud.report import styles
from ogfcloud.report.blocks import Block, Explorer, MapImage, MapLayer
from ogfcloud.report.outlines import degrees
from ogfcloud.report.sections.maps import still
from ogfcloud.report.words import words
from ogfcloud.result import Result

MOST_PIXELS = 5_000_000
"""In all images of continuous values together, whatever the rasters' size."""
_LONGEST_SIDE = 8192  # browsers cannot draw much longer images
_SHADES = 100  # so that a probability can be read from its colour to two decimals


def blocks(result: Result) -> Iterator[Block]:
    """The layers to switch between. It opens on the first."""
    scales = styles.raster_scales(result)
    boxes = []
    for name in scales:
        with rasterio.open(result.path / f"{name}.tif") as raster:
            boxes.append(raster.bounds)
    bounds = result.parcels.total_bounds.tolist() if result.has_parcels else list(boxes[0])
    rasters = _Rasters(result, bounds, MOST_PIXELS // len(scales))
    first, *others = (rasters.continuous(name, scale) for name, scale in scales.items())
    layers = [first, *_classes(rasters)]
    if "applicable_ha" in result.summary:
        about = "The model applies where the imagery is like that of its labels"
        layers.append(rasters.classes("applicable", "Applicability", about, styles.APPLICABILITY))
    corners, grid = np.array([*boxes, bounds]), result.summary["settings"]["grid"]
    whole = np.hstack([corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)])
    ground = {"bounds": bounds, "cell_m": grid["resolution_m"], "net": degrees(whole, grid["crs"])}
    base_map = result.summary["settings"].get("map", {}).get("base_map") or dict(BaseMap())
    yield Explorer([*layers, *others], ground, base_map, still(result))


def _classes(rasters: "_Rasters") -> Iterator[MapLayer]:
    result, title = rasters.result, "Predicted class"
    if result.presence_only:
        return
    if not result.has_parcels:
        legend = styles.pixel_classes(result, "Predicted")
        yield rasters.classes("old_growth", title, "What the model makes of each pixel", legend)
        return
    caption = "What the model makes of each parcel. All of it is coloured if any of it has data."
    yield _parcels(title, caption, styles.mapped_classes(result))
    if "label_values" in result.tables and "plots" not in result.summary:
        caption = "What the study's records say. These are no predictions."
        yield _parcels("Reference labels", caption, styles.label_classes(result))
        if "folds" in result.tables:
            caption = "Each fold is tested by a model that learnt from the others."
            yield _parcels("Folds", caption, styles.fold_classes(result))


def _parcels(title: str, caption: str, classes: styles.Classes) -> MapLayer:
    legend = {name: colour for name, (_, colour) in classes.items()}
    members = [(colour, np.flatnonzero(mask).tolist()) for mask, colour in classes.values()]
    return MapLayer(title, caption, legend | {"White: in no parcel": styles.BLANK}, classes=members)


@dataclass(frozen=True)
class _Rasters:
    """Makes layers of a result's rasters, which are finer within `bounds` if they are coarse."""

    result: Result
    bounds: list[float]
    most_pixels: int

    def continuous(self, name: str, scale: styles.Scale) -> MapLayer:
        kind = words(self.result).name
        title, about = {
            "probability": ("Probability", f"The predicted chance that a pixel is {kind}"),
            "likelihood": ("Relative likelihood", "Higher is more like the known sites"),
            "dissimilarity": (
                "Dissimilarity",
                "How unlike the labelled ground a cell is. The map applies up to the limit",
            ),
            "change": ("Change", f"Red is less likely to be {kind} than before"),
            "region_probability": ("Region", f"The predicted chance of {kind} in the wider region"),
        }[name]
        shares = np.linspace(0, 1, _SHADES + 1)
        values = scale.low + shares * (scale.high - scale.low)
        texts = [f"{value:.3g}" if scale.marked else f"{value:z.2f}" for value in values]
        texts[-1] += " or more" * scale.marked
        readings = list(zip(map(to_hex, scale.colours(shares)), texts, strict=True))
        images, cells = self._images(name, readings, scale)
        legend = styles.blank(self.result, name)
        return MapLayer(title, f"{about}. {cells}", legend, images, scale.ramp, readings)

    def classes(self, name: str, title: str, about: str, legend: dict[str, str]) -> MapLayer:
        readings = [(colour, text.removeprefix("Predicted: ")) for text, colour in legend.items()]
        images, cells = self._images(name, readings, None)
        legend = legend | styles.blank(self.result, name)
        return MapLayer(title, f"{about}. {cells}", legend, images, readings=readings)

    def _images(
        self, name: str, readings: list[tuple[str, str]], scale: styles.Scale | None
    ) -> tuple[list[MapImage], str]:
        with rasterio.open(self.result.path / f"{name}.tif") as raster:
            steps, cell_m = self._windows(raster), raster.res[0]
            palette = bytes.fromhex("ffffff" + "".join(colour[1:] for colour, _ in readings))
            images = [_image(raster, window, step, palette, scale) for window, step in steps]
        cells = f"Cells of {cell_m:g} m"
        if steps[0][1] > 1:
            shown = [f"{step * cell_m:g} m" for _, step in steps]
            cells += f", shown at about {', and around the mapped ground at '.join(shown)}"
        return images, f"{cells}."

    def _windows(self, raster: rasterio.DatasetReader) -> list[tuple[Window, int]]:
        whole, most = Window(0, 0, raster.width, raster.height), self.most_pixels
        around = from_bounds(*self.bounds, raster.transform)
        if rasterio.windows.intersect(around, whole):
            (top, bottom), (left, right) = around.intersection(whole).toranges()
            near = Window.from_slices((int(top), math.ceil(bottom)), (int(left), math.ceil(right)))
            if _step(near, most // 2) < _step(whole, most):
                return [(window, _step(window, most // 2)) for window in (whole, near)]
        return [(whole, _step(whole, most))]


def _step(window: Window, most_pixels: int) -> int:
    """How many cells along each side make one pixel of the image."""
    by_area = math.sqrt(window.width * window.height / most_pixels)
    return math.ceil(max(by_area, max(window.width, window.height) / _LONGEST_SIDE))


def _image(
    raster: rasterio.DatasetReader,
    window: Window,
    step: int,
    palette: bytes,
    scale: styles.Scale | None,
) -> MapImage:
    shape = tuple(math.ceil(side / step) for side in (window.height, window.width))
    values = raster.read(1, window=window, out_shape=shape)
    shades = np.rint(np.clip(scale.shares(values), 0, 1) * _SHADES) if scale else values
    image = Image.fromarray(np.where(values == raster.nodata, 0, shades + 1).astype(np.uint8))
    image.putpalette(palette)
    image.save(png := io.BytesIO(), "png", transparency=0, compress_level=3)
    rows, columns = np.array(window.toranges())
    (left, right), (top, bottom) = raster.transform @ (columns, rows)
    return MapImage(png.getvalue(), (left, bottom, right, top))
