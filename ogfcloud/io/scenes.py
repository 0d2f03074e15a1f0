"""Read one scene of a catalogue: decode it, mask it, and only then resample it."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from functools import cache
from itertools import accumulate, groupby
from threading import Condition

import numpy as np
import pystac
from cachetools import LRUCache, cached
from odc.geo.geobox import GeoBox

from ogfcloud.io.positions import Positions, locate, pixel_size_m
from ogfcloud.io.rasters import Band, RasterFile
from ogfcloud.io.stac import period
from ogfcloud.io.warp import Image, Locator, Resampling, is_finer, parts, warp

PLANES = "ogfcloud:planes"
"""Item property: the asset and the band number of each input band, in order."""

MASK = "ogfcloud:mask"
"""Item property: the asset and the band number of the mask, if there is one."""

_POSITION_BYTES = 2**28  # enough for two UTM zones, with two sizes of pixel and a mask in each


def solar_day(item: pystac.Item) -> date:
    """The date under an item by the sun, so that one overpass never falls on two days."""
    moment = item.datetime or period(item)[0]
    if not item.bbox or moment.time() == time(0):  # midnight stands for a date with no time
        return moment.date()
    utc = moment - (moment.utcoffset() or timedelta())
    return (utc + timedelta(hours=item.bbox[0] / 15)).date()


def by_asset(item: pystac.Item) -> list[tuple[str, list[int]]]:
    """An item's input bands, in order, as runs that one read can give."""
    runs = groupby(item.properties[PLANES], key=lambda plane: plane[0])
    return [(key, [index for _, index in run]) for key, run in runs]


def opener(
    item: pystac.Item, open_file: Callable[[pystac.Asset], RasterFile], stack: ExitStack
) -> Callable[[str], RasterFile]:
    """Gives an item's assets by key. Each is opened when first wanted, and closed by the stack."""
    return cache(lambda key: stack.enter_context(open_file(item.assets[key])))


def _shared_locator() -> Locator:
    """Lets all dates share the positions of their pixels."""
    kept = LRUCache[tuple, Positions](_POSITION_BYTES, lambda found: 2 * found.padded.nbytes)
    return cached(kept, condition=Condition())(locate)


@dataclass(frozen=True)
class SceneReader:
    """How a source turns an item into one observation."""

    decoding: Callable[[pystac.Item, str, int], Band]
    clean: Callable[[np.ndarray], np.ndarray]
    open: Callable[[pystac.Asset], RasterFile]
    keep: Sequence[float]
    resampling: Resampling | None
    locator: Locator = field(default_factory=_shared_locator)

    def observe(self, items: Sequence[pystac.Item], window: GeoBox) -> np.ndarray:
        """Merge the items of one day to (band, y, x). The first with every band wins a pixel."""
        merged = self._read(items[0], window)
        for item in items[1:]:
            gaps = np.isnan(merged).sum(axis=0)
            if not gaps.any():
                break
            other = self._read(item, window)
            np.copyto(merged, other, where=np.isnan(other).sum(axis=0) < gaps)
        return merged

    def _read(self, item: pystac.Item, window: GeoBox) -> np.ndarray:
        with ExitStack() as stack:
            file, clear = opener(item, self.open, stack), None
            if MASK in item.properties:
                key, index = item.properties[MASK]
                clear = _clear_share(file(key), index, self.keep)
                if not self._any_clear(clear, window):
                    shape = len(item.properties[PLANES]), *window.shape
                    return np.full(shape, np.nan, np.float32)
            images = [
                file(key).image(
                    [self.decoding(item, key, index) for index in indexes],
                    window.transform.a,
                    resampling=self.resampling,
                )
                for key, indexes in by_asset(item)
            ]
            # Bands on one grid are warped together, and share one reading of the mask.
            groups = groupby(images, lambda i: (i.geobox.transform, i.geobox.shape, i.method))
            masked = (self._masked(list(group), clear) for _, group in groups)
            warped = [warp(image, window, self.locator) for image in masked]
        return warped[0] if len(warped) == 1 else np.concatenate(warped)

    def _masked(self, images: list[Image], clear: Image | None) -> Image:
        first, ends = images[0], list(accumulate(image.bands for image in images))

        def read(rows: slice, columns: slice) -> np.ndarray:
            factor = self._factor(clear, first.geobox, rows, columns) if clear else np.float32(1)
            if np.isnan(factor).all():  # nothing but cloud: spare the download
                return np.repeat(factor, ends[-1], axis=0)
            shape = ends[-1], rows.stop - rows.start, columns.stop - columns.start
            out = np.empty(shape, np.float32)
            for image, planes in zip(images, np.split(out, ends[:-1]), strict=True):
                np.multiply(self.clean(image.read(rows, columns)), factor, out=planes)
            return out

        return replace(first, bands=ends[-1], read=read)

    def _factor(self, clear: Image, pixels: GeoBox, rows: slice, columns: slice) -> np.ndarray:
        """1 where some pixels of a band are wholly clear, and NaN elsewhere."""
        if clear.geobox == pixels:
            share = clear.read(rows, columns)
        else:
            method: Resampling = "average" if is_finer(clear.geobox, pixels) else "nearest"
            share = warp(replace(clear, method=method), pixels[rows, columns], self.locator)
        return np.where(share > 0.999, np.float32(1), np.float32(np.nan))

    def _any_clear(self, clear: Image, window: GeoBox) -> bool:
        """Whether a mask has a clear pixel on a window, or near enough to have a say in it."""
        around = window.pad(math.ceil(2 * pixel_size_m(clear.geobox) / window.transform.a) + 1)
        near = parts(clear.geobox, around, "nearest", 4, self.locator)
        return any(clear.read(*part.source).any() for part in near)


def _clear_share(file: RasterFile, index: int, keep: Sequence[float]) -> Image:
    """1 where the mask has a class to keep, even one that the file calls nodata; 0 elsewhere."""

    def read(rows: slice, columns: slice) -> np.ndarray:
        classes, _ = file.read_stored([Band(index)], rows, columns)
        return np.logical_or.reduce([classes == kept for kept in keep]).astype(np.float32)

    return Image(file.geobox, 1, read)
