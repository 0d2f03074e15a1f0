"""Bring any raster onto a window of the grid, with values that do not depend on the window."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from ogfcloud.features import resample
from ogfcloud.io.positions import Lattice, Positions, anchor, are_aligned, locate, pixel_size_m

Resampling = Literal["nearest", "bilinear", "average", "mode"]
Method = Literal[Resampling, "surface", "share"]
"""`surface` is bilinear that carries the gradient on to the data's edge, as slopes need. `share` is
the mean over a whole cell with missing pixels as 0, in a cell that has any valid one.
"""

Window = tuple[slice, slice]
"""Rows and columns."""

Locator = Callable[[Lattice, GeoBox], Positions]
"""`locate`, or a version of it that remembers its answers."""

BLOCK_BYTES = 96 * 2**20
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


@dataclass(frozen=True)
class Part:
    """A part of a window, and the block of a raster that it needs."""

    source: Window
    """The rows and columns to read."""
    corner: tuple[int, int]
    """The row and column at which they start on the raster's lattice."""
    target: Window
    """The rows and columns of the window."""
    positions: Positions
    method: Method

    def resample(self, block: np.ndarray, out: np.ndarray, method: Method | None = None) -> None:
        """Fill this part of the whole window's (band, y, x) from the block that was read."""
        method = method or self.method
        # One memory layout means one compiled version of each kernel.
        result = np.ascontiguousarray(out[:, *self.target])
        where = (np.ascontiguousarray(block), *self.corner, self.positions.centres)
        if method == "nearest":
            resample.nearest(*where, result)
        elif method in ("bilinear", "surface"):
            resample.bilinear(*where, method == "surface", result)
        else:
            kernel = resample.mode if method == "mode" else resample.average
            kernel(*where, self.positions.sizes, result)
        if method == "share":
            result *= self._valid_share(block, result.shape)
        if result.base is None:
            out[:, *self.target] = result

    def _valid_share(self, block: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """How much of each cell has valid pixels. Ground beyond the raster has none."""
        margin, share = int(np.nanmax(self.positions.sizes)) + 1, np.zeros(shape, np.float32)
        valid = np.pad(
            np.isfinite(block).astype("f4"), [(0, 0), (margin, margin), (margin, margin)]
        )
        top, left = (start - margin for start in self.corner)
        resample.average(valid, top, left, self.positions.centres, self.positions.sizes, share)
        return share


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


def warp(image: Image, window: GeoBox, locator: Locator = locate) -> np.ndarray:
    """Resample every band of an image onto a window.

    Returns
    -------
    numpy.ndarray
        (band, y, x) of the image's type. Ground outside the image is NaN, or 0 for integers.
    """
    if are_aligned(image.geobox, window):
        return _copy(image, window)
    out = _blank(image, window)
    for part in parts(image.geobox, window, image.method, image.bands * out.itemsize, locator):
        part.resample(image.read(*part.source), out)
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


def parts(
    raster: GeoBox, window: GeoBox, method: Method, pixel_bytes: int, locator: Locator = locate
) -> Iterator[Part]:
    """Cut a window into parts that each need at most `BLOCK_BYTES` of a raster."""
    lattice, *origin = anchor(raster)
    located, whole = locator(lattice, window), (slice(0, window.height), slice(0, window.width))
    waiting = [whole]
    while waiting:
        rows, columns = target = waiting.pop()
        padded = located.padded[:, rows.start : rows.stop + 1, columns.start : columns.stop + 1]
        # What is worked out from the shared positions is then shared too.
        positions = located if target == whole else Positions(padded)
        if np.isnan(positions.bounds).any():
            continue
        aligned = method in ("bilinear", "surface") and positions.on_centres
        own: Method = "nearest" if aligned else method
        reach = _reach(own, positions)
        start = np.maximum(np.floor(positions.bounds[:, 0] - reach).astype(int) - origin, 0)
        stop = np.floor(positions.bounds[:, 1] + reach).astype(int) + 1 - origin
        stop = np.minimum(stop, raster.shape.yx)
        if (stop <= start).any():
            continue
        size = max(pixel_bytes, _WORK_BYTES) * np.prod(stop - start)
        if size > BLOCK_BYTES and positions.centres[0].size > 1:
            waiting += _halves(rows, columns)
        else:
            yield Part(spans(start, stop), tuple((start + origin).tolist()), target, positions, own)


def spans(start: np.ndarray, stop: np.ndarray) -> Window:
    """The rows and columns between two corners."""
    rows, columns = map(slice, start.tolist(), stop.tolist())
    return rows, columns


def covering_blocks(
    rows: slice, columns: slice, shape: tuple[int, int]
) -> dict[tuple[int, int], tuple[int, int]]:
    """The blocks that a window touches, each with where its first pixel lies in the window.

    >>> covering_blocks(slice(3, 5), slice(0, 2), (4, 4))
    {(0, 0): (-3, 0), (1, 0): (1, 0)}
    """
    height, width = shape
    return {
        (i, j): (i * height - rows.start, j * width - columns.start)
        for i in range(rows.start // height, -(-rows.stop // height))
        for j in range(columns.start // width, -(-columns.stop // width))
    }


def copy_overlap(block: np.ndarray, out: np.ndarray, top: int, left: int) -> None:
    """Copy what fits of a (..., y, x) block whose first pixel lies at this row and column."""
    height, width = block.shape[-2:]
    place = out[..., max(top, 0) : top + height, max(left, 0) : left + width]
    block = block[..., max(-top, 0) :, max(-left, 0) :]
    place[...] = block[..., : place.shape[-2], : place.shape[-1]]


class Patchwork:
    """Several rasters on one lattice, seen as one."""

    def __init__(self, rasters: Sequence[GeoBox]) -> None:
        starts = np.array([anchor(raster)[1:] for raster in rasters])
        row, column = (starts.min(axis=0) - starts[0]).tolist()
        self._starts = starts - starts.min(axis=0)
        self._stops = self._starts + [raster.shape.yx for raster in rasters]
        transform = rasters[0].transform @ Affine.translation(column, row)
        self.geobox = GeoBox(tuple(self._stops.max(axis=0).tolist()), transform, rasters[0].crs)

    def overlaps(self, rows: slice, columns: slice) -> Iterator[tuple[int, Window, Window]]:
        """Each raster that meets a block: its number, and the overlap in it and in the block."""
        start, stop = np.array([rows.start, columns.start]), np.array([rows.stop, columns.stop])
        lows, highs = np.maximum(self._starts, start), np.minimum(self._stops, stop)
        for k in np.flatnonzero((lows < highs).all(axis=1)).tolist():
            own = spans(lows[k] - self._starts[k], highs[k] - self._starts[k])
            yield k, own, spans(lows[k] - start, highs[k] - start)


def _blank(image: Image, window: GeoBox) -> np.ndarray:
    fill = np.nan if image.dtype == "float32" else 0
    return np.full((image.bands, *window.shape), fill, image.dtype)


def _copy(image: Image, window: GeoBox) -> np.ndarray:
    """Read a window whose cells are an image's pixels, which no method would change."""
    top, left = np.subtract(anchor(window)[1:], anchor(image.geobox)[1:]).tolist()
    row_bytes = max(image.bands * np.dtype(image.dtype).itemsize, _WORK_BYTES) * window.width
    step, whole = max(BLOCK_BYTES // row_bytes, 1), Patchwork([image.geobox])
    bottom, right = top + window.height, left + window.width
    inside = 0 <= top < bottom <= image.geobox.height and 0 <= left < right <= image.geobox.width
    if inside and step >= window.height:  # one read gives all, and is copied only if it is a view
        block = image.read(slice(top, bottom), slice(left, right))
        return np.require(block, image.dtype, ["C_CONTIGUOUS", "OWNDATA"])
    out = _blank(image, window)
    for first in range(0, window.height, step):
        rows = slice(top + first, top + min(first + step, window.height))
        for _, own, place in whole.overlaps(rows, slice(left, right)):
            out[:, first:][:, *place] = image.read(*own)
    return out


def _reach(method: Method, positions: Positions) -> np.ndarray | float:
    """How many source rows and columns a method looks beyond a position."""
    if method in ("average", "mode", "share"):
        return np.fmax.reduce(positions.sizes.reshape(2, -1), axis=1, initial=0) / 2
    return 0.0 if method == "nearest" else 1.0


def _halves(rows: slice, columns: slice) -> list[Window]:
    """A window cut across its longer side, the later half first."""
    tall = rows.stop - rows.start >= columns.stop - columns.start
    side = rows if tall else columns
    middle = (side.start + side.stop) // 2
    halves = slice(middle, side.stop), slice(side.start, middle)
    return [(half, columns) if tall else (rows, half) for half in halves]


def _join(images: Sequence[Image]) -> Image:
    """One image made of several on the same lattice."""
    first = images[0]
    if len(images) == 1:
        return first
    patchwork = Patchwork([image.geobox for image in images])

    def read(rows: slice, columns: slice) -> np.ndarray:
        shape = first.bands, rows.stop - rows.start, columns.stop - columns.start
        out = np.full(shape, np.nan, np.float32)
        for k, own, place in patchwork.overlaps(rows, columns):
            np.copyto(out[:, *place], images[k].read(*own), where=np.isnan(out[:, *place]))
        return out

    return replace(first, geobox=patchwork.geobox, read=read)
