import numpy as np
import pytest
import xgboost

from ogfcloud.models.shapley import shapley_values
from ogfcloud.models.trees import read_trees


@pytest.mark.parametrize(
    ("bands", "settings"),
    [
        (1, {"max_depth": 6}),
        (3, {"max_depth": 12}),  # each band comes back many times on a path
        (20, {"max_depth": 12}),
        (20, {"max_depth": 5}),
        (5, {"max_depth": 1}),
        (5, {"gamma": 1e9}),  # no split at all
        (5, {"tree_method": "exact", "gamma": 2}),  # pruning leaves nodes that nothing reaches
    ],
)
def test_it_gives_the_contributions_of_xgboost_summed_by_group(bands, settings):
    random = np.random.default_rng(bands)
    rows = random.normal(size=(2000, bands)).astype("float32").round(1)
    labels = np.sin(3 * rows).sum(axis=1) + random.normal(size=len(rows)) > 0
    rows[random.random(rows.shape) < 0.05] = np.nan
    settings = {"objective": "binary:logistic", "nthread": 1, "min_child_weight": 0.5} | settings
    booster = xgboost.train(settings, xgboost.DMatrix(rows, labels), 8)
    groups = np.arange(bands) % 3
    by_band = booster.predict(xgboost.DMatrix(rows[:300]), pred_contribs=True)[:, :-1]
    expected = by_band @ (groups[:, None] == np.unique(groups))
    trees = read_trees(booster)
    np.testing.assert_allclose(shapley_values(trees, rows[:300], groups), expected, atol=1e-5)
    assert shapley_values(trees, rows[:0], groups).shape == (0, expected.shape[1])
