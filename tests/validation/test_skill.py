"""Intervals of proportions, where they rest on few trials."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from ogfcloud.validation.bootstrap import bootstrap_intervals, draw_blocks
from ogfcloud.validation.jackknife import skill_intervals
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS

ZONES = np.arange(600) % 6 + 1
LABELS = np.arange(600) < 180
DRAWS = draw_blocks(6, 200)


def exact(hits, trials):
    return pytest.approx(tuple(binomtest(hits, trials).proportion_ci()))


def skill_of(rows):
    called = np.isin(np.arange(600), rows)
    return skill_intervals(LABELS, called, ZONES, predicted=called)


@pytest.mark.parametrize(("rows", "hits"), [([0], 1), ([599], 0), ([0, 1, 2], 3)])
def test_precision_rests_on_the_parcels_that_were_called(rows, hits):
    assert skill_of(rows)["precision"][1:] == exact(hits, len(rows))


def test_zones_that_agree_by_chance_give_no_certainty():
    found = skill_of([*range(6), *range(594, 600)])  # a hit and a false alarm in each zone
    assert found["precision"][1:] == exact(6, 12)
    assert found["recall"][1:] == exact(6, 180)
    assert [f1 / (2 - f1) for f1 in found["f1"][1:]] == exact(6, 186)


def test_calling_nothing_says_nothing_of_precision():
    found = skill_of([])
    assert found["precision"] == (0, 0, 1)
    assert found["recall"][1:] == exact(0, 180)


def test_recall_rests_on_the_old_growth_even_where_it_is_the_commoner_class():
    found = skill_intervals(~LABELS, ~LABELS, ZONES, predicted=~LABELS)
    assert found["recall"][1:] == exact(420, 420)


def test_a_bootstrap_of_a_perfect_model_is_not_certain():
    metrics = ["accuracy", "roc_auc", "tss"]
    found = bootstrap_intervals(LABELS, LABELS * 1.0, ZONES, DRAWS, metrics=metrics)
    assert found["accuracy"][1:] == exact(600, 600)
    assert found["roc_auc"][1:] == exact(180, 180)
    assert 0.97 < found["tss"].low < found["roc_auc"].low


def test_one_block_gives_no_interval():
    found = bootstrap_intervals(LABELS, LABELS * 1.0, np.ones(600), draw_blocks(1, 9))
    np.testing.assert_equal(tuple(found["pr_auc"]), (1, np.nan, np.nan))


@pytest.mark.parametrize(("recall", "false_rate"), [(0.01, 0.002), (0.5, 0.1), (0.99, 0.002)])
def test_intervals_hold_the_true_proportions(recall, false_rate):
    hits, misses, alarms = 0.3 * recall, 0.3 * (1 - recall), 0.7 * false_rate
    truth = {
        "precision": hits / (hits + alarms),
        "recall": recall,
        "f1": 2 * hits / (2 * hits + misses + alarms),
        "accuracy": 1 - misses - alarms,
        "tss": recall - false_rate,
    }
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        labels = random.random(600) < 0.3
        called = random.random(600) < np.where(labels, recall, false_rate)
        found = skill_intervals(labels, called, ZONES, predicted=called)
        found |= bootstrap_intervals(labels, called, ZONES, DRAWS, metrics=["accuracy", "tss"])
        held.append(
            {name: found[name].low <= one <= found[name].high for name, one in truth.items()}
        )
    assert pd.DataFrame(held).mean().min() >= 0.93
