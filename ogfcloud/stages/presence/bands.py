"""Choose each model's bands from its training samples alone. Nothing else is tuned."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ogfcloud.cube.table import Table
from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError
from ogfcloud.models.base import Parameters
from ogfcloud.models.registry import MODELS
from ogfcloud.presence.predictors import prune
from ogfcloud.stages.fitting import Candidate
from ogfcloud.stages.presence.inputs import inputs_of
from ogfcloud.stages.presence.samples import Scope
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training


@dataclass(frozen=True)
class ChosenTable(Table):
    """Some of a table's bands."""

    columns: tuple[int, ...]

    @property
    def bands(self) -> list[str]:
        bands = super().bands
        return [bands[column] for column in self.columns]

    def take(self, store: Store, rows: np.ndarray) -> np.ndarray:
        return super().take(store, rows)[:, self.columns]


@dataclass(frozen=True)
class Choice:
    """The bands of one feature set in one scope, chosen without one fold or with all."""

    feature_set: str
    scope: Scope
    fold: int
    table: ChosenTable
    pruning: pd.DataFrame | None = None

    @property
    def training(self) -> Training:
        """The scope's samples, with only these bands."""
        return replace(self.scope.training, tables={self.feature_set: self.table})


def choose_bands(run: Run, stage: str, wanted: list[tuple[str, Scope, int]]) -> list[Choice]:
    """Prune each of some feature sets in a scope, with a fold hidden."""
    inputs, choices, tasks = inputs_of(run), [], {}
    for position, (name, scope, fold) in enumerate(wanted):
        training = scope.training
        table = ChosenTable(**vars(training.tables[name]), columns=inputs.columns(name))
        choices.append(Choice(name, scope, fold, table))
        if inputs.settings.options(name).prune:
            rows, limit = np.flatnonzero(training.folds != fold), inputs.settings.max_correlation
            seen = rows, training.labels[rows], training.folds[rows]
            tasks[position] = task(prune_bands, table, *seen, limit, scope.name)
    for position, record in zip(tasks, run.gather(stage, [*tasks.values()]), strict=True):
        choice, pruning = choices[position], record["table"]
        kept = tuple(np.compress(pruning["kept"], choice.table.columns).tolist())
        table = replace(choice.table, columns=kept)
        choices[position] = replace(choice, table=table, pruning=pruning)
    return choices


def prune_bands(
    store: Store,
    table: Table,
    rows: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    limit: float,
    region: str,
) -> Record:
    """Task: prune on some rows. It is sent the labels of no others."""
    try:
        found = prune(table.take(store, rows), labels, folds, table.bands, max_correlation=limit)
    except InputError:
        raise InputError(
            f"The samples of region {region!r} are too few to choose bands by: that takes training "
            "folds with both classes. Lower presences.spacing_km or presences.square_km."
        ) from None
    if not found["kept"].any():
        layers = ", ".join(layer.name for layer in table.layers)
        raise InputError(f"No band of {layers} varies among the samples of region {region!r}.")
    return {"table": found}


def default_parameters(run: Run, training: Training, candidate: Candidate) -> Parameters:
    """A model's hyper-parameters with no search."""
    kind, n_bands = MODELS[candidate.model], len(training.tables[candidate.feature_set].bands)
    space = kind.space("fast", n_bands, run.config.validation.max_trees)
    fixed = {name: vars(values)["low"] for name, values in space.items() if values.single()}
    return fixed | kind.first_guess(n_bands)
