"""Find items in a STAC API or a static catalogue, and read what they say of their bands."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pystac
from pystac import STACError, STACTypeError
from pystac.utils import make_absolute_href
from pystac_client import ItemSearch
from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO

from ogfcloud.errors import InputError, NoImageryError, ReadError, redact, some, suggest
from ogfcloud.grid import Grid
from ogfcloud.io.access import refusal
from ogfcloud.io.array_files import scene_items
from ogfcloud.io.bands import Band
from ogfcloud.io.files import is_array_file, is_local, normalise
from ogfcloud.io.footprints import area_in_degrees, footprint, meets
from ogfcloud.io.remote import WEB, http_status, may_pass, read_bytes, retrying

Json = dict[str, Any]
Dates = tuple[date | None, date | None]
"""The first and last day, in UTC. None leaves that end open."""

ATTRIBUTION = "ogfcloud:attribution"
"""Item property: the credit and licence of the item's collection."""

EARTH_SEARCH = "https://earth-search.aws.element84.com/v1"
PLANETARY_COMPUTER = "https://planetarycomputer.microsoft.com/api/stac/v1"

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, STACError, STACTypeError)
_CLASSES = ("classification:classes", "file:values")
_INHERITED = ("nodata", "unit", "raster:scale", "raster:offset", *_CLASSES)
_NEEDED = (
    "ogfcloud:",
    "raster:",
    "eo:bands",
    "bands",
    "start_datetime",
    "end_datetime",
    *_INHERITED,
)
_PAGE_SIZE = 100  # Earth Search answers larger pages with HTTP 500


def search_catalog(
    catalog: str,
    grid: Grid,
    *,
    collection: str | None = None,
    usual: Sequence[str] = (),
    dates: Dates = (None, None),
    reach_m: float = 0,
) -> list[pystac.Item]:
    """The items on or within `reach_m` of the grid's area, by date and then id.

    With no `collection`, the first of the `usual` ones that the catalogue has is taken.
    Their assets have absolute addresses, and they have no links. Finding none is an `InputError`.
    """
    area = area_in_degrees(grid, reach_m)
    try:
        found = _candidates(catalog, collection, usual, area.bounds, dates)
        if is_array_file(catalog):
            scenes = scene_items(catalog, lambda geobox: footprint(geobox, grid))
            found = ((scene, catalog, {}) for scene in scenes)
        candidates = [_to_item(*one) for one in found]
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"{catalog} is not valid STAC ({error!r}). Give the root of a STAC API, or a "
            "catalogue, collection or item collection."
        ) from None
    # A server may ignore a filter, or repeat an item on two pages.
    unique = {_identity(item): item for item in candidates}
    nearby = [item for item in unique.values() if meets(item, area)]
    first, last = dates[0] or date.min, dates[1] or date.max
    items = [item for item in nearby if days(item)[0] <= last and days(item)[1] >= first]
    if not items:
        when = f" from {dates[0] or 'the start'} to {dates[1] or 'now'}" if any(dates) else ""
        others = sorted({days(item)[0] for item in nearby})
        remedy = f"It has items there on {some(others)}: check" if others else "Check the area and"
        raise NoImageryError(f"{catalog} has no item in the study area{when}. {remedy} the dates.")
    return sorted(items, key=lambda item: (period(item)[0], item.id))


def period(item: pystac.Item) -> tuple[datetime, datetime]:
    """When an item starts and ends, in UTC."""
    common = item.common_metadata
    start, end = common.start_datetime or item.datetime, common.end_datetime or item.datetime
    return _in_utc(start), _in_utc(end)


def days(item: pystac.Item) -> tuple[date, date]:
    """An item's first and last day. A span that ends at midnight has no part of the next day."""
    start, end = period(item)
    if start == end:
        return start.date(), end.date()
    # In the catalogue's own time zone, where a year starts on 1 January.
    start, end = (
        item.common_metadata.start_datetime or start,
        item.common_metadata.end_datetime or end,
    )
    return start.date(), (end - timedelta(microseconds=1)).date()


def attribution(items: Sequence[pystac.Item]) -> str:
    """The credits that `search_catalog` put on these items."""
    return " ".join(sorted({item.properties.get(ATTRIBUTION, "") for item in items})).strip()


def drop_unread_fields(item: pystac.Item) -> None:
    """Catalogues revise fields such as `updated`, which would make finished tiles look stale."""

    def needed(fields: Json) -> Json:
        return {name: value for name, value in fields.items() if name.startswith(_NEEDED)}

    item.properties, item.stac_extensions, item.extra_fields = needed(item.properties), [], {}
    for asset in item.assets.values():
        asset.extra_fields, asset.title, asset.description = needed(asset.extra_fields), None, None


def _identity(item: pystac.Item) -> tuple:
    """With its files, because a catalogue that was made by hand may give all tiles one id."""
    files = sorted(redact(asset.href) for asset in item.assets.values())
    return item.collection_id, item.id, period(item), *files


def _in_utc(moment: Any) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


class _Reader(StacApiIO):
    """Reads JSON from disk, S3 or HTTP, with retries."""

    def __init__(self) -> None:
        super().__init__(timeout=60, max_retries=None)

    def request(self, href: str, *args: Any, **kwargs: Any) -> str:
        try:
            again = retrying(lambda error: may_pass(error, APIError))
            return again(super().request, href, *args, **kwargs)
        except APIError as error:
            reason = f"HTTP {status}" if (status := http_status(error)) else "no answer"
            remedy = refusal(href, reason if status else str(error))
        remedy = remedy or "Check the address, or try again later."
        raise ReadError(f"Cannot read {href}: {reason}. {remedy}")

    def load(self, href: str) -> Json:
        try:
            return json.loads(self.request(href) if href.startswith(WEB) else read_bytes(href))
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ReadError(f"Cannot read {href} as STAC JSON: {error}. Check the path.") from None


def _links(node: Json, href: str, *relations: str) -> list[str]:
    links = (link for link in node.get("links", ()) if link["rel"] in relations)
    return [make_absolute_href(link["href"], href) for link in links]


def _candidates(
    href: str, collection: str | None, usual: Sequence[str], bounds: Any, dates: Dates
) -> Iterator[tuple[Json, str, Json]]:
    """Each item, with its address and its collection."""
    reader = _Reader()
    root = reader.load(href)
    if isinstance(root, list):
        root = {"type": "FeatureCollection", "features": root}
    if root.get("type") == "Collection" and _links(root, href, "items"):
        collection, href = root["id"], _links(root, href, "root")[0]
        root = reader.load(href)
    if "conformsTo" in root and _links(root, href, "search"):
        chosen = _api_collection(reader, root, href, collection, usual)
        yield from _search(reader, root, href, chosen, bounds, dates)
        return
    found = list(_walk(reader, root, href, {}, {href}))
    names = [item.get("collection") or parent.get("id") for item, _, parent in found]
    collection = collection or next((name for name in usual if name in names), None)
    if collection and found and collection not in names:
        choices = suggest(collection, filter(None, names)) if any(names) else "Leave it out."
        raise InputError(f"collection: {href} has no items of {collection!r}. {choices}")
    yield from (one for one, name in zip(found, names, strict=True) if collection in (None, name))


def _walk(
    reader: _Reader, node: Json, href: str, collection: Json, seen: set[str]
) -> Iterator[tuple[Json, str, Json]]:
    if node["type"] in ("Feature", "FeatureCollection"):
        yield from ((item, href, collection) for item in node.get("features", [node]))
        return
    collection = node if node["type"] == "Collection" else collection
    for link in _links(node, href, "child", "item"):
        if link not in seen:
            seen.add(link)
            yield from _walk(reader, reader.load(link), link, collection, seen)


def _search(
    reader: _Reader, root: Json, href: str, collection: Json, bounds: Any, dates: Dates
) -> Iterator[tuple[Json, str, Json]]:
    methods = {link.get("method") for link in root["links"] if link["rel"] == "search"}
    search = ItemSearch(
        _links(root, href, "search")[0],
        method="POST" if "POST" in methods else "GET",
        stac_io=reader,
        collections=[collection["id"]],
        bbox=bounds,
        datetime="/".join(str(day or "..") for day in dates) if any(dates) else None,
        limit=_PAGE_SIZE,
    )
    for item in search.items_as_dicts():
        if item.get("collection", collection["id"]) == collection["id"]:
            yield item, next(iter(_links(item, href, "self")), href), collection


def _api_collection(
    reader: _Reader, root: Json, href: str, name: str | None, usual: Sequence[str]
) -> Json:
    known: dict[str, Json] = {}
    pages = _links(root, href, "data") or [f"{href.rstrip('/')}/collections"]
    while pages and name not in known:
        page = reader.load(pages[0])
        fresh = {one["id"]: one for one in page["collections"] if one["id"] not in known}
        known |= fresh
        pages = _links(page, pages[0], "next") if fresh else []
    name = name or next((one for one in usual if one in known), None)
    if name is None and len(known) == 1:
        [name] = known
    if name not in known:
        fault = f"has no collection {name!r}" if name else "needs a `collection`"
        raise InputError(f"collection: {href} {fault}. {suggest(name or '', known)}")
    return known[name]


def _to_item(feature: Json, href: str, collection: Json) -> pystac.Item:
    shared = collection.get("item_assets", {})
    assets = {
        key: shared.get(key, {}) | asset | {"href": _absolute(asset["href"], href)}
        for key, asset in (feature.get("assets") or {}).items()
        if asset.get("href")  # without it the scene is incomplete, and the others can be read
    }
    item = pystac.Item.from_dict(feature | {"assets": assets, "links": []})
    item.collection_id = item.collection_id or collection.get("id")
    if collection:
        providers = ", ".join(provider["name"] for provider in collection.get("providers", ()))
        credit = " by ".join(filter(None, [collection.get("title") or collection["id"], providers]))
        licence = collection.get("license", "other")
        limit = ", non-commercial use only" if "NC" in licence.upper().split("-") else ""
        item.properties[ATTRIBUTION] = f"{credit} (licence: {licence}{limit})."
    return item


def _absolute(href: str, base: str) -> str:
    absolute = make_absolute_href(href, base).removeprefix("file://")
    return absolute if is_local(absolute) else normalise(absolute, Path())


def band_fields(item: pystac.Item, key: str) -> list[Json]:
    """The metadata of each band that an asset lists, and last that of any other band.

    It holds what a band inherits from its asset and item, under names without prefixes.
    """
    asset = item.assets[key].extra_fields
    lists = (asset.get(name) or () for name in ("eo:bands", "raster:bands", "bands"))
    inherited = [
        {name: level.get(name) for name in _INHERITED} for level in (item.properties, asset)
    ]
    inherited.append({"common_name": asset.get("eo:common_name")})
    return [
        {
            name.rpartition(":")[2]: value
            for level in (*inherited, *own)
            for name, value in level.items()
            if value is not None
        }
        for own in [*zip_longest(*lists, fillvalue={}), ()]
    ]


def declared_band(item: pystac.Item, key: str, index: int = 1) -> Band:
    """A band (counted from 1) with all that its item declares of its values."""
    fields = band_fields(item, key)[:index][-1]
    numbers: Json = {
        name: float(fields[name]) for name in ("nodata", "scale", "offset") if name in fields
    }
    categorical = True if fields.get("classes") or fields.get("values") else None
    return Band(index, unit=fields.get("unit"), categorical=categorical, **numbers)


def find_band(item: pystac.Item, name: str) -> tuple[str, int | None] | None:
    """The asset that a name stands for, in any case, and the band in it if it names a band.

    Of several assets with that band, such as a picture in true colour, it takes the narrowest.
    """
    for key in [name] if name in item.assets else item.assets:
        if key.casefold() == name.casefold():
            return key, None
    found = [
        (len(bands), key, index)
        for key in item.assets
        for bands in [band_fields(item, key)]
        for index, fields in enumerate(bands, start=1)
        if name.casefold() in (str(fields.get(f)).casefold() for f in ("name", "common_name"))
    ]
    return min(found)[1:] if found else None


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
