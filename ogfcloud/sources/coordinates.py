"""The `coordinates` source: a control that shows how much skill is mere location."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pystac
from odc.geo.geobox import GeoBox

from ogfcloud.grid import Grid
from ogfcloud.io.items import UNDATED
from ogfcloud.sources.base import Layout, Patch, Source


class Coordinates(Source):
    """The easting and northing of each pixel's centre, in the grid's CRS."""

    source: Literal["coordinates"] = "coordinates"

    @property
    def holds(self) -> None:
        return None  # windows of coordinates would show the control where the data ends

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        return [pystac.Item("coordinates", None, None, UNDATED, {})]

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return Layout(("easting_m", "northing_m"))

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        rows, columns = np.indices(geobox.shape.yx) + 0.5
        return Patch(np.array(geobox.transform @ (columns, rows), np.float32))
