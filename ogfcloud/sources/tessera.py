"""The `tessera` source: Cambridge's yearly embeddings, from the Zarr store or the NPY tiles."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Literal, NamedTuple

import numpy as np
import pystac
from pydantic import field_validator

from ogfcloud.config.base import Location
from ogfcloud.errors import InputError, NoImageryError, some
from ogfcloud.grid import Grid
from ogfcloud.io.files import file_name
from ogfcloud.io.items import EDGE_M, area_in_degrees
from ogfcloud.io.remote import MissingFileError, exists
from ogfcloud.io.shards import read_node
from ogfcloud.sources.base import Layout, require_year
from ogfcloud.sources.embedding import PUBLIC_BUCKET, Embedding, Piece
from ogfcloud.sources.tessera_tiles import find_tiles, is_corrupt, open_tile
from ogfcloud.sources.tessera_zarr import find_shards, open_shard

_CORRUPT = (
    "The provider's scales are corrupt in {}: they lie outside 0 to 1. Those pixels are left "
    "unmapped. Another `version` or `format` may have them."
)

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

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        year = require_year(self.source, year, self.years)
        area = area_in_degrees(grid, EDGE_M)
        root = self.public(self.url).rstrip("/")
        if self.format == "npy":
            dataset = self._dataset()
            place, space = f"{root}/npy/{dataset.npy}", f"{dataset.version} {dataset.variant}"
            # A tile lies in the same place in every version, and the paper used the masks of 1.1.
            versions = dict.fromkeys([dataset.version.removesuffix(".0"), "1.1"])
            items = find_tiles(place, [f"{root}/landmasks/v{v}" for v in versions], area, year)
        else:
            place = root if exists(f"{root}/zarr.json") else f"{root}/zarr/{self._dataset().zarr}"
            space, items = self._space_of(place), find_shards(place, area, year)
        if not items:
            raise NoImageryError(
                f"{place} has no finished data of {year} in the study area. Check `year`, "
                "`version` and `variant`."
            )
        for item in items:
            item.properties[_SPACE] = f"tessera {space}"
        return items

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        first = items[0].properties
        bands = [f"T{band:03}" for band in range(first["ogfcloud:bands"])]
        return self.describe(grid, bands, first[_SPACE], _ATTRIBUTION)

    def open(self, item: pystac.Item, cell_m: float, stack: ExitStack) -> Piece:
        piece = open_tile(item, stack) if self.format == "npy" else open_shard(item)

        def read(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
            codes, scale = piece.read(rows, columns)
            if is_corrupt(scale).any():
                piece.faults.add(_CORRUPT)
            return codes, np.where((scale > 0) & (scale < 1), scale, np.float32(np.nan))

        return Piece(piece.geobox, read, piece.faults)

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
        try:
            model = read_node(store).get("attributes", {}).get("geoemb:model")
        except MissingFileError:
            raise InputError(
                f"url: there is no Zarr store at {self.url} or {store}. Check the address; for "
                "NPY tiles, set `format: npy`."
            ) from None
        name = file_name(store).name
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
