import numpy as np
import pytest
import shapely

from ogfcloud.validation.buffers import choose_buffer_km
from tests.validation.landscapes import gaussian_fields

POINTS = np.random.default_rng(0).random((1500, 2)) * [70_000, 40_000]


@pytest.mark.parametrize(("scale", "buffer_km"), [(1, 10), (0.25, 2)])
def test_the_labels_range_is_rounded_up(scale, buffer_km):
    labels = gaussian_fields(POINTS, 6600, 1, np.random.default_rng(1))[:, 0] > 0.5
    choice = choose_buffer_km(shapely.points(POINTS * scale), labels)
    assert choice.range_km == pytest.approx(6.6 * scale, rel=0.25)
    assert choice.buffer_km == buffer_km


@pytest.mark.parametrize(
    ("labels", "buffer_km", "reason"),
    [
        (np.random.default_rng(1).random(1500) < 0.3, 1, "no clustering"),
        (POINTS[:, 0] < 35_000, 20, "too long"),
        (np.arange(20) % 2, 10, "too few"),
    ],
)
def test_without_a_range_the_stated_rule_applies(labels, buffer_km, reason):
    choice = choose_buffer_km(shapely.points(POINTS[: len(labels)]), labels)
    assert choice.buffer_km == buffer_km
    assert np.isnan(choice.range_km)
    assert reason in choice.reason
