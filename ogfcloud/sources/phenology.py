"""The `phenology` source: ten measures of the growing season, from HR-VPP or from Sentinel-2."""

from collections.abc import Sequence
from datetime import date
from typing import Literal, Self

import numpy as np
import pystac
from odc.geo.geobox import GeoBox
from pydantic import model_validator

from ogfcloud.config.base import Location, Several
from ogfcloud.errors import InputError
from ogfcloud.features.series import MEASURES, ndvi, season_measures
from ogfcloud.grid import Grid
from ogfcloud.sources import hrvpp
from ogfcloud.sources.base import Layout, Patch
from ogfcloud.sources.items import area_in_degrees
from ogfcloud.sources.sentinel2 import Sentinel2Scenes
from ogfcloud.sources.years import Years, require_year

_SOUTHERN_SEASONS_DEG = -10  # south of here, the green season spans New Year


class Phenology(Sentinel2Scenes):
    """Copernicus HR-VPP files if `path` is given; otherwise our own measures of NDVI."""

    source: Literal["phenology"] = "phenology"
    path: Several[Location] = ()
    """A folder of HR-VPP files under their original names, or a list of folders or files."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        fields = Sentinel2Scenes.model_fields
        for name in fields.keys() - {"source", "attribution"} if self.path else ():
            if getattr(self, name) != fields[name].default:
                raise ValueError(f"`{name}` is for Sentinel-2 scenes: give either it or `path`")
        return self

    @property
    def catalogued(self) -> bool:
        return not self.path

    @property
    def years(self) -> Years | None:
        return (hrvpp.FIRST_YEAR, None) if self.path else super().years

    def inputs(self, items: Sequence[pystac.Item]) -> Sequence[str]:
        return "red", "nir"

    def outputs(self, inputs: Sequence[str]) -> Sequence[str]:
        return [f"ndvi_{name}" for name in MEASURES]

    def reduce(self, stack: np.ndarray, days: Sequence[date], layout: Layout) -> np.ndarray:
        assert layout.year, "search demands a year"
        since = [(day - date(layout.year, 1, 1)).days for day in days]
        return season_measures(ndvi(stack[:, 0], stack[:, 1]), since)

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        year = require_year(self.source, year, self.years or (self.first_year, None))
        if self.path:
            return hrvpp.find_tiles(self.path, grid, year)
        if self.years and area_in_degrees(grid).centroid.y < _SOUTHERN_SEASONS_DEG:
            raise InputError(
                "A calendar year would cut the southern growing season in two. Set `start` and "
                f"`end` from winter to winter, such as {year - 1}-07-01 and {year}-06-30."
            )
        return super().search(grid, year)

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        if self.path:
            return Layout(hrvpp.BANDS, attribution=self.attribution or hrvpp.CREDIT, year=year)
        return super().layout(items, grid, year)

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        if self.path:
            return Patch(hrvpp.read_tiles(items, geobox))
        return super().read(items, layout, geobox)
