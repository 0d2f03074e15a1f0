import numpy as np
import pytest
import shapely
from scipy.stats import binomtest

from benchmarks.bootstrap import coverage
from ogfcloud.validation.jackknife import (
    assign_zones,
    difference_interval,
    leave_out_zones,
    skill_intervals,
)
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS


def test_intervals_hold_the_truth_when_errors_are_correlated_beyond_a_block():
    covered = coverage(range_m=20_000, studies=100, n_parcels=800, replicates=200)["covered"]
    assert covered.xs("jackknife", level="method").mean() > 0.9
    assert covered.xs("bootstrap", level="method").mean() < 0.87


def test_old_growth_in_one_corner_still_gets_an_interval():
    rng = np.random.default_rng(0)
    points = rng.random((600, 2))
    labels = (points < 0.25).all(axis=1)
    zones = assign_zones(shapely.points(points), labels)
    value, low, high = skill_intervals(labels, rng.normal(2 * labels), zones)["pr_auc"]
    assert 0 < low < value < high < 1


def test_zones_that_hold_no_parcel_add_no_degrees_of_freedom():
    found = leave_out_zones([1, 0, 1, 0], [0.9, 0.1, 0.2, 0.8], [2, 2, 5, 5])
    assert len(found["pr_auc"]) == 3


def test_an_interval_near_one_stays_in_range_and_leans_down():
    labels, scores = np.tile([1, 0], 40), np.tile([0.9, 0.1], 40)
    scores[0] = 0
    value, low, high = skill_intervals(labels, scores, np.arange(80) // 20)["roc_auc"]
    assert value - low > high - value > 0
    assert high < 1


@pytest.mark.parametrize(("value", "hits"), [(1, 6), (0, 0)])
def test_an_auc_at_its_bound_has_the_exact_interval_of_the_rarer_class(value, hits):
    labels = np.array([1] * 6 + [0] * 14)
    found = skill_intervals(labels, labels == value, np.arange(20) % 4)["roc_auc"]
    assert found[1:] == pytest.approx(tuple(binomtest(hits, 6).proportion_ci()))


def test_a_metric_has_no_interval_unless_every_zone_can_be_left_out():
    assert np.isnan(skill_intervals([1, 0, 0], [1, 0, 0], [1, 1, 2])["pr_auc"][1:]).all()


@pytest.mark.parametrize(("values", "p_value"), [([0, 0, 0], 1), ([0, np.nan, 0], np.nan)])
def test_equal_models_are_not_told_apart(values, p_value):
    np.testing.assert_equal(difference_interval(np.array(values, float)).p_value, p_value)
