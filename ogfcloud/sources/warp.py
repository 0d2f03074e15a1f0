"""Bring any raster onto a window of the grid, with values that do not depend on the window."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from ogfcloud.features import resample
from ogfcloud.sources.positions import Positions, anchor, locate, pixel_size_m

Resampling = Literal["nearest", "bilinear", "average", "mode"]
Method = Literal[Resampling, "surface"]
"""`surface` is bilinear that carries the gradient on to the data's edge, as slopes need."""

BLOCK_BYTES = 64 * 2**20
"""The most that is asked of an image at once, unless a single cell of the grid needs more."""

_WORK_BYTES = 48  # a pixel: what even a one-band image may need to work out its values

COARSER = 1.5
"""A grid whose cells are this many times as wide as a source's pixels is clearly coarser."""


@dataclass(frozen=True)
class Image:
    """A raster of any format and orientation, read by window."""

    geobox: GeoBox
    bands: int
    read: Callable[[slice, slice], np.ndarray]
    """Gives (band, y, x) for rows and columns inside `geobox`.

    The values are float32 with NaN where missing. Only `nearest` also takes integer codes.
    """
    method: Method = "nearest"
    dtype: str = "float32"


def default_method(
    pixel_m: float, resolution_m: float, *, whole_numbers: bool, categorical: bool = False
) -> Resampling:
    """Choose a resampling that neither invents class codes nor skips pixels.

    >>> [default_method(10, cell, whole_numbers=True) for cell in (5, 10, 100)]
    ['nearest', 'nearest', 'average']
    """
    if resolution_m >= COARSER * pixel_m:
        return "mode" if categorical else "average"
    return "nearest" if whole_numbers or categorical else "bilinear"


def warp(image: Image, window: GeoBox) -> np.ndarray:
    """Resample every band of an image onto a window.

    Returns
    -------
    numpy.ndarray
        (band, y, x) of the image's type. Ground outside the image is NaN, or 0 for integers.
    """
    fill = np.nan if image.dtype == "float32" else 0
    out = np.full((image.bands, *window.shape), fill, image.dtype)
    _fill(image, locate(anchor(image.geobox)[0], window), out)
    return out


def warp_mosaic(images: Sequence[Image], window: GeoBox) -> np.ndarray:
    """Resample several float images onto a window, where the first valid value wins.

    Consecutive images with aligned pixels are joined first, so that no seam shows between them.
    """
    groups = groupby(images, key=lambda image: (anchor(image.geobox)[0], image.method))
    layers = (warp(_join(list(group)), window) for _, group in groups)
    out = next(layers)
    for layer in layers:
        np.copyto(out, layer, where=np.isnan(out))
    return out


def is_finer(image: GeoBox, other: GeoBox) -> bool:
    """Whether the first raster has clearly smaller pixels than the second."""
    return pixel_size_m(other) >= COARSER * pixel_size_m(image)


def _fill(image: Image, positions: Positions, out: np.ndarray) -> None:
    method = image.method
    if method in ("bilinear", "surface") and positions.on_centres:
        method = "nearest"
    if np.isnan(positions.bounds).any():
        return
    origin = np.array(anchor(image.geobox)[1:])
    reach = _reach(method, positions)
    start = np.maximum(np.floor(positions.bounds[:, 0] - reach).astype(int) - origin, 0)
    stop = np.floor(positions.bounds[:, 1] + reach).astype(int) + 1 - origin
    stop = np.minimum(stop, image.geobox.shape.yx)
    if (stop <= start).any():
        return
    size = max(image.bands * out.itemsize, _WORK_BYTES) * np.prod(stop - start)
    if size > BLOCK_BYTES and out[0].size > 1:
        for half, part in _halves(positions, out):
            _fill(image, half, part)
        return
    block = np.ascontiguousarray(image.read(*map(slice, start.tolist(), stop.tolist())))
    # One memory layout means one compiled version of each kernel.
    result = np.ascontiguousarray(out)
    top, left = (start + origin).tolist()
    where = (block, top, left, positions.centres)
    if method == "nearest":
        resample.nearest(*where, result)
    elif method in ("bilinear", "surface"):
        resample.bilinear(*where, method == "surface", result)
    else:
        kernel = resample.average if method == "average" else resample.mode
        kernel(*where, positions.sizes, result)
    if result is not out:
        out[:] = result


def _reach(method: Method, positions: Positions) -> np.ndarray | float:
    """How many source rows and columns a method looks beyond a position."""
    if method in ("average", "mode"):
        return np.fmax.reduce(positions.sizes.reshape(2, -1), axis=1, initial=0) / 2
    return 0.0 if method == "nearest" else 1.0


def _halves(positions: Positions, out: np.ndarray) -> Iterator[tuple[Positions, np.ndarray]]:
    middle = max(out.shape[1:]) // 2
    if out.shape[1] >= out.shape[2]:
        yield Positions(positions.padded[:, : middle + 1]), out[:, :middle]
        yield Positions(positions.padded[:, middle:]), out[:, middle:]
    else:
        yield Positions(positions.padded[:, :, : middle + 1]), out[:, :, :middle]
        yield Positions(positions.padded[:, :, middle:]), out[:, :, middle:]


def _join(images: Sequence[Image]) -> Image:
    """One image made of several on the same lattice."""
    first = images[0]
    if len(images) == 1:
        return first
    starts = np.array([anchor(image.geobox)[1:] for image in images])
    corner = (starts.min(axis=0) - starts[0]).tolist()
    starts -= starts.min(axis=0)
    stops = starts + [image.geobox.shape.yx for image in images]

    def read(rows: slice, columns: slice) -> np.ndarray:
        start, stop = np.array([rows.start, columns.start]), np.array([rows.stop, columns.stop])
        out = np.full((first.bands, *(stop - start)), np.nan, np.float32)
        lows, highs = np.maximum(starts, start), np.minimum(stops, stop)
        for k in np.flatnonzero((lows < highs).all(axis=1)).tolist():
            part = out[:, *map(slice, lows[k] - start, highs[k] - start)]
            values = images[k].read(*map(slice, lows[k] - starts[k], highs[k] - starts[k]))
            np.copyto(part, values, where=np.isnan(part))
        return out

    transform = first.geobox.transform @ Affine.translation(corner[1], corner[0])
    geobox = GeoBox(tuple(stops.max(axis=0).tolist()), transform, first.geobox.crs)
    return replace(first, geobox=geobox, read=read)
