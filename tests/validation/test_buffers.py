import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from ogfcloud.validation.buffers import fold_distances, matched_control, training_mask
from tests.validation.landscapes import squares


def assorted_shapes(rng, n, spread_m):
    """Polygons with holes and several parts, nested collections, lines and points."""

    def near(count):
        return rng.normal(0, 150, (count, 2)) + rng.uniform(0, spread_m, 2) + [5e6, 2e6]

    makers = [
        lambda: shapely.multipoints(near(9)).convex_hull,
        lambda: shapely.multipoints(near(3)).buffer(60),
        lambda: shapely.multipoints(near(9)).convex_hull.exterior.buffer(10),
        lambda: shapely.GeometryCollection([makers[1](), makers[4]()]),
        lambda: shapely.linestrings(near(3)),
        lambda: shapely.points(near(1)[0]),
    ]
    return np.array([makers[kind]() for kind in rng.integers(len(makers), size=n)])


@given(st.integers(0, 999), st.integers(3, 50), st.sampled_from([500, 4000, 90_000]))
def test_distances_equal_brute_force(seed, n, spread_m):
    shapes, folds = assorted_shapes(np.random.default_rng(seed), n, spread_m), np.arange(n) % 3 + 1
    every = shapely.distance(shapes[:, None], shapes)
    expected = [every[folds == fold].min(axis=0) for fold in (1, 2, 3)]
    np.testing.assert_allclose(fold_distances(shapes, folds), expected, rtol=0, atol=1e-7)


def test_a_parcel_inside_another_touches_it_unless_it_is_in_a_hole():
    outer, inner = shapely.box(0, 0, 100, 100), shapely.box(40, 40, 60, 60)
    ring = outer - shapely.box(10, 10, 90, 90)
    distances = fold_distances(np.array([inner, outer, ring]), np.array([1, 2, 3]))
    assert distances[0].tolist() == [0, 0, 30]


@pytest.mark.parametrize("angle", [0, 0.3, 1.1])
def test_a_parcel_at_exactly_the_distance_stays(angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    shapes = shapely.transform(squares(4, 1), lambda xy: xy @ turn + 5e6)
    folds = np.array([1, 2, 2, 2])
    row = fold_distances(shapes, folds)[0]
    assert training_mask(row, folds, 1, 0).tolist() == [False, True, True, True]
    assert training_mask(row, folds, 1, 100).tolist() == [False, False, True, True]
    assert training_mask(row, folds, 1, 100.001).tolist() == [False, False, False, True]


@pytest.mark.parametrize("count", [0, 7, 20])
def test_the_control_keeps_as_many_parcels_and_none_held_out(count):
    folds = np.arange(30) % 3 + 1
    kept = matched_control(folds, 2, count, np.random.default_rng(0))
    assert (kept.sum(), kept[folds == 2].sum()) == (count, 0)
