"""What an analysis provides, and what several of them share."""

from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ogfcloud.config.base import Settings
from ogfcloud.config.study import Config
from ogfcloud.core.fitting import Candidate, Fit, FoldScores, pool_folds
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.labels import OuterFold
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.engine.tasks import Task
from ogfcloud.report.blocks import Block
from ogfcloud.result import Result

K = TypeVar("K")


class SearchSize(NamedTuple):
    """What the cost of refitting follows from."""

    folds: int
    tuning_fits: int
    """Those of one candidate's nested search."""


class Analysis(Settings):
    """Something to work out beside the map: its settings, work, cost and section of the report.

    Its name is a switch under `analyses` in a study file, and its fields are more keys there.
    """

    slow: ClassVar[bool] = False
    """Whether it is off unless it is named, or `all` is."""
    switchable: ClassVar[bool] = True
    """Without a switch, it runs whenever what it takes is there."""
    title: ClassVar[str] = ""
    """The heading of its section. Analyses with the same one share a section."""
    follows: ClassVar[str] = "Band importance"
    """The heading of the report's own section after which it stands."""

    run: ClassVar[Callable[..., Outputs]]
    """The work. It is a stage: its parameters' annotations say which values it is given."""

    def check(self, inputs: Inputs) -> None:
        """Raise `InputError` for any mistake that can be known before the heavy work."""

    def files(self) -> list[str]:
        """The files that it reads, so that an update notices when one has changed."""
        return []

    def fits(self, config: Config, size: SearchSize) -> int:
        """The most models that it fits."""
        return 0

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Its section, from a result's files alone. It yields nothing if they are absent."""
        yield from ()


def refit(outer: OuterFold, fit: Fit) -> Task[FoldScores]:
    """The task that scores a fold with a fit. It is validation's own, if that made the same fit."""
    test = outer.split.training.folds == outer.split.fold
    with_pixels = fit.test(test)
    made = with_pixels.ref in outer.scores.values()
    return with_pixels if made else fit.test(test, keep_pixels=False)


def pooled_scores(
    run: Run, folds: np.ndarray, refits: Mapping[K, list[Task[FoldScores]]]
) -> dict[K, np.ndarray]:
    """Finish some sets of one refit per fold, and pool each set's held-out scores."""
    found = iter(run.gather((one for own in refits.values() for one in own), "samples"))
    return {
        key: pool_folds(folds, [next(found).samples for _ in own]) for key, own in refits.items()
    }


def by_candidate(tables: Mapping[tuple[Candidate, float], pd.DataFrame]) -> pd.DataFrame:
    """One table from those of several candidates and buffers, led by `Candidate.key`."""
    keyed = {(*candidate, km): table for (candidate, km), table in tables.items()}
    names = [*Candidate._fields, "buffer_km"]
    return pd.concat(keyed, names=names).reset_index(names).reset_index(drop=True)
