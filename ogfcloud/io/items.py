"""STAC items for plain raster files."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pystac
import shapely

from ogfcloud.errors import InputError, ReadError, some
from ogfcloud.grid import Grid
from ogfcloud.io.array_files import ArrayFile
from ogfcloud.io.assets import DATA, ZIP_MEMBER, inspect
from ogfcloud.io.bands import Band
from ogfcloud.io.files import (
    file_name,
    is_array_file,
    is_local,
    is_tiff,
)
from ogfcloud.io.footprints import area_in_degrees, footprint, meets, reproject
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import attempt, file_system, version
from ogfcloud.io.warp import covering_blocks, spans, warp_mosaic

UNDATED = datetime(1970, 1, 1, tzinfo=UTC)
"""The date of an item that has none, since STAC demands one."""

BAND_NAMES = "ogfcloud:bands"
"""Item property: the names of the layer's bands."""

CLASS_BANDS = "ogfcloud:class_bands"
"""Item property: those of the layer's bands that the files or their items declare as classes."""

_SCAN_SHAPE, _MOST_SCANS = (1024, 1024), 128  # enough for a Sentinel-2 tile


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
        pystac.Asset(path, roles=["data"], extra_fields={ZIP_MEMBER: member} if member else {})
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
