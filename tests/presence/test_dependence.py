import numpy as np
import pytest
from sklearn import inspection
from sklearn.linear_model import LogisticRegression

from ogfcloud.presence.predictors import partial_dependence

ROWS = np.random.default_rng(0).normal(size=(400, 2))


def test_the_curve_is_scikit_learn_s_and_the_rows_are_untouched():
    model, rows = LogisticRegression().fit(ROWS, ROWS.sum(axis=1) > 0), ROWS.copy()
    curve = partial_dependence(lambda X: model.predict_proba(X)[:, 1], rows, 1, np.arange(400))
    expected = inspection.partial_dependence(model, ROWS, [1], custom_values={1: curve["value"]})
    np.testing.assert_allclose(curve["mean"], expected["average"][0])
    np.testing.assert_array_equal(rows, ROWS)


def test_the_band_is_as_wide_as_the_blocks_allow_however_often_rows_repeat():
    rows, blocks = ROWS.repeat(9, axis=0), np.arange(400).repeat(9)
    curve = partial_dependence(lambda X: X.sum(axis=1), rows, 0, blocks, replicates=2000)
    expected = 2 * 1.96 * ROWS[:, 1].std() / 20
    assert (curve["high"] - curve["low"]).tolist() == pytest.approx([expected] * 20, rel=0.1)
