import itertools

import numpy as np
import pandas as pd
import pytest

from ogfcloud import InputError
from ogfcloud.survey.estimate import OLD, estimate_sites
from ogfcloud.survey.estimators import assisted_counts
from ogfcloud.survey.sampling import Design, design_sample


def make_units(count=3000):
    """Large units are the likelier to be old, which would bias a sample of units."""
    rng = np.random.default_rng(0)
    hectares, probability = rng.integers(1, 60, count), rng.beta(0.3, 1.2, count)
    units = pd.DataFrame({"mapped_ha": hectares, "probability": probability, "label": np.nan})
    found = rng.random(count) < probability * hectares / 40
    return units.assign(
        old_growth=probability > 0.5, mapped=1 * (probability > 0.5), found=1 * found
    )


def survey_often(design, count=250):
    """The surveys' estimates, and the share of their intervals that hold the truth."""
    rng, units = np.random.default_rng(0), design.units
    samples = (units.loc[design.draw(rng)["unit"]] for _ in range(count))
    found = pd.DataFrame(
        estimate_sites(sites, design.strata, interval="melded").loc[OLD] for sites in samples
    )
    truth = units["mapped_ha"] @ units["found"]
    assert found["area"].mean() == pytest.approx(truth, abs=3 * found["area"].sem())
    return found, ((found["low"] <= truth) & (truth <= found["high"])).mean()


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("ogfcloud.survey.estimators._DRAWS", 500)


def test_every_pixel_is_drawn_as_often_as_its_inclusion_probability_says():
    units = pd.DataFrame({"stratum": list("aabb"), "pixels": [1, 9, 15, 5]}, index=[7, 3, 5, 1])
    strata, rng = pd.DataFrame({"sites": [5, 4]}, index=list("ab")), np.random.default_rng(0)
    samples = [Design(units, strata, 1, 1).draw(rng) for _ in range(500)]
    assert not any(sample.duplicated().any() for sample in samples)
    shares = pd.concat(samples).value_counts() / 500
    for unit, chance in {7: 0.5, 3: 0.5, 5: 0.2, 1: 0.2}.items():
        assert sorted(shares[unit].index) == list(range(units.loc[unit, "pixels"]))
        np.testing.assert_allclose(shares[unit], chance, atol=0.07)


def test_surveys_are_unbiased_and_cover_the_truth_at_the_planned_precision():
    design = design_sample(make_units(), cell_ha=0.01)
    found, covered = survey_often(design)
    assert 0.92 <= covered <= 0.98
    half_width = (found["high"] - found["low"]).mean() / 2
    assert half_width == pytest.approx(0.15 * design.expected_ha, rel=0.15)


@pytest.mark.parametrize("fault", ["reversed", "rare errors", "wrong labels"])
def test_a_wrong_map_costs_no_validity(fault):
    units, rng = make_units(), np.random.default_rng(1)
    if fault == "reversed":
        units["probability"] = 1 - units["probability"]
    else:
        claim = units["found"] ^ (rng.random(len(units)) < 0.01)
        units["probability" if fault == "rare errors" else "label"] = claim
    assert survey_often(design_sample(units, cell_ha=0.01, sites=200))[1] >= 0.92


def test_the_models_correction_is_unbiased_over_every_possible_sample():
    found, chances = np.array([0, 1, 0, 1]), np.array([0.3, 0.35, 0.5, 0.6])
    shares = []
    for sample in map(list, itertools.product(range(4), repeat=4)):
        counts = assisted_counts(found[sample], chances[sample], chances.mean())
        shares.append(counts[1] / counts.sum())
    assert len(set(shares)) > 5
    assert np.mean(shares) == pytest.approx(0.5, abs=1e-9)


def test_the_correction_narrows_the_estimate_by_as_much_as_it_claims():
    rng = np.random.default_rng(0)
    chances = rng.random((2000, 100))
    counts = np.array([assisted_counts(1 * (rng.random(100) < row), row, 0.5) for row in chances])
    # Such a model explains a third of the variance.
    assert counts.sum(axis=1).mean() == pytest.approx(150, rel=0.05)
    assert (counts[:, 1] / counts.sum(axis=1)).var() == pytest.approx(0.25 / 150, rel=0.1)


@pytest.mark.parametrize("sites", [30, 31, 119, 1000, 10_000])
def test_a_number_of_sites_buys_the_margin_that_would_ask_for_them(sites):
    design = design_sample(make_units(), cell_ha=0.01, sites=sites)
    again = design_sample(make_units(), cell_ha=0.01, margin=design.margin)
    assert design.strata["sites"].sum() == again.strata["sites"].sum() == sites


def test_sites_are_shared_by_neymans_rule():
    units = pd.DataFrame({"mapped_ha": [100, 400], "probability": [0.5, 0.1], "label": None})
    design = design_sample(units.assign(old_growth=[True, False]), cell_ha=0.01, sites=1700)
    np.testing.assert_allclose(design.strata["sites"], [100 * 5, 400 * 3], atol=2)


def test_labels_save_sites_but_labelled_ground_is_still_sampled():
    units = make_units()
    plain = design_sample(units, cell_ha=0.01, sites=300)
    design = design_sample(units.assign(label=units["found"][::2]), cell_ha=0.01, sites=300)
    assert design.margin * design.expected_ha < 0.85 * plain.margin * plain.expected_ha
    drawn = design.units.loc[design.draw(np.random.default_rng(0))["unit"]]
    assert set(drawn["label"].dropna()) == {0, 1}


def test_a_stratum_too_small_to_sample_joins_the_largest():
    units = pd.DataFrame({"mapped_ha": [1, 50, 90, 0], "probability": [0.9, 0.3, 0, np.nan]})
    units = units.assign(old_growth=[True, True, False, None], label=None)
    design = design_sample(units, cell_ha=1, margin=0.01)
    assert design.units["stratum"].tolist() == ["other 1", "old-growth 1", "other 1"]
    assert (design.strata["inclusion_probability"] == 1).all()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"margin": 15}, "0.15 is ±15%"),
        ({"margin": 0}, "between 0 and 1"),
        ({"margin": np.nan}, "between 0 and 1"),
        ({"margin": 0.001}, "limit"),
        ({"sites": 0}, "from 30 to 10,000"),
        ({"sites": 10_001}, "from 30 to 10,000"),
        ({"sites": 99.5}, "whole number"),
        ({"sites": 100, "margin": 0.2}, "not both"),
    ],
)
def test_a_request_out_of_reach_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        design_sample(make_units(), cell_ha=0.01, **asked)
