"""Stages `gain` and `tuning`: what the outer folds' models lean on, and how they were tuned."""

import numpy as np
import pandas as pd

from ogfcloud.engine.records import load
from ogfcloud.models.registry import MODELS
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.stages.validate import validate
from ogfcloud.validation.sensitivity import place_in_space


def share_gain(run: Run) -> None:
    """Average the importance of each band over the unbuffered models, and sum it by layer."""
    tables = []
    for candidate, folds in run.get(validate).folds.items():
        table = run.get(build_table).tables[candidate.feature_set]
        records = [load(run.store, outer.records[0], "importance") for outer in folds.values()]
        columns = {
            "layer": [layer.name for layer in table.layers for _ in layer.bands],
            "band": table.bands,
            "gain": np.mean([record["importance"] for record in records], axis=0),
        }
        tables.append(pd.DataFrame(candidate._asdict() | columns))
    bands = pd.concat(tables)
    layers = bands.groupby(["feature_set", "model", "layer"], sort=False, as_index=False)
    run.findings.tables |= {
        "gain_by_band": bands,
        "gain_by_layer": layers.agg(bands=("band", "size"), gain=("gain", "sum")),
    }


def diagnose_tuning(run: Run) -> None:
    """Compare each search's winner with the other trials, and with the bounds of the search."""
    training, settings, gains, places = run.get(build_table), run.config.validation, [], []
    for candidate, folds in run.get(validate).folds.items():
        n_bands = len(training.tables[candidate.feature_set].bands)
        space = MODELS[candidate.model].space(settings.search, n_bands, settings.max_trees)
        for fold, outer in folds.items():
            key = {**candidate._asdict(), "fold": training.fold_names[fold]}
            gains.append(key | _spread(outer.tuning.trials))
            places.append(place_in_space(outer.tuning.parameters, space).assign(**key))
    run.findings.tables |= {"tuning": pd.DataFrame(gains), "tuned_parameters": pd.concat(places)}


def _spread(trials: pd.DataFrame) -> dict[str, float]:
    """Only the first round has every trial, and later rounds fit with more effort."""
    first = trials[trials["round"] == 1].set_index("trial")["pr_auc"].dropna()
    chosen = trials[trials["chosen"]].iloc[0]
    own = first.get(chosen["trial"], np.nan)
    return {
        "inner_pr_auc": chosen["pr_auc"],
        "over_median_trial": own - first.median(),
        "over_worst_trial": own - first.min(),
    }
