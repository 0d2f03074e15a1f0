import numpy as np
import pandas as pd
import pytest

from ogfcloud.errors import InputError
from ogfcloud.presence.sampling import square_folds, squares


def test_whole_squares_are_dealt_evenly_and_by_the_seed():
    x, y = np.random.default_rng(0).uniform(-60_000, 40_000, (2, 2000))
    square, labels = squares(x, y), np.arange(2000) % 2
    folds = square_folds(square, labels)
    by_square = pd.Series(folds.ids).groupby([x // 20_000, y // 20_000])
    assert (by_square.nunique() == 1).all()
    assert sorted(by_square.first().value_counts()) == [2] * 5 + [3] * 5
    assert folds.notes == []
    assert (square_folds(square, labels, seed=1).ids != folds.ids).any()


def test_a_fold_without_a_class_is_noted():
    folds = square_folds(np.array([1, 1, 2, 2, 3]), [1, 0, 1, 0, 0], 3)
    assert folds.notes == ["1 of 3 folds have no presences."]


@pytest.mark.parametrize(("n_folds", "message"), [(4, "in 3 squares"), (3, "none to train on")])
def test_folds_that_cannot_be_trained_are_refused(n_folds, message):
    with pytest.raises(InputError, match=message):
        square_folds(np.array([1, 2, 3]), [1, 0, 0], n_folds)
