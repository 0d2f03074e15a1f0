import numpy as np
import pandas as pd
import pytest
import shapely
import zarr
from odc.geo.geobox import GeoBox
from scipy.stats import ttest_rel

from ogfcloud.errors import InputError
from ogfcloud.presence import sampling
from ogfcloud.presence.checks import categorise, compare_categories, plot_means, stand_means
from ogfcloud.validation.jackknife import assign_zones
from tests.marks import NO_WARNINGS
from tests.validation.landscapes import gaussian_fields

pytestmark = NO_WARNINGS

GEOBOX = GeoBox.from_bbox((0, 0, 1000, 1000), "EPSG:3006", resolution=100)
MAP = np.random.default_rng(0).random((10, 10))
MAP[0, 0] = np.nan


@pytest.mark.parametrize("store", [np.array, zarr.array])
def test_stands_need_ten_mapped_cells_and_may_overlap_or_cross_tiles(store, monkeypatch):
    monkeypatch.setattr(sampling, "TILE_CELLS", 3)
    bounds = [(0, 800, 500, 1000), (100, 800, 600, 1000), (-50, 0, 2000, 1000), (5000, 0, 6000, 9)]
    means = stand_means(store(MAP), GEOBOX, [shapely.box(*box) for box in bounds])
    np.testing.assert_allclose(means, [np.nan, MAP[:2, 1:6].mean(), np.nanmean(MAP), np.nan])


@pytest.mark.parametrize("store", [np.array, zarr.array])
def test_a_plot_is_its_cell_and_four_neighbours(store):
    means = plot_means(store(MAP), GEOBOX, [450, 150, 50, -50, np.nan], [750, 950, 950, 450, 0])
    middle, edge = MAP[[2, 1, 3, 2, 2], [4, 4, 4, 3, 5]], MAP[[0, 0, 1], [1, 2, 1]]
    np.testing.assert_allclose(means, [middle.mean(), edge.mean(), np.nan, np.nan, np.nan])


def test_for_two_categories_in_balanced_zones_the_test_is_student_s_paired_one():
    kinds = pd.Categorical(["young"] * 10 + ["old"] * 10 + ["lone"], ["young", "old", "lone"])
    (row,) = compare_categories(MAP.ravel()[10:31], kinds, np.arange(21) % 5).itertuples()
    expected = ttest_rel(*MAP[[2, 1]].reshape(2, 2, 5).mean(axis=1))
    assert (row.first, row.second) == ("young", "old")
    assert (row.p_value, row.low, row.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


def test_neighbouring_stands_do_not_make_equal_categories_differ():
    rng = np.random.default_rng(0)
    points = rng.random((600, 2)) * [70_000, 35_000]
    false_alarms = []
    for means, ages in gaussian_fields(points, 10_000, 200, rng).T.reshape(100, 2, -1):
        kinds = np.digitize(ages, [-0.5, 0.5])
        found = compare_categories(means, kinds, assign_zones(shapely.points(points), kinds))
        false_alarms.append((found["p_value"] < 0.05).any())
    assert np.mean(false_alarms) <= 0.1


@pytest.mark.parametrize("breaks", [[], [80]])
def test_what_programs_write_for_empty_is_no_category(breaks):
    ages = pd.Series(["40", "NA", "90", "n/a", " "])
    kinds = categorise(ages, order=[], breaks=breaks, origin="stands.gpkg")
    assert kinds.codes.tolist() == [0, -1, 1, -1, -1]


def test_a_country_s_worth_of_stands_is_tested_without_warnings():
    kinds = np.arange(57_000) % 3
    means = np.random.default_rng(0).random(57_000) + (kinds == 2) / 10
    found = compare_categories(means, kinds, np.arange(57_000) // 9500)
    assert (found["p_value"] < 0.001).tolist() == [False, True, True]


def test_what_cannot_be_compared_gets_no_p_value():
    assert compare_categories([1, 2], ["a", "a"], [1, 2]).empty
    assert compare_categories([np.nan] * 2, ["a", "b"], [0, 0]).empty
    assert compare_categories([1, 2, 3, 5], list("aabb"), [1, 1, 1, 2])["p_value"].isna().all()
    assert compare_categories([1, 1, 2, 2], list("aabb"), [1, 2, 1, 2])["p_value"].isna().all()
    with pytest.raises(InputError, match="50 categories"):
        compare_categories(np.arange(100), np.arange(100) // 2, np.arange(100) % 2)
