"""An example of a source: the distance to one point, such as a sawmill."""

from collections.abc import Sequence

import numpy as np
import pystac
from odc.geo.geobox import GeoBox

from ogfcloud.grid import Grid
from ogfcloud.io.items import UNDATED
from ogfcloud.sources.base import Layout, Patch, Source


class Landmark(Source):
    """The distance from each pixel's centre to a point."""

    at: tuple[float, float]
    """Its easting and northing, in the grid's CRS."""

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        return [pystac.Item("landmark", None, None, UNDATED, {})]  # no geometry: for every tile

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return Layout(("distance_m",))

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        rows, columns = np.indices(geobox.shape.yx) + 0.5
        x, y = geobox.transform @ (columns, rows)
        return Patch(np.array([np.hypot(x - self.at[0], y - self.at[1])], np.float32))
