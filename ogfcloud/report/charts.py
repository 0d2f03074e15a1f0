"""Charts in one style, drawn without pyplot, so that a notebook's figures are left alone."""

import io
from collections.abc import Iterable
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

INK, GREY, PALE = "#1f2933", "#66717c", "#d5dade"
# Okabe and Ito's palette, which stays distinct under the common colour-vision deficiencies.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442", "#000000")
BLUE, RED, GREEN, PINK, ORANGE, SKY, YELLOW, BLACK = COLOURS
_DASHES = ("-", "--", "-.")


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
