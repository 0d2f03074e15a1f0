"""The raster file behind a STAC asset: checked once in a search, and opened as that found it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import pystac
import rasterio
from rasterio.errors import NotGeoreferencedWarning

from ogfcloud.errors import InputError, ReadError, some
from ogfcloud.grid import Grid
from ogfcloud.io.array_files import ARRAY, ArrayFile
from ogfcloud.io.crs import check_accuracy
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
from ogfcloud.io.footprints import (
    near_grid,
    window_near,
)
from ogfcloud.io.gdal import Signer
from ogfcloud.io.rasters import RasterFile, alpha_holds_data
from ogfcloud.io.remote import map_requests, version

T = TypeVar("T")
File = TypeVar("File", bound=RasterFile)
EXTRA_FILES = "ogfcloud:files"
"""Asset field that lists other files which the asset needs, such as a VRT's members."""

DATA = "data"
"""The asset of an item that stands for one file."""

ZIP_MEMBER = "ogfcloud:zip_member"
"""Asset field: the raster's name in its zip archive."""

_HAS_SIDECARS = "ogfcloud:has_sidecars"  # False for a remote file beside which none was found
_ALPHA_IS_DATA = "ogfcloud:alpha_is_data"
_MAX_OPEN_FILES = 32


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
        member=fields.get(ZIP_MEMBER),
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
    if (near := near_grid(file.geobox, grid)).area:
        check_accuracy(str(file.geobox.crs), grid.crs, *near.centroid.coords[0])
    return file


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
