"""Stage `area`: an interval for the hectares, by refitting on redrawn blocks and mapping again."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Job, task
from ogfcloud.models.registry import MODELS
from ogfcloud.result import Result, to_json
from ogfcloud.stages.fitting import load_model, train_model
from ogfcloud.stages.map import Mapped, map_parcels
from ogfcloud.stages.model import Deployed, FinalModel, train_final_model
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.validation.bootstrap import draw_blocks, interval
from ogfcloud.validation.metrics import midway_threshold

MODELS_PER_TASK = 25
"""Each reading of a tile serves this many replicates."""

_ADDRESSES = "model/replicates.json"
_TABLE = "area_replicates"
_FIXED = (
    "The interval of the hectares holds the threshold fixed, and so may be too narrow. "
    "Retraining lets it vary."
)


class Replicate(NamedTuple):
    """The model and the parcel threshold that one draw of blocks leads to."""

    address: str
    threshold: float


def bootstrap_area(run: Run) -> None:
    """Vary the labels that the model and its threshold are learnt from."""
    area_interval(run, run.get(map_parcels), run.get(train_final_model), _refit(run))


def stored_replicates(run: Run, result: Result, model: Deployed) -> list[Replicate]:
    """The replicates behind an earlier result's interval, if the cache still has their models."""
    addresses = json.loads(result.read(_ADDRESSES))
    if not addresses:
        return []
    if not all(map(run.store.exists, addresses)):
        run.findings.notes.append(
            "The hectares have no interval, because the refitted models behind it were deleted "
            "with the cache. Retraining restores it."
        )
        return []
    table = result.table(_TABLE)
    if "threshold" not in table or _FIXED in result.summary["notes"]:  # a model of version 0.1
        table["threshold"] = model.parcel.threshold
        run.findings.notes.append(_FIXED)
    return [Replicate(*pair) for pair in zip(addresses, table["threshold"], strict=True)]


def area_interval(run: Run, mapped: Mapped, final: Deployed, replicates: list[Replicate]) -> None:
    """Map again with each replicate, at its own threshold and at the final model's."""
    groups = [
        replicates[start : start + MODELS_PER_TASK]
        for start in range(0, len(replicates), MODELS_PER_TASK)
    ]
    run.runner.progress.expect("area", len(groups) * len(mapped.tiles))
    parts = run.runner.drive("area", [_remap(run, mapped, final, group) for group in groups])
    findings, low, high = run.findings, None, None
    if parts:
        table = findings.tables[_TABLE] = pd.concat(parts, ignore_index=True)
        table.insert(0, "replicate", table.index + 1)
        low, high = interval(table["old_growth_ha"])
    findings.summary |= {
        "old_growth_ha_low": low,
        "old_growth_ha_high": high,
        "area_replicates": len(replicates),
    }
    findings.files[_ADDRESSES] = to_json([one.address for one in replicates])


def sum_scores(store: Store, tile: CubeTile, mapped: str, models: list[str]) -> Record:
    """Task: the (model, parcel) sums of raw scores in a tile that `score_tile` has mapped."""
    record = load(store, mapped, "owners", "parcels")
    owners, parcels = record["owners"], record["parcels"]
    sums, loaded = np.zeros((len(models), len(parcels))), [load_model(store, m) for m in models]
    for pixels, rows in tile.batches(store, owners >= 0):
        places = np.searchsorted(parcels, owners.take(pixels))
        for model, total in zip(loaded, sums, strict=True):
            total += np.bincount(places, model.score(rows), len(parcels))
    return {"parcels": parcels, "sums": sums}


def _refit(run: Run) -> list[Replicate]:
    """Learn from each draw that holds both classes. A block drawn twice weighs double."""
    training, final, seed = run.get(build_table), run.get(train_final_model), run.config.seed
    wanted, fits, thresholds = run.config.map.area_replicates, [], []
    for number, counts in enumerate(draw_blocks(int(training.blocks.max()), wanted, seed=seed)):
        weights = counts[training.blocks - 1]
        if training.can_train(weights > 0):
            fit = replace(final.fit.on(training, weights), stream=(seed, number))
            fits.append(task(train_model, fit))
            thresholds.append(_threshold(final, training.labels, weights))
    if len(fits) < wanted:
        run.findings.notes.append(
            f"{wanted - len(fits)} of the {wanted} area replicates drew blocks of one class only, "
            "and were left out of the interval."
        )
    addresses = run.runner.compute("area", fits)
    return [Replicate(*pair) for pair in zip(addresses, thresholds, strict=True)]


def _threshold(final: FinalModel, labels: np.ndarray, weights: np.ndarray) -> float:
    """The cut that a draw would choose, without the refit for each fold that it would take.

    F1 is nearly flat around its peak, so a few labels can move the cut far. The final model's
    held-out scores stand in for the draw's own, whose odds rise with its share of old-growth.
    """
    drawn = labels.repeat(weights)
    cut = midway_threshold(drawn, final.held_out.repeat(weights))
    if MODELS[final.candidate.model].balanced:
        return cut
    return float(expit(logit(cut) + logit(drawn.mean()) - logit(labels.mean())))


def _remap(run: Run, mapped: Mapped, final: Deployed, group: list[Replicate]) -> Job[pd.DataFrame]:
    """The old-growth hectares that each of some replicates maps."""
    models, thresholds = [one.address for one in group], np.array([one.threshold for one in group])
    tasks = [
        task(sum_scores, mapped.tiles[tile], record, models, gpu=mapped.gpu)
        for tile, record in mapped.records.items()
    ]
    yield tasks
    sums = np.zeros((len(group), len(mapped.pixels)))
    for done in tasks:
        record = load(run.store, done.address)
        sums[:, record["parcels"]] += record["sums"]
    scores, cell_ha = sums / np.maximum(mapped.pixels, 1), run.inputs.grid.cell_ha
    return pd.DataFrame(
        {
            "old_growth_ha": (scores >= thresholds[:, None]) @ mapped.pixels * cell_ha,
            "threshold": thresholds,
            "fixed_threshold_ha": (scores >= final.parcel.threshold) @ mapped.pixels * cell_ha,
        }
    )
