"""Stages `model` and `explain`: fit each scope's models on all samples, and say what they use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ogfcloud.cube.table import Table
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.models.registry import MODELS
from ogfcloud.presence.predictors import partial_dependence
from ogfcloud.result import FORMAT, PRESENCE_ONLY, to_json
from ogfcloud.stages.fitting import Candidate, Fit, load_model, plan_fit, train_model
from ogfcloud.stages.model import CARD, describe_layer
from ogfcloud.stages.presence.bands import Choice, choose_bands, default_parameters
from ogfcloud.stages.presence.samples import draw
from ogfcloud.stages.presence.validate import validate_regions
from ogfcloud.stages.run import Run
from ogfcloud.stages.tuning import NO_FOLD

EXPLAINED_BANDS = 6


@dataclass(frozen=True)
class Fitted:
    """One candidate's model of one scope."""

    choice: Choice
    fit: Fit
    address: str
    """The record that `load_model` reads."""
    importance: np.ndarray


def mapped_candidate(run: Run) -> Candidate:
    """The one that the study names, else the first: held-out scores have no say."""
    config = run.config
    return Candidate(config.mappable_sets[0], config.map.model or config.models[0])


def mapped_models(run: Run) -> list[Fitted]:
    """The models of the published map."""
    return run.get(fit_models)[mapped_candidate(run)]


def fit_models(run: Run) -> dict[Candidate, list[Fitted]]:
    """Prune and fit every candidate on all the samples of each of its scopes."""
    scopes = run.get(draw).scopes
    wanted = [(name, scope, NO_FOLD) for name in scopes for scope in scopes[name]]
    plans = []
    for choice in choose_bands(run, "model", wanted):
        for model in dict.fromkeys(run.config.models):
            one, training = Candidate(choice.feature_set, model), choice.training
            parameters = default_parameters(run, training, one)
            fit = plan_fit(run.config, training, one, parameters, training.folds > 0, (NO_FOLD,))
            plans.append((one, choice, fit))
    addresses = run.runner.compute("model", [task(train_model, fit) for *_, fit in plans])
    models: dict[Candidate, list[Fitted]] = {}
    for (one, choice, fit), address in zip(plans, addresses, strict=True):
        importance = load(run.store, address, "importance")["importance"]
        models.setdefault(one, []).append(Fitted(choice, fit, address, importance))
    _describe(run, mapped_candidate(run))
    _save(run, models[mapped_candidate(run)])
    return models


def explain_models(run: Run) -> None:
    """Rank the mapped models' bands, and trace the likelihood along the leading ones."""
    models, tables = mapped_models(run), run.findings.tables
    tasks = [
        task(
            trace_bands,
            one.address,
            one.choice.table,
            np.argsort(-one.importance, kind="stable")[:EXPLAINED_BANDS].tolist(),
            one.choice.training.blocks,
        )
        for one in models
    ]
    parts = {
        "importance": [
            pd.DataFrame({"band": one.choice.table.bands, "importance": one.importance})
            for one in models
        ],
        "partial_dependence": [record["table"] for record in run.gather("explain", tasks)],
        "pruning": [one.choice.pruning for one in models if one.choice.pruning is not None],
    }
    regions = [one.choice.scope.name for one in models]
    for name, frames in parts.items():
        if frames:
            tables[name] = pd.concat(frames, keys=regions, names=["region"]).reset_index("region")


def trace_bands(
    store: Store, model: str, table: Table, bands: list[int], squares: np.ndarray
) -> Record:
    """Task: the partial dependence of a model on some of its bands."""
    rows, score = table.take(store, np.arange(len(squares))), load_model(store, model).score
    curves = {
        table.bands[band]: partial_dependence(score, rows, band, squares, seed=table.seed)
        for band in bands
    }
    return {"table": pd.concat(curves, names=["band"]).reset_index("band")}


def _describe(run: Run, mapped: Candidate) -> None:
    run.get(validate_regions)
    findings = run.findings
    query = "feature_set == @mapped.feature_set and model == @mapped.model and metric == 'roc_auc'"
    skill = findings.tables["metrics"].query(query)
    findings.summary |= {
        "method": PRESENCE_ONLY,
        **mapped._asdict(),
        "roc_auc": skill[["buffer_km", "value", "low", "high"]].to_dict("records"),
    }
    by_region = findings.tables.get("metrics_by_region", skill.assign(region="the study area"))
    unbuffered = by_region.query(f"{query} and buffer_km == 0")
    if weak := unbuffered["region"][~(unbuffered["low"] > 0.5)].tolist():
        findings.notes.append(
            f"The mapped model is not shown to beat chance in {', '.join(weak)}: the interval of "
            "its held-out ROC-AUC reaches 0.5. Do not rely on the map there."
        )


def _save(run: Run, models: list[Fitted]) -> None:
    candidate, cards = mapped_candidate(run), []
    for number, one in enumerate(models, start=1):
        file = f"model-{number}{MODELS[candidate.model].suffix}"
        run.findings.files[f"model/{file}"] = load(run.store, one.address, "model")["model"]
        about = {"parameters": one.fit.parameters, "bands": one.choice.table.bands}
        cards.append({"region": one.choice.scope.name, "file": file, **about})
    card = {
        "format": FORMAT,
        **candidate._asdict(),
        "library": MODELS[candidate.model].library,
        "resolution_m": run.config.grid.resolution_m,
        "layers": [
            {"name": layer.name, **describe_layer(run.config.layers[layer.name], layer.layout)}
            for layer in models[0].fit.table.layers
        ],
        "regions": cards,
    }
    run.findings.files[CARD] = to_json(card)
