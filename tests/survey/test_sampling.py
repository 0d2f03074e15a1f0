import numpy as np
import pandas as pd
import pytest

from ogfcloud import InputError
from ogfcloud.survey.estimate import OLD, estimate_sites
from ogfcloud.survey.sampling import allocate, draw, stratify


def make_parcels(count=3000):
    """Large parcels are the likelier to be old, which would bias a sample of parcels."""
    rng = np.random.default_rng(0)
    hectares, probability = rng.integers(1, 60, count), rng.beta(0.3, 1.2, count)
    frame = pd.DataFrame({"mapped_ha": hectares, "probability": probability})
    found = rng.random(count) < probability * hectares / 40
    return frame.assign(old_growth=probability > 0.5, found=1 * found)


def test_every_pixel_is_drawn_as_often_as_its_inclusion_probability_says():
    parcels = pd.DataFrame({"stratum": list("aabb"), "pixels": [1, 9, 15, 5]}, index=[7, 3, 5, 1])
    strata, rng = pd.DataFrame({"sites": [5, 4]}, index=list("ab")), np.random.default_rng(0)
    samples = [draw(parcels, strata, rng) for _ in range(500)]
    assert not any(sample.duplicated().any() for sample in samples)
    shares = pd.concat(samples).value_counts() / 500
    for parcel, chance in {7: 0.5, 3: 0.5, 5: 0.2, 1: 0.2}.items():
        assert sorted(shares[parcel].index) == list(range(parcels.loc[parcel, "pixels"]))
        np.testing.assert_allclose(shares[parcel], chance, atol=0.07)


def test_surveys_are_unbiased_and_cover_the_truth_at_the_planned_precision():
    parcels = stratify(make_parcels(), cell_ha=0.01)
    parcels["mapped"] = 1 * parcels["old_growth"]
    strata, rng = allocate(parcels), np.random.default_rng(0)
    samples = (parcels.loc[draw(parcels, strata, rng)["parcel"]] for _ in range(300))
    found = pd.DataFrame(estimate_sites(sites, strata["area_ha"]).loc[OLD] for sites in samples)
    truth, expected = parcels["mapped_ha"] @ parcels[["found", "probability"]]
    assert found["area"].mean() == pytest.approx(truth, abs=3 * found["area"].sem())
    assert 0.92 <= ((found["low"] <= truth) & (truth <= found["high"])).mean() <= 0.98
    assert (found["high"] - found["low"]).mean() / 2 == pytest.approx(0.15 * expected, rel=0.15)


def test_a_stratum_too_small_to_sample_joins_the_largest():
    parcels = pd.DataFrame({"mapped_ha": [1, 50, 90, 0], "probability": [0.9, 0.3, 0, np.nan]})
    strata = stratify(parcels.assign(old_growth=[True, False, False, None]), cell_ha=1)["stratum"]
    assert strata.tolist() == ["unlikely", "doubtful", "unlikely"]


@pytest.mark.parametrize(
    ("margin", "message"), [(15, "0.15 is ±15%"), (np.nan, "between 0 and 1"), (0.001, "limit")]
)
def test_a_margin_out_of_reach_is_refused(margin, message):
    with pytest.raises(InputError, match=message):
        allocate(stratify(make_parcels(), cell_ha=0.01), margin=margin)
