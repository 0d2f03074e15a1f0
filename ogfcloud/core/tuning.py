"""Run the hyper-parameter search as tasks, with one outer fold hidden from it or with none."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ogfcloud.core.fitting import (
    NO_FOLD,
    Candidate,
    Fit,
    Training,
    plan_fit,
    score_trial,
    strategy_of,
)
from ogfcloud.core.run import Run
from ogfcloud.cube.table import PixelTable
from ogfcloud.engine.tasks import Task
from ogfcloud.models.base import Parameters
from ogfcloud.validation.contrasts import clearly_ranks_better
from ogfcloud.validation.search import Request, Strategy, Tuned, search

FINAL_PAPER_TRIALS = 30
_FEWEST_PAIRED = 5
"""With fewer folds, a fit that lacks two would learn from half of the labels or less."""


class Split(NamedTuple):
    """A candidate and some samples, of which one fold is hidden from it, or `NO_FOLD`."""

    candidate: Candidate
    training: Training
    fold: int

    @property
    def key(self) -> dict[str, object]:
        """The columns that say which outer fold a row of a table is about."""
        return {**self.candidate._asdict(), "fold": self.training.fold_names[self.fold]}


@dataclass(frozen=True)
class Tuning:
    """The bands and the hyper-parameters that were chosen for a split."""

    table: PixelTable
    parameters: Parameters
    history: pd.DataFrame
    """What was tried, if anything."""
    pr_auc: float = np.nan
    """In the inner folds."""
    threshold: float = 0.5

    def fit(self, run: Run, split: Split) -> Fit:
        """The full fit with them, on all but the hidden fold."""
        candidate, training, fold = split
        chosen = self.table, candidate.model, self.parameters
        return plan_fit(run, training, *chosen, training.without(fold), (fold,))


def strategy_without(strategy: Strategy, outer: int) -> Strategy:
    """The paper gives its final model a shorter search than its outer folds."""
    if outer == NO_FOLD and strategy.name == "paper":
        return replace(strategy, trials=min(strategy.trials, FINAL_PAPER_TRIALS))
    return strategy


def tune(run: Run, split: Split) -> Tuning:
    """Search, with context only if the inner folds show that it ranks parcels better.

    Where labels are few or have no texture, more columns are only more to overfit. A map of single
    pixels always has context, since no parcel's mean averages out their noise.
    """
    config, wide = run.config, Search(run, split)
    if config.context == "always" or config.labels or not any(wide.table.surroundings.context):
        return wide.tune()
    plain = Search(run, split, split.training.tables[split.candidate.feature_set])
    helps = clearly_ranks_better(wide.inner_labels, wide.try_one(), plain.try_one())
    return (wide if helps else plain).tune()


class Search:
    """The search of one split, whose other folds are the inner ones."""

    def __init__(self, run: Run, split: Split, table: PixelTable | None = None) -> None:
        self._run = run
        self._candidate, self._training, self._outer = split
        self._kind = run.config.kind_of(self._candidate.model)
        self.table = table or self._training.table_for(self._candidate.feature_set, self._kind)
        strategy = strategy_without(
            strategy_of(run.config, len(self._training.labels)), self._outer
        )
        n_bands, max_trees = len(self.table.features), run.config.validation.max_trees
        self._space = self._kind.space(strategy.name, n_bands, max_trees)
        trials = strategy.trials if self._space else 1
        self._strategy = replace(strategy, trials=trials, paper_stops=self._kind.paper_stops)

    def expect(self) -> None:
        """Forecast its tasks."""
        fits = np.array(self._strategy.candidates()) * len(self._inner)
        efforts = [rung.effort for rung in self._strategy.rungs]
        self._run.progress.expect(int(fits.sum()), fits @ efforts)

    def tune(self) -> Tuning:
        """Search."""
        kind, (best, history) = self._kind, self._search(self._strategy, self._outer == NO_FOLD)
        trials = pd.DataFrame(
            {
                "trial": one.trial,
                "round": self._strategy.rungs.index(one.rung) + 1,
                "pr_auc": one.value,
                "chosen": one is best,
                **kind.shorten(one.parameters, one.stop, rescale=False),
            }
            for one in history
        )
        parameters = kind.shorten(best.parameters, best.stop, rescale=False)
        return Tuning(self.table, parameters, trials, best.value, best.threshold)

    def try_one(self) -> np.ndarray:
        """The first candidate's scores of `inner_labels`, as the second round would fit it."""
        once = replace(self._strategy, trials=1, only=self._strategy.rungs[:2][-1])
        return self._search(once, False)[0].scores

    @property
    def inner_labels(self) -> np.ndarray:
        """Those of the inner folds, one after another."""
        return np.concatenate([[], *self._labels.values()])

    @cached_property
    def _labels(self) -> dict[int, np.ndarray]:
        return {fold: self._training.labels[self._training.folds == fold] for fold in self._inner}

    def _search(self, strategy: Strategy, pooled: bool) -> tuple[Tuned, list[Tuned]]:
        training, n_bands = self._training, len(self.table.features)
        return search(
            strategy,
            self._space,
            self._kind.first_guess(n_bands, len(training.labels)),
            self._labels,
            self._score,
            seed=self._seed,
            pooled=pooled,
        )

    @cached_property
    def _inner(self) -> list[int]:
        folds = (fold for fold in self._training.fold_names if fold != self._outer)
        return [one for one in folds if self._training.can_train(self._without(self._outer, one))]

    @property
    def _seed(self) -> int:
        """`fast` draws the same candidates for every fold; TPE has a stream for each."""
        seed = self._run.config.seed
        if self._strategy.name == "fast" or self._outer == NO_FOLD:
            return seed
        return int(np.random.SeedSequence([seed, self._outer]).generate_state(1)[0])

    def _without(self, *folds: int) -> np.ndarray:
        return ~np.isin(self._training.folds, folds)

    def _trained(self, request: Request) -> np.ndarray:
        """The final model's rough rounds leave out folds in pairs, to reuse validation's fits."""
        folds = list(self._training.fold_names)
        if self._outer == NO_FOLD and request.rung.share < 1 and len(folds) >= _FEWEST_PAIRED:
            paired = self._without(request.fold, [*folds, 1][folds.index(request.fold) ^ 1])
            if self._training.can_train(paired):
                return paired
        return self._without(self._outer, request.fold)

    def _tested(self, request: Request) -> np.ndarray:
        """Under `fast` a fit scores both folds that it lacks, so their two searches share it."""
        shared = self._strategy.name == "fast"
        return ~self._trained(request) if shared else self._training.folds == request.fold

    def _score(self, requests: list[Request]) -> list[np.ndarray]:
        found = self._run.gather(map(self._task, requests))
        return [
            scores[:, self._training.folds[self._tested(request)] == request.fold]
            for request, scores in zip(requests, found, strict=True)
        ]

    def _task(self, request: Request) -> Task[np.ndarray]:
        rung, outer, inner = request.rung, self._outer, request.fold
        fit = plan_fit(
            self._run,
            self._training,
            self.table,
            self._candidate.model,
            self._kind.shorten(request.parameters, rung.share, rescale=True),
            self._trained(request),
            (inner,) if outer == NO_FOLD else (outer, request.trial, inner),
        )
        fit, test = replace(fit, pixels=rung.pixels), self._tested(request)
        trial = score_trial(fit, test, rung.scored_pixels, self._strategy.stops)
        return trial.using(effort=rung.effort, gpu=fit.gpu)
