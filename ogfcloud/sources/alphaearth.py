"""The `alphaearth` source: Google's yearly embeddings, as south-up int8 COGs."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pystac
import shapely
from pystac.utils import make_absolute_href

from ogfcloud.config.base import Location
from ogfcloud.errors import InputError, NoImageryError, some
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid
from ogfcloud.io.datasets import on_disk
from ogfcloud.io.items import DATA, EDGE_M, annual_item, area_in_degrees, check_local, data_assets
from ogfcloud.io.remote import version
from ogfcloud.io.spool import read_spooled
from ogfcloud.io.tiff import BlockFile
from ogfcloud.sources.base import Layout, require_year
from ogfcloud.sources.embedding import PIXEL_M, PUBLIC_BUCKET, Embedding, Piece

BANDS = tuple(f"A{band:02}" for band in range(64))
NODATA = -128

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


class AlphaEarth(Embedding):
    """The 64 bands of AlphaEarth Foundations' Satellite Embedding, version 1."""

    source: Literal["alphaearth"] = "alphaearth"
    url: Location = _ROOT
    """The folder with a folder for each year. The index's addresses are moved to it."""
    index: Location | None = None
    """The stac-geoparquet index. Default: the one in `url`."""

    codebook = (_LINEAR * np.abs(_LINEAR)).astype(np.float32)
    zones_lend = True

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
            check_local(items[name])
        if not items:
            years = some(sorted(set(rows["year"])), most=20)
            remedy = f"It has {years}: check `year`." if years else "Check the area."
            raise NoImageryError(f"{index} has no file of {year} in the study area. {remedy}")
        return [items[name] for name in sorted(items)]

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        return self.describe(grid, BANDS, "alphaearth v1 annual", _ATTRIBUTION)

    def open(self, item: pystac.Item, cell_m: float, stack: ExitStack) -> Piece:
        href = item.assets[DATA].href
        file = stack.enter_context(BlockFile(href))
        count = len(file.descriptions)
        if file.dtype != np.int8 or count != len(BANDS):
            raise InputError(
                f"{href} has {count} bands of {file.dtype}, not 64 of int8. For an export from "
                "Earth Engine, use `source: raster`."
            )
        # With two pixels or more across a cell, little from outside the cell is averaged in.
        if levels := sum(2 * PIXEL_M * factor <= cell_m for factor in file.overview_factors):
            file = stack.enter_context(BlockFile(href, overview=levels - 1))
        stamp, faults = version(href), set[str]()

        def read(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
            codes = read_spooled(file, stamp, rows, columns)
            scale = np.where(codes.min(axis=0) == NODATA, np.float32(np.nan), np.float32(1))
            sample = to_values(codes[:, ::16, ::16], scale[::16, ::16], self.codebook)
            lengths = np.linalg.norm(sample, axis=0)
            if (np.abs(lengths[lengths > 0] - 1) > 0.1).any():  # rounding to int8 gives 0.01
                faults.add(_NOT_UNIT)
            return codes, scale

        return Piece(file.geobox, read, faults)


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
