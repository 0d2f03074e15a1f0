"""The estimate of hectares, on simulated forests whose truth is known."""

import numpy as np
import pytest
from scipy.stats import norm

from ogfcloud.mapping.hectares import estimate_hectares
from ogfcloud.mapping.likeness import far_from_labels, held_out_likeness
from ogfcloud.mapping.prevalence import resample, unlabelled_share


class Forest:
    """Stands whose two bands follow their age, of which the oldest tenth is old-growth."""

    def __init__(self, *, noise=0.25, size=3000, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.age, self.centres = rng.normal(size=size), rng.random((size, 2)) * 10_000
        self.old, self.young = self.age > norm.ppf(0.9), self.age < 0.3
        self.features = self.age[:, None] + rng.normal(0, noise, (size, 2))
        self.area_ha = rng.lognormal(0, 0.5, size)
        self.folds = 1 + (self.centres[:, 0] // 2500).astype(int)
        self.truth = self.area_ha[self.old].sum()

    def pick(self, among, count):
        chosen = self.rng.choice(np.flatnonzero(among), count, replace=False)
        return np.isin(np.arange(len(among)), chosen)

    def estimate(self, labelled, **options):
        labels, folds = np.where(labelled, self.old, np.nan), np.where(labelled, self.folds, 0)
        return estimate_hectares(
            self.features,
            labels,
            area_ha=self.area_ha,
            centres=self.centres,
            folds=folds,
            **options,
        )


LABELLINGS = {
    "random": lambda f: f.pick(f.area_ha > 0, 1000),
    "by_class": lambda f: f.pick(f.old, 150) | f.pick(~f.old, 400),
    "clear_cases": lambda f: f.pick(f.old, 150) | f.pick(f.young, 400),
    "region": lambda f: f.centres[:, 1] > 5000,
}


@pytest.mark.parametrize("case", LABELLINGS)
def test_each_way_of_labelling_is_named_and_its_range_holds_the_truth(case):
    forest = Forest()
    found = forest.estimate(LABELLINGS[case](forest))
    low, best, high = found.total_ha / forest.truth
    assert found.labelling == case
    assert low < 1 < high < 1.6
    assert best == pytest.approx(1, abs=0.2)
    if case == "random":
        assert high - low < 0.4


def test_labelled_parcels_count_as_labelled_whatever_they_look_like():
    forest = Forest()
    forest.old[:40] = ~forest.old[:40]
    labelled = np.arange(3000) < 1000
    found = forest.estimate(labelled)
    assert (found.parcels_ha[:, labelled] == (forest.area_ha * forest.old)[labelled]).all()
    assert (np.diff(found.parcels_ha, axis=0) >= 0).all()
    assert (found.parcels_ha <= forest.area_ha).all()


def test_with_every_clear_case_labelled_the_range_starts_at_the_labelled_hectares():
    forest = Forest()
    found = forest.estimate(forest.old | forest.young)
    assert found.labelling == "clear_cases"
    assert found.total_ha[0] == pytest.approx(forest.truth, rel=1e-12)


def test_a_forest_that_is_all_labelled_is_counted():
    forest = Forest(size=100)
    found = forest.estimate(np.ones(100, bool))
    assert found.labelling == "complete"
    assert found.total_ha == pytest.approx([forest.truth] * 3)


@pytest.mark.parametrize("unlabelled", [1, 2, 30])
def test_a_few_unlabelled_parcels_leave_little_doubt(unlabelled):
    forest = Forest(size=600)
    labelled = np.arange(600) >= unlabelled
    low, _, high = forest.estimate(labelled).total_ha
    assert low - 1e-9 <= forest.truth <= high <= low + forest.area_ha[~labelled].sum() + 1e-9


@pytest.mark.parametrize("features", ["noise", "constant"])
def test_scores_without_skill_leave_the_hectares_open(features):
    forest = Forest(noise=1000)
    forest.features *= features == "noise"
    labelled = forest.pick(forest.old, 100) | forest.pick(~forest.old, 100)
    found = forest.estimate(labelled)
    assert found.labelling == "unclear"
    assert found.total_ha[0] < forest.truth < 0.8 * forest.area_ha.sum() < found.total_ha[2]


def test_a_handful_of_labels_gives_a_wide_range_that_holds_the_truth():
    forest = Forest()
    low, _, high = forest.estimate(
        forest.pick(forest.old, 3) | forest.pick(~forest.old, 5)
    ).total_ha
    assert 2 * low < forest.truth < high / 2


def test_preferring_large_parcels_is_not_taken_for_a_missing_kind_of_forest():
    forest = Forest()
    forest.features = (
        forest.age[:, None] + forest.rng.normal(0, 0.3, (3000, 2)) / forest.area_ha[:, None]
    )
    found = forest.estimate(forest.rng.random(3000) < 0.3 * forest.area_ha)
    assert found.labelling == "random"
    assert found.total_ha[1] == pytest.approx(forest.truth, rel=0.1)


def test_the_seed_hardly_moves_the_estimate():
    forest = Forest(size=6000)
    labelled = LABELLINGS["clear_cases"](forest)
    found = [forest.estimate(labelled, seed=seed).total_ha[1] for seed in range(3)]
    assert 0 < np.ptp(found) < 0.06 * np.mean(found)


def test_a_label_never_reaches_the_scores_of_its_own_fold():
    forest = Forest(size=800)
    labels = np.where(np.arange(800) < 400, forest.old, np.nan)
    changed = np.where((forest.folds == 1) & (labels == 0) & (forest.age > 1), 1, labels)
    first, second = (
        held_out_likeness(forest.features, one, forest.folds, centres=forest.centres, seed=0)
        for one in (labels, changed)
    )
    assert (first == second)[forest.folds == 1].all()
    assert (first != second)[forest.folds != 1].any()


@pytest.mark.parametrize("count", [30, 300, 3000])
def test_random_labels_leave_no_region_out(count):
    forest = Forest(size=6000)
    assert far_from_labels(forest.centres, forest.pick(forest.area_ha > 0, count)).mean() < 0.02


@pytest.mark.parametrize("share", [0.05, 0.7])
def test_the_range_covers_a_known_mix_of_two_normal_classes(share):
    rng, found = np.random.default_rng(1), []
    labels = np.repeat([0, 1, np.nan], [150, 150, 2000])
    for seed in range(20):
        old = np.where(np.isnan(labels), rng.random(2300) < share, labels)
        log_odds = 2.5 * rng.normal(2.5 * old)
        histograms = resample(log_odds, labels, np.ones(2300), np.arange(2300) % 300, seed=seed)
        found.append(unlabelled_share(histograms)[0] - old[300:].mean())
    low, best, high = np.transpose(found)
    assert ((low < 0) & (high > 0)).sum() >= 19
    assert abs(best.mean()) < 0.1 * share + 0.005
    assert np.median(high) < 0.1


def test_random_labels_give_under_twice_the_binomial_range_even_with_weak_scores():
    rng, found, rows = np.random.default_rng(2), [], np.arange(5000)
    for seed in range(10):
        old = rng.random(5000) < 0.04
        labels, log_odds = np.where(rows < 800, old, np.nan), 1.5 * rng.normal(1.5 * old)
        histograms = resample(log_odds, labels, np.ones(5000), rows % 500, seed=seed)
        found.append(unlabelled_share(histograms)[0] - old[800:].mean())
    low, _, high = np.transpose(found)
    assert ((low < 0) & (high > 0)).sum() >= 9
    assert np.median(high - low) < 2 * 2 * 1.96 * np.sqrt(0.04 * 0.96 / 800)


def test_labels_in_one_fold_leave_the_ground_far_from_them_open():
    forest = Forest()
    low, best, high = forest.estimate(forest.folds == 1).total_ha
    assert low < min(best, forest.truth) <= max(best, forest.truth) < high
