import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from benchmarks.bootstrap import coverage, scikit_learn_loop
from ogfcloud import InputError
from ogfcloud.validation.bootstrap import draw_blocks
from ogfcloud.validation.contrasts import contrasts, holm, p_value

RNG = np.random.default_rng(0)
LABELS = (RNG.random(600) < 0.3).astype(int)
WEAK, STRONG = (RNG.normal(skill * LABELS) for skill in (0.5, 3))
DESIGN = {
    "folds": np.arange(600) // 200 + 1,
    "blocks": np.arange(600) // 30 + 1,
    "counts": draw_blocks(20, 199),
}


def test_the_interval_comes_from_paired_replicates():
    counts = draw_blocks(20, 20)
    design = DESIGN | {"counts": counts}
    row = contrasts(LABELS, {0: {"a": STRONG, "b": WEAK}}, [("a", "b")], **design).iloc[0]
    a, b = (scikit_learn_loop(LABELS, s, s > 0, DESIGN["blocks"], counts) for s in (STRONG, WEAK))
    lead = average_precision_score(LABELS, STRONG) - average_precision_score(LABELS, WEAK)
    expected = [lead, *np.percentile(a["pr_auc"] - b["pr_auc"], [2.5, 97.5])]
    assert row[["difference", "low", "high"]].tolist() == pytest.approx(expected)


def test_a_lead_that_the_buffer_removes_shows_as_a_change():
    scores = {10: {"a": WEAK, "b": WEAK}, 0: {"a": STRONG, "b": WEAK}}
    near, far = contrasts(LABELS, scores, [("a", "b")], **DESIGN).itertuples()
    assert (near.folds_won, near.p_value, far.folds_won, far.p_value) == (3, 0.01, 0, 1)
    assert [far.change, far.change_low] == pytest.approx([-near.difference, -near.high])


def test_each_buffer_is_its_own_family_for_holm():
    both = {"a": STRONG, "b": WEAK}
    table = contrasts(LABELS, {0: both, 10: both}, [("a", "b"), ("b", "a")], **DESIGN)
    assert table["p_holm"].tolist() == [0.02] * 4


def test_an_untrainable_fold_leaves_the_pooled_contrast_missing():
    gappy = np.where(DESIGN["folds"] == 2, np.nan, STRONG)
    scores = {0: {"a": STRONG, "b": WEAK}, 10: {"a": gappy, "b": WEAK}}
    far = contrasts(LABELS, scores, [("a", "b")], **DESIGN).iloc[1]
    assert far[["difference", "low", "p_value", "p_holm", "change"]].isna().all()
    assert far["folds_compared"] == 2


def test_no_pairs_give_an_empty_table():
    assert contrasts(LABELS, {0: {"a": WEAK}}, [], **DESIGN).empty


def test_a_misspelt_model_is_named():
    with pytest.raises(InputError, match="Did you mean 'tessera'"):
        contrasts(LABELS, {0: {"tessera": WEAK}}, [("tesera", "tessera")], **DESIGN)


def test_missing_values_count_in_neither_p_values_nor_their_family():
    assert p_value([1] * 9 + [np.nan]) == 0.2
    np.testing.assert_allclose(holm([0.6, np.nan, 0.01, 0.7]), [1, np.nan, 0.03, 1])


def test_intervals_mostly_cover_zero_when_models_are_equally_good():
    rates = coverage(range_m=6600, studies=100, n_parcels=800, replicates=400)
    assert all(0.87 <= rate < 1 for rate in rates)
