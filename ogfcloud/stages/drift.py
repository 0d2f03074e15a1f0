"""Stage `drift`: before a saved model meets another year, compare that with the model's own.

On ground that nothing has disturbed, the map should stay as it was. The imagery is corrected if
that brings it closer, and the run stops if it still does not.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pystac
from odc.geo.geobox import GeoBox
from scipy import ndimage

from ogfcloud.core.ground import Ground, GroundTile
from ogfcloud.core.map_model import MapCalibration, MapModel, Scorer, score_plane
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.halo import tile_for
from ogfcloud.cube.items import TileItems
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError, NoImageryError
from ogfcloud.grid import Tile
from ogfcloud.mapping.drift import Normalisation, normalise
from ogfcloud.sources.tessera import Tessera
from ogfcloud.sources.tessera_zarr import has_radar
from ogfcloud.stages.cube import build_layers
from ogfcloud.stages.map import Map
from ogfcloud.stages.saved import SavedModel

MOST_BIAS = 0.2
"""By how much of itself the old-growth on undisturbed ground may differ between the years."""
_LEAST_BIAS = 0.005
"""As a share of that ground. So much is allowed even where there is next to no old-growth."""
_LEAST_AGREEMENT, _GOOD_AGREEMENT = 0.25, 0.75
"""Between the two years' maps there, from 0 for unrelated ones to 1 for equal ones."""
_LEAST_UNDISTURBED = 0.2
_MOST_TILES, _PIXELS, _FEWEST_PIXELS = 64, 20_000, 50

Years = list[tuple[TileItems, TileItems]]
"""A tile's TESSERA layers in two years."""


class DriftError(InputError):
    """A year's imagery differs from the model's in a way that cannot be corrected."""


@dataclass(frozen=True)
class CheckedCube(Cube):
    """The cube as a saved model is to see it."""

    findings: Outputs


@dataclass(frozen=True)
class Pairs:
    """Some pixels of a tile in both years."""

    pixels: np.ndarray
    """Their flat positions."""
    lots: np.ndarray
    earlier: np.ndarray
    later: np.ndarray
    """(pixel, band)."""
    unlike: np.ndarray
    """A mask of those that were embedded with radar in one of the years only."""


@dataclass(frozen=True)
class Scores:
    """What the model makes of a tile's `Pairs`."""

    scores: np.ndarray
    """(pixel, version): of the earlier year, of the later one, and of that when corrected."""
    undisturbed: np.ndarray
    alone: np.ndarray
    """A mask of the pixels from which the model sees no disturbed ground either."""


def check_drift(
    run: Run, cube: Cube, ground: Ground, model: MapModel, saved: SavedModel
) -> tuple[CheckedCube, Outputs]:
    """The cube, corrected where that helps. What was found is given by `report_drift`."""
    then, now = saved.card["year"], run.config.year
    dated = [name for name in model.layers if run.config.layers[name].years]
    if not dated or then in (None, now):
        return _checked(cube, Outputs())
    unchecked = f"The imagery of {now} could not be checked for drift against that of {then}"
    try:
        with run.reading(inputs := inputs_of(run, then)):
            old = build_layers(run, cube.grid, dated)[0]
    except NoImageryError as error:
        if run.config.from_result:
            return _checked(cube, Outputs(notes=[f"{unchecked}, of which there is none here."]))
        raise DriftError(f"{unchecked}: {error} Restore it, or fit a new model.") from None
    old = replace(cube, layers=cube.layers | old.layers, records=cube.records | old.records)
    pairs, sample = _sample(run, inputs, old, cube, ground, model.layers)
    unlike = sample.unlike.mean() if len(sample.unlike) else 0
    if run.config.max_missing < unlike < 1 - run.config.max_missing:
        raise _refusal(run, then, f"{unlike:.0%} of the ground had radar in one of the years only")
    usable = sample.unlike == (unlike > 0.5)
    if usable.sum() < _FEWEST_PIXELS:
        raise _refusal(run, then, "the two years share too little ground to be compared")
    layouts = {name: cube.layers[name].layout for name in model.layers}
    bands = [(name, band) for name, layout in layouts.items() for band in layout.bands]
    measured = [name in dated and band not in layouts[name].categorical for name, band in bands]
    order = np.flatnonzero(usable)[np.argsort(sample.lots[usable])]
    found = normalise(sample.earlier[order], sample.later[order], np.array(measured))
    table = pd.DataFrame(bands, columns=["layer", "band"]).assign(**vars(found))
    corrected = cube.corrected(
        {
            name: (tuple(own["gain"].tolist()), tuple(own["offset"].tolist()))
            for name, own in table[table["layer"].isin(dated)].groupby("layer")
        }
    )
    scores = _score(run, [old, cube, corrected], pairs, model, found)
    scores = Scores(*(values[usable] for values in vars(scores).values()))
    findings = _judge(run, saved, scores) + Outputs(tables={"drift": table[measured]})
    return _checked(corrected if findings.summary["drift_corrected"] else cube, findings)


def report_drift(cube: CheckedCube, mapped: Map) -> Outputs:
    """What the check found. It takes the map, since this is true of one year's map only."""
    return cube.findings


def inputs_of(run: Run, year: int) -> ParcelInputs:
    """The study's inputs in another year, on the same grid, with the items that were kept of it."""
    grid = run.config.grid.model_copy(update={"origin_m": run.inputs.grid.origin_m})
    return ParcelInputs(run.config.model_copy(update={"year": year, "grid": grid}))


def radar_layers(run: Run, earlier: ParcelInputs, layers: tuple[str, ...], tile: Tile) -> Years:
    """What `radar_differs` takes."""
    grid, both = run.inputs.grid, (earlier, run.inputs)
    names = [name for name in layers if isinstance(run.config.layers[name], Tessera)]
    found = ([run.tile_items(one.items(name, grid), tile) for one in both] for name in names)
    return [(old, new) for old, new in found]


def radar_differs(layers: Years, geobox: GeoBox) -> np.ndarray:
    """A (y, x) mask of the ground that TESSERA embedded with radar in one of two years only."""
    differs = np.zeros(geobox.shape, bool)
    for years in layers:
        old, new = (has_radar(list(map(pystac.Item.from_dict, y.items)), geobox) for y in years)
        if old is not None and new is not None:
            differs |= old != new
    return differs


def _checked(cube: Cube, findings: Outputs) -> tuple[CheckedCube, Outputs]:
    return CheckedCube(cube.grid, cube.layers, cube.records, cube.coverage, findings), Outputs()


def _sample(
    run: Run, earlier: ParcelInputs, old: Cube, new: Cube, ground: Ground, layers: tuple[str, ...]
) -> tuple[dict[Tile, Ref[Pairs]], Pairs]:
    tiles = list(ground.tiles)[:: math.ceil(len(ground.tiles) / _MOST_TILES)]
    rate = float(_PIXELS / ground.pixels.sum() * len(ground.tiles) / len(tiles))
    tasks = {}
    for tile in tiles:
        years = old.tile(tile, layers), new.tile(tile, layers)
        radar = radar_layers(run, earlier, layers, tile)
        tasks[tile] = pair_pixels(*years, ground.tiles[tile], radar, rate)
    refs = run.compute_keyed(tasks)
    return refs, Pairs(**_joined(run.load(refs.values())))


def _score(
    run: Run, cubes: list[Cube], pairs: dict[Tile, Ref[Pairs]], model: MapModel, fit: Normalisation
) -> Scores:
    gpu, tasks = run.devices.scores_on_gpu(model.kind), []
    for tile, ref in pairs.items():
        versions = [tile_for(one, tile, model.layers, model.surroundings) for one in cubes]
        work = score_pairs(versions, ref, model.scorers[0], model.surroundings.halo, fit)
        tasks.append(work.using(gpu=gpu))
    return Scores(**_joined(run.gather(tasks)))


def _joined(parts: list) -> dict[str, np.ndarray]:
    return {name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])}


def _judge(run: Run, saved: SavedModel, found: Scores) -> Outputs:
    """Choose between the imagery as it is and as corrected, and refuse it if neither will do."""
    then, now, share = saved.card["year"], run.config.year, found.undisturbed.mean()
    if share < _LEAST_UNDISTURBED:
        raise _refusal(run, then, f"only {share:.0%} of the ground looks as it did")
    probability = MapCalibration.from_card(saved.card).pixel.probability(found.scores)
    calm = probability[found.alone if found.alone.sum() >= _FEWEST_PIXELS else found.undisturbed]
    before, *after = calm.mean(axis=0)
    biases = np.abs(np.array(after) - before)
    best = int(biases.argmin())
    shares = f"{before:.1%} of the undisturbed ground in {then}"
    if biases[best] > max(MOST_BIAS * before, _LEAST_BIAS):
        raise _refusal(run, then, f"old-growth is {shares}, and would be {after[best]:.1%} of it")
    # Two maps that have nothing to do with each other differ by twice their variance.
    unrelated = 2 * max(probability[:, 0].var(), _LEAST_BIAS**2)
    agreement = 1 - np.mean((calm[:, 1 + best] - calm[:, 0]) ** 2) / unrelated
    if agreement < _LEAST_AGREEMENT:
        raise _refusal(run, then, "on undisturbed ground the map would not be like the earlier one")
    summary = {
        "drift_corrected": bool(best),
        "drift_undisturbed_share": share,
        "drift_agreement": agreement,
        "drift_bias": after[best] / before - 1,
    }
    done = f"corrected for drift, without which it would be {after[0]:.1%}" if best else "as it is"
    note = (
        f"The map's {run.config.positive_class} is {shares}, and {after[best]:.1%} of it in {now}, "
        f"with the imagery {done}. "
        f"That difference is no change in the forest. {1 - share:.0%} of the ground is disturbed."
    )
    weak = (
        f"On that ground the two years' maps agree by only {agreement:.2f}, on a scale of 0 to 1, "
        "so a change in one pixel or parcel means little. Follow losses with `watch`, or retrain."
    )
    return Outputs(summary, [note, *[weak] * int(agreement < _GOOD_AGREEMENT)])


def _refusal(run: Run, then: int, reason: str) -> DriftError:
    config = run.config
    remedy = (
        f"Set `year` to {then}, or fit a model to {config.year}."
        if config.from_result
        else "Fit a model to it with `update: {retrain: true}`, or give its layers a `season` that "
        "both years have clear scenes in and begin again with `ogfcloud run`."
    )
    losses = "The alerts go on." if config.watch else "`watch` finds losses without a map."
    return DriftError(
        f"The imagery of {config.year} has drifted from that of {then}, which the model learnt "
        f"from, and cannot be corrected: {reason}. No map of it is published. {remedy} {losses}"
    )


@task
def pair_pixels(
    store: Store, old: CubeTile, new: CubeTile, ground: Ref[GroundTile], radar: Years, rate: float
) -> Pairs:
    """Draw a share of the mapped pixels that both years have."""
    both = (ground.load(store).owners >= 0) & old.valid(store)
    lots = new.lots(both)
    drawn = lots < min(rate, 1.01) * 2.0**64
    pixels = np.flatnonzero(both)[drawn]
    earlier, later = (tile.read(store).rows(pixels) for tile in (old, new))
    return Pairs(pixels, lots[drawn], earlier, later, radar_differs(radar, new.geobox).take(pixels))


@task
def score_pairs(
    store: Store,
    versions: list[CubeTile],
    pairs: Ref[Pairs],
    scorer: Scorer,
    halo: int,
    found: Normalisation,
) -> Scores:
    """Score some pixels in each version of a tile, and find the disturbed ground around them."""
    pixels, (old, new, _) = pairs.load(store, "pixels").pixels, versions
    wanted, changed = np.zeros((2, *old.geobox.shape), bool)
    wanted.flat[pixels] = True
    planes = [
        score_plane(store, wanted.shape, [(scorer, v.batches(store, wanted))]) for v in versions
    ]
    near = np.flatnonzero(ndimage.maximum_filter(wanted, 2 * halo + 3))
    earlier, later = (tile.read(store).batches(near) for tile in (old, new))
    for (batch, old_rows), (_, new_rows) in zip(earlier, later, strict=True):
        changed.flat[batch] = found.changed(old_rows, new_rows)
    seen = ndimage.maximum_filter(ndimage.binary_opening(changed, np.ones((2, 2))), 2 * halo + 1)
    scores = np.column_stack([plane.take(pixels) for plane in planes])
    return Scores(scores, ~changed.take(pixels), ~(changed | seen).take(pixels))
