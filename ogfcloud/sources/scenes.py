"""Read one scene of a catalogue: decode it, mask it, and only then resample it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from itertools import groupby

import numpy as np
import pystac
from odc.geo.geobox import GeoBox

from ogfcloud.sources.assets import Band, RasterFile, Signer
from ogfcloud.sources.catalog import period
from ogfcloud.sources.items import open_asset
from ogfcloud.sources.warp import Image, Resampling, is_finer, warp

PLANES = "ogfcloud:planes"
"""Item property: the asset and the band number of each input band, in order."""

MASK = "ogfcloud:mask"
"""Item property: the asset and the band number of the mask, if there is one."""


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


@contextmanager
def open_assets(item: pystac.Item, sign: Signer) -> Iterator[dict[str, RasterFile]]:
    """Open each of an item's assets once."""
    with ExitStack() as stack:
        yield {
            key: stack.enter_context(open_asset(asset, sign=sign))
            for key, asset in item.assets.items()
        }


@dataclass(frozen=True)
class SceneReader:
    """How a source turns an item into one observation."""

    decoding: Callable[[pystac.Item, str, int], Band]
    clean: Callable[[np.ndarray], np.ndarray]
    sign: Signer
    keep: Sequence[float]
    resampling: Resampling | None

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
        with open_assets(item, self.sign) as files:
            images = [
                files[key].image(
                    [self.decoding(item, key, index) for index in indexes],
                    window.transform.a,
                    resampling=self.resampling,
                )
                for key, indexes in by_asset(item)
            ]
            clear = None
            if MASK in item.properties:
                key, index = item.properties[MASK]
                clear = _clear_share(files[key], index, self.keep)
            # Bands on one grid are warped together, and share one reading of the mask.
            groups = groupby(images, lambda i: (i.geobox.transform, i.geobox.shape, i.method))
            parts = [warp(self._masked(list(group), clear), window) for _, group in groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _masked(self, images: list[Image], clear: Image | None) -> Image:
        first = images[0]
        count = sum(image.bands for image in images)

        def read(rows: slice, columns: slice) -> np.ndarray:
            if clear is None:
                return decoded(rows, columns)
            if clear.geobox == first.geobox:
                share = clear.read(rows, columns)
            else:
                finer = is_finer(clear.geobox, first.geobox)
                resampled = replace(clear, method="average" if finer else "nearest")
                share = warp(resampled, first.geobox[rows, columns])
            factor = np.where(share > 0.999, np.float32(1), np.float32(np.nan))
            if np.isnan(factor).all():  # nothing but cloud: spare the download
                return np.repeat(factor, count, axis=0)
            values = decoded(rows, columns)
            return np.multiply(values, factor, out=values)

        def decoded(rows: slice, columns: slice) -> np.ndarray:
            return self.clean(np.concatenate([image.read(rows, columns) for image in images]))

        return replace(first, bands=count, read=read)


def _clear_share(file: RasterFile, index: int, keep: Sequence[float]) -> Image:
    """1 where the mask has a class to keep, even one that the file calls nodata; 0 elsewhere."""

    def read(rows: slice, columns: slice) -> np.ndarray:
        classes, _ = file.read_stored([Band(index)], rows, columns)
        return np.isin(classes, keep).astype(np.float32)

    return Image(file.geobox, 1, read)
