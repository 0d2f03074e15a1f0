import numpy as np
import pandas as pd
import pytest
import skgstat

from ogfcloud import InputError
from ogfcloud.threads import limit_cores
from ogfcloud.validation.variogram import VARIOGRAM_MODELS, choose_lag_m, fitted_curve, variograms
from tests.validation.landscapes import gaussian_fields

RNG = np.random.default_rng(0)
POINTS = RNG.random((1200, 2)) * [70_000, 40_000]
FIELDS = pd.DataFrame(gaussian_fields(POINTS, 8000, 20, RNG) + RNG.normal(0, 0.5, (1200, 20)))


@pytest.fixture(scope="module")
def found():
    return variograms(POINTS, FIELDS)


@pytest.mark.parametrize("model", VARIOGRAM_MODELS)
@pytest.mark.parametrize("variable", [0, 1])
def test_variograms_equal_scikit_gstats(found, model, variable):
    settings = {"model": model, "n_lags": 40, "maxlag": 40_000, "use_nugget": True}
    theirs = skgstat.Variogram(POINTS, FIELDS[variable].to_numpy(), **settings)
    np.testing.assert_allclose(found.semivariance[variable], theirs.experimental, rtol=1e-10)
    np.testing.assert_array_equal(found.pairs, theirs.bin_count)
    fit = found.fits.set_index(["variable", "model"], drop=False).loc[variable, model]
    assert fit["range_m"] == pytest.approx(theirs.parameters[0], rel=0.005)
    fitted = fitted_curve(fit, theirs.bins)
    np.testing.assert_allclose(fitted, theirs.transform(theirs.bins), atol=0.002)


def test_a_known_range_comes_back(found):
    spherical = found.fits[found.fits["model"] == "spherical"]
    # Fitting against upper edges adds half a bin.
    assert spherical["range_m"].median() == pytest.approx(8500, rel=0.1)


def test_a_smaller_study_gets_smaller_lags_and_the_same_answer(found):
    small = variograms(POINTS / 4, FIELDS)
    assert (found.lag_m, small.lag_m) == (1000, 250)
    np.testing.assert_allclose(small.ranges_m * 4, found.ranges_m)


def test_a_vast_study_keeps_kilometre_lags():
    assert choose_lag_m(POINTS * 10) == 1000


def test_the_units_of_a_variable_do_not_change_its_range(found):
    np.testing.assert_allclose(variograms(POINTS, FIELDS * 1e-6 + 5).ranges_m, found.ranges_m)


def test_the_best_model_is_the_resolved_one_of_least_error(found):
    resolved = found.fits[found.fits["status"] == "resolved"]
    least = resolved.groupby("variable")["rmse"].min()
    assert found.fits.loc[found.fits["best"], "rmse"].tolist() == least.tolist()


def test_trends_and_constants_are_unresolved():
    result = variograms(POINTS, pd.DataFrame({"trend": POINTS[:, 0], "constant": 0.1}))
    assert result.fits["status"].tolist() == ["too long"] * 3 + ["no fit"] * 3
    assert result.ranges_m.isna().all()


def test_a_variogram_that_never_rises_has_too_short_a_range():
    twins = np.vstack([POINTS, POINTS + 1])
    result = variograms(twins, pd.DataFrame({"unlike": np.repeat([0, 1], 1200)}))
    assert set(result.fits["status"]) == {"too short"}


def test_twenty_points_are_too_few_for_a_range():
    assert set(variograms(POINTS[:20], FIELDS[:20]).fits["status"]) == {"no fit"}


def test_the_number_of_cores_changes_nothing(found):
    with limit_cores(1):
        assert variograms(POINTS, FIELDS).semivariance.equals(found.semivariance)


def test_missing_values_are_refused_by_name():
    with pytest.raises(InputError, match="missing or infinite in slope"):
        variograms(POINTS[:2], pd.DataFrame({"height": [1, 2], "slope": [1, np.nan]}))
