"""STAC items for plain raster files, and the checks that can be made before any pixel is read."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import fsspec
import pystac
import rasterio
import shapely
from odc.geo.geobox import GeoBox
from rasterio.errors import NotGeoreferencedWarning

from ogfcloud.errors import InputError, ReadError, some
from ogfcloud.grid import Grid
from ogfcloud.io.files import file_name, is_local
from ogfcloud.io.gdal import Signer
from ogfcloud.io.positions import transformer
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import retrying, version

UNDATED = datetime(1970, 1, 1, tzinfo=UTC)
"""The date of an item that has none, since STAC demands one."""

EXTRA_FILES = "ogfcloud:files"
"""Asset field that lists other local files which the asset needs, such as a VRT's members."""

DATA = "data"
"""The asset of an item that stands for one file."""

BAND_NAMES = "ogfcloud:bands"
"""Item property: the names of the layer's bands."""

EDGE_M = 150
"""How far a search looks beyond the area, for the cells that straddle its edge.

It is not tied to the resolution, because a study's grids over one area share their items.
"""

USUAL_NODATA = -9999
"""Missing in a user's file, unless another value is named: exports often lose the tag."""

_MEMBER = "ogfcloud:zip_member"
_HAS_SIDECARS = "ogfcloud:has_sidecars"
_MAX_OPEN_FILES = 32
_FOOTPRINT_MARGIN_M = 5000


def inspect(
    asset: pystac.Asset, *, sign: Signer | None = None, sidecars: bool = False
) -> RasterFile:
    """Read an asset's header, refuse a truncated local file, and note the files that it needs.

    For use in `search` only, as it changes the process's warning filters for a moment.
    """
    member = asset.extra_fields.get(_MEMBER)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        file = RasterFile(asset.href, sign=sign, member=member, sidecars=sidecars)
    with file:
        if others := file.use(lambda dataset: dataset.files[1:]):
            asset.extra_fields[_HAS_SIDECARS] = True
        if is_local(asset.href) and not member:
            file.use(_check_complete)
            if others:
                asset.extra_fields[EXTRA_FILES] = others
    return file


def check_local(item: pystac.Item) -> None:
    """Inspect those of an item's assets that are local, where doing so is cheap."""
    for asset in item.assets.values():
        if is_local(asset.href):
            inspect(asset)


def file_items(
    paths: Sequence[str], grid: Grid, *, may_meet: Callable[[str], bool] = lambda name: True
) -> list[tuple[pystac.Item, RasterFile]]:
    """An item and the header of each file that lies on or beside the grid, in the order given.

    A zip archive stands for the GeoTIFFs in it, less those whose names `may_meet` rules out.
    """
    assets = [
        pystac.Asset(path, roles=["data"], extra_fields={_MEMBER: member} if member else {})
        for path in paths
        for member in zipped_rasters(path) or [""]
        if not member or may_meet(member)
    ]
    found = []
    for number, asset in enumerate(assets, start=1):
        file = inspect(asset, sidecars=True)
        # A file also feeds the cells that are interpolated between it and its neighbour.
        outline = footprint(file.geobox.pad(1) if len(assets) > 1 else file.geobox, grid)
        if not outline.is_empty:
            geometry, bounds = outline.__geo_interface__, list(outline.bounds)
            item = pystac.Item(f"file-{number}", geometry, bounds, UNDATED, {})
            item.add_asset(DATA, asset)
            found.append((item, file))
    area = area_in_degrees(grid)
    if not any(meets(item, area) for item, _ in found):
        raise InputError(
            f"No part of {some(paths)} lies in the study area. Check the file's CRS and the area."
        )
    return found


def open_asset(
    asset: pystac.Asset,
    *,
    sign: Signer | None,
    keep_open: bool = True,
    kind: type[RasterFile] = RasterFile,
) -> RasterFile:
    """Open an asset, with the sidecars that `inspect` found, even if they have moved to a store."""
    sidecars, member = _HAS_SIDECARS in asset.extra_fields, asset.extra_fields.get(_MEMBER)
    return kind(asset.href, sign=sign, member=member, sidecars=sidecars, keep_open=keep_open)


@contextmanager
def open_files(
    items: Sequence[pystac.Item], key: str = DATA, *, sign: Signer | None = None
) -> Iterator[list[RasterFile]]:
    """Open the same asset of each item."""
    keep_open = len(items) <= _MAX_OPEN_FILES
    with ExitStack() as stack:
        yield [
            stack.enter_context(open_asset(item.assets[key], sign=sign, keep_open=keep_open))
            for item in items
        ]


def footprint(geobox: GeoBox, grid: Grid) -> shapely.Geometry:
    """The part of a raster near the grid, in degrees. The rest may be beyond the grid's CRS."""
    near = grid.area.envelope.buffer(_FOOTPRINT_MARGIN_M, join_style="mitre")
    near = reproject(near, grid.crs, str(geobox.crs))
    if not near.is_valid:
        return shapely.Polygon()
    overlap = geobox.extent.geom.intersection(near)
    return reproject(overlap, str(geobox.crs), "EPSG:4326") if overlap.area else shapely.Polygon()


def area_in_degrees(grid: Grid, margin_m: float = 0) -> shapely.Geometry:
    """The grid's area and a margin around it, in longitude and latitude."""
    area = grid.area.buffer(margin_m) if margin_m else grid.area
    return reproject(area, grid.crs, "EPSG:4326")


def reproject(shape: shapely.Geometry, source: str, target: str) -> shapely.Geometry:
    """Move a shape to another CRS, with points added so that long edges can bend."""
    dense = shape.segmentize(shape.envelope.length / 256)
    return shapely.transform(dense, transformer(source, target).transform, interleaved=False)


def meets(item: pystac.Item, area: shapely.Geometry) -> bool:
    """Whether an item touches an area given in degrees. One with no geometry is everywhere."""
    return not item.geometry or area.intersects(shapely.geometry.shape(item.geometry))


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the repeats in a list of names.

    >>> unique_names(["red", "red", "nir"])
    ['red', 'red_2', 'nir']
    """
    unique: list[str] = []
    for name in names:
        candidate, count = name, 1
        while candidate in unique:
            count += 1
            candidate = f"{name}_{count}"
        unique.append(candidate)
    return unique


def _check_complete(dataset: rasterio.DatasetReader) -> None:
    """Compare a GeoTIFF's size with where its last blocks of pixels should end."""
    if dataset.driver != "GTiff":
        return
    block_height, block_width = dataset.block_shapes[0]
    across = -(-dataset.width // block_width)
    blocks = across * -(-dataset.height // block_height)
    size = Path(dataset.name).stat().st_size
    for block in range(blocks)[-256:]:
        row, column = divmod(block, across)
        tags = (f"BLOCK_{name}_{column}_{row}" for name in ("OFFSET", "SIZE"))
        end = sum(int(dataset.get_tag_item(tag, "TIFF", bidx=dataset.count) or 0) for tag in tags)
        if end > size:
            raise ReadError(
                f"{dataset.name} is truncated: it has {size:,} bytes and needs at least {end:,}. "
                "Copy or download it again."
            )


def zipped_rasters(location: str) -> list[str]:
    """The names of the GeoTIFFs in a zip archive, of which there is one at least; else none."""
    if file_name(location).suffix.lower() != ".zip":
        return []
    version(location)  # names a missing file at once, which fsspec cannot tell from a busy server
    try:
        names = retrying(lambda error: "://" in location)(_members, location)
    except Exception as error:  # each of fsspec's clients has errors of its own
        fault = (
            "it is not a whole zip file" if isinstance(error, BadZipFile) else "no usable answer"
        )
        raise ReadError(f"Cannot read {location}: {fault}. Download it again.") from None
    rasters = [name for name in names if name.lower().endswith((".tif", ".tiff"))]
    if rasters := sorted(name for name in rasters if not name.startswith("__MACOSX/")):
        return rasters
    raise InputError(f"{location} holds no GeoTIFF. Unzip it and name the raster file.")


def _members(location: str) -> list[str]:
    filesystem, path = fsspec.url_to_fs(location)
    with filesystem.open(path, block_size=2**16) as stream, ZipFile(stream) as archive:
        return archive.namelist()


def annual_item(
    name: str, outline: shapely.Geometry, year: int, assets: dict[str, pystac.Asset], **own: Any
) -> pystac.Item:
    """An item that spans a calendar year, with an outline in degrees and properties of ours."""
    return pystac.Item(
        name,
        outline.__geo_interface__,
        list(outline.bounds),
        None,
        {f"ogfcloud:{key}": value for key, value in own.items()},
        start_datetime=datetime(year, 1, 1, tzinfo=UTC),
        end_datetime=datetime(year, 12, 31, 23, 59, 59, tzinfo=UTC),
        assets=assets,
    )


def data_assets(**hrefs: str) -> dict[str, pystac.Asset]:
    """An asset of data for each address."""
    return {key: pystac.Asset(href, roles=["data"]) for key, href in hrefs.items()}
