"""The four sensitivity analyses. Each gives a table of PR-AUC by candidate, buffer and variant."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from ogfcloud.cube.shapes import load_shapes
from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.stages.analyses.refits import key_columns, pooled_scores, refit
from ogfcloud.stages.fitting import Candidate, Fit
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training, build_table
from ogfcloud.stages.validate import validate
from ogfcloud.validation.bootstrap import assign_blocks, draw_blocks, skill_with_intervals
from ogfcloud.validation.buffers import training_mask
from ogfcloud.validation.metrics import average_precision
from ogfcloud.validation.search import PAPER_PIXELS
from ogfcloud.validation.sensitivity import balancing_weights, leave_one_fold_out

BLOCK_COUNTS = (6, 10, 15, 20, 25, 30)
SEEDS = 5
SEEDED_BUFFERS = 2
"""Seeds are varied at no buffer and at the narrowest one."""

Variant = tuple[Candidate, float, str]


def vary_folds(run: Run) -> None:
    """Stage `leave_one_fold_out`."""
    training, found = run.get(build_table), {}
    for key, scores in run.get(validate).complete.items():
        found[*key, "All folds"] = average_precision(training.labels, scores)
        for fold, value in leave_one_fold_out(training.labels, scores, training.folds).items():
            found[*key, f"Without {training.fold_names[fold]}"] = value
    run.findings.tables["leave_one_fold_out"] = _table(found)


def vary_blocks(run: Run) -> None:
    """Stage `block_count`: the paper's percentile intervals, which 20 blocks reproduce."""
    training, complete = run.get(build_table), run.get(validate).complete
    scores, seed = list(complete.values()), run.config.seed
    tasks = [
        task(resample_in_blocks, training.shapes, training.labels, scores, count, seed)
        for count in BLOCK_COUNTS
    ]
    keys = pd.DataFrame(key_columns(*key) for key in complete)
    tables = [keys.join(record["table"]) for record in run.gather("block_count", tasks)]
    # A small study gets fewer blocks than were asked for, so counts can coincide.
    run.findings.tables["block_count"] = pd.concat(tables).drop_duplicates([*keys, "variant"])


def vary_weights(run: Run) -> None:
    """Stage `pixel_weighting`."""
    training, frame = run.get(build_table), run.inputs.parcels.frame
    schemes = {"As trained": np.zeros_like(training.labels), "Classes equal": training.labels}
    if "forest_type" in frame:
        types = pd.factorize(frame["forest_type"].iloc[training.rows], use_na_sentinel=False)[0]
        schemes["Classes and forest types equal"] = 2 * types + training.labels
    refits = {
        (candidate, 0.0, name): {
            fold: refit(training, outer, fold, _balanced(training, outer.fit, groups))
            for fold, outer in folds.items()
        }
        for candidate, folds in run.get(validate).folds.items()
        for name, groups in schemes.items()
    }
    _score_refits(run, "pixel_weighting", refits)


def vary_seeds(run: Run) -> None:
    """Stage `training_seeds`: a seed sets both the pixel sample and the model's own draws."""
    training, validation, own = run.get(build_table), run.get(validate), run.config.seed
    keys = [key for key in validation.complete if key[1] in validation.buffers_km[:SEEDED_BUFFERS]]
    refits: dict[Variant, dict[int, Task]] = {}
    for (candidate, km), seed in product(keys, range(own, own + SEEDS)):
        tasks = refits[candidate, km, f"Seed {seed}"] = {}
        for fold, outer in validation.folds[candidate].items():
            kept = training_mask(training.distances_m[fold - 1], training.folds, fold, km * 1000)
            fit = outer.fit.on(training, kept)
            fit = fit if seed == own else replace(fit, seed=seed, stream=(seed, fold))
            tasks[fold] = refit(training, outer, fold, fit)
    _score_refits(run, "training_seeds", refits)


def resample_in_blocks(
    store: Store, shapes: str, labels: np.ndarray, scores: list[np.ndarray], count: int, seed: int
) -> Record:
    """Task: the interval of each set of scores, with the parcels cut into `count` blocks."""
    blocks = assign_blocks(load_shapes(store, shapes), count, seed=seed)
    counts = draw_blocks(int(blocks.max()), seed=seed)
    table = pd.DataFrame(skill_with_intervals(labels, one, blocks, counts) for one in scores)
    table.insert(0, "variant", f"{blocks.max()} blocks")
    return {"table": table}


def _balanced(training: Training, fit: Fit, groups: np.ndarray) -> Fit:
    kept = fit.weights > 0
    # Under `fast`, a parcel's small sample weighs as much as the paper's sample would.
    most = max(fit.pixels, PAPER_PIXELS) if fit.strategy == "fast" else fit.pixels
    weights = np.zeros(len(kept))
    weights[kept] = balancing_weights(groups[kept], np.minimum(training.pixels[kept], most))
    return fit.on(training, weights)


def _score_refits(run: Run, stage: str, refits: dict[Variant, dict[int, Task]]) -> None:
    training = run.get(build_table)
    pooled = pooled_scores(run, stage, training, refits)
    found = {key: average_precision(training.labels, scores) for key, scores in pooled.items()}
    run.findings.tables[stage] = _table(found)


def _table(found: dict[Variant, float]) -> pd.DataFrame:
    return pd.DataFrame(
        key_columns(candidate, km) | {"variant": variant, "pr_auc": value}
        for (candidate, km, variant), value in found.items()
    )
