import numpy as np
import pytest

from ogfcloud.features.terrain import heat_load_index, slope_and_aspect


@pytest.mark.parametrize("facing", [10, 90, 180, 225, 300])
def test_a_plane_is_exact_up_to_its_border_and_gaps(facing):
    rows, columns = np.indices((7, 8))
    angle = np.radians(facing)
    plane = -0.1 * (columns * 20 * np.sin(angle) - rows * 30 * np.cos(angle))
    plane[3, 3] = np.nan
    slope, aspect = slope_and_aspect(plane, 20, 30)
    np.testing.assert_allclose(slope, plane * 0 + 5.710593)
    np.testing.assert_allclose(aspect, plane * 0 + facing)


def test_rough_ground_gets_horns_weights():
    z = np.array([[50.0, 45, 50], [30, 31, 30], [8, 10, 10]])
    p = ((50 + 60 + 10) - (50 + 60 + 8)) / 40
    q = ((8 + 20 + 10) - (50 + 90 + 50)) / 40
    assert np.tan(np.radians(slope_and_aspect(z, 5, 5)[0][1, 1])) == pytest.approx(np.hypot(p, q))


def test_a_single_row_has_no_slope():
    assert np.isnan(slope_and_aspect(np.ones((1, 5)), 10, 10)[0]).all()


@pytest.mark.parametrize(
    ("aspect", "folded"), [(225, 0.75), (45, -0.75), (135, 0.607), (315, 0.607)]
)
def test_heat_load_follows_the_published_equation(aspect, folded):
    expected = np.exp(-1.467 + 1.582 * 0.75 + (folded - 0.131) / 2)
    assert heat_load_index(30, aspect, 30) == pytest.approx(expected)


def test_heat_load_is_mirrored_south_of_the_equator():
    assert heat_load_index(20, 300, -40) == pytest.approx(heat_load_index(20, 240, 40))
