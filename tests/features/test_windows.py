import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.stats import entropy

from ogfcloud.features.windows import MovingWindow
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS

VALUES = np.random.default_rng(0).normal(800, 50, (130, 120))
VALUES[::7, ::3] = VALUES[20:30, 20:30] = np.nan


def slow_moments(values, cells):
    """Each window's mean and deviation, worked out alone and in two passes."""
    half, moments = cells // 2, np.full((2, *values.shape), np.nan)
    for y, x in np.ndindex(values.shape):
        near = values[max(y - half, 0) : y + half + 1, max(x - half, 0) : x + half + 1]
        if len(known := near[np.isfinite(near)].astype(float)):
            moments[:, y, x] = known.mean(), known.std()
    return moments


@pytest.mark.parametrize("cells", [3, 5, 11, 51, 101, 301])
def test_means_equal_scipy_s_with_missing_cells_left_out(cells):
    def filtered(values):
        return ndimage.uniform_filter(values, cells, output=float, mode="constant")

    counts = np.rint(filtered(~np.isnan(VALUES)) * cells**2)
    expected = filtered(np.nan_to_num(VALUES)) * cells**2 / np.where(counts, counts, np.nan)
    np.testing.assert_allclose(MovingWindow(cells).mean(VALUES), expected, rtol=1e-10)


@given(st.integers(0, 12), st.integers(1, 40), st.integers(1, 20), st.floats(0, 1))
def test_deviations_are_right_at_edges_and_gaps(half, height, width, missing):
    rng = np.random.default_rng([half, height, width])
    values = rng.normal(5, 2, (height, width)).astype(np.float32)
    gaps = rng.random(values.shape) < missing
    values[gaps] = rng.choice([np.nan, np.inf, -np.inf], gaps.sum())
    found = MovingWindow(2 * half + 1).mean_and_deviation(values)
    np.testing.assert_allclose(found, slow_moments(values, 2 * half + 1), rtol=1e-6)


@given(st.integers(1, 20), st.integers(0, 60), st.integers(0, 60))
def test_a_tile_with_a_halo_gives_the_whole_map_s_bits(half, top, left):
    window, tile = MovingWindow(2 * half + 1), np.s_[top : top + 50, left : left + 45]
    whole, part = window.mean_and_deviation(VALUES), window.mean_and_deviation(VALUES[tile])
    core = np.s_[:, half:-half, half:-half]
    np.testing.assert_array_equal(part[core], whole[:, *tile][core])


def test_a_map_too_wide_for_the_cache_has_no_seams():
    values = np.tile(VALUES[:40], 20)
    moments = MovingWindow(7).mean_and_deviation(values)
    np.testing.assert_array_equal(moments[..., 3:-123], moments[..., 123:-3])


@pytest.mark.parametrize("offset", [1e3, 5e6, -1e12, 1e30])
def test_a_large_offset_costs_less_than_the_values_own_rounding(offset):
    step = abs(np.spacing(np.float32(offset)))
    values = (offset + step * (VALUES[:40, :40] - 800) / 10).astype(np.float32)
    found = MovingWindow(7).mean_and_deviation(values)[1]
    np.testing.assert_allclose(found, slow_moments(values, 7)[1], atol=0.02 * step)


@pytest.mark.parametrize("cells", [3, 7, 101])
def test_equal_values_have_no_deviation_however_many_there_are(cells):
    for value in np.random.default_rng(0).lognormal(0, 10, 50).astype(np.float32):
        moments = MovingWindow(cells).mean_and_deviation(np.where(np.isnan(VALUES), np.nan, value))
        assert np.nanmax(moments[1]) == 0
        assert np.nanmin(moments[0]) == np.nanmax(moments[0]) == value


def test_a_huge_value_spoils_no_other_window():
    moments = MovingWindow(3).mean_and_deviation(np.array([[1e30, 0.1, 0, 0, 0, 3]]))
    assert moments[:, 0, 3:].tolist() == [[0, 1, 1.5], [0, 2**0.5, 1.5]]


def test_shannon_is_the_entropy_of_the_window_s_pooled_shares():
    shares = np.random.default_rng(1).random((4, 5, 5)) / 4
    assert MovingWindow(5).shannon(shares)[2, 2] == pytest.approx(entropy(shares.sum(axis=(1, 2))))
