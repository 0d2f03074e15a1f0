"""Hyper-parameter search. One loop serves the paper's search and the fast one.

The loop fits nothing itself. It asks its caller for the parcel scores of the fits that it wants, so
the caller decides where they run. It is given the labels of its inner folds and no others.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import optuna
from optuna.distributions import BaseDistribution

from ogfcloud.validation.metrics import average_precision, midway_threshold

PAPER_PIXELS = 500
FAST_PIXELS = 64
_FAST_ROWS, _FEWEST_PIXELS = 50_000, 8
_KEEP_ONE_IN = 8


def fast_pixels(labels: int) -> int:
    """Most pixels of a label for a model that sees context, which averages out their noise.

    >>> [fast_pixels(labels) for labels in (500, 5000, 50_000)]
    [64, 10, 8]
    """
    return int(np.clip(_FAST_ROWS // labels, _FEWEST_PIXELS, FAST_PIXELS))


@dataclass(frozen=True)
class Rung:
    """How thoroughly candidates are fitted in one round of the search."""

    pixels: int
    """Most training pixels per parcel."""
    share: float = 1.0
    """The share of training steps, each larger to make up for it."""
    scored_pixels: int | None = None
    """Most scored pixels per parcel; None for all."""

    @property
    def effort(self) -> float:
        """Rough relative cost of one fit."""
        return (self.pixels + 8) * self.share


@dataclass(frozen=True)
class Strategy:
    """A way to spend the tuning budget.

    `paper` is Algorithm 1 of the study: TPE, one trial after another, each fitted in full. `fast`
    is successive halving (Jamieson and Talwalkar 2016) over candidates that are drawn without
    looking at any score, so every outer fold has the same ones and can share their fits.

    >>> Strategy("fast", trials=50, pixels=64).candidates()
    [50, 7, 1]
    """

    name: Literal["fast", "paper"]
    trials: int
    pixels: int
    """Most pixels per parcel in a full fit."""
    paper_stops: tuple[float, ...] = (1.0,)
    """The `stops` of the paper's search, which stops a network early and grows every tree."""
    only: Rung | None = None
    """A single round to run in place of the usual ones."""

    @property
    def halfway(self) -> Rung:
        """A fit at about a fifth of the cost of a full one."""
        pixels = min(16, math.ceil(self.pixels / 2.5))
        return Rung(pixels, 0.5, 4 * pixels)

    @property
    def rungs(self) -> list[Rung]:
        """The rounds, from rough to full."""
        if self.name == "paper" or self.trials == 1:
            return [self.only or Rung(self.pixels)]
        few = min(4, math.ceil(self.pixels / 10))
        rough = [Rung(few, 0.25, 4 * few), self.halfway]
        full = Rung(self.pixels, scored_pixels=8 * self.pixels)
        return [*rough[: 1 if self.trials <= _KEEP_ONE_IN else 2], full]

    @property
    def stops(self) -> tuple[float, ...]:
        """The shares of training after which one fit is scored, each as a candidate of its own."""
        return self.paper_stops if self.name == "paper" else (0.25, 0.5, 1.0)

    def candidates(self) -> list[int]:
        """How many candidates each round fits."""
        return [math.ceil(self.trials / _KEEP_ONE_IN**rung) for rung in range(len(self.rungs))]


@dataclass(frozen=True)
class Request:
    """Fit a candidate without one inner fold, and score that fold's parcels at every stop."""

    trial: int
    parameters: dict[str, Any]
    rung: Rung
    fold: int


@dataclass(frozen=True)
class Tuned:
    """A candidate as one round judged it."""

    trial: int
    rung: Rung
    parameters: dict[str, Any]
    stop: float
    """The best share of training."""
    value: float
    """Inner-fold PR-AUC; NaN if no inner fold has both classes."""
    threshold: float
    """The cut that maximises F1 on the pooled inner-fold scores."""
    scores: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)
    """Those scores, fold after fold."""


def search(
    strategy: Strategy,
    space: dict[str, BaseDistribution],
    first_guess: dict[str, Any],
    labels: Mapping[int, np.ndarray],
    score: Callable[[list[Request]], list[np.ndarray]],
    *,
    seed: int,
    pooled: bool = False,
) -> tuple[Tuned, list[Tuned]]:
    """Find the hyper-parameters with the best inner-fold PR-AUC.

    Parameters
    ----------
    labels
        The labels of each inner fold's parcels, by fold.
    score
        Gives the (stop, parcel) scores of each of some fits.
    pooled
        Judge by the PR-AUC of all folds together, not the mean of each fold's.

    Returns
    -------
    The winner, and every judgement on the way.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if strategy.name == "paper":
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=False, constant_liar=False)
        study, batch = optuna.create_study(direction="maximize", sampler=sampler), 1
    else:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        study.enqueue_trial(first_guess)
        batch = strategy.trials
    history: list[Tuned] = []
    finalists: list[Tuned] = []
    for _ in range(0, strategy.trials, batch):
        trials = [study.ask(space) for _ in range(batch)]
        # A small space gives the same candidate often, which must not crowd out the others.
        drawn = [trial.params for trial in trials]
        alive = [
            (one.number, one.params) for k, one in enumerate(trials) if one.params not in drawn[:k]
        ]
        for rung, count in zip(strategy.rungs, strategy.candidates(), strict=True):
            alive = alive[:count]
            scores = iter(score([Request(*one, rung, fold) for one in alive for fold in labels]))
            judged = [
                _judge(*one, rung, strategy, labels, [next(scores) for _ in labels], pooled)
                for one in alive
            ]
            history += judged
            alive = [(one.trial, one.parameters) for one in sorted(judged, key=_rank)]
        for one in judged:
            study.tell(one.trial, float(np.nan_to_num(one.value)))
        finalists += judged
    return min(finalists, key=_rank), history


def _rank(candidate: Tuned) -> tuple[float, int]:
    return -np.nan_to_num(candidate.value), candidate.trial


def _judge(
    trial: int,
    parameters: dict[str, Any],
    rung: Rung,
    strategy: Strategy,
    labels: Mapping[int, np.ndarray],
    scores: list[np.ndarray],
    pooled: bool,
) -> Tuned:
    """Choose a candidate's best stop from its (stop, parcel) scores in each inner fold."""
    truth = np.concatenate([[], *labels.values()])
    if len(np.unique(truth)) < 2:
        return Tuned(trial, rung, parameters, 1.0, math.nan, 0.5)
    together = np.concatenate(scores, axis=1)
    mixed = [pair for pair in zip(labels.values(), scores, strict=True) if np.ptp(pair[0])]
    parts = mixed if mixed and not pooled else [(truth, together)]
    values = np.mean(
        [[average_precision(part, stop) for stop in stops] for part, stops in parts], 0
    )
    best = int(np.argmax(values))
    threshold = midway_threshold(truth, together[best])
    return Tuned(
        trial,
        rung,
        parameters,
        strategy.stops[best],
        float(values[best]),
        threshold,
        together[best],
    )
