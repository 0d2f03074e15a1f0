import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.stats import entropy

from ogfcloud.features.windows import MovingWindow

pytestmark = pytest.mark.filterwarnings("error")

VALUES = np.random.default_rng(0).normal(800, 50, (130, 120))
VALUES[::7, ::3] = VALUES[20:30, 20:30] = np.nan


@pytest.mark.parametrize("cells", [3, 5, 11, 51, 101, 301])
def test_means_equal_scipy_s_with_missing_cells_left_out(cells):
    def filtered(values):
        return ndimage.uniform_filter(values, cells, output=float, mode="constant")

    counts = np.rint(filtered(~np.isnan(VALUES)) * cells**2)
    expected = filtered(np.nan_to_num(VALUES)) * cells**2 / np.where(counts, counts, np.nan)
    np.testing.assert_allclose(MovingWindow(cells).mean(VALUES), expected, rtol=1e-10)


@given(st.integers(1, 20), st.integers(0, 60), st.integers(0, 60), st.integers(-999, 999))
def test_a_tile_with_a_halo_gives_the_whole_map_s_bits(half, top, left, first):
    whole = MovingWindow(2 * half + 1, (first, -first)).mean(VALUES)
    tile = np.s_[top : top + 50, left : left + 45]
    part = MovingWindow(2 * half + 1, (first + top, left - first)).mean(VALUES[tile])
    core = np.s_[half:-half, half:-half]
    np.testing.assert_array_equal(part[core], whole[tile][core])


def test_a_huge_value_spoils_no_other_window():
    means = MovingWindow(3).mean(np.array([[1e30, 0.1, 0, 0, 0, 3]]))
    assert means[0, 3:].tolist() == [0, 1, 1.5]


def test_shannon_is_the_entropy_of_the_window_s_pooled_shares():
    shares = np.random.default_rng(1).random((4, 5, 5)) / 4
    assert MovingWindow(5).shannon(shares)[2, 2] == pytest.approx(entropy(shares.sum(axis=(1, 2))))
