import esda
import numpy as np
import pandas as pd
import pytest
from libpysal.weights import DistanceBand

from ogfcloud.threads import limit_cores
from ogfcloud.validation import moran
from ogfcloud.validation.moran import morans_i
from tests.validation.landscapes import gaussian_fields

RNG = np.random.default_rng(0)
POINTS = RNG.random((200, 2)) * [70_000, 40_000]
VALUES = pd.DataFrame(
    {"field": gaussian_fields(POINTS, 30_000, 1, RNG)[:, 0], "noise": RNG.normal(size=200)}
)


@pytest.mark.parametrize("distance_m", [2000, 10_000])  # At 2 km many points have no neighbour.
def test_results_equal_esdas(distance_m, monkeypatch):
    monkeypatch.setattr(moran, "_DISTANCES_AT_ONCE", 5000)
    monkeypatch.setattr(np.random, "permutation", np.random.default_rng(0).permutation)
    weights = DistanceBand(POINTS, distance_m, silence_warnings=True)
    for row in morans_i(POINTS, VALUES, distances_m=[distance_m], permutations=4999).itertuples():
        theirs = esda.Moran(VALUES[row.variable], weights, permutations=4999)
        assert row.morans_i == pytest.approx(theirs.I, abs=1e-12)
        assert row.p_value == pytest.approx(theirs.p_sim, abs=0.03)


def test_a_smooth_field_beats_every_permutation_at_the_default_distances():
    table = morans_i(POINTS, VALUES[["field"]])
    assert table["distance_m"].tolist() == [5000, 10_000, 15_000, 20_000]
    assert table["p_value"].tolist() == [0.001] * 4


def test_a_distance_that_joins_every_point_is_not_significant():
    table = morans_i(POINTS, VALUES, distances_m=[1e6])
    assert table["morans_i"].tolist() == pytest.approx([-1 / 199] * 2)
    assert table["p_value"].tolist() == [1, 1]


def test_a_constant_or_a_lack_of_neighbours_gives_nan():
    table = morans_i(POINTS, VALUES.assign(noise=0.1), distances_m=[1, 9000], permutations=9)
    assert table["morans_i"].notna().tolist() == [False, True, False, False]


def test_neither_cores_nor_other_variables_change_a_result():
    with limit_cores(1):
        alone = morans_i(POINTS, VALUES[["noise"]])
    assert alone["p_value"].tolist() == morans_i(POINTS, VALUES)["p_value"][4:].tolist()
