import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ogfcloud.mapping.nearest import NearestRows
from tests.marks import NO_WARNINGS


def steep(random, shape):
    return random.normal(size=shape) / np.arange(1, shape[1] + 1)


def flat(random, shape):
    return random.normal(size=shape)


def copies(random, shape):
    return steep(random, (30, shape[1]))[random.integers(30, size=shape[0])]


def large_offset(random, shape):
    return 1e6 + steep(random, shape)


def far_outliers(random, shape):
    return steep(random, shape) * np.where(random.random((shape[0], 1)) < 0.01, 1e9, 1)


def tight_clusters(random, shape):
    """Float32 products cannot tell the rows of a cluster apart."""
    return copies(random, shape) + 1e-5 * flat(random, shape)


def tiny(random, shape):
    return 1e-30 * steep(random, shape)


def huge(random, shape):
    return 1e30 * steep(random, shape)


KINDS = [steep, flat, copies, large_offset, far_outliers, tight_clusters, tiny, huge]
cases = given(
    seed=st.integers(0, 2**32),
    length=st.sampled_from([2, 255, 256, 257, 1100]),
    bands=st.sampled_from([1, 3, 7, 9, 40, 134]),
    dtype=st.sampled_from([np.float32, np.float64]),
)


def brute_force(points, rows, scale):
    return cdist(points.astype(float), rows.astype(float), w=scale**2)


@pytest.mark.parametrize("kind", KINDS)
@cases
def test_search_equals_brute_force(kind, seed, length, bands, dtype):
    random = np.random.default_rng(seed)
    values = kind(random, (length + 300, bands)).astype(dtype)
    rows, points, scale = values[:length], values[-302:], random.uniform(0.1, 3, bands)
    distance, index = NearestRows(rows, scale).query(points)
    expected = brute_force(points, rows, scale)
    np.testing.assert_allclose(distance, expected.min(axis=1), rtol=1e-12)
    np.testing.assert_allclose(distance, expected[np.arange(302), index], rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@cases
def test_search_among_other_groups_equals_brute_force(kind, seed, length, bands, dtype):
    random = np.random.default_rng(seed)
    rows, scale = kind(random, (min(length, 600), bands)).astype(dtype), np.ones(bands)
    groups = np.argsort(np.argsort(rows[:, 0])) * 3 // len(rows)  # as far apart as spatial folds
    expected = np.where(groups[:, None] == groups, np.inf, brute_force(rows, rows, scale))
    distance = NearestRows(rows, scale).distance_to_other_groups(groups)
    np.testing.assert_allclose(distance, expected.min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("bands", [2, 5, 12])
def test_ties_go_to_the_first_row(bands):
    random = np.random.default_rng(0)
    rows = 2.0 * random.integers(4, size=(1500, bands))
    points = random.integers(7, size=(400, bands))
    _, index = NearestRows(rows, np.ones(bands)).query(points)
    np.testing.assert_array_equal(index, cdist(points, rows, "sqeuclidean").argmin(axis=1))


@NO_WARNINGS
@pytest.mark.parametrize("bands", [3, 20])
@pytest.mark.parametrize("fill", [-9999, 1e13, np.finfo(np.float32).min, np.finfo(float).min])
def test_an_undeclared_fill_value_is_simply_far_away(bands, fill):
    rows, scale = steep(np.random.default_rng(0), (600, bands)), np.full(bands, 2.0)
    points = rows[:5].copy()
    points[0, 1] = points[1] = fill
    distance, _ = NearestRows(rows, scale).query(points)
    np.testing.assert_allclose(distance, brute_force(points, rows, scale).min(axis=1), rtol=1e-12)


@pytest.mark.parametrize("bands", [6, 40])
def test_rows_that_are_nearly_equal_are_told_apart(bands):
    random = np.random.default_rng(0)
    corners = random.choice([-1.0, 1.0], (8, bands))
    values = corners[random.integers(8, size=1500)] + 3e-5 * flat(random, (1500, bands))
    rows, points, scale = values[:1200], values[1200:], np.ones(bands)
    _, index = NearestRows(rows, scale).query(points)
    np.testing.assert_array_equal(index, brute_force(points, rows, scale).argmin(axis=1))
