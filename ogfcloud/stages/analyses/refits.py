"""What several analyses share: refits with tuned hyper-parameters, and tables by candidate."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from ogfcloud.engine.tasks import Task, task
from ogfcloud.stages.fitting import Candidate, Fit, score_fold
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training
from ogfcloud.stages.validate import Outer, pool

K = TypeVar("K")


def refit(training: Training, outer: Outer, fold: int, fit: Fit) -> Task:
    """The task that scores a fold with a fit. It is validation's own, if that made the same fit."""
    test = training.folds == fold
    with_pixels = task(score_fold, fit, test, True)
    if with_pixels.address in outer.records.values():
        return with_pixels
    return task(score_fold, fit, test, False)


def pooled_scores(
    run: Run, stage: str, training: Training, refits: Mapping[K, dict[int, Task]]
) -> dict[K, np.ndarray]:
    """Finish some sets of one refit per fold, and pool each set's held-out scores."""
    run.runner.compute(stage, [one for folds in refits.values() for one in folds.values()])
    return {
        key: pool(run, training, {fold: one.address for fold, one in folds.items()})
        for key, folds in refits.items()
    }


def key_columns(candidate: Candidate, buffer_km: float) -> dict[str, object]:
    """The columns that say whose scores a row is about."""
    return {**candidate._asdict(), "buffer_km": buffer_km}


def stack(tables: Mapping[tuple[Candidate, float], pd.DataFrame]) -> pd.DataFrame:
    """One table from those of several candidates and buffers, led by their `key_columns`."""
    keyed = {(*candidate, km): table for (candidate, km), table in tables.items()}
    names = [*Candidate._fields, "buffer_km"]
    return pd.concat(keyed, names=names).reset_index(names).reset_index(drop=True)


def gather_tables(
    run: Run, stage: str, tasks: Mapping[tuple[Candidate, float], Task]
) -> pd.DataFrame:
    """Finish tasks that each give a `table`, and `stack` them."""
    records = run.gather(stage, list(tasks.values()))
    return stack({key: record["table"] for key, record in zip(tasks, records, strict=True)})
