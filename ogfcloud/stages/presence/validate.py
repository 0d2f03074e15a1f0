"""Stage `validate`: the outer folds of every scope, with pruning in place of tuning."""

from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd

from ogfcloud.cube.shapes import put_shapes
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Job, task
from ogfcloud.stages.fitting import Candidate
from ogfcloud.stages.presence.bands import choose_bands, default_parameters
from ogfcloud.stages.presence.inputs import inputs_of
from ogfcloud.stages.presence.samples import draw
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training
from ogfcloud.stages.tuning import Tuning
from ogfcloud.stages.validate import choose_buffers, outer_fold
from ogfcloud.validation.bootstrap import draw_blocks, interval
from ogfcloud.validation.metrics import MAJORITY, PRESENCE_METRICS, resampled_metrics

REPLICATES = 1000

Scores = dict[tuple[Candidate, float], np.ndarray]
"""By candidate and buffer, each sample's held-out score; NaN if its fold could not be trained."""


def validate_regions(run: Run) -> Scores:
    """Score every sample with the model of its scope that never saw its fold."""
    samples = run.get(draw)
    labels = samples.table["label"].to_numpy(np.int8)
    buffers_km = choose_buffers(run, put_shapes(run.store, samples.cells), labels)
    wanted = [
        (name, scope, fold)
        for name, scopes in samples.scopes.items()
        for scope in scopes
        for fold in scope.training.fold_names
    ]
    folds = [
        (choice, Candidate(choice.feature_set, model))
        for choice in choose_bands(run, "validate", wanted)
        for model in dict.fromkeys(run.config.models)
    ]
    jobs = [
        outer_fold(run, "validate", choice.training, one, choice.fold, buffers_km, tuner=_untuned)
        for choice, one in folds
    ]
    scores: Scores = defaultdict(lambda: np.full(len(labels), np.nan))
    for (choice, candidate), outer in zip(folds, run.runner.drive("validate", jobs), strict=True):
        tested = choice.training.rows[choice.training.folds == choice.fold]
        for km, address in outer.records.items():
            scores[candidate, km][tested] = load(run.store, address, "parcels")["parcels"]
    candidates = dict.fromkeys(candidate for _, candidate in folds)
    scores = {key: scores[key] for key in product(candidates, buffers_km)}
    _describe(run, samples.table, scores)
    return scores


def measure_samples(
    store: Store, labels: np.ndarray, scores: np.ndarray, squares: np.ndarray, seed: int
) -> Record:
    """Task: each metric, with an interval from draws of whole squares."""
    names, blocks = np.unique(squares, return_inverse=True)
    draws = draw_blocks(len(names), REPLICATES, seed=seed)
    counts = np.vstack([np.ones_like(draws[0]), draws])
    found = resampled_metrics(labels, scores, blocks + 1, counts, metrics=PRESENCE_METRICS)
    ends = {name: interval(found[name][1:] if len(names) > 1 else []) for name in found}
    rows = [(name, found[name][0], *ends[name]) for name in found]
    return {"table": pd.DataFrame(rows, columns=["metric", "value", "low", "high"])}


def _untuned(
    run: Run, stage: str, training: Training, candidate: Candidate, fold: int
) -> Job[Tuning]:
    yield []
    return Tuning(default_parameters(run, training, candidate), np.nan, MAJORITY, pd.DataFrame())


def _measure(run: Run, samples: pd.DataFrame, scores: Scores) -> pd.DataFrame:
    labels, squares = samples["label"].to_numpy(), samples["square"].to_numpy()
    tasks = [
        task(measure_samples, labels, values[samples.index], squares, run.config.seed)
        for values in scores.values()
    ]
    tables = [
        pd.DataFrame({**candidate._asdict(), "buffer_km": km, **record["table"]})
        for (candidate, km), record in zip(scores, run.gather("validate", tasks), strict=True)
    ]
    return pd.concat(tables, ignore_index=True).assign(presence_share=labels.mean())


def _describe(run: Run, samples: pd.DataFrame, scores: Scores) -> None:
    findings, known = run.findings, samples[["sample_id", "label", "region", "fold"]]
    held_out = pd.concat(
        known.assign(**candidate._asdict(), buffer_km=km, score=values)
        for (candidate, km), values in scores.items()
    )
    findings.tables |= {"held_out": held_out, "metrics": _measure(run, samples, scores)}
    if len(inputs_of(run).regions) > 1:
        findings.tables["metrics_by_region"] = pd.concat(
            _measure(run, own, scores).assign(region=name)
            for name, own in samples.groupby("region")
        )
    for km, gaps in held_out[held_out["score"].isna()].groupby("buffer_km"):
        findings.notes.append(
            f"Some figures are missing for a {km:g} km buffer: with a fold held out, it leaves no "
            f"training samples of one class or both in region {', '.join(gaps['region'].unique())}."
        )
