"""Run the hyper-parameter search as tasks, with one outer fold hidden from it or with none."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ogfcloud.engine.records import load
from ogfcloud.engine.tasks import Job, Task, task
from ogfcloud.models.base import Parameters
from ogfcloud.models.registry import MODELS
from ogfcloud.stages.fitting import Candidate, plan_fit, score_trial, strategy_of
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training
from ogfcloud.validation.search import Request, Strategy, search

NO_FOLD = 0
FINAL_PAPER_TRIALS = 30


@dataclass(frozen=True)
class Tuning:
    """What a search chose, and what it tried."""

    parameters: Parameters
    value: float
    """Inner-fold PR-AUC."""
    threshold: float
    trials: pd.DataFrame


def strategy_without(strategy: Strategy, outer: int) -> Strategy:
    """The paper gives its final model a shorter search than its outer folds."""
    if outer == NO_FOLD and strategy.name == "paper":
        return replace(strategy, trials=min(strategy.trials, FINAL_PAPER_TRIALS))
    return strategy


def tune(run: Run, stage: str, training: Training, candidate: Candidate, outer: int) -> Job[Tuning]:
    """Announce a search's tasks, and return the job that runs them."""
    strategy = strategy_without(strategy_of(run.config), outer)
    strategy = replace(strategy, paper_stops=MODELS[candidate.model].paper_stops)
    inner = [
        fold
        for fold in training.fold_names
        if fold != outer and training.can_train(~np.isin(training.folds, [outer, fold]))
    ]
    fits = np.array(strategy.candidates()) * len(inner)
    run.runner.progress.expect(stage, int(fits.sum()), fits @ [r.effort for r in strategy.rungs])
    return _Search(run, training, candidate, strategy, outer, inner).job()


@dataclass(frozen=True)
class _Search:
    run: Run
    training: Training
    candidate: Candidate
    strategy: Strategy
    outer: int
    inner: list[int]

    def job(self) -> Job[Tuning]:
        config, training, model = self.run.config, self.training, MODELS[self.candidate.model]
        n_bands = len(training.tables[self.candidate.feature_set].bands)
        steps = search(
            self.strategy,
            model.space(self.strategy.name, n_bands, config.validation.max_trees),
            model.first_guess(n_bands),
            {fold: training.labels[training.folds == fold] for fold in self.inner},
            seed=self._seed(),
            pooled=self.outer == NO_FOLD,
        )
        requests = next(steps)
        while True:
            tasks = [self._task(request) for request in requests]
            yield tasks
            scores = [self._scores(*pair) for pair in zip(requests, tasks, strict=True)]
            try:
                requests = steps.send(scores)
            except StopIteration as stop:
                best, history = stop.value
                break
        trials = pd.DataFrame(
            {
                "trial": one.trial,
                "round": self.strategy.rungs.index(one.rung) + 1,
                "pr_auc": one.value,
                "chosen": one is best,
                **model.shorten(one.parameters, one.stop, rescale=False),
            }
            for one in history
        )
        parameters = model.shorten(best.parameters, best.stop, rescale=False)
        return Tuning(parameters, best.value, best.threshold, trials)

    def _seed(self) -> int:
        """`fast` draws the same candidates for every fold; TPE has a stream for each."""
        seed = self.run.config.seed
        if self.strategy.name == "fast" or self.outer == NO_FOLD:
            return seed
        return int(np.random.SeedSequence([seed, self.outer]).generate_state(1)[0])

    def _scored(self, request: Request) -> np.ndarray:
        """Under `fast` a fit scores both folds that it lacks, so their two searches share it."""
        shared = [self.outer] if self.strategy.name == "fast" else []
        return np.isin(self.training.folds, [request.fold, *shared])

    def _task(self, request: Request) -> Task:
        rung, outer = request.rung, self.outer
        fit = plan_fit(
            self.run.config,
            self.training,
            self.candidate,
            MODELS[self.candidate.model].shorten(request.parameters, rung.share, rescale=True),
            ~np.isin(self.training.folds, [outer, request.fold]),
            (request.fold,) if outer == NO_FOLD else (outer, request.trial, request.fold),
        )
        fit, test = replace(fit, pixels=rung.pixels), self._scored(request)
        stops = self.strategy.stops
        return task(score_trial, fit, test, rung.scored_pixels, stops, effort=rung.effort)

    def _scores(self, request: Request, done: Task) -> np.ndarray:
        scores = load(self.run.store, done.address)["parcels"]
        return scores[:, self.training.folds[self._scored(request)] == request.fold]
