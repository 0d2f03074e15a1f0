"""Tasks that sample the mapped ground, and estimate its old-growth from that and the labels."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ogfcloud.core.ground import GroundTile, ScoredTile, UnitSums, add_up, mapped_in
from ogfcloud.cube.table import PixelTable
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Ref, load_shared
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import centres_of
from ogfcloud.mapping.calibration import tally
from ogfcloud.mapping.hectares import Hectares, estimate_hectares

_FEWEST_ON_THE_GROUND = 10
"""With fewer labels of a class on the mapped ground, those beside it are compared too."""


@dataclass(frozen=True)
class TileSample(UnitSums):
    """For a sample of each parcel's pixels: their count, and each column's sum and squares."""

    scores: np.ndarray
    counts: np.ndarray
    """With `scores`, the `tally` of all of the tile's pixels."""


@dataclass(frozen=True)
class PixelSample(TileSample):
    """A sample of a tile's unlabelled pixels. Its `sums` are each label's mapped pixels."""

    unlabelled: np.ndarray
    """How many of the `counts` have no label."""
    rows: np.ndarray
    places: np.ndarray
    """(pixel, 2): x and y."""


@task
def sample_tile(
    store: Store,
    tile: CubeTile,
    stored: Ref[GroundTile],
    scored: Ref[ScoredTile],
    chances: Ref[np.ndarray],
) -> TileSample:
    """Sum a sample of a tile's pixels by parcel. It is the same for any tiling and any seed."""
    ground = stored.load(store)
    mapped = ground.owners >= 0
    drawn = tile.draw(ground.owners, load_shared(store, chances))
    parts = [
        ground.sum(batch, [np.ones(len(batch)), *rows.T, *np.square(rows.T, dtype=float)])
        for batch, rows in tile.batches(store, drawn)
    ]
    scores = scored.load(store, "scores").scores[mapped]
    return TileSample(ground.units, np.sum(parts, axis=0), *tally(scores))


@task
def estimate_parcels(
    store: Store, stored: Ref[pd.DataFrame], samples: list[Ref[TileSample]]
) -> Hectares:
    """Estimate the mapped parcels' hectares, from the mean and the deviation of each column."""
    table = stored.load(store)
    tiles = store.at_once(lambda ref: ref.load(store, "units", "sums"), samples)
    tiles = [tile for tile in tiles if tile.sums.ndim]  # a sliver of a parcel may draw no pixel
    scored = table["area_ha"].to_numpy() > 0
    sums, table = add_up(tiles, len(tiles[0].sums), len(table))[:, scored], table[scored]
    order = np.lexsort([table["x"], table["y"]])  # the order of the file's rows has no say
    sums, table = sums[:, order], table.iloc[order]
    means, squares = np.split(sums[1:] / sums[0], 2)
    found = estimate_hectares(
        np.vstack([means, np.sqrt(np.maximum(squares - means**2, 0))]).T.astype(np.float32),
        table["label"].to_numpy(),
        area_ha=table["area_ha"].to_numpy(),
        centres=table[["x", "y"]].to_numpy(),
        folds=table["fold"].to_numpy(),
        map_log_odds=table["log_odds"].to_numpy(),
    )
    back = np.argsort(order)
    return Hectares(found.parcels_ha[:, back], found.labelling, found.far[back])


@task
def sample_pixels(
    store: Store,
    tile: CubeTile,
    stored: Ref[GroundTile],
    scored: Ref[ScoredTile],
    chances: Ref[np.ndarray],
    shapes: Ref[np.ndarray],
) -> PixelSample:
    """Sample the pixels that lie in none of some shapes, alike for any tiling and any seed."""
    owners, scores = stored.load(store).owners, scored.load(store, "scores").scores
    mapped = owners >= 0
    labels = mapped_in(store, shapes, tile.geobox, mapped)
    drawn = tile.draw(np.where(labels.owners < 0, owners, -1), load_shared(store, chances))
    rows = [batch for _, batch in tile.batches(store, drawn)]
    return PixelSample(
        labels.units,
        labels.pixels[None],
        *tally(scores[mapped]),
        unlabelled=tally(scores[mapped], labels.owners[mapped] < 0)[1],
        rows=np.vstack(rows) if rows else np.empty(0),
        places=centres_of(tile.geobox, *np.nonzero(drawn)),
    )


@task
def estimate_pixels(
    store: Store,
    pixels: PixelTable,
    stored: Ref[pd.DataFrame],
    samples: list[Ref[PixelSample]],
) -> Hectares:
    """Estimate for the unlabelled ground, as if it were one hectare.

    Labels that were chosen tend to lie in the middle of stands, whose context is unlike that at
    their edges. So unless they look random, the range also holds an estimate from the bands alone.
    """
    labels = stored.load(store)
    used = labels["area_ha"].to_numpy() > 0
    if np.bincount(labels["label"][used].astype(int), minlength=2).min() < _FEWEST_ON_THE_GROUND:
        used[:] = True
    first, _ = pixels.index(store).sample(used, 1)
    tiles = store.at_once(lambda ref: ref.load(store, "rows", "places"), samples)
    places = np.vstack([tile.places for tile in tiles])
    order, labels = np.lexsort(places.T), labels[used]  # an order that no tiling changes
    rows = np.vstack([tile.rows for tile in tiles if len(tile.places)])[order]
    sizes, count = np.maximum(labels["area_ha"].to_numpy(), 1), len(rows)
    features = np.vstack([pixels.take(store, first), rows])
    estimate = partial(
        estimate_hectares,
        labels=np.append(labels["label"], np.full(count, np.nan)),
        # Labels weigh by their ground, which is counted apart and so must come to nothing here.
        area_ha=np.append(1e-6 * sizes / sizes.sum(), np.full(count, 1 / count)),
        centres=np.vstack([labels[["x", "y"]], places[order]]),
        folds=np.append(labels["fold"], np.zeros(count, int)),
        seed=pixels.seed,
    )
    found = [estimate(features)]
    if found[0].labelling != "random" and pixels.features != pixels.bands:
        found.append(estimate(features[:, : len(pixels.bands)]))
    low, best, high = np.transpose([one.total_ha for one in found])
    ends = np.clip([[low.min()], [best.mean()], [high.max()]], 0, 1)
    return Hectares(ends, found[0].labelling, np.zeros(1, bool))
