"""Fits: what decides one, and the tasks that make it. Each is sent only its training labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ogfcloud.config.study import Config
from ogfcloud.core.run import Run
from ogfcloud.cube.surround import Around
from ogfcloud.cube.table import PixelTable
from ogfcloud.cube.tiles import ROWS_AT_ONCE
from ogfcloud.engine.records import Ref, kept_in_memory
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.errors import InputError
from ogfcloud.models.base import Model, Parameters
from ogfcloud.models.classifier import KIND, Recipe
from ogfcloud.models.registry import MODELS
from ogfcloud.models.safe_files import is_sealed
from ogfcloud.parts import version_of
from ogfcloud.threads import PARSING_NPY
from ogfcloud.validation.buffers import training_mask
from ogfcloud.validation.search import FAST_PIXELS, PAPER_PIXELS, Strategy, fast_pixels

NO_FOLD = 0
"""In place of a held-out fold, for a model that learns from all labels."""
PARCEL_WEIGHT = 16
"""Under `fast`, the mean weight of a parcel. Regularisation then means the same for any sample."""


class Candidate(NamedTuple):
    """One of the configurations that a study compares."""

    feature_set: str
    model: str

    def key(self, buffer_km: float) -> dict[str, object]:
        """The columns that say whose scores a row of a table is about."""
        return {**self._asdict(), "buffer_km": buffer_km}


class Scope(NamedTuple):
    """The ground of one model."""

    name: str = ""
    regions: tuple[int, ...] | None = None
    """Their numbers, in a study that has regions."""


@dataclass(frozen=True)
class Training:
    """The samples that one model learns from. Every array has one entry for each."""

    rows: np.ndarray
    """Positions among all of the study's samples."""
    labels: np.ndarray
    pixels: np.ndarray
    """How many rows of the pixel table are the sample's."""
    folds: np.ndarray
    """From 1."""
    fold_names: dict[int, object]
    """What results call each fold: its number, or its value in the user's column."""
    distances_m: np.ndarray
    """(fold, sample): from edge to edge, to the nearest sample of each fold."""
    tables: dict[str, PixelTable]
    """By feature set."""
    around: Around
    scope: Scope = field(default_factory=Scope)

    @property
    def any_table(self) -> PixelTable:
        """A table, for the rows that all of them share."""
        return next(iter(self.tables.values()))

    def table_for(self, feature_set: str, kind: type[Model]) -> PixelTable:
        """A feature set's table, with as much ground around it as a kind of model sees."""
        return self.around.widen(self.tables[feature_set], kind.halo)

    def without(self, fold: int, buffer_km: float = 0) -> np.ndarray:
        """A mask of the samples outside a fold and its buffer."""
        if fold == NO_FOLD:
            return np.ones(len(self.folds), bool)
        return training_mask(self.distances_m[fold - 1], self.folds, fold, buffer_km * 1000)

    def can_train(self, samples: np.ndarray) -> bool:
        """Whether the samples in a mask hold both classes."""
        return 0 < self.labels[samples].sum() < samples.sum()


@dataclass(frozen=True)
class StoredModel:
    """A fitted model, in its library's data format."""

    kind: str
    version: str
    """Of the code that reads it, so that what it scores is done again when that changes."""
    content: bytes
    importance: np.ndarray
    """Of each band, with that of its context."""

    @property
    def reusable(self) -> bool:
        """Whether it may be published: a pickle never is."""
        return not is_sealed(self.content)


@dataclass(frozen=True)
class FoldScores:
    """What a fit gives the samples that it did not learn from."""

    samples: np.ndarray
    """Each one's mean score."""
    pixels: np.ndarray | None
    importance: np.ndarray


@dataclass(frozen=True)
class Fit:
    """Everything that decides a fitted model."""

    table: PixelTable
    model: str
    version: str
    parameters: Parameters
    strategy: str
    pixels: int
    """Most pixels per sample."""
    stream: tuple[int, ...] | None
    """The seed of the draw of pixels, or None for the table's fixed one."""
    seed: int
    weights: np.ndarray
    """Per sample: a factor on its pixels' weights, or 0 to leave it out."""
    labels: np.ndarray
    """Of the samples that are not left out."""
    gpu: bool
    recipe: Recipe | None = None
    """The user's own classifier, if the model is one."""

    def on(self, training: Training, weights: np.ndarray) -> "Fit":
        """The same fit on other samples, given as a mask or as weights."""
        return replace(
            self, weights=weights.astype(np.float32), labels=training.labels[weights > 0]
        )

    def rows(self, store: Store) -> tuple[np.ndarray, np.ndarray]:
        """The table's rows that it learns from, and how many each of its samples has."""
        return self.table.index(store).sample(self.weights > 0, self.pixels, self.stream)

    def keep(self) -> Task[StoredModel]:
        """The task that fits, and keeps the model."""
        return train_model(self).using(gpu=self.gpu)

    def test(self, samples: np.ndarray, *, keep_pixels: bool = True) -> Task[FoldScores]:
        """The task that fits, and scores all pixels of a mask of samples."""
        return score_fold(self, samples, keep_pixels).using(gpu=self.gpu)


def strategy_of(config: Config, labels: int) -> Strategy:
    """How a study with so many labels searches for hyper-parameters."""
    settings, default = config.validation, PAPER_PIXELS
    if settings.search == "fast":
        sees_context = config.context and not any(config.kind_of(m).halo for m in config.models)
        default = fast_pixels(labels) if sees_context else FAST_PIXELS
    return Strategy(settings.search, settings.trials, settings.pixels_per_parcel or default)


def model_version(name: str) -> str:
    """A text that changes with the code that trains and applies a kind of model."""
    return f"{MODELS[name].library} {version_of(MODELS[name])}".strip()


def plan_fit(
    run: Run,
    training: Training,
    table: PixelTable,
    model: str,
    parameters: Parameters,
    samples: np.ndarray,
    stream: tuple[int, ...],
) -> Fit:
    """A full fit on a mask of samples. Only the paper's search draws new pixels by `stream`."""
    strategy, seed = strategy_of(run.config, len(training.labels)), run.config.seed
    recipe = run.config.recipes.get(model)
    kind = KIND if recipe else model
    return Fit(
        table=table,
        model=kind,
        version=model_version(kind),
        parameters=parameters,
        strategy=strategy.name,
        pixels=strategy.pixels,
        stream=(seed, *stream) if strategy.name == "paper" else None,
        seed=seed,
        weights=samples.astype(np.float32),
        labels=training.labels[samples],
        gpu=run.devices.fits_on_gpu(model),
        recipe=recipe,
    )


def pool_folds(folds: np.ndarray, parts: Iterable[np.ndarray]) -> np.ndarray:
    """Join the held-out scores of the folds from 1 up, given the fold of each row.

    >>> pool_folds(np.array([2, 1, 2]), [np.array([0.1]), np.array([0.2, 0.3])]).tolist()
    [0.2, 0.1, 0.3]
    """
    scores = np.concatenate(list(parts))
    pooled = np.empty_like(scores)
    pooled[np.argsort(folds, kind="stable")] = scores
    return pooled


def held_out_pixels(store: Store, refits: list[Ref[FoldScores]], folds: np.ndarray) -> np.ndarray:
    """The held-out score of each row of the pixel table, given the fold of each."""
    parts = store.at_once(lambda ref: np.asarray(ref.load(store, "pixels").pixels), refits)
    return pool_folds(folds, parts)


@task
def train_model(store: Store, fit: Fit) -> StoredModel:
    """See `Fit.keep`."""
    model = _train(store, fit)
    importance = fit.table.by_band(model.importance())
    return StoredModel(fit.model, fit.version, model.to_bytes(), importance)


@task
def score_fold(store: Store, fit: Fit, test: np.ndarray, keep_pixels: bool) -> FoldScores:
    """See `Fit.test`."""
    model = _train(store, fit)
    samples, pixels = _score(store, model, fit.table, test, None, (1.0,))
    importance = fit.table.by_band(model.importance())
    return FoldScores(samples[0], pixels[0] if keep_pixels else None, importance)


@task
def score_trial(
    store: Store, fit: Fit, test: np.ndarray, pixels: int | None, stops: tuple[float, ...]
) -> np.ndarray:
    """Fit, and give the (stop, sample) mean scores of a mask of samples."""
    return _score(store, _train(store, fit), fit.table, test, pixels, stops)[0]


@kept_in_memory(110)
def load_model(store: Store, model: Ref[StoredModel], recipe: Recipe | None = None) -> Model:
    """A stored model, ready to score."""
    stored = model.load(store)
    with PARSING_NPY:
        return _kind(stored.kind, stored.version, recipe).from_bytes(stored.content)


def _kind(name: str, version: str, recipe: Recipe | None) -> type[Model]:
    MODELS[name].check_installed()
    if model_version(name) != version:
        raise InputError(
            f"A worker needs {version}, and has {model_version(name)}. "
            "Use one environment for the driver and the workers."
        )
    return recipe.kind if recipe else MODELS[name]


def _train(store: Store, fit: Fit) -> Model:
    kind = _kind(fit.model, fit.version, fit.recipe)
    (rows, taken), used = fit.rows(store), fit.weights > 0
    weights = fit.weights[used]
    if fit.strategy == "fast":
        # A small draw stands in for the paper's, in which larger parcels weigh more.
        sizes = np.minimum(fit.table.index(store).counts[used], max(PAPER_PIXELS, fit.pixels))
        weights = weights * sizes / sizes.mean() * PARCEL_WEIGHT / taken
    return kind.fit(
        fit.table.take(store, rows),
        np.repeat(fit.labels, taken),
        np.repeat(weights, taken),
        bands=fit.table.features,
        parameters=fit.parameters,
        seed=fit.seed,
    )


def _score(
    store: Store,
    model: Model,
    table: PixelTable,
    test: np.ndarray,
    most_pixels: int | None,
    stops: tuple[float, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Scores by (stop, sample) and by (stop, pixel)."""
    rows, taken = table.index(store).sample(test, most_pixels)
    batches = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
    pixels = np.hstack([model.score_stages(table.take(store, batch), stops) for batch in batches])
    sums = np.add.reduceat(pixels, np.cumsum(taken) - taken, axis=1, dtype=np.float64)
    return sums / taken, pixels
