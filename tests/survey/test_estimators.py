import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

from ogfcloud import InputError, estimate_area
from ogfcloud.survey.estimators import estimate_counts, melded_area

CLASSES = ["deforestation", "gain", "forest", "other"]
COUNTS = [[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]
HECTARES = dict(zip(CLASSES, [18_000, 13_500, 288_000, 580_500], strict=True))
MAPPED = np.repeat(np.repeat(CLASSES, 4), np.ravel(COUNTS))
FOUND = np.repeat(np.tile(CLASSES, 4), np.ravel(COUNTS))


def test_olofssons_example_gives_its_hectares():
    table = estimate_area(MAPPED, FOUND, HECTARES)
    assert table.index.tolist() == CLASSES
    assert table["area"].round().tolist() == [21_158, 11_686, 285_770, 581_386]
    loss = table.loc["deforestation"]
    assert round(loss["high"] - loss["area"]) == round(loss["area"] - loss["low"]) == 6158


def test_accuracies_follow_olofssons_formulas():
    table = estimate_area(MAPPED, FOUND, HECTARES)
    area, sites = np.array([*HECTARES.values()]), np.sum(COUNTS, axis=1)
    shares = COUNTS / sites[:, None]
    variances = area[:, None] ** 2 * shares * (1 - shares) / (sites[:, None] - 1)
    true, own = area @ shares, np.diag(variances)
    producers = area * np.diag(shares) / true
    spread = (1 - producers) ** 2 * own + producers**2 * (variances.sum(axis=0) - own)
    expected = {
        "users_accuracy": np.diag(shares),
        "users_accuracy_standard_error": np.sqrt(own) / area,
        "producers_accuracy": producers,
        "producers_accuracy_standard_error": np.sqrt(spread) / true,
        "overall_accuracy": area @ np.diag(shares) / area.sum(),
        "overall_accuracy_standard_error": np.sqrt(own.sum()) / area.sum(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values)


def test_stehmans_example_gives_its_figures():
    table = estimate_area(
        list("AAAAAAABBB" + "ABBBBBBBBB" + "BBCCCCCCBB" + "DDDDDDDDDD"),
        list("AAAAACBABC" + "ABBBBBAABB" + "CCCCCDDBBA" + "DDDDDDDCCB"),
        {"A": 0.4, "B": 0.3, "C": 0.2, "D": 0.1},
        strata=np.repeat(list("ABCD"), 10),
    )
    # As the R package mapaccuracy has them. It corrects for a finite population, by 0.03% or less.
    for name, column, value, error in [
        ("A", "area", 0.35, 0.08225),
        ("C", "area", 0.2, 0.06428),
        ("B", "users_accuracy", 0.57447, 0.12478),
        ("B", "producers_accuracy", 0.79412, 0.11655),
        ("B", "overall_accuracy", 0.63, 0.08464),
    ]:
        columns = [column, f"{column}_standard_error".removeprefix("area_")]
        assert table.loc[name, columns].tolist() == pytest.approx([value, error], abs=4e-5)


def test_sites_pair_by_position_and_areas_by_name():
    shuffled = pd.Series(FOUND, index=np.arange(len(FOUND))[::-1], dtype="category")
    table = estimate_area(list(MAPPED), shuffled, pd.Series(HECTARES).sort_values())
    pd.testing.assert_frame_equal(table.loc[CLASSES], estimate_area(MAPPED, FOUND, HECTARES))


def test_true_is_the_class_1():
    table = estimate_area([True, True, False, False], [1.0, 0.0, 0.0, 0.0], {1: 10, 0: 90})
    assert table["area"].tolist() == [5, 95]


def test_a_class_that_the_map_lacks_has_an_area_and_no_users_accuracy():
    bog = estimate_area(list("aaaa"), list("aaab"), {"a": 100, "c": 0}).loc["b"]
    assert (bog["area"], bog["producers_accuracy"]) == (25, 0)
    assert bog.filter(like="users").isna().all()


def test_a_site_off_the_map_counts_for_area_but_not_accuracy():
    table = estimate_area(["a", "b", None, None], list("abaa"), {"all": 100}, strata=["all"] * 4)
    assert table.loc["a", ["area", "producers_accuracy", "overall_accuracy"]].tolist() == [75, 1, 1]


def test_jeffreys_interval_for_one_stratum_is_the_beta_quantiles():
    table = estimate_area(["a"] * 40, ["a"] * 34 + ["b"] * 6, {"a": 1}, interval="jeffreys")
    expected = beta.ppf([0.025, 0.975], 6.5, 34.5)
    assert table.loc["b", ["low", "high"]].tolist() == pytest.approx(expected, abs=0.004)


def test_a_melded_interval_doubts_half_a_site_however_many_strata_there_are():
    def limits(counts, sizes):
        table = estimate_counts(
            np.array(counts), np.array(sizes), pd.Index([1, 0]), interval="melded"
        )
        return table.loc[1, ["low", "high"]].tolist()

    expected = beta.ppf([0.025, 0.975], [6, 6.5], [34.5, 34])
    assert limits([[[6, 34], [0, 0], [0, 0]]], [1]) == pytest.approx(expected, abs=0.004)
    none_found = limits([[[0, 0], [0, 30], [0, 0]]] * 8, [90] * 7 + [100])
    assert none_found == pytest.approx([0, 100 * beta.ppf(0.975, 0.5, 30)], rel=0.05)


def test_jeffreys_interval_allows_for_omissions_that_no_site_showed():
    sites = ["old"] * 30 + ["young"] * 30
    old = estimate_area(sites, sites, {"old": 100, "young": 9000}, interval="jeffreys").loc["old"]
    assert old["low"] <= old["area"] == pytest.approx(100)
    assert old["high"] == pytest.approx(100 + 9000 * beta.ppf(0.975, 0.5, 30.5), rel=0.05)
    assert old["producers_accuracy_low"] < 0.2


@pytest.mark.parametrize(
    ("mapped", "found", "areas", "message"),
    [
        ("aabb", "aab", {"a": 1, "b": 1}, "one value for each site"),
        ("aabb", ["a", None, "b", "b"], {"a": 1, "b": 1}, "reference is missing at 1 "),
        ("aabb", "aabb", {"a": 1}, "mapped holds 'b'"),
        ("aab", "aab", {"a": 1, "b": 1, "c": 1}, "Fewer than 2 sites lie in 'b', 'c'"),
        ("aabb", "aabb", {"a": 1, "b": -1}, "0 or more for 'b'"),
        ("aabb", "aabb", [1, 1], "must name its strata"),
        ([0, 0, 1, 1], "0011", {0: 1, 1: 1}, "Spell them alike"),
        ([0] * 60, range(60), {0: 1}, "the limit is 50"),
    ],
)
def test_a_mistake_is_named(mapped, found, areas, message):
    with pytest.raises(InputError, match=message):
        estimate_area(list(mapped), list(found), areas)


@pytest.mark.parametrize("found", [[0, 0, 0], [1.3, 0, 0], [7, 2.5, 1], [20, 15, 31]])
def test_an_area_alone_is_that_of_the_whole_table(found):
    sizes, counts = np.array([50.0, 300, 2000]), np.zeros((3, 3, 2))
    counts[:, 2] = np.column_stack([found, np.subtract([20, 15, 31], found)])
    table = estimate_counts(counts, sizes, pd.Index(["in", "out"]), interval="melded")
    expected = table.loc["in", ["area", "low", "high"]]
    np.testing.assert_allclose(melded_area(counts[:, 2], sizes), expected)
