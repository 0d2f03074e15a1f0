"""TESSERA's Zarr store, or any copy of it: a group for each UTM zone, cut here into squares.

A square is a shard if the layout is the provider's, which `Shard` reads fast. Any other layout
goes through zarr.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pystac
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from ogfcloud.errors import InputError
from ogfcloud.io.arrays import Shard, dimensions, open_zarr, through_zarr
from ogfcloud.io.assets import EXTRA_FILES
from ogfcloud.io.crs import DEGREES
from ogfcloud.io.footprints import reproject
from ogfcloud.io.items import annual_item, data_assets
from ogfcloud.io.remote import MissingFileError, exists, map_requests
from ogfcloud.io.stac import period
from ogfcloud.io.warp import Image, Window, covering_blocks, spans, warp
from ogfcloud.sources.embedding import Piece, utm_zone

_AXES = {"embeddings": ["time", "band", "y", "x"], "scales": ["time", "y", "x"]}
_SYNONYMS = {"northing": "y", "easting": "x"}
_NEEDED = ("chunk_grid", "codecs", "data_type", "fill_value")
_RADAR = ("s1_asc_obs_count", "s1_desc_obs_count")
_SQUARE = 1024, 1024


def find_squares(store: str, area: shapely.Geometry, year: int) -> list[pystac.Item]:
    """An item for each square that holds data of a finished year in an area, given in degrees."""
    west, east = utm_zone(np.array(area.bounds[::2]))
    items = []
    for number in range(west, east + 1):
        # A copy of part of one zone may lie at the top of its store.
        places = (f"{store}/utm{number:02}", store)
        zone = next((one for one in map(partial(_Zone, number), places) if one.exists), None)
        strip = shapely.box(6 * number - 186, -90, 6 * number - 180, 90)
        if zone and (inside := area.intersection(strip)).area:
            items += zone.items(inside, strip, year)
    return items


def open_square(item: pystac.Item) -> Piece:
    """The codes and the scales, as they are stored, of an item of `find_squares`."""
    shape, transform, crs = item.properties["ogfcloud:geobox"]
    geobox = GeoBox(tuple(shape), Affine(*transform), crs)
    if arrays := item.properties.get("ogfcloud:arrays"):
        readers = [partial(_read_shard, Shard(item.assets[k].href, arrays[k])) for k in _AXES]
    else:
        start = item.properties["ogfcloud:start"]
        readers = [partial(_read_array, item.assets[name].href, name, start) for name in _AXES]

    def read(*window: slice) -> tuple[np.ndarray, np.ndarray]:
        codes, scales = map_requests(lambda reader: reader(*window), readers)
        return codes, scales

    return Piece(geobox, read)


def has_radar(items: Sequence[pystac.Item], geobox: GeoBox) -> np.ndarray | None:
    """A (y, x) mask of the pixels whose embedding took in Sentinel-1. None if that is not said."""
    zones = {
        item.assets["scales"].href.rpartition("/scales/")[0]: period(item)[0].year
        for item in items
        if "ogfcloud:geobox" in item.properties
    }
    images = [image for place, year in zones.items() for image in _Zone(0, place).radar(year)]
    return np.any([warp(image, geobox)[0] > 0 for image in images], axis=0) if images else None


@dataclass(frozen=True)
class _Zone:
    number: int
    location: str

    @cached_property
    def group(self) -> Any:
        return open_zarr(self.location)

    @cached_property
    def arrays(self) -> dict[str, Any]:
        names = [*_AXES, "time", "x", "y", *_SYNONYMS]
        found = zip(
            names, map_requests(lambda k: open_zarr(f"{self.location}/{k}"), names), strict=True
        )
        return {_SYNONYMS.get(name, name): array for name, array in found if array is not None}

    @property
    def exists(self) -> bool:
        code = None if self.group is None else self.group.attrs.get("proj:code", "")
        return code is not None and (
            self.location.endswith(f"utm{self.number:02}") or code.endswith(f"{self.number:02}")
        )

    def items(
        self, area: shapely.Geometry, strip: shapely.Geometry, year: int
    ) -> list[pystac.Item]:
        self._check()
        years = np.ravel(self._values("time", ...)).tolist()
        if year not in years or year not in self.group.attrs.get("years_complete", years):
            return []
        whole, crs = self._geobox, str(self._geobox.crs)
        near = reproject(area, DEGREES, crs)
        corners = np.array(~whole.transform @ shapely.get_coordinates(near).T)[::-1]
        bounds = np.clip([corners.min(axis=1), corners.max(axis=1) + 1], 0, whole.shape.yx)
        size = self.arrays["scales"].shards[-2:] if self._metadata else _SQUARE

        def item_at(place: tuple[int, int]) -> pystac.Item | None:
            start = np.multiply(place, size)
            window = spans(start, np.minimum(start + size, whole.shape.yx))
            find = self._shard if self._metadata else self._chunks
            geobox, (written, assets, own) = whole[window], find(years.index(year), window)
            if not written.intersects(near):
                return None
            return annual_item(
                f"utm{self.number:02}-{year}-{place[0]}-{place[1]}",
                reproject(written, crs, DEGREES).intersection(strip),
                year,
                assets,
                **own,
                bands=self._length("band"),
                geobox=[list(geobox.shape.yx), list(geobox.transform[:6]), crs],
            )

        places = covering_blocks(*spans(*bounds.astype(int)), size)
        return [item for item in map_requests(item_at, places) if item]

    def radar(self, year: int) -> list[Image]:
        """The counts of a year's Sentinel-1 observations, for each direction of orbit."""
        time = np.ravel(self._values("time", ...)).tolist().index(year)

        def read(name: str, rows: slice, columns: slice) -> np.ndarray:
            counts = _read_array(f"{self.location}/{name}/", "scales", [time, 0, 0], rows, columns)
            return counts[None].astype(np.float32)

        there = [name for name in _RADAR if open_zarr(f"{self.location}/{name}") is not None]
        return [Image(self._geobox, 1, partial(read, name), "nearest") for name in there]

    def _check(self) -> None:
        if missing := [name for name in (*_AXES, "time") if name not in self.arrays]:
            raise InputError(
                f"url: {self.location} lacks {missing[0]!r}, so it is no TESSERA store."
            )
        if self.arrays["embeddings"].dtype != np.int8:
            raise InputError(
                f"url: the embeddings in {self.location} are not TESSERA's int8 codes. Save them "
                "with the type that they came in."
            )

    def _values(self, name: str, index: Any) -> np.ndarray:
        return through_zarr(f"{self.location}/{name}", lambda: self.arrays[name][index])

    def _length(self, axis: str) -> int:
        array = self.arrays["embeddings"]
        return array.shape[_axes(array, "embeddings").index(axis)]

    @cached_property
    def _geobox(self) -> GeoBox:
        """By the coordinates if there are any: a part keeps the attributes of its whole zone."""
        if self.arrays.keys() >= {"x", "y"}:
            (x, next_x), (y, next_y) = (self._values(axis, slice(2)).tolist() for axis in "xy")
            transform = Affine(next_x - x, 0, x, 0, next_y - y, y) @ Affine.translation(-0.5, -0.5)
        elif "spatial:transform" in self.group.attrs:
            transform = Affine(*self.group.attrs["spatial:transform"][:6])
        else:
            raise InputError(f"url: {self.location} has no x and y. Save them with the embeddings.")
        crs = self.group.attrs.get("proj:code", f"EPSG:{32600 + self.number}")
        return GeoBox((self._length("y"), self._length("x")), transform, crs)

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        """What `Shard` needs of both arrays if they have the provider's layout; else nothing."""
        arrays = {name: self.arrays[name] for name in _AXES}
        if any(
            _axes(array, name) != _AXES[name] or not array.shards for name, array in arrays.items()
        ):
            return {}
        size = arrays["scales"].shards[-2:]
        usual = [(1, self._length("band"), *size), (1, *size)] == [
            a.shards for a in arrays.values()
        ]
        found = {
            name: json.loads(json.dumps(array.metadata.to_dict())) for name, array in arrays.items()
        }
        readable = usual and all(map(Shard.can_read, found.values()))
        return {name: {key: found[name][key] for key in _NEEDED} for name in found if readable}

    def _files(self, name: str, time: int, window: Window) -> Iterator[str]:
        """The addresses at which an array keeps a window of a year."""
        array = self.arrays[name]
        wanted = {"time": slice(time, time + 1), "y": window[0], "x": window[1]}
        wanted["band"] = slice(0, self._length("band"))
        steps = zip(
            map(wanted.__getitem__, _axes(array, name)), array.shards or array.chunks, strict=True
        )
        for place in product(*(range(s.start // step, -(-s.stop // step)) for s, step in steps)):
            yield f"{self.location}/{name}/{array.metadata.encode_chunk_key(place)}"

    def _shard(self, time: int, window: Window) -> tuple[shapely.Geometry, dict, dict]:
        """The ground that a shard has chunks for, and its item's assets and properties."""
        hrefs = {name: next(self._files(name, time, window)) for name in _AXES}
        scales, geobox = Shard(hrefs["scales"], self._metadata["scales"]), self._geobox[window]
        try:
            edges = np.diff(scales.written, axis=1, prepend=False, append=False)
        except MissingFileError:
            return shapely.Polygon(), {}, {}
        rows, columns = np.nonzero(edges)  # each run of chunks in a row has two edges
        height, width = scales.chunk_shape[-2:]
        x = geobox.transform.c + geobox.transform.a * width * columns
        north = geobox.transform.f + geobox.transform.e * height * rows[::2]
        runs = shapely.box(x[::2], north + geobox.transform.e * height, x[1::2], north)
        written = shapely.union_all(runs).simplify(0).intersection(geobox.extent.geom)
        return written, data_assets(**hrefs), {"arrays": self._metadata}

    def _chunks(self, time: int, window: Window) -> tuple[shapely.Geometry, dict, dict]:
        """As `_shard`. Each asset is an array's metadata, and lists the chunks that are read."""
        assets = {}
        for name in _AXES:
            old, folder = self.arrays[name].metadata.zarr_format == 2, f"{self.location}/{name}"
            files = [*self._files(name, time, window), *[f"{folder}/.zattrs"] * old]
            stored = [
                f for f, there in zip(files, map_requests(exists, files), strict=True) if there
            ]
            href = f"{folder}/{'.zarray' if old else 'zarr.json'}"
            assets[name] = pystac.Asset(href, roles=["data"], extra_fields={EXTRA_FILES: stored})
        start = [time, window[0].start, window[1].start]
        return self._geobox[window].extent.geom, assets, {"start": start}


def _axes(array: Any, name: str) -> list[str]:
    return [_SYNONYMS.get(axis, axis) for axis in dimensions(array)] or _AXES[name][-array.ndim :]


def _read_shard(shard: Shard, rows: slice, columns: slice) -> np.ndarray:
    return shard.read(rows, columns)[0]


def _read_array(href: str, name: str, start: list[int], rows: slice, columns: slice) -> np.ndarray:
    location, (time, top, left) = href.rpartition("/")[0], start
    array, y = open_zarr(location), slice(top + rows.start, top + rows.stop)
    wanted = {
        "time": time,
        "band": slice(None),
        "y": y,
        "x": slice(left + columns.start, left + columns.stop),
    }
    axes = _axes(array, name)
    values = through_zarr(location, lambda: array[tuple(wanted[axis] for axis in axes)])
    axes = [axis for axis in axes if axis != "time"]
    return values.transpose([axes.index(axis) for axis in _AXES[name][1:]])
