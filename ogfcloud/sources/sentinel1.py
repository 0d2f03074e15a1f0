"""The `sentinel1` source: terrain-corrected radar backscatter."""

from collections.abc import Sequence
from datetime import date
from typing import ClassVar, Literal

import numpy as np
import pystac

from ogfcloud.config.base import Location
from ogfcloud.errors import InputError, NoImageryError, some
from ogfcloud.features.series import quantiles
from ogfcloud.io.scenes import OVERPASS
from ogfcloud.io.stac import PLANETARY_COMPUTER
from ogfcloud.sources.base import Layout, add_note
from ogfcloud.sources.mission import Mission, decoded_as

_POLARISATIONS = ("vv", "vh")


class Sentinel1(Mission):
    """Medians of VV, VH and VH/VV in dB. Pixels are resampled as power, before the logarithm."""

    first_year: ClassVar[int] = 2014
    usual_collections: ClassVar[tuple[str, ...]] = ("sentinel-1-rtc",)
    credit: ClassVar[str] = (
        "Contains modified Copernicus Sentinel data {years}, terrain-corrected for Microsoft "
        "Planetary Computer (licence: CC-BY-4.0)."
    )

    source: Literal["sentinel1"] = "sentinel1"
    catalog: Location = PLANETARY_COMPUTER
    """Planetary Computer, or a catalogue or file of its RTC items."""
    orbit: Literal["ascending", "descending"] | None = None
    """Default: both."""

    def inputs(self, items: Sequence[pystac.Item]) -> Sequence[str]:
        return _POLARISATIONS

    def select(self, items: list[pystac.Item]) -> list[pystac.Item]:
        if any(item.collection_id == "sentinel-1-grd" for item in items):
            raise InputError(
                "collection: sentinel-1-grd holds uncalibrated numbers. Use sentinel-1-rtc."
            )
        wanted = [i for i in items if self.orbit in (None, i.properties.get("sat:orbit_state"))]
        lacking = [item.id for item in wanted if not item.assets.keys() >= set(_POLARISATIONS)]
        chosen = [item for item in wanted if item.id not in lacking]
        if not chosen:
            raise NoImageryError(
                f"{self.catalog} has no {self.orbit or 'RTC'} scene with both `vv` and `vh` in the "
                "study area. Check `collection` and `orbit`."
            )
        if lacking:
            add_note(chosen, f"Scenes without both VV and VH are left out: {some(lacking)}.")
        for item in chosen:
            orbit = (item.properties.get(f"sat:{key}") for key in ("orbit_state", "relative_orbit"))
            item.properties[OVERPASS] = " ".join(map(str, orbit))
            item.assets = {
                key: decoded_as(item.assets[key], nodata=-32768) for key in _POLARISATIONS
            }
        return chosen

    def clean(self, values: np.ndarray) -> np.ndarray:
        return np.where(values > 0, values, np.float32(np.nan))

    def outputs(self, inputs: Sequence[str]) -> Sequence[str]:
        return *inputs, "vh_vv_ratio"

    def reduce(self, stack: np.ndarray, days: Sequence[date], layout: Layout) -> np.ndarray:
        bels = np.log10(stack, out=stack)
        ratio = quantiles(bels[:, 1] - bels[:, 0], [0.5])
        return 10 * np.concatenate([super().reduce(bels, days, layout), ratio])
