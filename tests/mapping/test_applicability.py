import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

from ogfcloud.mapping.applicability import Applicability


def brute_force(train, query, weights, folds):
    """The mean distance, training DI and query DI, straight from their definitions."""
    train, query = train.astype(float), query.astype(float)
    scale = weights / np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1)
    train, query = (train - train[0]) * scale, (query - train[0]) * scale
    mean = pdist(train).mean()
    held_out = np.where(folds[:, None] == folds, np.inf, cdist(train, train)).min(axis=1)
    return mean, held_out / mean, cdist(query, train).min(axis=1) / mean


@pytest.mark.parametrize(
    ("rule", "threshold", "inside"), [("fence", 0.52872, 3377), ("whisker", 0.42862, 2995)]
)
def test_cook_farm_gives_the_values_of_cast(real_data, rule, threshold, inside):
    aoa = Applicability(threshold=rule).fit(pd.read_csv(real_data / "cast" / "train.csv"))
    di = aoa.dissimilarity(pd.read_csv(real_data / "cast" / "query.csv"))
    assert aoa.threshold_ == pytest.approx(threshold, abs=5e-6)
    assert np.count_nonzero(di <= aoa.threshold_) == inside
    quantiles = np.quantile(di, [0.25, 0.5, 0.75, 1])
    assert quantiles == pytest.approx([0.1759, 0.2642, 0.4051, 2.6631], abs=5e-5)


@pytest.mark.parametrize("bands", [3, 40])
@pytest.mark.parametrize("fold_count", [None, 2, 50])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float64, 1e9)])
def test_rows_with_copies_give_the_brute_force_figures(bands, fold_count, dtype, offset):
    random = np.random.default_rng(bands)
    pool = (offset + random.normal(size=(900, bands))).astype(dtype)
    train, query = pool[random.integers(700, size=1000)], pool[600:]
    weights = random.random(bands)
    folds = random.integers(fold_count, size=1000) if fold_count else None
    aoa = Applicability(weights).fit(train, folds)
    mean, train_di, di = brute_force(
        train, query, weights, folds if fold_count else np.arange(1000)
    )
    assert aoa.mean_distance_ == pytest.approx(mean, rel=1e-9)
    np.testing.assert_allclose(aoa.train_di_, train_di, rtol=1e-9)
    np.testing.assert_allclose(aoa.dissimilarity(query), di, rtol=1e-9)
