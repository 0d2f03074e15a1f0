"""Stage `area`: an interval for the hectares, by refitting on redrawn blocks and mapping again."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ogfcloud.cube.tiles import CubeTile
from ogfcloud.result import to_json
from ogfcloud.runtime.records import Record, load
from ogfcloud.runtime.store import Store
from ogfcloud.runtime.tasks import Job, Task, task
from ogfcloud.stages.fitting import load_model, train_model
from ogfcloud.stages.map import Mapped, map_parcels
from ogfcloud.stages.model import Deployed, train_final_model
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.validation.bootstrap import draw_blocks, interval

MODELS_PER_TASK = 25
"""Each reading of a tile serves this many replicates."""

REPLICATES = "model/replicates.json"


def bootstrap_area(run: Run) -> None:
    """Hold hyper-parameters and threshold fixed, and vary which labels the model learns from."""
    mapped, fits, wanted = run.get(map_parcels), _refits(run), run.config.map.area_replicates
    if len(fits) < wanted:
        run.findings.notes.append(
            f"{wanted - len(fits)} of the {wanted} area replicates drew blocks of one class only, "
            "and were left out of the interval."
        )
    area_interval(run, mapped, run.get(train_final_model), run.runner.compute("area", fits))


def area_interval(run: Run, mapped: Mapped, final: Deployed, models: list[str]) -> None:
    """Map again with each of the refitted models at these addresses."""
    findings = run.findings
    groups = [models[i : i + MODELS_PER_TASK] for i in range(0, len(models), MODELS_PER_TASK)]
    run.runner.progress.expect("area", len(groups) * len(mapped.tiles))
    jobs = [_remap(run, mapped, group, final.parcel.threshold) for group in groups]
    hectares = np.concatenate([[], *run.runner.drive("area", jobs)])
    low, high = interval(hectares) if models else (None, None)
    findings.summary |= {
        "old_growth_ha_low": low,
        "old_growth_ha_high": high,
        "area_replicates": len(models),
    }
    findings.files[REPLICATES] = to_json(models)
    if models:
        replicates = {"replicate": range(1, len(models) + 1), "old_growth_ha": hectares}
        findings.tables["area_replicates"] = pd.DataFrame(replicates)


def sum_scores(store: Store, tile: CubeTile, mapped: str, models: list[str]) -> Record:
    """Task: the (model, parcel) sums of raw scores in a tile that `score_tile` has mapped."""
    record = load(store, mapped, "owners", "parcels")
    owners, parcels = record["owners"], record["parcels"]
    sums = np.zeros((len(models), len(parcels)))
    for pixels, rows in tile.batches(store, owners >= 0):
        places = np.searchsorted(parcels, owners.take(pixels))
        for model, total in zip(models, sums, strict=True):
            total += np.bincount(places, load_model(store, model).score(rows), len(parcels))
    return {"parcels": parcels, "sums": sums}


def _refits(run: Run) -> list[Task]:
    """A fit for each replicate that can be trained. A block drawn twice weighs double."""
    training, final, seed = run.get(build_table), run.get(train_final_model).fit, run.config.seed
    draws = draw_blocks(int(training.blocks.max()), run.config.map.area_replicates, seed=seed)
    return [
        task(train_model, replace(final.on(training, weights), stream=(seed, replicate)))
        for replicate, weights in enumerate(counts[training.blocks - 1] for counts in draws)
        if training.can_train(weights > 0)
    ]


def _remap(run: Run, mapped: Mapped, models: list[str], threshold: float) -> Job[np.ndarray]:
    """The old-growth hectares that each of some models maps."""
    tasks = [
        task(sum_scores, mapped.tiles[tile], record, models, gpu=mapped.gpu)
        for tile, record in mapped.records.items()
    ]
    yield tasks
    sums = np.zeros((len(models), len(mapped.pixels)))
    for done in tasks:
        record = load(run.store, done.address)
        sums[:, record["parcels"]] += record["sums"]
    old_growth = sums / np.maximum(mapped.pixels, 1) >= threshold
    return old_growth @ mapped.pixels * run.inputs.grid.cell_ha
