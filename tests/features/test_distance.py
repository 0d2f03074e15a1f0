import numpy as np
import pytest
import shapely

from ogfcloud.features.distance import distance_to_lines


@pytest.mark.parametrize("seed", range(5))
def test_distances_are_those_of_geos(seed):
    rng = np.random.default_rng(seed)
    walks = rng.uniform(-500, 1500, (40, 1, 2)) + rng.normal(0, 60, (40, 6, 2)).cumsum(axis=1)
    walks[:, 1] = walks[:, 0]  # segments of no length
    lines, x, y = shapely.linestrings(walks), np.arange(53) * 20.0, np.arange(37)[::-1] * 20.0
    expected = shapely.distance(shapely.points(*np.meshgrid(x, y)), shapely.multilinestrings(lines))
    np.testing.assert_allclose(distance_to_lines(lines, x, y), expected, atol=1e-9)
