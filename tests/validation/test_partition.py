from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ogfcloud.validation.partition import balanced_cuts, rotating_grids


def error(weights, parts, cuts):
    runs = np.array([run.sum(axis=0) for run in np.split(weights, cuts)])
    return ((runs / weights.sum(axis=0) - np.c_[parts] / sum(parts)) ** 2).sum()


@given(st.integers(0, 999), st.lists(st.integers(1, 3), min_size=1, max_size=4), st.integers(0, 20))
def test_cuts_are_as_good_as_the_best_of_all_cuts(seed, parts, spare):
    rng, n = np.random.default_rng(seed), sum(parts) + spare
    weights = rng.lognormal(sigma=2, size=(n, 1)) * [1, 1]
    weights[1:, 1] *= rng.random(n - 1) < 0.3
    every = combinations(range(1, n), len(parts) - 1)
    allowed = [list(cuts) for cuts in every if (np.diff([0, *cuts, n]) >= parts).all()]
    cuts = balanced_cuts(weights, parts)
    assert cuts in allowed
    least = min(error(weights, parts, other) for other in allowed)
    assert error(weights, parts, cuts) == pytest.approx(least, abs=1e-12)


def test_cells_are_numbered_up_each_column_in_turn():
    points = np.mgrid[:3, :2].reshape(2, -1).T
    (ids,) = rotating_grids(points, np.ones((6, 1)), 6, angles_deg=[0], seed=0)
    assert ids.tolist() == [1, 2, 3, 4, 5, 6]


def test_the_angle_that_balances_every_weight_comes_first():
    points = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    weights = np.array([[1, 1], [1, 1], [1, 0], [1, 0]])
    best, worst = rotating_grids(points, weights, 2, angles_deg=[0, 90], seed=0)
    assert best.tolist() == [2, 1, 2, 1]
    assert np.bincount(worst).tolist() == [0, 1, 3]
