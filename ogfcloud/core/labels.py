"""Labels: the samples that models learn from, their folds, and how skill on them is measured."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ogfcloud.core.fitting import Candidate, Fit, FoldScores, Training
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tuning import Split, Tuning
from ogfcloud.cube.halo import Surroundings, with_halo
from ogfcloud.cube.shapes import tiles_with
from ogfcloud.cube.surround import Around, extract_context, extract_rim, learn_layer_context
from ogfcloud.cube.table import Pieces, Pixels, PixelTable, extract_pixels
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.tasks import TaskFunction
from ogfcloud.features.context import read_context
from ogfcloud.grid import Tile


@dataclass(frozen=True)
class OuterFold:
    """One candidate, tuned and tested with one fold held out."""

    split: Split
    tuning: Tuning
    fit: Fit
    """The refit with the tuned hyper-parameters and no buffer."""
    scores: dict[float, Ref[FoldScores]]
    """By buffer. One that leaves nothing to train on has none."""


@dataclass(frozen=True)
class Validation:
    """Held-out results. Keys with a float add the buffer in kilometres."""

    buffers_km: list[float]
    folds: dict[Candidate, list[OuterFold]]
    scores: dict[tuple[Candidate, float], np.ndarray]
    """Each sample's held-out score; NaN where its fold could not be trained."""
    chosen: Candidate
    """The candidate to map."""

    @property
    def complete(self) -> dict[tuple[Candidate, float], np.ndarray]:
        """The scores at the buffers that let every fold be trained."""
        return {key: own for key, own in self.scores.items() if not np.isnan(own).any()}

    def fold_scores(self, candidate: Candidate, buffer_km: float) -> list[Ref[FoldScores]]:
        """The records with each fold's held-out pixel scores."""
        return [outer.scores[buffer_km] for outer in self.folds[candidate]]

    def skill(self, metrics: pd.DataFrame, metric: str) -> pd.DataFrame:
        """The rows of a table of metrics that are about one metric of the chosen candidate."""
        key = metrics[["feature_set", "model", "metric"]]
        return metrics[(key == [*self.chosen, metric]).all(axis=1)]


@dataclass(frozen=True)
class Labels(ABC):
    """One kind of labels. Validation and the final model are the same for all kinds."""

    calibrated: ClassVar[bool]
    """Whether both classes are known, so that scores can be made probabilities."""
    headline_metric: ClassVar[str]

    samples: pd.DataFrame
    """What the table `held_out` says of each sample: at least an id, its `label` and its `fold`."""
    shapes: Ref[np.ndarray]
    """Their outlines."""

    @abstractmethod
    def trainings(self, feature_set: str) -> list[Training]:
        """The samples of each model of a feature set, which together are all of them."""

    @abstractmethod
    def tune(self, run: Run, split: Split) -> Tuning:
        """Choose a model's bands and hyper-parameters, without the hidden fold's labels."""

    def expect_tuning(self, run: Run, split: Split) -> None:  # noqa: B027
        """Forecast the tasks of `tune`, if they are many."""

    @abstractmethod
    def choose(
        self,
        run: Run,
        folds: dict[Candidate, list[OuterFold]],
        scores: dict[tuple[Candidate, float], np.ndarray],
    ) -> tuple[Candidate, Outputs]:
        """Pick the candidate to map."""

    @abstractmethod
    def measure(self, run: Run, validation: Validation) -> Outputs:
        """Give the table `metrics`, and whatever else there is to say of the held-out scores."""

    def splits(self, candidates: Iterable[Candidate], fold: int | None = None) -> list[Split]:
        """Each candidate on each of its trainings, with one given fold or else with each."""
        return [
            Split(candidate, training, hidden)
            for candidate in candidates
            for training in self.trainings(candidate.feature_set)
            for hidden in (training.fold_names if fold is None else [fold])
        ]


@dataclass(frozen=True)
class Extract:
    """The pixels that some shapes wholly enclose."""

    tables: dict[str, PixelTable]
    """By feature set."""
    around: Around
    counts: np.ndarray
    """How many pixels each shape has."""


def extract(run: Run, cube: Cube, shapes: np.ndarray) -> Extract:
    """Copy the pixels of some shapes out of the cube."""
    config, stored, layers = run.config, put(run.store, shapes), tuple(cube.layers)
    pieces = run.compute_keyed(
        {t: extract_pixels(cube.tile(t, layers), stored) for t in tiles_with(shapes, cube.grid)}
    )
    counts = np.zeros(len(shapes), np.int64)
    for piece in run.load(pieces.values(), "owners"):
        counts += np.bincount(piece.owners, minlength=len(shapes))
    tables = {
        name: PixelTable(tuple(pieces.values()), tuple(cube.layers[n] for n in used), config.seed)
        for name, used in config.sets.items()
    }
    return Extract(tables, _around(run, cube, pieces) if counts.any() else Around(), counts)


def _around(run: Run, cube: Cube, pieces: dict[Tile, Ref[Pixels]]) -> Around:
    """Extract what each of the study's models sees around the pixels."""
    config, table = run.config, tuple(pieces.values())

    def each_tile(work: TaskFunction, layers: Iterable[str], sees: Surroundings) -> Pieces:
        tiles = (with_halo(cube, tile, tuple(layers), sees) for tile in pieces)
        return tuple(run.compute(map(work, tiles, table)))

    learnt = run.gather(
        # The hectares rest on these columns, so the study's seed has no say in them.
        learn_layer_context(PixelTable(table, (cube.layers[name],), seed=0), holds)
        for name, holds in run.inputs.context_layers.items()
    )
    context = {
        name: read_context(one)
        for name, one in zip(run.inputs.context_layers, learnt, strict=True)
        if one
    }
    sees = Surroundings.of(0, context, context)
    halos = {config.kind_of(name).halo for name in config.models} - {0}
    rims = {halo: each_tile(extract_rim, cube.layers, Surroundings(halo)) for halo in halos}
    return Around(rims, context, each_tile(extract_context, context, sees) if context else ())
