"""The `stac` source: a median of any catalogue's scenes, or its int8 embeddings as they are."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Literal

import numpy as np
import pystac
from odc.geo.geobox import GeoBox
from pydantic import Field

from ogfcloud.config.base import Several
from ogfcloud.errors import InputError
from ogfcloud.grid import Grid
from ogfcloud.io.items import inspect
from ogfcloud.io.positions import pixel_size_m
from ogfcloud.io.rasters import Band, RasterFile
from ogfcloud.io.remote import public_url
from ogfcloud.io.scenes import by_asset, opener, solar_day
from ogfcloud.io.signing import sign_planetary_computer
from ogfcloud.io.stac import EARTH_SEARCH, PLANETARY_COMPUTER
from ogfcloud.io.warp import COARSER, Image, warp
from ogfcloud.sources.base import Layout, Patch
from ogfcloud.sources.composite import Composite, Mask

_CODES = "ogfcloud:codes"


class Stac(Composite):
    """The median over time of assets in a STAC catalogue."""

    source: Literal["stac"] = "stac"
    assets: Several[str] = ()
    """Asset keys, or band names such as `red`. Default: each GeoTIFF of data but the mask."""
    mask: Mask | None = None
    """Which pixels are clear. Default: all."""
    nodata: float | None = Field(default=None, allow_inf_nan=True)
    """A stored value that means missing. Default: the item's. The file's own always counts."""
    scale: float | None = None
    """Value = stored value * scale + offset. Default: the item's, or else the file's."""
    offset: float | None = None
    """Default: the item's, or else the file's."""
    space: str = ""
    """The version and variant of an embedding. A model refuses a layer of another space."""
    public_endpoint: str | None = None
    """Read s3:// assets from here, without your keys. Default: only Earth Search's, from AWS."""

    def inputs(self, items: Sequence[pystac.Item]) -> Sequence[str]:
        names = self.assets or [
            key
            for item in items
            for key, asset in item.assets.items()
            if "data" in (asset.roles or ["data"])
            and "tif" in (asset.media_type or asset.href[-5:]).lower()
            and not (self.mask and key == self.mask.asset)
        ]
        if not names:
            raise InputError(f"{self.catalog} has no GeoTIFF of data. Name the `assets` to read.")
        return names

    def cloud_mask(self, item: pystac.Item) -> Mask | None:
        return self.mask

    def select(self, items: list[pystac.Item]) -> list[pystac.Item]:
        for item in items:
            if endpoint := self.public_endpoint or self._earth_search_endpoint(item):
                for asset in item.assets.values():
                    asset.href = public_url(asset.href, endpoint)
        return items

    def sign(self, href: str) -> str:
        # Any other catalogue's Azure blobs are unknown to the token service.
        hosted = self.catalog.startswith(PLANETARY_COMPUTER)
        return sign_planetary_computer(href) if hosted else href

    def decoding(self, item: pystac.Item, key: str, index: int) -> Band:
        given = {name: getattr(self, name) for name in ("nodata", "scale", "offset")}
        overrides = {name: value for name, value in given.items() if value is not None}
        return replace(super().decoding(item, key, index), **overrides)

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        items = super().search(grid, year)
        if codes := self._shared_codes(items):
            for item in items:
                item.properties[_CODES] = codes
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        layout = replace(super().layout(items, grid, year), space=self.space)
        codes = items[0].properties.get(_CODES)
        if not codes or grid.resolution_m >= COARSER * codes["pixel_m"]:
            return layout
        codebook = np.arange(-128, 128) * codes["scale"] + codes["offset"]
        return replace(layout, codebook=tuple(codebook.tolist()), quality=())

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        if layout.codebook is None:
            return super().read(items, layout, geobox)
        codes, valid = self._read_codes(items[0], geobox)
        for item in items[1:]:
            other, filled = self._read_codes(item, geobox)
            np.copyto(codes, other, where=filled & ~valid)
            valid |= filled
        codes *= valid
        return Patch(codes, scale=np.where(valid, np.float32(1), np.float32(np.nan)))

    def _earth_search_endpoint(self, item: pystac.Item) -> str | None:
        region = item.properties.get("storage:region")
        free = region and not item.properties.get("storage:requester_pays")
        hosted = self.catalog.startswith(EARTH_SEARCH)
        return f"https://s3.{region}.amazonaws.com" if hosted and free else None

    def _shared_codes(self, items: Sequence[pystac.Item]) -> dict[str, float] | None:
        """The one decoding of all these items, if they can be kept as int8 without loss."""
        if self.mask or self.resampling not in (None, "nearest"):
            return None
        if len({solar_day(item) for item in items}) > 1:
            return None
        decodings, sizes = set(), []
        for item in items:
            for key, indexes in by_asset(item):
                file = inspect(item.assets[key], sign=self.sign)
                decodings |= {file.linear(self.decoding(item, key, index)) for index in indexes}
                if file.dtype != np.int8 or len(decodings) > 1:
                    return None
                sizes.append(pixel_size_m(file.geobox))
        [(scale, offset)] = decodings
        return {"scale": scale, "offset": offset, "pixel_m": min(sizes)}

    def _read_codes(self, item: pystac.Item, geobox: GeoBox) -> tuple[np.ndarray, np.ndarray]:
        """An item's codes (band, y, x), and where it has them all."""
        with ExitStack() as stack:
            file = opener(item, self.open, stack)
            parts = [
                warp(_code_image(file(key), [self.decoding(item, key, i) for i in indexes]), geobox)
                for key, indexes in by_asset(item)
            ]
        valid = np.logical_and.reduce([part[-1] for part in parts])
        return np.concatenate([part[:-1] for part in parts]), valid


def _code_image(file: RasterFile, bands: Sequence[Band]) -> Image:
    """The int8 codes of a file, and after them a band that is 1 where they are all valid."""

    def read(rows: slice, columns: slice) -> np.ndarray:
        codes, missing = file.read_stored(bands, rows, columns)
        return np.concatenate([codes, ~missing.any(axis=0, keepdims=True)])

    return Image(file.geobox, len(bands) + 1, read, dtype="int8")
