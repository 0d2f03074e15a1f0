"""The likelihood, the samples that it was learnt from, and where it applies."""

from collections.abc import Iterator

import numpy as np
import shapely

from ogfcloud.report import styles
from ogfcloud.report.blocks import Block, Explorer, Picture
from ogfcloud.report.charts import BLUE, ORANGE
from ogfcloud.report.explorer.layers import raster_layer
from ogfcloud.report.explorer.parcels import outlines
from ogfcloud.report.maps import View, paint_parcels
from ogfcloud.report.sections.maps import applicability_map, raster_map
from ogfcloud.result import Result

_FILE, _TITLE = "likelihood.tif", "Relative likelihood"
_DOT_PIXELS = 2.5


def explore(result: Result) -> Iterator[Block]:
    """The interactive map, which has no parcels to click."""
    view, cell_m = View.of(result.path / _FILE), result.summary["aoa_resolution_m"]
    bounds = [view.left, view.bottom, view.right, view.top]
    nothing = {"ids": [], "facts": [], "drivers": [], **outlines(np.array([], object), cell_m)}
    layer = raster_layer(result, _TITLE, _FILE, styles.LIKELIHOOD, bounds=bounds)
    yield Explorer([layer], nothing | {"bounds": bounds, "cell_m": cell_m})


def blocks(result: Result) -> Iterator[Block]:
    """Overviews of the whole grid."""
    view, samples = View.of(result.path / _FILE), result.table("samples")
    caption = "Higher is more like the known sites. White ground is not forest, or has no data."
    yield raster_map(result, view, _TITLE, styles.LIKELIHOOD, [_FILE], caption)
    dots = shapely.buffer(shapely.points(samples[["x", "y"]]), _DOT_PIXELS * view.pixel_m)
    legend = {"Pseudo-absence": ORANGE, "Presence": BLUE}
    classes = [(dots[samples["label"] == k], colour) for k, colour in enumerate(legend.values())]
    caption = "A pseudo-absence is forest away from known sites. It may be valuable all the same."
    png = paint_parcels(classes, view)
    yield Picture("Samples", png, ["samples.gpkg"], caption, legend, scale_bar=view.scale_bar)
    yield applicability_map(result, view)
