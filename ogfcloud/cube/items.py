"""A layer's STAC items: found once and kept, matched to tiles, and known by their content."""

import copy
import json
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pystac
import shapely
from odc.geo.geobox import GeoBox
from shapely.geometry import shape

from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import ReadError, redact, some
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.files import fingerprint, is_local, with_sidecars
from ogfcloud.io.items import EXTRA_FILES
from ogfcloud.sources.base import NOTES, Layout, Patch, Source

Item = dict[str, Any]

# Catalogues draw footprints with few corners, so pixels can lie a little outside them.
_FOOTPRINT_SLACK_M = 1000
_HALO_CELLS = 8  # more than a streamed tile reads around itself
_GLANCE_CELLS = 256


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

    def on(self, grid: Grid, year: int | None) -> "LayerItems":
        """The same items on another grid over the same area."""
        return replace(self, grid=grid, layout=_layout(self.source, self.items, grid, year))

    @cached_property
    def footprint(self) -> shapely.Geometry:
        """The part of the grid's area that some item covers."""
        return shapely.union_all(self._outlines).intersection(self.grid.area)

    @property
    def coverage(self) -> float:
        """The share of the grid's area that some item covers."""
        return self.footprint.area / self.grid.area.area

    @cached_property
    def depth(self) -> float:
        """How many items cover a point of the area, on average."""
        window = self.grid.area.envelope
        return shapely.area(shapely.intersection(self._outlines, window)).sum() / window.area

    @cached_property
    def by_tile(self) -> dict[Tile, list[int]]:
        """The positions of the items that can affect each tile."""
        halo_m = _HALO_CELLS * self.grid.resolution_m
        reach_m = self.source.reach_m + max(_FOOTPRINT_SLACK_M, halo_m)
        index = shapely.STRtree(self._outlines)
        return {
            tile: sorted(index.query(self.grid.outline(tile), "dwithin", reach_m).tolist())
            for tile in self.grid.tiles
        }

    @cached_property
    def published(self) -> list[Item]:
        """The items as a result shows them: with no folders or signatures, and with checksums."""
        items = copy.deepcopy(self.items)
        for asset in (asset for item in items for asset in item["assets"].values()):
            href, others = asset["href"], asset.pop(EXTRA_FILES, [])
            # A provider gives new pixels a new item; asking about each of its files would be slow.
            if is_local(href) or not self.source.catalogued:
                asset["ogfcloud:fingerprint"] = digest([fingerprint(f) for f in [href, *others]])
            asset["href"] = Path(href).name if is_local(href) else href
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
        """Keep a catalogue's items, so that later runs use the same."""
        kept = _redacted(self.items)
        listing = {"type": "FeatureCollection", "features": kept, "signed": kept != self.items}
        listing["notes"] = self.notes
        if self.source.catalogued and store.read_json(self.address) != listing:
            store.write_json(self.address, listing)

    @cached_property
    def _outlines(self) -> np.ndarray:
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
    store: Store, source: Source, grid: Grid, year: int | None, *, anew: bool
) -> LayerItems:
    """The items that an earlier run kept, or else, or with `anew`, what a search finds now."""
    query = json.dumps(source.model_dump(), default=str)
    address = f"items/{digest(query, grid.crs, grid.area, year)}.json"
    kept = store.read_json(address) if source.catalogued and not anew else None
    if kept and not kept["signed"]:
        items, notes = kept["features"], kept["notes"]
    else:
        items = [_plain(item) for item in source.search(grid, year)]
        said = [note for item in items for note in item["properties"].pop(NOTES, ())]
        notes = list(dict.fromkeys(said))
        if kept:  # signatures are never stored, so the same items are fetched anew
            items, notes = _same_as(kept["features"], items), kept["notes"]
    return LayerItems(source, grid, items, _layout(source, items, grid, year), address, notes)


def copy_to_store(store: Store, item: Item) -> Item:
    """Copy an item's local files to the store, for workers that share no disk with the driver."""
    item = copy.deepcopy(item)
    for asset in item["assets"].values():
        if not is_local(asset["href"]):
            continue
        datasets = [asset["href"], *asset.pop(EXTRA_FILES, [])]
        root = os.path.commonpath([Path(dataset).parent for dataset in datasets])
        folder = f"cache/inputs/{digest([(Path(d).name, fingerprint(d)) for d in datasets])}"
        if not store.exists(f"{folder}.json"):
            for file in (file for dataset in datasets for file in with_sidecars(dataset)):
                store.upload(file, f"{folder}/{file.relative_to(root).as_posix()}")
            store.write_json(f"{folder}.json", {"complete": True})
        asset["href"] = store.url(f"{folder}/{Path(asset['href']).relative_to(root).as_posix()}")
    return item


def _layout(source: Source, items: list[Item], grid: Grid, year: int | None) -> Layout:
    return source.layout([pystac.Item.from_dict(item) for item in items], grid, year)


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
    by_id = {item["id"]: item for item in fresh}
    if gone := [item["id"] for item in kept if item["id"] not in by_id]:
        raise ReadError(f"the catalogue no longer lists {some(gone)}. Run `ogfcloud update`.")
    return [by_id[item["id"]] for item in kept]
