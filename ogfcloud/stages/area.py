"""Stage `area`: an interval for the hectares, by refitting on redrawn blocks and mapping again."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ogfcloud.cube.tiles import CubeTile
from ogfcloud.runtime.records import Record, load
from ogfcloud.runtime.store import Store
from ogfcloud.runtime.tasks import Job, Task, task
from ogfcloud.stages.fitting import load_model, train_model
from ogfcloud.stages.map import Mapped, batches, map_parcels
from ogfcloud.stages.model import train_final_model
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.validation.bootstrap import draw_blocks, interval

MODELS_PER_TASK = 25
"""Each reading of a tile serves this many replicates."""


def bootstrap_area(run: Run) -> None:
    """Hold hyper-parameters and threshold fixed, and vary which labels the model learns from."""
    findings, wanted = run.findings, run.config.map.area_replicates
    findings.summary |= {"old_growth_ha_low": None, "old_growth_ha_high": None}
    mapped, fits = run.get(map_parcels), _refits(run)
    findings.summary["area_replicates"] = len(fits)
    if len(fits) < wanted:
        findings.notes.append(
            f"{wanted - len(fits)} of the {wanted} area replicates drew blocks of one class only, "
            "and were left out of the interval."
        )
    if not fits:
        return
    tasks = list(fits.values())
    groups = [tasks[i : i + MODELS_PER_TASK] for i in range(0, len(tasks), MODELS_PER_TASK)]
    run.runner.progress.expect("area", len(tasks) + len(groups) * len(mapped.tiles))
    hectares = np.concatenate(run.runner.drive("area", [_remap(run, mapped, g) for g in groups]))
    low, high = interval(hectares)
    findings.summary |= {"old_growth_ha_low": low, "old_growth_ha_high": high}
    findings.tables["area_replicates"] = pd.DataFrame(
        {"replicate": list(fits), "old_growth_ha": hectares}
    )


def sum_scores(store: Store, tile: CubeTile, mapped: str, models: list[str]) -> Record:
    """Task: the (model, parcel) sums of raw scores in a tile that `score_tile` has mapped."""
    record = load(store, mapped, "owners", "parcels")
    owners, parcels = record["owners"], record["parcels"]
    sums = np.zeros((len(models), len(parcels)))
    for pixels, rows in batches(store, tile, owners >= 0):
        places = np.searchsorted(parcels, owners.take(pixels))
        for model, total in zip(models, sums, strict=True):
            total += np.bincount(places, load_model(store, model).score(rows), len(parcels))
    return {"parcels": parcels, "sums": sums}


def _refits(run: Run) -> dict[int, Task]:
    """A fit for each replicate that can be trained. A block drawn twice weighs double."""
    training, final, seed = run.get(build_table), run.get(train_final_model).fit, run.config.seed
    draws = draw_blocks(int(training.blocks.max()), run.config.map.area_replicates, seed=seed)
    return {
        replicate: task(train_model, replace(final.on(training, weights), stream=(seed, replicate)))
        for replicate, weights in enumerate(counts[training.blocks - 1] for counts in draws)
        if training.can_train(weights > 0)
    }


def _remap(run: Run, mapped: Mapped, fits: list[Task]) -> Job[np.ndarray]:
    """The old-growth hectares that each of some refits maps."""
    yield fits
    models = [fit.address for fit in fits]
    tasks = [task(sum_scores, mapped.tiles[t], mapped.records[t], models) for t in mapped.tiles]
    yield tasks
    sums = np.zeros((len(fits), len(mapped.pixels)))
    for done in tasks:
        record = load(run.store, done.address)
        sums[:, record["parcels"]] += record["sums"]
    old_growth = sums / np.maximum(mapped.pixels, 1) >= run.get(train_final_model).parcel.threshold
    return old_growth @ mapped.pixels * run.inputs.grid.cell_ha
