"""Read a few small windows of a layer as a run would, to learn early whether it can."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.cube.items import LayerItems, TileItems
from ogfcloud.cube.tiles import Stack
from ogfcloud.errors import InputError, some
from ogfcloud.io.access import expiry
from ogfcloud.io.files import is_local
from ogfcloud.sources.plausible import doubtful, impossible

_SIDE_CELLS = 32
_SCENES = 12  # of a year's hundreds, each of which costs a block of every band
_PLACES, _FEWEST_PLACES, _READS = 32, 4, 200
_LONG_RUN = timedelta(hours=24)
_DECODED = ("phenology", "sentinel1", "sentinel2", "terrain", "worldcover")
"""The sources that promise physical units. Others' bands may have any, whatever their names."""


@dataclass(frozen=True)
class Probe:
    """What a sample of a layer holds."""

    ranges: pd.DataFrame
    """For each `band`, its `low`, `median` and `high` value. An embedding has one row for all."""
    notes: list[str]


def probe(found: LayerItems, places: np.ndarray) -> Probe:
    """Sample a layer at some of these points. Refuses one that is empty or cannot be right."""
    rows, faults, tried = _sample(found, places)
    notes = [*faults, *_expiring(found)]
    if not len(rows):
        if found.layout.share_band:  # in a mask, missing pixels have a meaning
            bare = f"It shows no forest at any of the {tried} places that were tried."
            return Probe(pd.DataFrame(), [*notes, bare])
        causes = " ".join(faults) or "Check its files, and any `nodata`, `scale` or cloud mask."
        raise InputError(f"it is empty at all {tried} places that were tried. {causes}")
    sample = dict(zip(found.layout.bands, rows.T, strict=True))
    if wrong := next(impossible(sample), None):
        if found.source.source in _DECODED:
            remedy = "Correct the layer's settings, or use another copy of the data."
            raise InputError(" ".join([wrong, *faults, remedy]))
        notes.append(f"{wrong} Set `scale` and `offset`, unless other units are meant.")
    notes += doubtful(sample)
    if found.layout.space or found.layout.codebook:
        sample = {f"all {len(sample)}": rows.ravel()}
    spans = [(band, *np.percentile(values, [0, 50, 100])) for band, values in sample.items()]
    return Probe(pd.DataFrame(spans, columns=["band", "low", "median", "high"]), notes)


def remote_window(found: LayerItems) -> tuple[TileItems, GeoBox] | None:
    """The least that shows whether another machine can reach a layer's files, if any are remote."""
    for position, item in enumerate(found.items):
        hrefs = [asset["href"] for asset in item["assets"].values()]
        ground = found.outlines[position].intersection(found.grid.area)
        if hrefs and not any(map(is_local, hrefs)) and ground.area and not found.excerpts:
            window = _window(found, ground.representative_point(), side=2)
            return TileItems(found.source, found.layout, [item], ""), window
    return None


def _sample(found: LayerItems, places: np.ndarray) -> tuple[np.ndarray, list[str], int]:
    """The (pixel, band) values of the first fair window, the faults, and the places tried."""
    rows, faults, tried = np.empty(0), defaultdict[str, list[str]](list), set()
    for place, items in _attempts(found, places):
        tried.add(place)
        patch = items.read(_window(found, place, _SIDE_CELLS))
        for fault, item in sorted(patch.faults):
            faults[fault].append(item)
        if len(pixels := np.flatnonzero(patch.valid())):
            rows = Stack([found.layout], [patch]).rows(pixels)
            odd = any(impossible(dict(zip(found.layout.bands, rows.T, strict=True))))
            if rows.any() and (not odd or len(tried) >= _FEWEST_PLACES):  # one may be a cliff
                break
    return (
        rows,
        [fault.format(some(dict.fromkeys(ids))) for fault, ids in faults.items()],
        len(tried),
    )


def _attempts(found: LayerItems, places: np.ndarray) -> Iterator[tuple[shapely.Point, TileItems]]:
    """Places in a random order, each with a few of its scenes and then, for clouds, with more."""
    places = places[shapely.intersects(found.footprint, places)]
    if not len(places):
        spread = gpd.GeoSeries([found.footprint]).sample_points(_PLACES, rng=0)
        places = shapely.get_parts(spread.to_numpy())
    reads = 0
    for number, place in enumerate(np.random.default_rng(0).permutation(places)[:_PLACES]):
        if number >= _FEWEST_PLACES and reads > _READS:
            return
        reach_m = found.source.reach_m + _SIDE_CELLS * found.grid.resolution_m
        near = np.flatnonzero(shapely.dwithin(found.outlines, place, reach_m))
        for step in dict.fromkeys(
            max(len(near) // n, 1) for n in (_SCENES, 4 * _SCENES, len(near))
        ):
            reads += len(items := [found.items[position] for position in near[::step]])
            yield place, TileItems(found.source, found.layout, items, "")


def _window(found: LayerItems, place: shapely.Point, side: int) -> GeoBox:
    geobox = found.grid.geobox
    column, row = (max(int(at) - side // 2, 0) for at in ~geobox.transform @ (place.x, place.y))
    return geobox[row : min(row + side, geobox.height), column : min(column + side, geobox.width)]


def _expiring(found: LayerItems) -> Iterator[str]:
    hrefs = (asset["href"] for item in found.items for asset in item["assets"].values())
    end = min(filter(None, map(expiry, hrefs)), default=None)
    if end and end < datetime.now(UTC) + _LONG_RUN:
        yield (
            f"Its signature expires at {end:%Y-%m-%d %H:%M} UTC, and a run that is still reading "
            "then stops. Sign the address for longer."
        )
