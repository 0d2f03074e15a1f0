import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

from ogfcloud import Applicability, InputError
from ogfcloud.mapping.density import local_point_density


def test_cook_farm_gives_the_densities_of_cast(real_data):
    train, query = (pd.read_csv(real_data / "cast" / f"{name}.csv") for name in ("train", "query"))
    aoa = Applicability(threshold="fence").fit(train)
    assert local_point_density(aoa, train)[:8].tolist() == [7, 9, 12, 1, 12, 12, 4, 2]
    assert np.count_nonzero(local_point_density(aoa, train, query.iloc[:, ::-1])) == 3377


@pytest.mark.parametrize("rule", ["whisker", "fence"])
def test_it_counts_what_brute_force_does(rule):
    random = np.random.default_rng(0)
    pool = 1e6 + random.normal(size=(1500, 6))
    train, query = pool[random.integers(1200, size=1300)], pool[900:].copy()
    query[0, 1] = np.nan
    weights, folds = np.array([1, 0, 2, 1, 3, 1]), random.integers(3, size=len(train))
    aoa, scale = Applicability(weights, rule).fit(train, folds=folds), weights / train.std(axis=0)
    rows, asked = (train - 1e6) * scale, (query - 1e6) * scale
    radius = aoa.threshold_ * pdist(rows).mean() * (1 - 1e-9)
    expected = np.append(np.nan, (cdist(asked[1:], rows) < radius).sum(axis=1))
    np.testing.assert_array_equal(local_point_density(aoa, train, query), expected)
    held_out = ((cdist(rows, rows) < radius) & (folds[:, None] != folds)).sum(axis=1)
    np.testing.assert_array_equal(local_point_density(aoa, train, folds=folds), held_out)


def test_other_bands_or_too_few_folds_are_refused():
    train = [[0], [1], [3]]
    aoa = Applicability().fit(train)
    with pytest.raises(InputError, match="1 bands that the AOA was fitted on"):
        local_point_density(aoa, train, [[1, 2]])
    with pytest.raises(InputError, match="one fold for each of 3"):
        local_point_density(aoa, train, folds=[1, 2])
