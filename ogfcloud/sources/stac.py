"""The `stac` source: a median of any catalogue's scenes, or its int8 embeddings as they are."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from typing import Literal, Self

import numpy as np
import pystac
from odc.geo.geobox import GeoBox
from pydantic import Field, model_validator

from ogfcloud.config.base import Location, Several
from ogfcloud.errors import InputError, some
from ogfcloud.grid import Grid
from ogfcloud.io.assets import inspect
from ogfcloud.io.bands import Band
from ogfcloud.io.files import is_array_file
from ogfcloud.io.items import BAND_NAMES, CLASS_BANDS, unique_names
from ogfcloud.io.positions import pixel_size_m
from ogfcloud.io.rasters import RasterFile, refuse_zero_block
from ogfcloud.io.remote import public_url, sign_planetary_computer
from ogfcloud.io.scenes import PLANES, SceneReader, excludable, solar_day
from ogfcloud.io.stac import EARTH_SEARCH, PLANETARY_COMPUTER, band_fields, find_band
from ogfcloud.io.warp import COARSER, Image, warp
from ogfcloud.sources.base import (
    Layout,
    Nodata,
    Patch,
    add_note,
    check_resampling,
    class_bands,
    overrule,
    unless_set,
)
from ogfcloud.sources.composite import Composite, Mask, leave_out_incomplete

Files = dict[pystac.Asset, RasterFile]

_CODES = "ogfcloud:codes"


class Stac(Composite):
    """The median over time of assets in a STAC catalogue."""

    source: Literal["stac"] = "stac"
    assets: Several[str] = ()
    """Asset keys, or band names such as `red`. Default: each GeoTIFF of data but the mask."""
    mask: Mask | None = None
    """Which pixels are clear. Default: all."""
    nodata: Nodata = None
    """Stored values that mean missing, besides the file's own. Default: the item's, usual fills."""
    scale: float | None = None
    """Value = stored value * scale + offset. Default: the item's or file's, with feet as metres."""
    offset: float | None = None
    """Default: the item's, or else the file's."""
    space: str = ""
    """The version and variant of an embedding. A model refuses a layer of another space."""
    public_endpoint: Location | None = None
    """Read s3:// assets from here, without your keys. Default: only Earth Search's, from AWS."""
    categorical: bool | None = Field(None, exclude_if=unless_set)
    """The values are class codes, which are never averaged. Default: if item or file says so."""

    @model_validator(mode="after")
    def _keep_classes_whole(self) -> Self:
        check_resampling(self.categorical, self.resampling)
        return self

    def inputs(self, items: Sequence[pystac.Item]) -> Sequence[str]:
        if self.assets:
            return self.assets
        keys = [key for item in items for key in item.assets if self._holds_data(item, key)]
        if not keys:
            raise InputError(f"{self.catalog} has no GeoTIFF of data. Name the `assets` to read.")
        # Else one scene with an asset more would make all others incomplete.
        counts = Counter(key.casefold() for key in keys)
        names = {key.casefold(): key for key in reversed(keys)}
        rare = [name for name in counts if 2 * counts[name] < max(counts.values())]
        if rare:
            add_note(items, f"Assets that most scenes lack are not read: {some(rare)}.")
        return [names[name] for name in counts if name not in rare]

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
        band = overrule(super().decoding(item, key, index), self.nodata, self.scale, self.offset)
        return band if self.categorical is None else replace(band, categorical=self.categorical)

    def reduce(self, stack: np.ndarray, days: Sequence[date], layout: Layout) -> np.ndarray:
        classes = {k: _commonest(stack[:, k]) for k in map(layout.bands.index, layout.categorical)}
        values = super().reduce(stack, days, layout)
        for position, codes in classes.items():
            values[position] = codes
        return values

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        layout = super().layout(items, grid, year)
        classes = class_bands(items[0], layout.bands, self.categorical, self.resampling)
        layout = replace(layout, space=self.space, categorical=classes)
        codes = items[0].properties.get(_CODES)
        if not codes or classes or grid.resolution_m >= COARSER * codes["pixel_m"]:
            return layout
        codebook = np.arange(-128, 128) * codes["scale"] + codes["offset"]
        return replace(layout, codebook=tuple(codebook.tolist()), quality=())

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        if layout.codebook is None:
            return super().read(items, layout, geobox)
        reader = self.scene_reader(items[0], layout)
        codes, valid = _read_codes(reader, items[0], geobox)
        for item in items[1:]:
            other, filled = _read_codes(reader, item, geobox)
            np.copyto(codes, other, where=filled & ~valid)
            valid |= filled
        codes *= valid
        return Patch(codes, scale=np.where(valid, np.float32(1), np.float32(np.nan)))

    def _earth_search_endpoint(self, item: pystac.Item) -> str | None:
        region = item.properties.get("storage:region")
        free = region and not item.properties.get("storage:requester_pays")
        hosted = self.catalog.startswith(EARTH_SEARCH)
        return f"https://s3.{region}.amazonaws.com" if hosted and free else None

    def _holds_data(self, item: pystac.Item, key: str) -> bool:
        asset, mask = item.assets[key], self.mask and find_band(item, self.mask.asset)
        is_tiff = "tif" in (asset.media_type or asset.href.partition("?")[0][-5:]).lower()
        readable = is_tiff or is_array_file(self.catalog)
        return "data" in (asset.roles or ["data"]) and readable and not (mask and key == mask[0])

    def _describe(
        self, items: list[pystac.Item], inputs: list[str], grid: Grid
    ) -> list[pystac.Item]:
        files = self._inspect(items, grid)
        items = _match_bands(items, inputs, files, self.catalog)
        planes = [
            (name, files[item.assets[key]], self.decoding(item, key, index))
            for item in items
            for name, (key, index) in zip(
                item.properties[BAND_NAMES], item.properties[PLANES], strict=True
            )
        ]
        classes = sorted({name for name, file, band in planes if file.says("categorical", band)})
        found = {CLASS_BANDS: classes, _CODES: self._shared_codes(items, planes)}
        for item in items:
            item.properties |= {name: value for name, value in found.items() if value}
        return items

    def _inspect(self, items: list[pystac.Item], grid: Grid) -> Files:
        scenes = {asset: item.id for item in items for asset in item.assets.values()}
        files = inspect(
            list(scenes), grid, sign=self.sign, within=lambda one: excludable(scenes[one])
        )
        return dict(zip(scenes, files, strict=True))

    def _shared_codes(
        self, items: Sequence[pystac.Item], planes: list[tuple[str, RasterFile, Band]]
    ) -> dict[str, float] | None:
        """The one decoding of all these items, if they can be kept as int8 without loss."""
        untouched = not self.mask and self.resampling in (None, "nearest")
        if not untouched or len({solar_day(item) for item in items}) > 1:
            return None
        decodings = {file.linear(band) for _, file, band in planes}
        if len(decodings) > 1 or any(file.dtype != np.int8 for _, file, _ in planes):
            return None
        if any(file.says("valid", band) for _, file, band in planes):
            return None
        [(scale, offset)] = decodings
        pixel_m = min(pixel_size_m(file.geobox) for file in {file for _, file, _ in planes})
        return {"scale": scale, "offset": offset, "pixel_m": pixel_m}


def _match_bands(
    items: list[pystac.Item], inputs: list[str], files: Files, where: str
) -> list[pystac.Item]:
    """Put the bands of each asset that has several in its place, by the names that most give."""
    planes: dict[pystac.Item, list[tuple[str, str, int | None]]] = {item: [] for item in items}
    for position, name in enumerate(inputs):
        places = [item.properties[PLANES][position] for item in items]
        offered: list[dict[int, list[str]]] = [
            _band_names(item, key, files[item.assets[key]])
            if key.casefold() == name.casefold()
            else {index: []}
            for item, (key, index) in zip(items, places, strict=True)
        ]
        usual = _usual_names(offered)
        labels = [name] if len(usual) == 1 else [usual[k] or f"{name}_{k}" for k in usual]
        for item, (key, _), own in zip(items, places, offered, strict=True):
            indexes = _find_names(list(usual.values()), own)
            planes[item] += zip(labels, [key] * len(labels), indexes, strict=True)
    for item, own_planes in planes.items():
        item.properties[BAND_NAMES] = unique_names(label for label, *_ in own_planes)
        item.properties[PLANES] = [(key, index) for _, key, index in own_planes]
    return leave_out_incomplete(items, lambda one: [n for n, _, k in planes[one] if not k], where)


def _band_names(item: pystac.Item, key: str, file: RasterFile) -> dict[int, list[str]]:
    """Each band's names, by its number: those that the item gives, and then the file's."""
    fields, names = band_fields(item, key), {}
    for index, text in file.descriptions.items():
        own = fields[:index][-1]
        names[index] = [str(one) for one in (own.get("name"), own.get("common_name"), text) if one]
    return names


def _usual_names(offered: list[dict[int, list[str]]]) -> dict[int, str]:
    """The bands that most scenes have, with the names of the first such scene that gives any."""
    [(count, _)] = Counter(map(len, offered)).most_common(1)
    alike = [
        {k: [*names, ""][0] for k, names in own.items()} for own in offered if len(own) == count
    ]
    named = [own for own in alike if any(own.values())] or alike
    spellings = [frozenset(name.casefold() for name in own.values()) for own in named]
    return named[spellings.index(Counter(spellings).most_common(1)[0][0])]


def _find_names(usual: list[str], own: dict[int, list[str]]) -> Sequence[int | None]:
    """The number of each usual band in a scene. Only where names cannot tell, position does."""
    wanted = [name.casefold() for name in usual]
    if len(usual) == 1 or not (any(own.values()) and all(usual)) or len(set(wanted)) < len(usual):
        return list(own) if len(own) == len(usual) else [None] * len(usual)
    # An item's name for one band beats a file's for another.
    ranked = [(rank, name.casefold(), k) for k in own for rank, name in enumerate(own[k])]
    numbers = {name: index for _, name, index in sorted(ranked, reverse=True)}
    return [numbers.get(name) for name in wanted]


def _commonest(days: np.ndarray) -> np.ndarray:
    """The class that each pixel of (day, y, x) has most often; the lowest on a tie."""
    codes = np.unique(days)  # with NaN last, which equals nothing
    counts = np.array([(days == code).sum(axis=0) for code in codes])
    return np.where(counts.any(axis=0), codes[counts.argmax(axis=0)], np.nan)


def _read_codes(
    reader: SceneReader, item: pystac.Item, geobox: GeoBox
) -> tuple[np.ndarray, np.ndarray]:
    """An item's codes (band, y, x), and where it has them all."""
    with excludable(item.id), ExitStack() as stack:
        assets = reader.open_bands(item, geobox.transform.a, stack)
        parts = [warp(_code_image(*asset), geobox) for asset in assets]
    valid = np.logical_and.reduce([part[-1] for part in parts])
    codes = np.concatenate([part[:-1] for part in parts])
    zeros = [0 * file.doubtful_zero(band) for file, bands in assets for band in bands]
    codes[0, ~valid] = 1  # so that missing pixels are no block of zeros
    refuse_zero_block(codes, zeros, f"Item {item.id}")
    return codes, valid


def _code_image(file: RasterFile, bands: Sequence[Band]) -> Image:
    """The int8 codes of a file, and after them a band that is 1 where they are all valid."""

    def read(rows: slice, columns: slice) -> np.ndarray:
        codes, missing = file.read_stored([band.index for band in bands], rows, columns)
        for band, plane in zip(bands, codes, strict=True):
            for fill in file.fills(band):
                missing |= plane == fill
        return np.concatenate([codes, [~missing]])

    return Image(file.geobox, len(bands) + 1, read, dtype="int8")
