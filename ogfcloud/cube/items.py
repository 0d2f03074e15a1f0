"""A layer's STAC items: found once and kept, matched to tiles, and known by their content."""

import copy
import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox
from shapely.geometry import shape

from ogfcloud.engine.formats import read_kept_items
from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import ReadError, redact, some
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.assets import EXTRA_FILES
from ogfcloud.io.files import file_name, fingerprint, is_local, with_sidecars
from ogfcloud.io.remote import MissingFileError, map_requests
from ogfcloud.sources.base import EXCERPT, NOTES, Layout, Patch, Source

Item = dict[str, Any]

# Catalogues draw footprints with few corners, so pixels can lie a little outside them.
_FOOTPRINT_SLACK_M = 1000
_HALO_CELLS = 8  # more than a streamed tile reads around itself
_GLANCE_CELLS = 256
_EXCERPTS = "cache/excerpts"


@dataclass(frozen=True)
class LayerItems:
    """What a source offers on a grid."""

    source: Source
    grid: Grid
    items: list[Item]
    layout: Layout
    address: str
    """Where the item list of a catalogue is kept."""
    notes: list[str]
    """Sentences on what the search left out."""
    trusts_addresses: bool = False
    """Whether remote files are known by their addresses, which spares a request for each."""

    def on(self, grid: Grid, year: int | None) -> "LayerItems":
        """The same items on another grid over the same area."""
        layout = _layout(self.source, self.items, grid, year, self.layout.share_band)
        other = replace(self, grid=grid, layout=layout)
        vars(other)["_fingerprints"] = self._fingerprints  # which cost a request for each file
        return other

    @property
    def excerpts(self) -> list[dict[str, Any]]:
        """The `EXCERPT` of each item that has one."""
        return [item["properties"][EXCERPT] for item in self.items if EXCERPT in item["properties"]]

    @property
    def pixels(self) -> GeoBox | None:
        """The source's own pixels, if a grid could follow them."""
        return self.source.pixels([pystac.Item.from_dict(item) for item in self.items[:1]])

    @cached_property
    def footprint(self) -> shapely.Geometry:
        """The part of the grid's area that some item covers."""
        return shapely.union_all(self.outlines).intersection(self.grid.area)

    @property
    def coverage(self) -> float:
        """The share of the grid's area that some item covers."""
        return self.footprint.area / self.grid.area.area

    @cached_property
    def depth(self) -> float:
        """How many items cover a point of the area, on average."""
        window = self.grid.area.envelope
        return shapely.area(shapely.intersection(self.outlines, window)).sum() / window.area

    @cached_property
    def by_tile(self) -> dict[Tile, list[int]]:
        """The positions of the items that can affect each tile."""
        halo_m = _HALO_CELLS * self.grid.resolution_m
        reach_m = self.source.reach_m + max(_FOOTPRINT_SLACK_M, halo_m)
        index = shapely.STRtree(self.outlines)
        return {
            tile: sorted(index.query(self.grid.outline(tile), "dwithin", reach_m).tolist())
            for tile in self.grid.tiles
        }

    @cached_property
    def published(self) -> list[Item]:
        """The items as a result shows them: with no folders or signatures, and with checksums."""
        items = copy.deepcopy(self.items)
        for item, fingerprints in zip(items, self._fingerprints, strict=True):
            item["properties"].pop(EXCERPT, None)
            for key, asset in item["assets"].items():
                asset.pop(EXTRA_FILES, None)
                asset["ogfcloud:fingerprint"] = digest(fingerprints[key])
                asset["href"] = Path(href).name if is_local(href := asset["href"]) else href
        return _redacted(items)

    @cached_property
    def keys(self) -> list[str]:
        """For each item, a key that changes when it or its files do."""
        return [digest(item) for item in self.published]

    def key_of(self, tile: Tile) -> str:
        """A key that changes when the items that affect a tile do."""
        return digest([self.keys[position] for position in self.by_tile[tile]])

    def glance(self) -> np.ndarray:
        """The first band, coarsely over the whole grid, to show wrong values before heavy work."""
        geobox = self.grid.geobox
        coarse = geobox.zoom_out(max(max(geobox.shape) / _GLANCE_CELLS, 1))
        return TileItems(self.source, self.layout, self.items, "").read(coarse).values[0]

    def freeze(self, store: Store) -> None:
        """Keep any excerpts, and a remote search's items, so that later runs use the same."""
        for excerpt in self.excerpts:
            path = f"{_EXCERPTS}/{file_name(excerpt['href'])}"
            if excerpt["href"] != store.url(path):
                store.upload(Path(excerpt["href"]), path)
                store.write_json(f"{path}.json", excerpt | {"href": None})
                excerpt["href"] = store.url(path)
        if not self.source.keeps_items:
            return
        kept = _redacted(self.items)
        listing = {"type": "FeatureCollection", "features": kept, "signed": kept != self.items}
        listing |= {"notes": self.notes, "files": self.files_key}
        if store.read_json(self.address) != listing:
            store.write_json(self.address, listing)

    @cached_property
    def files_key(self) -> str:
        """A key that changes when any file of the items does."""
        return digest(self._fingerprints)

    @cached_property
    def _fingerprints(self) -> list[dict[str, list[str]]]:
        def of(item: Item) -> dict[str, list[str]]:
            remote = not any(is_local(asset["href"]) for asset in item["assets"].values())
            if self.trusts_addresses and remote:
                return {key: [] for key in item["assets"]}
            return self.source.fingerprints(item)

        return map_requests(of, self.items)

    @cached_property
    def outlines(self) -> np.ndarray:
        """Each item's footprint in the grid's CRS. One with none covers everything."""
        around = self.grid.area.envelope.buffer(self.source.reach_m + 2 * _FOOTPRINT_SLACK_M)
        # Cut to the neighbourhood first: a continent does not fit in one UTM zone.
        nearby = gpd.GeoSeries([around], crs=self.grid.crs).segmentize(5000).to_crs(4326).iloc[0]
        outlines = [shape(item["geometry"]) if item["geometry"] else nearby for item in self.items]
        cut = gpd.GeoSeries(outlines, crs=4326).make_valid().intersection(nearby)
        return cut.segmentize(0.05).to_crs(self.grid.crs).make_valid().to_numpy()


@dataclass(frozen=True)
class TileItems:
    """What a task needs to read one layer in one tile from its source."""

    source: Source
    layout: Layout
    items: list[Item]
    cache_key: str
    """It follows the items' content, wherever the workers find their files."""

    def read(self, geobox: GeoBox, inside: np.ndarray | None = None) -> Patch:
        """A window's pixels, missing outside a mask, and everywhere if there are no items."""
        if not self.items:
            return self.layout.blank(geobox.shape.yx)
        items = [pystac.Item.from_dict(item) for item in self.items]
        patch = self.source.read(items, self.layout, geobox)
        for planes in (patch.values, patch.scale, patch.quality):
            if planes is not None and inside is not None and not inside.all():
                planes[..., ~inside] = 0 if planes.dtype == np.int8 else np.nan
        return patch


def find_items(
    store: Store, source: Source, grid: Grid, year: int | None, *, anew: bool, share_band: str = ""
) -> LayerItems:
    """The items that an earlier run kept, or else, or with `anew`, what a search finds now.

    Only the choice of items is kept. They also hold what their files' headers say, so the same
    items are searched for again if a file has changed, or if their addresses need signatures.
    """
    query = json.dumps(source.model_dump(), default=str)
    address = f"items/{digest(query, grid.crs, grid.area, year)}.json"

    def offered(items: list[Item], notes: list[str]) -> LayerItems:
        layout = _layout(source, items, grid, year, share_band)
        return LayerItems(source, grid, items, layout, address, notes)

    kept = read_kept_items(store, address) if source.keeps_items and not anew else None
    if kept and not kept["signed"]:
        found = offered(kept["features"], kept["notes"])
        with suppress(MissingFileError):
            if not kept["files"] or kept["files"] == found.files_key:
                return found
    items = [_plain(item) for item in source.search_beside(store.url(_EXCERPTS), grid, year)]
    said = [note for item in items for note in item["properties"].pop(NOTES, ())]
    if kept:
        return offered(_same_as(kept["features"], items), kept["notes"])
    return offered(items, list(dict.fromkeys(said)))


def copy_to_store(store: Store, items: list[Item], copied: dict[tuple, str]) -> list[Item]:
    """Copy some items' local files to the store, for workers that share no disk with the driver.

    `copied` remembers their addresses, since all scenes of an array file lie in the same files.
    """
    items = copy.deepcopy(items)
    local = [
        (asset, (asset["href"], *filter(is_local, asset.pop(EXTRA_FILES, []))))
        for item in items
        for asset in item["assets"].values()
        if is_local(asset["href"]) and EXCERPT not in item.get("properties", ())
    ]
    new = list({datasets for _, datasets in local} - copied.keys())
    copied |= zip(new, store.at_once(partial(_copy, store), new), strict=True)
    for asset, datasets in local:
        asset["href"] = copied[datasets]
    return items


def _copy(store: Store, datasets: tuple[str, ...]) -> str:
    """The address of the first one's copy."""
    root = os.path.commonpath([Path(dataset).parent for dataset in datasets])
    contents = [(Path(one).name, fingerprint(one, with_members=False)) for one in datasets]
    folder = f"cache/inputs/{digest(contents)}"
    files = {f.relative_to(root).as_posix(): f for one in datasets for f in with_sidecars(one)}
    stored = store.sizes(folder)
    lacking = [name for name, file in files.items() if stored.get(name) != file.stat().st_size]
    store.at_once(lambda name: store.upload(files[name], f"{folder}/{name}"), lacking)
    return store.url(f"{folder}/{Path(datasets[0]).relative_to(root).as_posix()}")


def _layout(
    source: Source, items: list[Item], grid: Grid, year: int | None, share_band: str
) -> Layout:
    """A layer's layout. If it has no band named `share_band`, its first is the share."""
    layout = source.layout([pystac.Item.from_dict(item) for item in items], grid, year)
    if not share_band:
        return layout
    share_band = share_band if share_band in layout.bands else layout.bands[0]
    classes = tuple(band for band in layout.categorical if band != share_band)
    return replace(layout, share_band=share_band, categorical=classes)


def _plain(item: pystac.Item) -> Item:
    """An item as it reads back from JSON, with no links."""
    values: Item = item.to_dict(include_self_link=False, transform_hrefs=False) | {"links": []}
    # Python's JSON spells these NaN and Infinity; STAC spells them as text.
    spelt = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}
    return json.loads(json.dumps(values), parse_constant=spelt.__getitem__)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_redacted(part) for part in value]
    return redact(value) if isinstance(value, str) else value


def _same_as(kept: list[Item], fresh: list[Item]) -> list[Item]:
    wanted, listed = ({item["id"] for item in items} for items in (kept, fresh))
    if gone := sorted(wanted - listed):
        raise ReadError(f"the catalogue no longer lists {some(gone)}. Run `ogfcloud update`.")
    return [item for item in fresh if item["id"] in wanted]
