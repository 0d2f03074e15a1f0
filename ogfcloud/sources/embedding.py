"""The base of sources of yearly int8 embeddings that come in pieces, in several UTM zones."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal
from zlib import crc32

import numpy as np
import pandas as pd
import pystac
from odc.geo.geobox import GeoBox

from ogfcloud.config.base import Location
from ogfcloud.features.embeddings import seam_jumps, seam_ratios, to_values
from ogfcloud.features.resample import average_codes
from ogfcloud.grid import Grid
from ogfcloud.io.crs import transformer
from ogfcloud.io.positions import Lattice, anchor, in_degrees
from ogfcloud.io.remote import map_requests, public_url, together
from ogfcloud.io.warp import Method, Part, Patchwork, default_method, parts
from ogfcloud.sources.base import Layout, Patch, Source, Years
from ogfcloud.threads import cores, map_slices

PIXEL_M = 10
PUBLIC_BUCKET = "us-west-2.opendata.source.coop"

ORIGIN = "origin"
"""Quality plane: the `origin_number` of the item that each pixel came from."""


@dataclass(frozen=True)
class Piece:
    """One raster of a provider's."""

    geobox: GeoBox
    read: Callable[[slice, slice], tuple[np.ndarray, np.ndarray]]
    """Gives the (band, y, x) codes of a window, and its (y, x) scales with NaN where missing."""
    faults: set[str] = field(default_factory=set)
    """Where `read` puts the wording of any `Fault` that it finds."""


class Embedding(Source):
    """Embeddings at 10 m. They stay int8 unless they have to be averaged or interpolated."""

    resampling: Literal["nearest", "bilinear", "average"] | None = None
    """Default: average on a grid of 15 m or more, else nearest."""
    public_endpoint: Location = "https://s3.us-west-2.amazonaws.com"
    """Where the provider's bucket is. It is read with none of the user's keys."""

    codebook: ClassVar[np.ndarray]
    """float32: the value of each code from -128 to 127, at a scale of 1."""
    zones_lend: ClassVar[bool]
    """Whether a pixel that its own UTM zone lacks may come from the next zone's overlap."""

    @property
    def years(self) -> Years:
        return 2017, None

    @abstractmethod
    def open(self, item: pystac.Item, cell_m: float, stack: ExitStack) -> Piece:
        """An item's raster, for cells of this size. What must be closed goes on the `stack`."""

    def public(self, href: str) -> str:
        """The anonymous address of a file in the provider's bucket. Others come back unchanged."""
        return public_url(href, self.public_endpoint, [PUBLIC_BUCKET])

    def describe(self, grid: Grid, bands: Sequence[str], space: str, attribution: str) -> Layout:
        """The layout of these bands on a grid."""
        coded = self._method(grid.resolution_m) == "nearest"
        codebook = tuple(self.codebook.tolist()) if coded else None
        return Layout(tuple(bands), (ORIGIN,), codebook, space, attribution)

    def pixels(self, items: Sequence[pystac.Item]) -> GeoBox:
        with ExitStack() as stack:
            return self.open(items[0], PIXEL_M, stack).geobox

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        method = self._method(geobox.transform.a)
        cell_m = geobox.transform.a if method == "average" else PIXEL_M
        groups: dict[Lattice, dict[int, Piece]] = defaultdict(dict)
        with ExitStack() as stack:
            opened = map_requests(lambda item: (item.id, self.open(item, cell_m, stack)), items)
            pieces = dict(opened)
            for name, piece in pieces.items():
                groups[anchor(piece.geobox)[0]][origin_number(name)] = piece
            values, planes = self._mosaic(list(groups.values()), len(layout.bands), geobox, method)
        missing = np.isnan(planes[0] if layout.codebook else values[0])
        if missing.any():
            np.copyto(values, values.dtype.type(0 if layout.codebook else np.nan), where=missing)
        faults = frozenset((fault, name) for name in pieces for fault in pieces[name].faults)
        return Patch(values, planes[0] if layout.codebook else None, planes[1:], faults)

    def _method(self, cell_m: float) -> Method:
        return self.resampling or default_method(PIXEL_M, cell_m, whole_numbers=True)

    def _mosaic(
        self, groups: Sequence[dict[int, Piece]], bands: int, window: GeoBox, method: Method
    ) -> tuple[np.ndarray, np.ndarray]:
        """Warp each zone apart, and give each pixel to its own."""
        zones = _zones(window)
        values, planes = _blank(bands, window, method)
        settled = np.zeros(window.shape, bool)
        for pieces in groups:
            own = zones == (next(iter(pieces.values())).geobox.crs.epsg or 0) % 100  # type: ignore[union-attr]
            filled = np.isfinite(planes[0])
            wanted = (own & ~settled) | (~filled & self.zones_lend)
            if not wanted.any():
                continue
            more_values, more_planes = self._warp(pieces, bands, window, method)
            taken = wanted & np.isfinite(more_planes[0])
            settled |= taken & own
            np.copyto(planes, more_planes, where=taken)
            if filled.any():
                np.copyto(values, more_values, where=taken)
            else:
                values = more_values
        if method != "nearest":
            values[0, np.isnan(planes[0])] = np.nan
        return values, planes

    def _warp(
        self, pieces: dict[int, Piece], bands: int, window: GeoBox, method: Method
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values of aligned pieces on a window, and its planes of scale and origin."""
        patchwork = Patchwork([piece.geobox for piece in pieces.values()])
        values, planes = _blank(bands, window, method)
        pixel_bytes = bands * (8 if method == "bilinear" else 1)
        for part in parts(patchwork.geobox, window, method, pixel_bytes):
            codes, block = _read_block(pieces, patchwork, bands, *part.source)
            part.resample(block, planes, "nearest")
            if method == "nearest":
                _pick(part, codes, values)
            elif method == "bilinear":
                part.resample(to_values(codes, block[0], self.codebook), values)
            else:
                _average(part, codes, block[0], self.codebook, values[:, *part.target])
        if method != "nearest":
            planes[0] = np.where(np.isnan(values[0]), np.nan, 1)
        return values, planes


def utm_zone(longitude: Any) -> Any:
    """The 6-degree zone of each longitude.

    >>> utm_zone(np.array([23.99, 24.0])).tolist()
    [34, 35]
    """
    return np.floor_divide(longitude + 180, 6).astype(int) % 60 + 1


def origin_number(item_id: str) -> int:
    """A number for an item that float32 holds exactly, whatever other items there are."""
    return crc32(item_id.encode()) % 2**24


def measure_seams(patch: Patch | None, layout: Layout) -> np.ndarray:
    """The `seam_jumps` of one tile of any layer. A layer with no `ORIGIN` plane has none."""
    if patch is None or patch.quality is None or ORIGIN not in layout.quality:
        return np.empty((0, 6))

    def vectors(pixels: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        values = patch.values[:, *pixels]
        if patch.scale is None:
            return values
        return to_values(values, patch.scale[pixels], layout.codebook or ())

    return seam_jumps(vectors, patch.quality[layout.quality.index(ORIGIN)])


def seam_table(jumps: Sequence[np.ndarray], item_ids: Sequence[str]) -> pd.DataFrame:
    """The `seam_ratios` of a layer, from each tile's `measure_seams`, with the items named."""
    names = {origin_number(name): name for name in item_ids}
    table = seam_ratios(np.concatenate(jumps))
    return table.assign(first=table["first"].map(names), second=table["second"].map(names))


def _blank(bands: int, window: GeoBox, method: Method) -> tuple[np.ndarray, np.ndarray]:
    """Values and planes with every pixel missing. Of floats, only the first band says so."""
    values = np.zeros((bands, *window.shape), np.int8 if method == "nearest" else np.float32)
    if method != "nearest":
        values[0] = np.nan
    return values, np.full((2, *window.shape), np.nan, np.float32)


def _pick(part: Part, codes: np.ndarray, out: np.ndarray) -> None:
    step = -(-len(codes) // cores())
    map_slices(lambda bands: part.resample(codes[bands], out[bands]), len(codes), step)


def _average(
    part: Part, codes: np.ndarray, scale: np.ndarray, codebook: np.ndarray, out: np.ndarray
) -> None:
    cells = part.positions.centres, part.positions.sizes

    def average(rows: slice) -> None:
        centres, sizes = (np.ascontiguousarray(planes[:, rows]) for planes in cells)
        out[:, rows] = average_codes(codes, scale, codebook, part.corner, centres, sizes)

    map_slices(average, out.shape[1], step=8)


def _zones(window: GeoBox) -> np.ndarray:
    """The UTM zone of each pixel."""
    to_degrees = transformer(str(window.crs), "EPSG:4326")
    west, east = utm_zone(np.array(to_degrees.transform_bounds(*window.boundingbox)[::2]))
    if west == east:
        return np.full(window.shape, west)
    return utm_zone(in_degrees(window)[1, :-1, :-1])


def _read_block(
    pieces: dict[int, Piece], patchwork: Patchwork, bands: int, rows: slice, columns: slice
) -> tuple[np.ndarray, np.ndarray]:
    """A block's codes, and its planes of scale and origin. The first piece with a value wins."""
    shape = rows.stop - rows.start, columns.stop - columns.start
    codes, planes = np.zeros((bands, *shape), np.int8), np.full((2, *shape), np.nan, np.float32)
    numbers, overlaps = list(pieces), list(patchwork.overlaps(rows, columns))
    answers = together(*(partial(pieces[numbers[k]].read, *own) for k, own, _ in overlaps))
    for (k, _, place), (more, scale) in zip(overlaps, answers, strict=True):
        free = np.isnan(planes[0, *place])
        # Providers have filled gaps with vectors of zeros, which no model gives.
        taken = free & np.isfinite(scale) & np.bitwise_or.reduce(more).astype(bool)
        if not free.all():
            np.copyto(codes[:, *place], more, where=taken)
        elif more.shape == codes.shape:
            codes = np.ascontiguousarray(more)
        else:
            codes[:, *place] = more
        np.copyto(planes[0, *place], scale, where=taken)
        planes[1, *place][taken] = numbers[k]
    return codes, planes
