import numpy as np
import pytest
from optuna.distributions import FloatDistribution

from ogfcloud.validation.search import Strategy, search

LABELS = {fold: np.tile([0, 0, 1], 100) for fold in (1, 2)}
NOISE = np.random.default_rng(0).normal(size=300)


def run(strategy, labels=LABELS):
    """Search a made-up model whose skill peaks at x = 0.7, half-way through training."""
    asked = []

    def score(requests):
        asked.extend(requests)
        signals = (labels[one.fold] * (1 - abs(one.parameters["x"] - 0.7)) for one in requests)
        noise = np.outer(0.5 + abs(np.array(strategy.stops) - 0.5), NOISE)
        return [signal + noise for signal in signals]

    space = {"x": FloatDistribution(0, 1)}
    return *search(strategy, space, {"x": 0.1}, labels, score, seed=1), asked


@pytest.mark.parametrize("name", ["fast", "paper"])
def test_the_best_candidate_wins(name):
    best, history, _ = run(Strategy(name, 30, 64))
    assert best.parameters["x"] == pytest.approx(0.7, abs=0.06)
    assert best.value == max(one.value for one in history)
    assert best.stop == (0.5 if name == "fast" else 1)


def test_fast_fits_few_candidates_in_full_and_paper_fits_all():
    for name, full_fits in [("fast", 1), ("paper", 30)]:
        *_, asked = run(Strategy(name, 30, 64))
        assert sum(request.rung.pixels == 64 for request in asked) == full_fits * len(LABELS)


def test_an_inner_fold_of_one_class_is_left_out_of_the_score():
    with_empty = run(Strategy("fast", 5, 64), LABELS | {3: np.zeros(300, int)})[0]
    assert with_empty.value == run(Strategy("fast", 5, 64))[0].value


def test_with_no_inner_fold_the_first_guess_stands():
    best, *_ = run(Strategy("fast", 5, 64), {})
    assert (best.parameters, best.threshold) == ({"x": 0.1}, 0.5)
