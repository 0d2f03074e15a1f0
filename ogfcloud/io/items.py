"""STAC items for plain raster files, and the checks that can be made before any pixel is read."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar, cast
from zipfile import BadZipFile, ZipFile

import numpy as np
import pystac
import rasterio
import shapely
from odc.geo.geobox import GeoBox
from rasterio.errors import NotGeoreferencedWarning

from ogfcloud.errors import InputError, ReadError, some
from ogfcloud.grid import Grid
from ogfcloud.io.array_files import ARRAY, ArrayFile
from ogfcloud.io.crs import DEGREES, check_accuracy, transformer
from ogfcloud.io.files import (
    file_name,
    fingerprint,
    is_array_file,
    is_local,
    is_tiff,
    location_of,
    members,
    sidecars,
)
from ogfcloud.io.gdal import Signer
from ogfcloud.io.rasters import Band, RasterFile, alpha_holds_data
from ogfcloud.io.remote import attempt, file_system, map_requests, version
from ogfcloud.io.warp import Window, covering_blocks, spans, warp_mosaic

T = TypeVar("T")
File = TypeVar("File", bound=RasterFile)

UNDATED = datetime(1970, 1, 1, tzinfo=UTC)
"""The date of an item that has none, since STAC demands one."""

EXTRA_FILES = "ogfcloud:files"
"""Asset field that lists other files which the asset needs, such as a VRT's members."""

DATA = "data"
"""The asset of an item that stands for one file."""

BAND_NAMES = "ogfcloud:bands"
"""Item property: the names of the layer's bands."""

EDGE_M = 150
"""How far a search looks beyond the area, for the cells that straddle its edge.

It is not tied to the resolution, because a study's grids over one area share their items.
"""

CLASS_BANDS = "ogfcloud:class_bands"
"""Item property: those of the layer's bands that the files or their items declare as classes."""

_MEMBER = "ogfcloud:zip_member"
_HAS_SIDECARS = "ogfcloud:has_sidecars"  # False for a remote file beside which none was found
_ALPHA_IS_DATA = "ogfcloud:alpha_is_data"
_MAX_OPEN_FILES = 32
_FOOTPRINT_MARGIN_M = 5000
_SCAN_SHAPE, _MOST_SCANS = (1024, 1024), 128  # enough for a Sentinel-2 tile


def inspect(
    assets: Sequence[pystac.Asset],
    grid: Grid,
    *,
    sign: Signer = str,
    wanted: Sequence[int] = (),
    within: Callable[[pystac.Asset], AbstractContextManager] = nullcontext,
) -> list[RasterFile]:
    """Read assets' headers, refuse what is unfit, and note on each asset what reading it needs.

    A band whose number is `wanted` is never taken for an alpha. Each asset is read `within` a
    context, which may add to its errors. For use in `search` only, as it changes the process's
    warning filters for a moment.
    """

    def read(asset: pystac.Asset) -> RasterFile:
        with within(asset):
            return _inspect(asset, grid, sign, wanted)

    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return map_assets(read, assets)


def map_assets(function: Callable[[pystac.Asset], T], assets: Iterable[pystac.Asset]) -> list[T]:
    """Call a function on remote assets all at once, and on local ones in turn."""
    listed = list(assets)
    local = all(is_local(asset.href) for asset in listed)
    return list(map(function, listed)) if local else map_requests(function, listed)


def file_items(
    paths: Sequence[str],
    grid: Grid,
    *,
    may_meet: Callable[[str], bool] = lambda name: True,
    wanted: Sequence[int] = (),
) -> list[tuple[pystac.Item, RasterFile]]:
    """An item and the header of each file that lies on or beside the grid, in the order given.

    A zip archive stands for the GeoTIFFs in it, less those whose names `may_meet` rules out.
    """
    assets = [
        pystac.Asset(path, roles=["data"], extra_fields={_MEMBER: member} if member else {})
        for path in paths
        for member in _zipped_rasters(path) or [""]
        if not member or may_meet(member)
    ]
    found, files = [], inspect(assets, grid, wanted=wanted)
    for number, (asset, file) in enumerate(zip(assets, files, strict=True), start=1):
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


def extent_of(paths: Sequence[str], crs: str) -> shapely.Geometry | None:
    """The ground of some files in a CRS. None if any is remote, or too large for that CRS."""
    if not all(map(is_local, paths)):
        return None
    outlines = []
    for path in paths:
        for member in _zipped_rasters(path) or [""]:
            gdal = partial(RasterFile, member=member or None, sidecars=not is_tiff(path))
            with (ArrayFile if is_array_file(path) else gdal)(path) as file:
                outlines.append(file.geobox.extent.to_crs(crs, resolution="auto").geom)
    return shapely.union_all(outlines) if shapely.is_valid(outlines).all() else None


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


def refuse_idle_files(
    found: Sequence[tuple[pystac.Item, RasterFile]], bands: Sequence[dict[str, Band]]
) -> None:
    """Refuse a file of a mosaic that earlier ones hide wholly. `bands` are each file's, by name."""
    outlines = [shapely.geometry.shape(item.geometry) for item, _ in found]
    index, files = shapely.STRtree(outlines), [file for _, file in found]
    for k, file in enumerate(files):
        earlier = sorted(other for other in index.query(outlines[k]) if other < k)
        if not any(
            _adds_pixels(
                file, band, [(files[j], bands[j][name]) for j in earlier if name in bands[j]]
            )
            for name, band in bands[k].items()
        ):
            raise InputError(
                f"{file.member or file.href} would add no pixel, because the files before it cover "
                "all of its ground. If it holds another band, give it a layer of its own or a band "
                "name. If it is better, list it first."
            )


def asset_fingerprints(asset: dict[str, Any], sign: Signer = str) -> list[str]:
    """A text for each of the files that are read for an asset, which changes when that does."""
    if ARRAY in asset:
        return [asset[ARRAY]["stamp"]]
    href, others = asset["href"], asset.get(EXTRA_FILES, [])
    inspected = _HAS_SIDECARS in asset
    # GDAL looks for nothing beside a provider's remote file.
    mark = (
        partial(fingerprint, with_members=not inspected) if inspected or is_local(href) else version
    )
    return map_requests(lambda one: mark(sign(one)), [href, *others])


def open_asset(
    asset: pystac.Asset, kind: type[File], *, sign: Signer = str, keep_open: bool = True
) -> File:
    """Open an asset as `inspect` found it, even if its files have moved to a store."""
    fields = asset.extra_fields
    if ARRAY in fields:
        return cast(File, ArrayFile(asset.href, **fields[ARRAY]))
    return kind(
        asset.href,
        sign=sign,
        member=fields.get(_MEMBER),
        sidecars=fields.get(_HAS_SIDECARS, False),
        alpha_is_data=_ALPHA_IS_DATA in fields,
        keep_open=keep_open,
    )


@contextmanager
def open_files(
    items: Sequence[pystac.Item], key: str = DATA, *, sign: Signer = str
) -> Iterator[list[RasterFile]]:
    """Open the same asset of each item."""
    assets, keep_open = [item.assets[key] for item in items], len(items) <= _MAX_OPEN_FILES
    with ExitStack() as stack:

        def enter(asset: pystac.Asset) -> RasterFile:
            return stack.enter_context(
                open_asset(asset, RasterFile, sign=sign, keep_open=keep_open)
            )

        yield map_assets(enter, assets)


def footprint(geobox: GeoBox, grid: Grid) -> shapely.Geometry:
    """The part of a raster near the grid, in degrees. The rest may be beyond the grid's CRS."""
    overlap = _near(geobox, grid)
    return reproject(overlap, str(geobox.crs), DEGREES) if overlap.area else shapely.Polygon()


def window_near(geobox: GeoBox, grid: Grid) -> Window:
    """The rows and columns of a raster that hold its `footprint`."""
    columns, rows = ~geobox.transform @ shapely.get_coordinates(_near(geobox, grid)).T
    corners = np.array([rows, columns]) if len(rows) else np.zeros((2, 1))
    return spans(corners.min(axis=1).astype(int), np.ceil(corners.max(axis=1)).astype(int))


def area_in_degrees(grid: Grid, margin_m: float = 0) -> shapely.Geometry:
    """The grid's area and a margin around it, in longitude and latitude."""
    area = grid.area.buffer(margin_m) if margin_m else grid.area
    return reproject(area, grid.crs, DEGREES)


def reproject(shape: shapely.Geometry, source: str, target: str) -> shapely.Geometry:
    """Move a shape to another CRS, with points added so that long edges can bend."""
    dense = shape.segmentize(shape.envelope.length / 256)
    return transformer(source, target).transform_shapes(dense)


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


def _near(geobox: GeoBox, grid: Grid) -> shapely.Geometry:
    near = grid.area.envelope.buffer(_FOOTPRINT_MARGIN_M, join_style="mitre")
    near = reproject(near, grid.crs, str(geobox.crs))
    return geobox.extent.geom.intersection(near) if near.is_valid else shapely.Polygon()


def _inspect(asset: pystac.Asset, grid: Grid, sign: Signer, wanted: Sequence[int]) -> RasterFile:
    href, fields, local = asset.href, asset.extra_fields, is_local(asset.href)
    if is_array_file(href):
        fields[ARRAY] = fields.get(ARRAY) or {"stamp": fingerprint(href)}
        return _accurately_placed(open_asset(asset, RasterFile), grid)
    # GDAL would ask for some twenty sidecars in turn.
    beside = [] if local or not is_tiff(href) else sidecars(sign(href))
    fields[_HAS_SIDECARS] = bool(beside) or not is_tiff(href)
    with open_asset(asset, RasterFile, sign=sign) as file:
        alpha = file.header.alpha
        if alpha and (
            alpha in wanted or file.use(lambda dataset: alpha_holds_data(dataset, alpha))
        ):
            fields[_ALPHA_IS_DATA] = True
        names = file.use(lambda dataset: dataset.files)
        if local and not file.member:
            file.use(_check_complete)
    if beside and len(names) == 1 and "?" in href:
        raise InputError(
            f"GDAL cannot read {some(beside)} beside an address that has a query. Download the "
            "files, and name the copy."
        )
    if file_name(href).suffix.lower() == ".vrt":
        others = members(href, None if file.header.turn else window_near(file.geobox, grid))
    else:
        others = [name for name in map(location_of, names[1:]) if name != sign(href)]
    fields |= {EXTRA_FILES: others} if others else {}
    fields[_HAS_SIDECARS] = len(names) > 1
    if local and len(names) == 1:
        del fields[_HAS_SIDECARS]
    _accurately_placed(file, grid)
    return (
        open_asset(asset, RasterFile, sign=sign, keep_open=False)
        if _ALPHA_IS_DATA in fields
        else file
    )


def _accurately_placed(file: RasterFile, grid: Grid) -> RasterFile:
    if (near := _near(file.geobox, grid)).area:
        check_accuracy(str(file.geobox.crs), grid.crs, *near.centroid.coords[0])
    return file


def _adds_pixels(file: RasterFile, band: Band, earlier: list[tuple[RasterFile, Band]]) -> bool:
    own, crs = file.geobox, str(file.geobox.crs)
    covers = [
        reproject(other.geobox.extent.geom, str(other.geobox.crs), crs) for other, _ in earlier
    ]
    covered = shapely.union_all([cover for cover in covers if cover.is_valid])
    if own.extent.geom.difference(covered).area > abs(own.transform.determinant):
        return True
    images = [other.image([replace(its, resampling="nearest")], 0) for other, its in earlier]
    blocks = covering_blocks(slice(0, own.height), slice(0, own.width), _SCAN_SHAPE)
    with ExitStack() as stack:
        for one in file, *(other for other, _ in earlier):
            stack.enter_context(one)
        for corner in islice(blocks.values(), _MOST_SCANS):
            window = spans(np.array(corner), np.minimum(np.add(corner, _SCAN_SHAPE), own.shape.yx))
            gaps = np.isnan(warp_mosaic(images, own[window]))
            if gaps.any() and np.isfinite(file.read([band], *window)[gaps]).any():
                return True
    return len(blocks) > _MOST_SCANS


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


def _zipped_rasters(location: str) -> list[str]:
    """The names of the GeoTIFFs in a zip archive, of which there is one at least; else none."""
    if file_name(location).suffix.lower() != ".zip":
        return []
    version(location)  # names a missing file at once, which fsspec cannot tell from a busy server

    def listing() -> list[str]:
        files, path = file_system(location)
        with files.open(path, block_size=2**16) as stream, ZipFile(stream) as archive:
            return archive.namelist()

    try:
        names = [name for name in attempt(location, listing) if not name.startswith("__MACOSX/")]
    except BadZipFile:
        raise ReadError(
            f"Cannot read {location}: it is not a whole zip file. Download it again."
        ) from None
    if rasters := sorted(filter(is_tiff, names)):
        return rasters
    raise InputError(f"{location} holds no GeoTIFF. Unzip it and name the raster file.")
