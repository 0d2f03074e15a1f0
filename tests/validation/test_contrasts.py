import numpy as np
import pytest
from scipy.stats import ttest_1samp
from sklearn.metrics import average_precision_score

from ogfcloud import InputError
from ogfcloud.validation.contrasts import clearly_ranks_better, contrasts, holm

RNG = np.random.default_rng(0)
LABELS = (RNG.random(600) < 0.3).astype(int)
WEAK, STRONG = (RNG.normal(skill * LABELS) for skill in (0.5, 3))
DESIGN = {"folds": np.arange(600) // 200 + 1, "zones": np.arange(600) // 100 + 1}


def test_the_interval_is_that_of_a_t_test_on_paired_pseudo_values():
    def lead(rows):
        a, b = (average_precision_score(LABELS[rows], scores[rows]) for scores in (STRONG, WEAK))
        return a - b

    whole, left_out = lead(...), np.array([lead(DESIGN["zones"] != k) for k in range(1, 7)])
    test = ttest_1samp(whole + 5 * (left_out.mean() - left_out), 0)
    row = contrasts(LABELS, {0: {"a": STRONG, "b": WEAK}}, [("a", "b")], **DESIGN).iloc[0]
    expected = [whole, *test.confidence_interval(), test.pvalue]
    assert row[["difference", "low", "high", "p_value"]].tolist() == pytest.approx(expected)


def test_a_lead_that_the_buffer_removes_shows_as_a_change():
    scores = {10: {"a": WEAK, "b": WEAK}, 0: {"a": STRONG, "b": WEAK}}
    near, far = contrasts(LABELS, scores, [("a", "b")], **DESIGN).itertuples()
    assert (near.folds_won, near.p_value < 0.001, far.folds_won, far.p_value) == (3, True, 0, 1)
    assert [far.change, far.change_low] == pytest.approx([-near.difference, -near.high])


def test_each_buffer_is_its_own_family_for_holm():
    both = {"a": STRONG, "b": WEAK}
    table = contrasts(LABELS, {0: both, 10: both}, [("a", "b"), ("b", "a")], **DESIGN)
    assert table["p_holm"].tolist() == (2 * table["p_value"]).tolist()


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


def test_a_missing_p_value_does_not_count_in_its_family():
    np.testing.assert_allclose(holm([0.6, np.nan, 0.01, 0.7]), [1, np.nan, 0.03, 1])


def test_between_weak_models_of_equal_skill_context_is_hardly_ever_chosen():
    labels, rng = np.arange(400) % 7 == 0, np.random.default_rng(1)

    def chosen(skill, other):
        pairs = ([rng.normal(one * labels) for one in (skill, other)] for _ in range(200))
        return np.mean([clearly_ranks_better(labels, *pair) for pair in pairs])

    assert chosen(0.2, 0.2) <= 0.02
    assert chosen(2, 1) > 0.95
