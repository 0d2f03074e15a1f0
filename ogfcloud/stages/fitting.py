"""The tasks that fit a model. Each is one whole fit, and is sent only its training labels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ogfcloud.config.study import Config
from ogfcloud.cube.stack import ROWS_AT_ONCE
from ogfcloud.cube.table import Table, load_index
from ogfcloud.engine.records import Record, kept_in_memory, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import NeedsGpu
from ogfcloud.errors import InputError
from ogfcloud.models.base import Model, Parameters
from ogfcloud.models.registry import MODELS
from ogfcloud.stages.table import Training
from ogfcloud.validation.search import FAST_PIXELS, PAPER_PIXELS, Strategy

PARCEL_WEIGHT = 16
"""Under `fast`, the mean weight of a parcel. Regularisation then means the same for any sample."""


class Candidate(NamedTuple):
    """One of the configurations that a study compares."""

    feature_set: str
    model: str


@dataclass(frozen=True)
class Fit:
    """Everything that decides a fitted model."""

    table: Table
    model: str
    library: str
    parameters: Parameters
    strategy: str
    pixels: int
    """Most pixels per parcel."""
    stream: tuple[int, ...] | None
    """The seed of the pixel sample, or None for the table's fixed one."""
    seed: int
    weights: np.ndarray
    """Per parcel: a factor on its pixels' weights, or 0 to leave it out."""
    labels: np.ndarray
    """Of the parcels that are not left out."""

    def on(self, training: Training, weights: np.ndarray) -> "Fit":
        """The same fit on other parcels, given as a mask or as weights."""
        return replace(
            self, weights=weights.astype(np.float32), labels=training.labels[weights > 0]
        )


class GpuFit(Fit, NeedsGpu):
    """A fit on a GPU. Its sums round differently there, so its tasks have other addresses."""


def strategy_of(config: Config) -> Strategy:
    """How a study searches for hyper-parameters."""
    settings = config.validation
    default = PAPER_PIXELS if settings.search == "paper" else FAST_PIXELS
    return Strategy(settings.search, settings.trials, settings.pixels_per_parcel or default)


def plan_fit(
    config: Config,
    training: Training,
    candidate: Candidate,
    parameters: Parameters,
    parcels: np.ndarray,
    stream: tuple[int, ...],
) -> Fit:
    """A full fit on a mask of parcels. Only the paper's search draws new pixels by `stream`."""
    strategy = strategy_of(config)
    return (GpuFit if candidate.model in training.gpu_models else Fit)(
        table=training.table_for(*candidate),
        model=candidate.model,
        library=MODELS[candidate.model].library,
        parameters=parameters,
        strategy=strategy.name,
        pixels=strategy.pixels,
        stream=(config.seed, *stream) if strategy.name == "paper" else None,
        seed=config.seed,
        weights=parcels.astype(np.float32),
        labels=training.labels[parcels],
    )


def train_model(store: Store, fit: Fit) -> Record:
    """Task: fit, and keep the model."""
    model = _train(store, fit)
    return {"kind": fit.model, "model": model.to_bytes(), "importance": model.importance()}


def score_trial(
    store: Store, fit: Fit, test: np.ndarray, pixels: int | None, stops: tuple[float, ...]
) -> Record:
    """Task: fit, and give the (stop, parcel) mean scores of a mask of parcels."""
    return {"parcels": _score(store, _train(store, fit), fit.table, test, pixels, stops)[0]}


def score_fold(store: Store, fit: Fit, test: np.ndarray, keep_pixels: bool) -> Record:
    """Task: fit, and score all pixels of a mask of parcels."""
    model = _train(store, fit)
    parcels, pixels = _score(store, model, fit.table, test, None, (1.0,))
    record = {"parcels": parcels[0], "importance": model.importance()}
    return record | {"pixels": pixels[0]} if keep_pixels else record


@kept_in_memory(32)
def load_model(store: Store, address: str) -> Model:
    """The model that `train_model` kept."""
    record = load(store, address, "kind", "model")
    kind = MODELS[record["kind"]]
    kind.check_installed()
    return kind.from_bytes(record["model"])


def model_kind(store: Store, address: str) -> type[Model]:
    """The class of a kept model, found without loading it."""
    return MODELS[load(store, address, "kind")["kind"]]


def _train(store: Store, fit: Fit) -> Model:
    kind, index = MODELS[fit.model], load_index(store, fit.table.pieces, fit.table.seed)
    if kind.library != fit.library:
        raise InputError(
            f"A worker needs {fit.library}, and has {kind.library}. "
            "Use one environment for the driver and the workers."
        )
    parcels = fit.weights > 0
    rows, taken = index.sample(parcels, fit.pixels, fit.stream)
    weights = fit.weights[parcels]
    if fit.strategy == "fast":
        # A small sample stands in for the paper's, in which larger parcels weigh more.
        sizes = np.minimum(index.counts[parcels], max(PAPER_PIXELS, fit.pixels))
        weights = weights * sizes / sizes.mean() * PARCEL_WEIGHT / taken
    return kind.fit(
        fit.table.take(store, rows),
        np.repeat(fit.labels, taken),
        np.repeat(weights, taken),
        bands=fit.table.bands,
        parameters=fit.parameters,
        seed=fit.seed,
    )


def _score(
    store: Store,
    model: Model,
    table: Table,
    test: np.ndarray,
    most_pixels: int | None,
    stops: tuple[float, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Scores by (stop, parcel) and by (stop, pixel)."""
    rows, taken = load_index(store, table.pieces, table.seed).sample(test, most_pixels)
    batches = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
    pixels = np.hstack([model.score_stages(table.take(store, batch), stops) for batch in batches])
    sums = np.add.reduceat(pixels, np.cumsum(taken) - taken, axis=1, dtype=np.float64)
    return sums / taken, pixels
