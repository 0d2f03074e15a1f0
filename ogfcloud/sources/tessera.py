"""The `tessera` source: Cambridge's yearly embeddings, from the Zarr store or the NPY tiles."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pystac
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from pydantic import field_validator

from ogfcloud.config.base import Location
from ogfcloud.errors import InputError, NoImageryError, ReadError, some
from ogfcloud.grid import Grid
from ogfcloud.io.arrays import NpyFile, open_zarr
from ogfcloud.io.files import file_name
from ogfcloud.io.footprints import EDGE_M, area_in_degrees
from ogfcloud.io.items import annual_item, data_assets
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import exists, map_requests, together
from ogfcloud.sources.base import Layout, add_note, require_year
from ogfcloud.sources.embedding import PIXEL_M, PUBLIC_BUCKET, Embedding, Piece
from ogfcloud.sources.tessera_zarr import find_squares, open_square

_BANDS = 128
_ROWS_AT_ONCE = 64
_CORRUPT = (
    "The provider's scales are corrupt in {}: they lie outside 0 to 1. Those pixels are left "
    "unmapped. Another `version` or `format` may have them."
)
_ON_REQUEST = "Version 2 is made only on request: for the Carpathians, only for 2020."
_WITHDRAWN = "The provider has announced that it will remove the NPY tiles."
_LASTING = "The lasting choice is `{source: tessera}`: the worldwide 1.1, which needs a new model."

_SPACE = "ogfcloud:space"
_ATTRIBUTION = (
    "TESSERA embeddings, University of Cambridge (licence: stated by its providers as CC0, CC BY "
    "and CC BY-SA; check before you pass them on)."
)


class _Dataset(NamedTuple):
    version: str
    variant: str
    zarr: str
    npy: str | None


# The first that fits the settings is the default.
_DATASETS = (
    _Dataset("1.1", "dclimate", "v1.1-dclimate", None),
    _Dataset("2.0", "2B-L~beta1", "v2-2B-L~beta1", "v2-2B-L~beta1"),
    _Dataset("2.0", "2B-L~beta2", "v2-2B-L~beta2", "v2-2B-L~beta2"),
    _Dataset("1.1", "cambridge", "v1.1", "v1.1-cam"),
    _Dataset("1.0", "vultr", "v1", "v1"),
)


class Tessera(Embedding):
    """The 128 bands of TESSERA. Each version and variant is a feature space of its own."""

    source: Literal["tessera"] = "tessera"
    url: Location = f"s3://{PUBLIC_BUCKET}/tessera/tessera"
    """A Zarr store, or the folder that holds the provider's `zarr`, `npy` and `landmasks`."""
    format: Literal["zarr", "npy"] = "zarr"
    """The Zarr store, or the tiles that the paper used."""
    version: str | None = None
    """Default: that of the store at `url`; else 1.1 for Zarr and 2.0 for tiles."""
    variant: str | None = None
    """Default: what the store's name says; else dclimate for 1.1 and 2B-L~beta1 for 2.0."""

    codebook = np.arange(-128, 128, dtype=np.float32)
    zones_lend = False

    @field_validator("version")
    @classmethod
    def _spell_version(cls, version: str | None) -> str | None:
        return version and _plain_version(version)

    @property
    def searched_at(self) -> str:
        return self.url

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        year = require_year(self.source, year, self.years)
        area = area_in_degrees(grid, EDGE_M)
        root = self.public(self.url).rstrip("/")
        if self.format == "npy":
            dataset = self._dataset()
            place, space = f"{root}/npy/{dataset.npy}", f"{dataset.version} {dataset.variant}"
            # A tile lies in the same place in every version, and the paper used the masks of 1.1.
            versions = dict.fromkeys([dataset.version.removesuffix(".0"), "1.1"])
            items = _find_tiles(place, [f"{root}/landmasks/v{v}" for v in versions], area, year)
        else:
            place = root if open_zarr(root) is not None else f"{root}/zarr/{self._dataset().zarr}"
            space, items = self._space_of(place), find_squares(place, area, year)
        if not items:
            raise NoImageryError(
                f"{place} has no finished data of {year} in the study area. Check `year`, "
                f"`version` and `variant`. {self._warning(space)}".strip()
            )
        if self.format == "npy" and self.url == Tessera.model_fields["url"].default:
            add_note(items, self._warning(space))
        for item in items:
            item.properties[_SPACE] = f"tessera {space}"
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        first = items[0].properties
        bands = [f"T{band:03}" for band in range(first["ogfcloud:bands"])]
        return self.describe(grid, bands, first[_SPACE], _ATTRIBUTION)

    def open(self, item: pystac.Item, cell_m: float, stack: ExitStack) -> Piece:
        piece = _open_tile(item, stack) if self.format == "npy" else open_square(item)

        def read(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
            codes, scale = piece.read(rows, columns)
            if is_corrupt(scale).any():
                piece.faults.add(_CORRUPT)
            return codes, np.where((scale > 0) & (scale < 1), scale, np.float32(np.nan))

        return Piece(piece.geobox, read, piece.faults)

    def _warning(self, space: str) -> str:
        """Why the provider may not have a dataset, now or later."""
        reasons = [_ON_REQUEST] * space.startswith("2.") + [_WITHDRAWN] * (self.format == "npy")
        return " ".join([*reasons, _LASTING]) if reasons else ""

    def _dataset(self) -> _Dataset:
        offered = [dataset for dataset in _DATASETS if getattr(dataset, self.format)]
        for dataset in offered:
            if self.version in (None, dataset.version) and self.variant in (None, dataset.variant):
                return dataset
        raise InputError(
            f"TESSERA has no such `version` and `variant` as {self.format}. Choose from: "
            f"{some(f'{dataset.version} {dataset.variant}' for dataset in offered)}."
        )

    def _space_of(self, store: str) -> str:
        """A store's version and variant. Only its name tells the variant."""
        if (group := open_zarr(store)) is None:
            raise InputError(
                f"url: there is no Zarr store at {self.url} or {store}. Check the address; for "
                "NPY tiles, set `format: npy`."
            )
        model, name = group.attrs.get("geoemb:model"), file_name(store).name
        named = next((dataset for dataset in _DATASETS if dataset.zarr == name), None)
        version = _plain_version(model.rpartition("/")[2]) if model else named and named.version
        variant = named.variant if named and named.version == version else None
        for key, own in {"version": version, "variant": variant}.items():
            if own and getattr(self, key) not in (None, own):
                raise InputError(
                    f"{key}: {store} holds {own}, not {getattr(self, key)}. Change one of the two."
                )
        if not (version := version or self.version):
            raise InputError(f"version: {store} does not say which it holds. Set `version`.")
        return f"{version} {variant or self.variant or name}"


def _plain_version(text: str) -> str:
    number = text.lower().removeprefix("v")
    return f"{number}.0" if number.isdigit() else number


def is_corrupt(scales: np.ndarray) -> np.ndarray:
    """Where a scale is one that TESSERA's own writer refuses, and does not just mark a gap.

    >>> is_corrupt(np.array([0.06, 1273, -0.5, 0, np.nan, np.inf])).tolist()
    [False, True, True, False, False, False]
    """
    return np.isfinite(scales) & ((scales < 0) | (scales >= 1))


def _find_tiles(
    folder: str, mask_folders: Sequence[str], area: shapely.Geometry, year: int
) -> list[pystac.Item]:
    """An item for each tile of a year in an area, given in degrees. No folder is listed."""

    def item_at(tenths: tuple[int, int]) -> pystac.Item | None:
        west, south = tenths
        outline = shapely.box(west / 10, south / 10, (west + 1) / 10, (south + 1) / 10)
        name = f"grid_{(west + 0.5) / 10:.2f}_{(south + 0.5) / 10:.2f}"
        stem = f"{folder}/{year}/{name}/{name}"
        if not (area.intersects(outline) and exists(f"{stem}.npy")):
            return None
        masks = [f"{masks}/{name}.tiff" for masks in mask_folders]
        if not (mask := next(filter(exists, masks), None)):
            raise ReadError(
                f"{masks[0]} is missing, and {name} has no position without it. Copy it."
            )
        assets = data_assets(embeddings=f"{stem}.npy", scales=f"{stem}_scales.npy", landmask=mask)
        return annual_item(f"{name}-{year}", outline, year, assets, bands=_BANDS)

    west, south, east, north = (math.floor(edge * 10) for edge in area.bounds)
    cells = product(range(west, east + 1), range(south, north + 1))
    return [item for item in map_requests(item_at, cells) if item]


def _open_tile(item: pystac.Item, stack: ExitStack) -> Piece:
    """The codes and scales of an item of `_find_tiles`, with water missing."""
    codes_file, scales_file, mask = together(
        partial(NpyFile, item.assets["embeddings"].href),
        partial(NpyFile, item.assets["scales"].href),
        lambda: stack.enter_context(RasterFile(item.assets["landmask"].href)),
    )
    shape = mask.geobox.shape.yx

    @cache
    def scales() -> np.ndarray:
        found = scales_file.read(slice(0, shape[0]), shape, "float32")
        in_range = (found > 0) & (found < 1)
        # In a file that is mostly corrupt, the scales that look right do so by chance.
        spoilt = np.count_nonzero(is_corrupt(found)) > np.count_nonzero(in_range)
        return np.full_like(found, -1) if spoilt else found

    def codes(rows: slice, columns: slice) -> np.ndarray:
        by_band = np.empty((_BANDS, rows.stop - rows.start, columns.stop - columns.start), np.int8)

        def fetch(first: int) -> None:
            own = slice(first, min(first + _ROWS_AT_ONCE, rows.stop))
            some_rows = codes_file.read(own, (*shape, _BANDS), "int8")
            for row, pixels in enumerate(some_rows, first - rows.start):  # a row fits in the cache
                by_band[:, row] = pixels[columns].T

        map_requests(fetch, range(rows.start, rows.stop, _ROWS_AT_ONCE))
        return by_band

    def read(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        land, by_band, scale = together(
            partial(mask.read_window, [1], rows, columns), partial(codes, rows, columns), scales
        )
        return by_band, np.where(land[0] != 0, scale[rows, columns], np.float32(np.nan))

    # The pixels were laid out from a corner snapped to 10 m, which the mask's corner is not.
    corner = mask.geobox.transform
    left, top = math.floor(round(corner.c / PIXEL_M, 6)), math.ceil(round(corner.f / PIXEL_M, 6))
    transform = Affine(PIXEL_M, 0, left * PIXEL_M, 0, -PIXEL_M, top * PIXEL_M)
    return Piece(GeoBox(shape, transform, mask.geobox.crs), read)
