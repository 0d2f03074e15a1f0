"""What the sources of one satellite mission share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import pandas as pd
import pystac

from ogfcloud.errors import some
from ogfcloud.grid import Grid
from ogfcloud.io.remote import sign_planetary_computer
from ogfcloud.io.stac import (
    period,
)
from ogfcloud.sources.base import (
    Layout,
    add_note,
    require_year,
)
from ogfcloud.sources.composite import Composite
from ogfcloud.sources.season import in_season


class Mission(Composite):
    """A composite of one satellite mission, whose assets hold one band each."""

    credit: ClassVar[str] = (
        "Contains modified Copernicus Sentinel data {years} (licence: Copernicus Sentinel legal "
        "notice, free and open)."
    )

    _notes_empty_months: bool = True

    def ongoing(self) -> Self:
        """The same source for a record that is still growing, in which empty months are usual."""
        other = self.model_copy()
        other._notes_empty_months = False
        return other

    def sign(self, href: str) -> str:
        return sign_planetary_computer(href)

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        if self.years:
            require_year(self.source, year, self.years)
        items = super().search(grid, year)
        # Some collections have holes of many months that their advertised extent does not show.
        every = pd.date_range(*self._dates(year)).date
        months = {f"{day:%Y-%m}" for day in every if in_season(day, self.season)}
        empty = sorted(months - {f"{period(item)[0]:%Y-%m}" for item in items})
        if empty and self._notes_empty_months:
            add_note(items, f"There is no scene in {some(empty, most=12)}.")
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        years = ", ".join(sorted({str(period(item)[0].year) for item in items}))
        credit = self.attribution or self.credit.format(years=years)
        return replace(super().layout(items, grid, year), attribution=credit)


def decoded_as(asset: pystac.Asset, **decoding: float) -> pystac.Asset:
    """A bare copy of a one-band asset that declares this nodata, scale and offset."""
    fields = {"raster:bands": [decoding]}
    return pystac.Asset(asset.href, media_type=asset.media_type, extra_fields=fields)
