"""The `sentinel2` source: cloud-free surface reflectance and NDVI from Level-2A scenes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Annotated, ClassVar, Literal

import numpy as np
import pystac
from pydantic import AfterValidator, Field
from shapely.geometry import shape

from ogfcloud.config.base import Location, Several
from ogfcloud.errors import InputError, NoImageryError, some, suggest
from ogfcloud.features.series import ndvi, quantiles
from ogfcloud.grid import Grid
from ogfcloud.io.stac import EARTH_SEARCH, declared_band
from ogfcloud.sources.base import Layout, add_note
from ogfcloud.sources.composite import Mask
from ogfcloud.sources.mission import Mission, decoded_as

BANDS = {
    "coastal": "B01",
    "blue": "B02",
    "green": "B03",
    "red": "B04",
    "rededge1": "B05",
    "rededge2": "B06",
    "rededge3": "B07",
    "nir": "B08",
    "nir08": "B8A",
    "nir09": "B09",
    "swir16": "B11",
    "swir22": "B12",
}
"""Earth Search's asset keys, which are our band names, and Planetary Computer's."""

_NDVI_LEVELS = {"ndvi_p10": 0.1, "ndvi_p50": 0.5, "ndvi_p90": 0.9}
_LOWEST_REFLECTANCE = -0.05  # noise stays above this; forest with the offset taken twice does not
_NEGATIVE, _MANY_NEGATIVE = -0.01, 0.25  # a reflectance, and a share of a tile's clear pixels
_FOOTPRINT_SLACK_DEG = 0.002
_BLOCK_M = 10_240  # the side of a block in the providers' files


def _band_name(text: str) -> str:
    for name, code in BANDS.items():
        if text.lower() == name or text.upper() in (code, code.replace("0", "")):
            return name
    raise ValueError(f"Sentinel-2 has no band {text!r}. {suggest(text, BANDS)}")


class Sentinel2Scenes(Mission):
    """Level-2A scenes as reflectance, masked by their scene classification."""

    first_year: ClassVar[int] = 2015
    usual_collections: ClassVar[tuple[str, ...]] = ("sentinel-2-l2a", "sentinel-2-c1-l2a")

    catalog: Location = EARTH_SEARCH
    """Earth Search, Planetary Computer, or a catalogue or file of their items."""
    keep: Several[Annotated[int, Field(ge=1, le=11)]] = Field((4, 5, 6), min_length=1)
    """The SCL classes that count as clear. Default: vegetation, bare ground and water."""
    max_cloud_percent: float = Field(100, ge=0, le=100)
    """Leave out cloudier scenes unread."""

    def tiles_across(self, grid: Grid) -> int:
        # A window fetches each block that it touches: four times its own pixels if it is as wide
        # as a block, and nine times if half as wide.
        return max(int(_BLOCK_M // (grid.tile_size * max(grid.resolution_m, 10))), 1)

    def cloud_mask(self, item: pystac.Item) -> Mask:
        return Mask(asset="scl", keep=self.keep)

    def select(self, items: list[pystac.Item]) -> list[pystac.Item]:
        clear = [
            item
            for item in items
            if (item.properties.get("eo:cloud_cover") or 0) <= self.max_cloud_percent
        ]
        if not clear:
            raise NoImageryError(
                f"max_cloud_percent: each scene of {self.catalog} has more. Raise it."
            )
        chosen = self._decodable(clear)
        for item in chosen:
            item.assets = _decoded_assets(item)
        return chosen

    def order(self, items: list[pystac.Item]) -> list[pystac.Item]:
        return _best_first(items)

    def screen(self, observation: np.ndarray) -> str | None:
        lowest = np.fmin.reduce(observation, axis=0)
        if not (negative := np.count_nonzero(lowest < _NEGATIVE)):
            return None
        observation[:, lowest < _LOWEST_REFLECTANCE] = np.nan
        if negative < _MANY_NEGATIVE * np.count_nonzero(np.isfinite(lowest)):
            return None
        return (
            "Much of the reflectance of {} is below zero, so the catalogue may misstate the offset "
            f"of 1000. Pixels below {_LOWEST_REFLECTANCE} are left out, and others may be 0.1 too "
            "low: try another `collection` or `catalog`."
        )

    def _decodable(self, items: list[pystac.Item]) -> list[pystac.Item]:
        doubtful = [item.id for item in items if reflectance_offset(item) is None]
        fault = (
            f"does not say for sure whether {some(doubtful)} still hold the offset of 1000. Use "
            "Earth Search's collection sentinel-2-c1-l2a, or Planetary Computer."
        )
        kept = [item for item in items if item.id not in doubtful]
        if not kept:
            raise InputError(f"{self.catalog} {fault}")
        if doubtful:
            count = f"{len(doubtful)} of {len(items)}"
            add_note(kept, f"Scenes are left out ({count}), because the catalogue {fault}")
        return kept


class Sentinel2(Sentinel2Scenes):
    """The median of each band and, if red and nir are among them, three quantiles of NDVI."""

    source: Literal["sentinel2"] = "sentinel2"
    bands: Several[Annotated[str, AfterValidator(_band_name)]] = Field(
        ("blue", "green", "red", "nir", "swir16", "swir22"), min_length=1
    )
    """Names such as `red`, or ESA's such as `B04`."""

    def inputs(self, items: Sequence[pystac.Item]) -> Sequence[str]:
        return self.bands

    def outputs(self, inputs: Sequence[str]) -> Sequence[str]:
        return [*inputs, *_NDVI_LEVELS] if {"red", "nir"} <= set(inputs) else inputs

    def reduce(self, stack: np.ndarray, days: Sequence[date], layout: Layout) -> np.ndarray:
        medians = super().reduce(stack, days, layout)
        if len(medians) == len(layout.bands):
            return medians
        red, nir = (stack[:, layout.bands.index(name)] for name in ("red", "nir"))
        return np.concatenate([medians, quantiles(ndvi(red, nir), list(_NDVI_LEVELS.values()))])


def reflectance_offset(item: pystac.Item) -> float | None:
    """What to add to stored value / 10000, or None if an item's metadata cannot settle it.

    ESA adds 1000 from processing baseline 04.00 on, also to old scenes that it reprocesses.
    Earth Search's older collection removes it again and still declares it; where its flag says
    "not removed", some files have lost it and some have not.
    """
    removed, baseline = item.properties.get("earthsearch:boa_offset_applied"), _baseline(item)
    if removed or (baseline is not None and baseline < 4):
        return 0.0
    if removed is not None:
        return None
    declared = {declared_band(item, key).offset for key in item.assets.keys() & BANDS} - {None}
    stated = declared | ({-0.1} if baseline else set())
    return stated.pop() if len(stated) == 1 else None


def _baseline(item: pystac.Item) -> float | None:
    text = str(item.properties.get("s2:processing_baseline"))
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else None


def _decoded_assets(item: pystac.Item) -> dict[str, pystac.Asset]:
    """An item's bands and mask under our names, each declaring its true decoding."""
    reflectance = {"nodata": 0, "scale": 1e-4, "offset": reflectance_offset(item) or 0.0}
    return {
        name: decoded_as(asset, **(reflectance if name in BANDS else {"nodata": 0}))
        for name, code in (BANDS | {"scl": "SCL"}).items()
        if (asset := item.assets.get(name) or item.assets.get(code))
    }


def _best_first(items: list[pystac.Item]) -> list[pystac.Item]:
    """Order scenes by baseline and then by newness, and drop those that were reprocessed.

    Other twins stay, because the pieces of a split tile, and copies from two ground stations,
    hold different pixels.
    """

    def rank(item: pystac.Item) -> tuple[float, str, str]:
        return _baseline(item) or 0, item.properties.get("s2:generation_time", ""), item.id

    kept, versions = [], defaultdict[tuple, list[pystac.Item]](list)
    for item in sorted(items, key=rank, reverse=True):
        better = versions[_acquisition(item)]
        if not any(rank(other)[0] > rank(item)[0] and _covers(other, item) for other in better):
            kept.append(item)
            better.append(item)
    return kept


def _acquisition(item: pystac.Item) -> tuple:
    """The satellite, tile and start of sensing, which all versions of a scene share."""
    fields = item.properties
    tile = fields.get("grid:code") or fields.get("s2:mgrs_tile")
    sensed = re.search(r"_S(\d{8}T\d{6})", fields.get("s2:datastrip_id", ""))
    return (fields.get("platform"), tile, sensed[1]) if tile and sensed else (item.id,)


def _covers(item: pystac.Item, other: pystac.Item) -> bool:
    if not (item.geometry and other.geometry):
        return False
    return shape(item.geometry).buffer(_FOOTPRINT_SLACK_DEG).covers(shape(other.geometry))
