"""What a STAC item says about its bands, in the forms of STAC 1.0 and 1.1."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import pystac

from ogfcloud.errors import InputError, some, suggest
from ogfcloud.sources.assets import Band


def band_fields(item: pystac.Item, key: str, index: int) -> dict[str, Any]:
    """The metadata of a band (counted from 1), with what it inherits and without prefixes."""
    asset = item.assets[key].extra_fields
    lists = (asset.get(name) or () for name in ("eo:bands", "raster:bands", "bands"))
    bands = list(zip_longest(*lists, fillvalue={}))
    own = bands[index - 1] if index <= len(bands) else ()
    inherited = [
        {name: level.get(name) for name in ("nodata", "raster:scale", "raster:offset")}
        for level in (item.properties, asset)
    ]
    return {
        name.rpartition(":")[2]: value
        for level in (*inherited, *own)
        for name, value in level.items()
        if value is not None
    }


def declared_band(item: pystac.Item, key: str, index: int = 1) -> Band:
    """A band with the nodata, scale and offset that its item declares."""
    fields = band_fields(item, key, index)
    numbers = {
        name: float(fields[name]) for name in ("nodata", "scale", "offset") if name in fields
    }
    return Band(index, **numbers)


def find_band(item: pystac.Item, name: str) -> tuple[str, int | None] | None:
    """The asset that a name stands for, and the band within it if the name is that of a band."""
    if name in item.assets:
        return name, None
    # Imported here because it brings in all of xarray and Dask.
    from odc.stac._mdtools import alias_map_from_eo

    return next(iter(alias_map_from_eo(item).get(name, ())), None)


def with_bands(items: Sequence[pystac.Item], names: Sequence[str], where: str) -> list[pystac.Item]:
    """The items that hold any of these assets or bands. They must be of one collection."""
    holding = [item for item in items if any(find_band(item, name) for name in names)]
    if not holding:
        keys = dict.fromkeys(key for item in items for key in item.assets)
        raise InputError(f"{where} has no asset {names[0]!r}. {suggest(names[0], keys)}")
    collections = sorted({item.collection_id for item in holding if item.collection_id})
    if len(collections) > 1:
        raise InputError(
            f"{where} has {some(names)} in several collections. Set `collection` to one of "
            f"{some(collections)}."
        )
    return holding


def require_band(item: pystac.Item, name: str, where: str) -> tuple[str, int | None]:
    """As `find_band`, but a missing band is an `InputError`."""
    if found := find_band(item, name):
        return found
    raise InputError(
        f"Item {item.id} of {where} has no asset {name!r}. {suggest(name, item.assets)}"
    )
