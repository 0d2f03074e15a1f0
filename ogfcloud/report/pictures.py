"""Charts, and pictures of rasters and parcels. Maps leave legends and scale bars to the page.

All are drawn without pyplot, so that a notebook's figures are left alone.
"""

import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from matplotlib.axes import Axes
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import Colormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.path import Path as Outline
from matplotlib.text import Text
from matplotlib.transforms import Affine2D
from PIL import Image
from rasterio.windows import from_bounds

from ogfcloud.report.blocks import ScaleBar

INK, GREY, PALE = "#1f2933", "#66717c", "#d5dade"
# Okabe and Ito's palette, which stays distinct under the common colour-vision deficiencies.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442", "#000000")
BLUE, RED, GREEN, PINK, ORANGE, SKY, YELLOW, BLACK = COLOURS
_DASHES = ("-", "--", "-.")
LONGER_SIDE_PIXELS = 900
_SHADES = 32


def chart(x_label: str, y_label: str) -> Axes:
    """Axes whose text can still be read when the chart is as wide as a phone."""
    # Fixed margins: a layout engine would draw each chart twice.
    axes = Figure(figsize=(4.6, 3.6), dpi=180).add_axes((0.17, 0.14, 0.78, 0.83))
    axes.set_facecolor("white")
    axes.set_xlabel(x_label, color=INK, size=10)
    axes.set_ylabel(y_label, color=INK, size=10)
    axes.tick_params(colors=GREY, labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    return axes


def line_style(number: int) -> dict[str, Any]:
    """A line that differs from its neighbours in dash as well as colour, for printing in grey."""
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def colour_key(names: Iterable[str]) -> dict[str, str]:
    """A colour for each name. The page draws this legend, as a chart's font lacks many scripts."""
    return dict(zip(dict.fromkeys(names), cycle(COLOURS), strict=False))


def to_png(axes: Axes, *, legend_on_top: bool = False) -> bytes:
    """Draw a chart, with a legend of whatever has a label.

    No text is read as mathtext, so a logarithmic axis needs a plain formatter.
    """
    if axes.get_legend_handles_labels()[0]:
        row: dict[str, Any] = {"loc": "upper center", "ncols": 3, "columnspacing": 1}
        place = row if legend_on_top else {"loc": "best"}
        axes.legend(fontsize=9, labelcolor=INK, facecolor="white", edgecolor="none", **place)
    figure = axes.get_figure(root=True)
    assert figure is not None
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi="figure", facecolor="white")
    return png.getvalue()


@dataclass(frozen=True)
class View:
    """The ground that a picture shows, in metres."""

    left: float
    bottom: float
    right: float
    top: float

    @classmethod
    def of(cls, raster: Path, *, within: Iterable[float] | None = None) -> "View":
        """All of a raster, or its part within some bounds."""
        with rasterio.open(raster) as source:
            box = shapely.box(*source.bounds)
        return cls(*(box if within is None else box & shapely.box(*within)).bounds)

    @property
    def pixel_m(self) -> float:
        """The side of one of the picture's pixels."""
        return max(self.right - self.left, self.top - self.bottom) / LONGER_SIDE_PIXELS

    @property
    def shape(self) -> tuple[int, int]:
        """The picture's height and width."""
        height, width = self.top - self.bottom, self.right - self.left
        return max(1, round(height / self.pixel_m)), max(1, round(width / self.pixel_m))

    def shares(self, x: float, y: float) -> tuple[float, float]:
        """How far a point lies across the picture and down it, from 0 to 1."""
        return (x - self.left) / (self.right - self.left), (self.top - y) / (self.top - self.bottom)

    @property
    def scale_bar(self) -> ScaleBar:
        """The longest round distance within a third of the width.

        >>> View(0, 0, 10_000, 20_000).scale_bar
        ScaleBar(label='2 km', share=0.2)
        """
        width_m = self.right - self.left
        power = 10 ** math.floor(math.log10(width_m / 3))
        length_m = max(step * power for step in (1, 2, 5) if step * power <= width_m / 3)
        label = f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"
        return ScaleBar(label, length_m / width_m)


def read_overview(raster: Path, view: View, band: int = 1) -> np.ma.MaskedArray:
    """A raster's values at the picture's size. GDAL reads them from the nearest overview."""
    with rasterio.open(raster) as source:
        window = from_bounds(view.left, view.bottom, view.right, view.top, source.transform)
        values = source.read(band, window=window, out_shape=view.shape)
        return np.ma.masked_equal(values, source.nodata)


def paint_values(values: np.ndarray, colours: Colormap) -> bytes:
    """A PNG of values from 0 to 1, or of class numbers, that is clear where they are masked."""
    stops: np.ndarray = np.arange(colours.N)
    if values.dtype.kind == "f":  # finer shades cannot be seen, and make the file far larger
        values, stops = np.ma.clip(values, 0, 1) * _SHADES + 0.5, np.linspace(0, 1, _SHADES + 1)
    image = Image.fromarray(np.ma.filled(values + 1, 0).astype(np.uint8))
    image.putpalette(bytes(4) + colours(stops, bytes=True).tobytes(), "RGBA")
    return _save(image)


def paint_bands(bands: np.ndarray) -> bytes:
    """A PNG of three (y, x) bands as red, green and blue, clear where they are NaN."""
    known = ~np.isnan(bands[0])
    rgba = np.zeros((*known.shape, 4), np.uint8)
    if known.any():
        for channel, band in enumerate(bands[:, known]):
            rgba[known, channel] = np.interp(band, np.percentile(band, [2, 98]), [0, 255])
        rgba[known, 3] = 255
    return _save(Image.fromarray(rgba))


def paint_outlines(png: bytes, shapes: np.ndarray, colour: str, view: View) -> bytes:
    """A map's PNG with the edges of some polygons on it."""
    canvas, pen, to_pixels = _canvas(view)
    for ink, width in (("white", 4), (colour, 1.5)):
        pen.set_linewidth(width)
        pen.set_foreground(ink)
        canvas.draw_path(pen, _outline(shapes, view.pixel_m), to_pixels)
    edges = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    return _save(
        Image.alpha_composite(Image.open(io.BytesIO(png)).convert("RGBA"), edges).quantize()
    )


def paint_parcels(classes: Iterable[tuple[np.ndarray, str]], view: View) -> bytes:
    """A PNG of pairs of polygons and their colour. Polygons narrower than a pixel become dots."""
    canvas, pen, to_pixels = _canvas(view)
    pen.set_linewidth(0)
    for shapes, colour in classes:
        canvas.draw_path(pen, _outline(shapes, view.pixel_m), to_pixels, to_rgba(colour))
    return _save(Image.fromarray(np.asarray(canvas.buffer_rgba())))


def _canvas(view: View) -> tuple[RendererAgg, GraphicsContextBase, Affine2D]:
    height, width = view.shape
    canvas = RendererAgg(width, height, dpi=72)
    to_pixels = Affine2D().translate(-view.left, -view.bottom).scale(1 / view.pixel_m)
    return canvas, canvas.new_gc(), to_pixels


def _outline(shapes: np.ndarray, pixel_m: float) -> Outline:
    """One path for all the shapes, which draws far faster than a patch for each."""
    shapes = shapes[shapely.area(shapes) > 0]
    left, bottom, right, top = shapely.bounds(shapes).T
    small = np.maximum(right - left, top - bottom) < pixel_m
    dots = shapely.box(left[small], bottom[small], left[small] + pixel_m, bottom[small] + pixel_m)
    # A hole stays empty only if it winds against its shell.
    polygons = shapely.get_parts(shapely.orient_polygons(np.concatenate([shapes[~small], dots])))
    points, rings = shapely.get_coordinates(shapely.get_rings(polygons), return_index=True)
    return Outline(points, np.where(np.diff(rings, prepend=-1), Outline.MOVETO, Outline.LINETO))


def _save(image: Image.Image) -> bytes:
    image.save(png := io.BytesIO(), "png", compress_level=3)
    return png.getvalue()
