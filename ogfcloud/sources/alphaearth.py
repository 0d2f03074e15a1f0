"""The `alphaearth` source: Google's yearly embeddings, as south-up int8 COGs."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from threading import Condition
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pystac
import shapely
from cachetools import LRUCache, cached
from pystac.utils import make_absolute_href

from ogfcloud.config.base import Location
from ogfcloud.errors import InputError, NoImageryError, some
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid
from ogfcloud.io.assets import DATA, inspect
from ogfcloud.io.datasets import on_disk
from ogfcloud.io.files import is_local
from ogfcloud.io.footprints import EDGE_M, area_in_degrees
from ogfcloud.io.items import annual_item, data_assets
from ogfcloud.io.remote import map_requests, together, version
from ogfcloud.io.scratch import ScratchFile
from ogfcloud.io.tiff import TiledFile
from ogfcloud.io.warp import copy_overlap, covering_blocks
from ogfcloud.sources.base import Layout, require_year
from ogfcloud.sources.embedding import PIXEL_M, PUBLIC_BUCKET, Embedding, Piece

BANDS = tuple(f"A{band:02}" for band in range(64))
NODATA = -128

SPOOL_BYTES = 3 * 2**29
"""The most that a process keeps on disk: the unpacked blocks under a row of tiles 80 km long."""

_BYTES_AT_ONCE = 2**24
_ROOT = f"s3://{PUBLIC_BUCKET}/tge-labs/aef/v1/annual"
_INDEX = "aef_index_stac_geoparquet.parquet"
_ATTRIBUTION = (
    "The AlphaEarth Foundations Satellite Embedding dataset is produced by Google and Google "
    "DeepMind. (Licence: CC BY 4.0.)"
)
_NOT_UNIT = (
    "Vectors in {} do not have the length 1 that AlphaEarth's have, so they are damaged or encoded "
    "in another way, and are not comparable with others. Check `url` and `index`."
)
_LINEAR = np.arange(-128, 128) / 127.5


class _EmbeddingFile(TiledFile):
    page_bytes = 2**17  # the header lists some 6,000 blocks


class AlphaEarth(Embedding):
    """The 64 bands of AlphaEarth Foundations' Satellite Embedding, version 1."""

    source: Literal["alphaearth"] = "alphaearth"
    url: Location = _ROOT
    """The folder with a folder for each year. The index's addresses are moved to it."""
    index: Location | None = None
    """The stac-geoparquet index. Default: the one in `url`."""

    codebook = (_LINEAR * np.abs(_LINEAR)).astype(np.float32)
    zones_lend = True

    @property
    def searched_at(self) -> str:
        return self.index or self.url

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        year = require_year(self.source, year, self.years)
        index = self.public(self.index or f"{self.url.rstrip('/')}/{_INDEX}")
        rows = _rows_over(index, area_in_degrees(grid, EDGE_M))
        items = {}
        for row in rows[rows["year"] == year].itertuples():
            href = make_absolute_href(row.href, index)
            if href.startswith(f"{_ROOT}/"):
                href = self.url.rstrip("/") + href.removeprefix(_ROOT)
            # An id alone may be shared by the files of several zones.
            name = f"{row.id}-{row.epsg}"
            items[name] = annual_item(name, row.outline, year, data_assets(data=self.public(href)))
        if not items:
            years = some(sorted(set(rows["year"])), most=20)
            remedy = f"It has {years}: check `year`." if years else "Check the area."
            raise NoImageryError(f"{index} has no file of {year} in the study area. {remedy}")
        assets = [item.assets[DATA] for item in items.values()]
        inspect([asset for asset in assets if is_local(asset.href)], grid)
        return [items[name] for name in sorted(items)]

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return self.describe(grid, BANDS, "alphaearth v1 annual", _ATTRIBUTION)

    def open(self, item: pystac.Item, cell_m: float, stack: ExitStack) -> Piece:
        href = item.assets[DATA].href
        file, stamp = together(lambda: _EmbeddingFile(href), lambda: version(href))
        stack.enter_context(file)
        count = len(file.descriptions)
        if file.dtype != np.int8 or count != len(BANDS):
            raise InputError(
                f"{href} has {count} bands of {file.dtype}, not 64 of int8. For an export from "
                "Earth Engine, use `source: raster`."
            )
        # With two pixels or more across a cell, little from outside the cell is averaged in.
        file, faults = file.overview(cell_m / (2 * PIXEL_M)), set[str]()

        def read(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
            codes = _read_spooled(file, stamp, rows, columns)
            scale = np.where(codes.min(axis=0) == NODATA, np.float32(np.nan), np.float32(1))
            sample = to_values(codes[:, ::16, ::16], scale[::16, ::16], self.codebook)
            lengths = np.linalg.norm(sample, axis=0)
            if (np.abs(lengths[lengths > 0] - 1) > 0.1).any():  # rounding to int8 gives 0.01
                faults.add(_NOT_UNIT)
            return codes, scale

        return Piece(file.geobox, read, faults)


def _read_spooled(file: TiledFile, stamp: str, rows: slice, columns: slice) -> np.ndarray:
    """All bands of a window, from blocks that wait on disk for the neighbouring tiles.

    A tile of 512 pixels touches 2.25 blocks of 1,024 on average, nine times its own pixels.
    """
    out = np.empty((len(BANDS), rows.stop - rows.start, columns.stop - columns.start), np.int8)
    corners = covering_blocks(rows, columns, file.block_shape)
    pixels = math.prod(map(min, file.block_shape, file.geobox.shape.yx))
    numbers, step = range(1, len(BANDS) + 1), max(_BYTES_AT_ONCE // pixels, 1)

    def fill(place: tuple[int, int], first: int) -> None:
        scratch, shape = block_of(file, stamp, numbers[first : first + step], *place)
        block = scratch.view(file.dtype).reshape(shape)
        copy_overlap(block, out[first : first + step], *corners[place])

    map_requests(lambda one: fill(*one), product(corners, range(0, len(BANDS), step)), at_once=8)
    return out


@cached(
    LRUCache(SPOOL_BYTES, getsizeof=lambda block: math.prod(block[1])),
    key=lambda file, *rest: (file.href, file.geobox.shape.yx, *rest),
    condition=Condition(),
)
def block_of(
    file: TiledFile, stamp: str, bands: range, row: int, column: int
) -> tuple[ScratchFile, tuple[int, ...]]:
    """Some bands of a block of the file's version `stamp`. Threads that want the same wait."""
    rows, columns = (
        slice(k * side, min((k + 1) * side, end))
        for k, side, end in zip((row, column), file.block_shape, file.geobox.shape.yx, strict=True)
    )
    codes, scratch = file.read_window(list(bands), rows, columns), ScratchFile()
    scratch.append(codes)
    return scratch, codes.shape


def _rows_over(index: str, area: shapely.Geometry) -> pd.DataFrame:
    """The id, year, epsg, href and outline of each file of any year that meets an area."""
    west, south, east, north = area.bounds
    near = (pc.field("bbox", "xmin") <= east) & (pc.field("bbox", "xmax") >= west)
    near &= (pc.field("bbox", "ymin") <= north) & (pc.field("bbox", "ymax") >= south)
    try:
        with on_disk(index) as path:
            columns = ["id", "datetime", "geometry", "proj:epsg", "assets"]
            table = pq.read_table(path, columns=columns, filters=near)
        rows = pd.DataFrame(
            {
                "id": table["id"].to_pylist(),
                "year": pd.to_datetime(table["datetime"].to_pandas(), utc=True).dt.year,
                "epsg": table["proj:epsg"].to_pylist(),
                "href": [assets[DATA]["href"] for assets in table["assets"].to_pylist()],
                "outline": shapely.from_wkb(table["geometry"].to_pylist()),
            }
        )
    except (OSError, KeyError, pa.ArrowException) as error:
        reason = str(error).splitlines()[0][:100].rstrip(".")
        raise InputError(f"index: cannot read {index}: {reason}. Give the file {_INDEX}.") from None
    return rows[shapely.intersects(rows["outline"].to_numpy(), area)]
