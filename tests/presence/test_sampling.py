import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox
from scipy import ndimage
from scipy.spatial.distance import cdist, pdist

from ogfcloud.errors import InputError
from ogfcloud.presence import sampling
from ogfcloud.presence.sampling import draw_samples, large_patches, spaced_cells
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS

GEOBOX = GeoBox.from_bbox((0, 0, 12_000, 10_000), "EPSG:3006", resolution=100)
ALL_FOREST = np.ones(GEOBOX.shape, bool)


def landscape(seed):
    rng = np.random.default_rng(seed)
    centres = shapely.points(rng.uniform(-1000, 12_000, (14, 2)))
    sites = shapely.buffer(centres, rng.uniform(5, 600, 14))
    return rng.random(GEOBOX.shape.yx) < 0.8, np.append(sites, shapely.box(0, 0, 2500, 2500))


def test_a_point_stands_for_the_forest_cell_under_it():
    plots, forest = (
        shapely.points([(130, 9990), (6001, 5020), (50, 50), (-400, 5000)]),
        ALL_FOREST.copy(),
    )
    forest[-1, 0] = False
    samples = draw_samples(forest, plots, GEOBOX, spacing_m=150)
    present, absent = (samples[samples["label"] == label] for label in (1, 0))
    assert present[["row", "column"]].to_numpy().tolist() == [[0, 1], [49, 60]]
    assert 1000 < absent.distance(shapely.multipoints(plots)).min() < 1100


@given(st.integers(0, 999), st.floats(150, 5000), st.floats(0, 1200))
def test_samples_keep_their_distances(seed, spacing_m, exclusion_m):
    forest, sites = landscape(seed)
    samples = draw_samples(forest, sites, GEOBOX, spacing_m=spacing_m, exclusion_m=exclusion_m)
    known, present = shapely.union_all(sites), samples["label"] == 1
    assert forest[samples["row"], samples["column"]].all()
    assert (samples[~present].distance(known) > exclusion_m).all()
    cells = samples[present].buffer(50, cap_style="square")
    assert (cells.intersection(known).area > 4500).all()
    for _, group in samples.groupby("label"):
        assert (pdist(group.get_coordinates()) >= spacing_m - 1e-6).all()


def test_samples_depend_on_the_seed_and_not_on_tiles(monkeypatch):
    def draw(seed):
        return draw_samples(*landscape(0), GEOBOX, spacing_m=500, seed=seed)

    whole = draw(1)
    monkeypatch.setattr(sampling, "TILE_CELLS", 17)
    monkeypatch.setattr(sampling, "_STRIP_CELLS", 1)
    assert draw(1).equals(whole)
    assert not draw(2).equals(whole)


@given(st.integers(0, 999), st.integers(1, 30))
def test_patches_that_cross_strips_count_as_one(seed, min_cells):
    cells = np.random.default_rng(seed).random((90, 12)) < 0.55
    patches, _ = ndimage.label(cells)
    expected = cells & (np.bincount(patches.ravel())[patches] >= min_cells)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_STRIP_CELLS", 1)
        np.testing.assert_array_equal(large_patches(cells, min_cells), expected)


def test_drawing_stops_only_when_no_more_cells_fit():
    cells = np.random.default_rng(0).random((60, 70)) < 0.3
    taken = np.column_stack(np.divmod(spaced_cells(cells, 7, np.random.default_rng(0)), 70))
    assert cdist(np.argwhere(cells), taken).min(axis=1).max() < 7


def test_touching_sites_form_one_patch_and_small_ones_only_exclude():
    halves = [shapely.box(0, 0, 1000, 40), shapely.box(0, 40, 1000, 70)]
    small = shapely.box(6000, 6000, 6300, 6300)
    samples = draw_samples(ALL_FOREST, [*halves, small], GEOBOX, spacing_m=0)
    assert samples.query("label == 1")["column"].tolist() == list(range(10))
    assert samples.distance(small).min() == pytest.approx(1000, abs=20)


@pytest.mark.parametrize(
    ("forest", "site", "message"),
    [
        (ALL_FOREST, shapely.box(0, 0, 300, 300), "inside the known sites"),
        (ALL_FOREST, shapely.box(0, 0, 11_500, 10_000), "1000 m from all known sites"),
        (ALL_FOREST, shapely.LineString([(5, 5), (9, 9)]), "not polygons"),
        (ALL_FOREST * 0.3, shapely.box(0, 0, 900, 900), "as a mask"),
    ],
)
def test_inputs_that_give_no_samples_are_refused(forest, site, message):
    with pytest.raises(InputError, match=message):
        draw_samples(forest, [site], GEOBOX)
