"""Read the scenes of a catalogue: load each on its own pixels, mask it, and then resample it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from itertools import groupby
from threading import Condition
from typing import Any

import numpy as np
import pystac
from cachetools import LRUCache, cached
from odc.geo.geobox import GeoBox

from ogfcloud.errors import ReadError
from ogfcloud.io.assets import map_assets
from ogfcloud.io.bands import Band
from ogfcloud.io.files import is_local
from ogfcloud.io.items import UNDATED
from ogfcloud.io.positions import Positions, locate, pixel_size_m
from ogfcloud.io.rasters import RasterFile, refuse_zero_block
from ogfcloud.io.stac import period
from ogfcloud.io.warp import Image, Locator, Resampling, is_finer, parts, warp

PLANES = "ogfcloud:planes"
"""Item property: the asset and the band number of each input band, in order."""

MASK = "ogfcloud:mask"
"""Item property: the asset and the band number of the mask, if there is one."""

OVERPASS = "ogfcloud:overpass"
"""Item property that keeps apart the observations of one day, for a sensor that has several."""

_POSITION_BYTES = 2**28  # enough for two UTM zones, with two sizes of pixel and a mask in each
_PROJECTION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"

Bands = tuple[RasterFile, list[Band]]
"""Some bands of an open asset."""


def solar_day(item: pystac.Item) -> date:
    """The date under an item by the sun, so that one overpass never falls on two days."""
    moment = item.datetime or period(item)[0]
    if not item.bbox or moment.time() == time(0):  # midnight stands for a date with no time
        return moment.date()
    utc = moment - (moment.utcoffset() or timedelta())
    return (utc + timedelta(hours=item.bbox[0] / 15)).date()


def _shared_locator() -> Locator:
    """Lets all dates share the positions of their pixels."""
    kept = LRUCache[tuple, Positions](_POSITION_BYTES, lambda found: 2 * found.padded.nbytes)
    return cached(kept, condition=Condition())(locate)


@dataclass(frozen=True)
class SceneReader:
    """How a source turns items into observations."""

    bands: Callable[[pystac.Item], list[Band]]
    """Gives the band of each of an item's `PLANES`."""
    clean: Callable[[np.ndarray], np.ndarray]
    open: Callable[[pystac.Asset], RasterFile]
    keep: Sequence[float]
    """The classes of the `MASK` that are clear."""
    locator: Locator = field(default_factory=_shared_locator)

    def read(self, item: pystac.Item, window: GeoBox) -> np.ndarray:
        """An item's (input, y, x) values on a window, with NaN where they are not clear."""
        cell_m, clear = window.transform.a, None
        with ExitStack() as stack:
            if MASK in item.properties:
                key, index = item.properties[MASK]
                clear = self._clear_share(stack.enter_context(self.open(item.assets[key])), index)
                if not self._any_clear(clear, window):
                    shape = len(item.properties[PLANES]), *window.shape
                    return np.full(shape, np.nan, np.float32)
            assets = self.open_bands(item, cell_m, stack)
            # Bands on one grid are loaded and warped together, and share one reading of the mask.
            groups = groupby(assets, lambda one: (one[0].geobox, one[0].method(one[1][0], cell_m)))
            images = [self._image(list(group), clear, cell_m) for _, group in groups]
            warped = [warp(image, window, self.locator) for image in images]
        values = warped[0] if len(warped) == 1 else np.concatenate(warped)
        zeros = [file.doubtful_zero(band) for file, bands in assets for band in bands]
        refuse_zero_block(values, zeros, f"Item {item.id}")
        return values

    def open_bands(self, item: pystac.Item, cell_m: float, stack: ExitStack) -> list[Bands]:
        """An item's input bands, in order, as runs that one read and one resampling can give."""
        keys = [key for key, _ in item.properties[PLANES]]
        assets = {key: item.assets[key] for key in keys}
        opened = map_assets(lambda asset: stack.enter_context(self.open(asset)), assets.values())
        files = dict(zip(assets, opened, strict=True))
        planes = zip(keys, self.bands(item), strict=True)
        runs = groupby(planes, lambda plane: (plane[0], files[plane[0]].method(plane[1], cell_m)))
        return [(files[key], [band for _, band in run]) for (key, _), run in runs]

    def _image(self, assets: list[Bands], clear: Image | None, cell_m: float) -> Image:
        first, ends = assets[0][0], np.cumsum([len(bands) for _, bands in assets]).tolist()

        def read(rows: slice, columns: slice) -> np.ndarray:
            pixels = first.geobox[rows, columns]
            factor = self._factor(clear, first.geobox, rows, columns) if clear else np.float32(1)
            if np.isnan(factor).all():  # nothing but cloud: spare the download
                return np.repeat(factor, ends[-1], axis=0)
            out = np.empty((ends[-1], *pixels.shape), np.float32)
            for values, planes in zip(load(assets, pixels), np.split(out, ends[:-1]), strict=True):
                np.multiply(self.clean(values), factor, out=planes)
            return out

        return Image(first.geobox, ends[-1], read, first.method(assets[0][1][0], cell_m))

    def _clear_share(self, file: RasterFile, index: int) -> Image:
        """1 where the mask has a class to keep, even one that the file calls nodata; else 0."""

        def read(rows: slice, columns: slice) -> np.ndarray:
            classes, _ = file.read_stored([index], rows, columns)
            return np.logical_or.reduce([classes == kept for kept in self.keep]).astype(np.float32)

        return Image(file.geobox, 1, read)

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


def overpasses(items: Sequence[pystac.Item]) -> tuple[list[date], list[list[pystac.Item]]]:
    """The day of each observation, in order, and the items that make it up."""
    groups = defaultdict(list)
    for item in items:
        groups[solar_day(item), item.properties.get(OVERPASS, "")].append(item)
    order = sorted(groups)
    return [day for day, _ in order], [groups[key] for key in order]


def observe(reader: SceneReader, items: Sequence[pystac.Item], window: GeoBox) -> np.ndarray:
    """Merge the items of one overpass to (input, y, x). The first with every band wins a pixel."""
    with excludable(items[0].id):
        merged = reader.read(items[0], window)
    for item in items[1:]:
        if not (gaps := np.isnan(merged).sum(axis=0)).any():
            break
        with excludable(item.id):
            other = reader.read(item, window)
        np.copyto(merged, other, where=np.isnan(other).sum(axis=0) < gaps)
    return merged


@contextmanager
def excludable(scene: str) -> Iterator[None]:
    """Tell how to go on without a scene that cannot be read. That is never done unasked."""
    try:
        yield
    except ReadError as error:
        raise type(error)(f"{error} To do without this scene, add {scene} to `exclude`.") from None


def load(assets: Sequence[Bands], pixels: GeoBox) -> list[np.ndarray]:
    """The physical (band, y, x) values of each of a scene's assets, on some of their own pixels."""
    import odc.stac  # brings in all of xarray and Dask

    grid = assets[0][0].geobox
    place = {
        "proj:wkt2": str(grid.crs),
        "proj:shape": grid.shape.yx,
        "proj:transform": grid.transform[:6],
    }
    scene = pystac.Item("scene", None, None, UNDATED, {}, stac_extensions=[_PROJECTION])
    readers, kinds, dimensions = {}, {}, {}
    for number, (file, bands) in enumerate(assets):
        key, href = f"asset_{number}", f"{file.href}#{number}"
        scene.add_asset(key, pystac.Asset(href, roles=["data"], extra_fields=place))
        readers[href], dimensions[f"{key}_band"] = _Reader(file, bands), len(bands)
        kinds[key] = {"data_type": "float32", "dims": [f"{key}_band", "y", "x"]}
    loaded = odc.stac.load(
        [scene],
        list(kinds),
        geobox=pixels,
        driver=_Driver(readers),  # type: ignore[arg-type]
        stac_cfg={"assets": kinds, "dims": dimensions},
        fuse_func="numpy.copyto",  # one item has nothing to be fused with
        pool=None if is_local(file.href) else len(assets),
    )
    return [loaded[key].to_numpy()[0] for key in kinds]


@dataclass(frozen=True)
class _Reader:
    """odc-stac's own reader neither retries nor signs anew, and ignores scales and masks."""

    file: RasterFile
    bands: list[Band]

    def read(self, _: Any, pixels: GeoBox, **__: Any) -> tuple[tuple[slice, slice], np.ndarray]:
        left, top = map(round, ~self.file.geobox.transform @ (pixels.transform @ (0, 0)))
        window = slice(top, top + pixels.height), slice(left, left + pixels.width)
        return np.s_[:, :], self.file.read(self.bands, *window)


@dataclass(frozen=True)
class _Driver:
    """An `odc.loader.ReaderDriver` that hands out readers of files that are open already."""

    readers: dict[str, _Reader]
    md_parser = dask_reader = aux_reader = None

    def open(self, source: Any, _: None) -> _Reader:
        return self.readers[source.uri]

    def restore_env(self, *_: Any) -> nullcontext[None]:
        return nullcontext()

    def new_load(self, *_: Any, **__: Any) -> None:
        """There is no state to make, carry or drop."""

    capture_env = finalise_load = new_load
