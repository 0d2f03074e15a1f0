import numpy as np
import pytest

from benchmarks.bootstrap import scikit_learn_loop
from ogfcloud import InputError
from ogfcloud.validation.bootstrap import draw_blocks, interval
from ogfcloud.validation.metrics import METRICS, resampled_metrics


@pytest.mark.parametrize(("n", "levels", "cut"), [(12, 3, 0.5), (300, 10, 2), (300, 9999, 0.5)])
def test_replicates_equal_scikit_learn_on_the_stacked_blocks(n, levels, cut):
    rng = np.random.default_rng(n)
    labels, scores = rng.permutation(n) < n / 6, rng.integers(levels, size=n) / levels
    counts = np.vstack([np.ones(6, dtype=int), draw_blocks(6, 20)])
    case = labels, scores, rng.integers(1, 7, n), counts
    ours, theirs = (
        f(*case, predicted=scores >= cut) for f in (resampled_metrics, scikit_learn_loop)
    )
    for metric in METRICS:
        np.testing.assert_allclose(ours[metric], theirs[metric], atol=1e-12)


def test_a_missing_score_makes_every_metric_missing():
    found = resampled_metrics([0, 1], [0.1, np.nan], [1, 2], np.ones((1, 2)))
    assert np.isnan(list(found.values())).all()
    assert np.isnan(interval(found["f1"])).all()


def test_more_replicates_leave_the_first_unchanged():
    assert (draw_blocks(20, 5000)[:7] == draw_blocks(20, 7)).all()


def test_a_block_is_missed_as_often_as_drawing_with_replacement_implies():
    assert (draw_blocks(20) == 0).mean(axis=0) == pytest.approx(0.95**20, abs=0.025)


def test_blocks_numbered_from_zero_are_refused():
    with pytest.raises(InputError, match="from 1 to 2"):
        resampled_metrics([0, 1], [0.1, 0.2], [0, 1], np.ones((1, 2)))
