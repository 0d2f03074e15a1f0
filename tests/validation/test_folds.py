import geopandas as gpd
import numpy as np
import pytest
import shapely
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score

from ogfcloud import InputError, SpatialFolds
from ogfcloud.validation.bootstrap import assign_blocks
from ogfcloud.validation.folds import assign_folds
from tests.validation.landscapes import squares


def labels_for(shapes, share=0.3, seed=0):
    return (np.random.default_rng(seed).random(len(shapes)) < share).astype(int)


@pytest.fixture
def parcels():
    shapes = shapely.transform(squares(15, 10, gap_m=50), lambda xy: np.add(xy, [5e5, 6e6]))
    label = np.where(np.arange(150) % 7 == 0, np.nan, labels_for(shapes))
    return gpd.GeoDataFrame({"label": label}, np.arange(150)[::-1], geometry=shapes, crs=25832)


@pytest.mark.parametrize("n_folds", [2, 3, 5, 6, 7, 11])
def test_any_number_of_folds_is_balanced(n_folds):
    shapes = squares(40, 30, gap_m=10)
    labels = labels_for(shapes)
    folds = assign_folds(shapes, labels, n_folds)
    assert np.bincount(folds.ids)[1:] == pytest.approx([1200 / n_folds] * n_folds, rel=0.25)
    assert np.bincount(folds.ids, labels)[1:] == pytest.approx(labels.sum() / n_folds, rel=0.25)
    assert folds.notes == []


def test_folds_do_not_interleave():
    shapes = squares(20, 20, gap_m=10)
    ids = assign_folds(shapes, labels_for(shapes), 6).ids
    centres = shapely.centroid(shapes)
    hulls = [shapely.multipoints(centres[ids == fold]).convex_hull for fold in range(1, 7)]
    assert shapely.union_all(hulls).area == pytest.approx(shapely.area(hulls).sum())


def test_touching_parcels_stay_together():
    left = squares(12, 12, gap_m=300)
    shapes = np.concatenate([left, shapely.transform(left, lambda xy: np.add(xy, 100))])
    folds = assign_folds(shapes, labels_for(shapes), 6)
    assert (folds.ids[:144] == folds.ids[144:]).all()


def test_one_chain_of_touching_parcels_is_split_and_reported():
    shapes = squares(20, 20)
    folds = assign_folds(shapes, labels_for(shapes), 6)
    assert set(folds.ids) == {1, 2, 3, 4, 5, 6}
    assert ["the largest holds 100%" in note for note in folds.notes] == [True]


def test_neighbours_are_not_parted_when_that_would_not_bring_balance():
    left = squares(6, 6, gap_m=300)
    shapes = np.concatenate([left, shapely.transform(left, lambda xy: np.add(xy, 100))])
    folds = assign_folds(shapes, np.isin(np.arange(72), [0, 35]), 3)
    assert (folds.ids[:36] == folds.ids[36:]).all()
    assert ["0% to 50% of the positive labels' area" in note for note in folds.notes] == [True]


@pytest.mark.parametrize("gap_m", [0, 10])
@pytest.mark.parametrize("rare", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_twenty_parcels_make_three_trainable_folds(gap_m, rare, seed):
    labels = np.random.default_rng(seed).permutation([rare] * 3 + [1 - rare] * 17)
    ids = assign_folds(squares(5, 4, gap_m=gap_m), labels, 3).ids
    assert set(ids) == {1, 2, 3}
    assert all(set(labels[ids != fold]) == {0, 1} for fold in (1, 2, 3))


@pytest.mark.parametrize(
    ("labels", "n_folds", "message"),
    [
        ([1, 0, 0, 0], 2, "1 old-growth parcel[.]"),
        ([1, 1, 1, 1], 2, "0 other parcels"),
        ([1, 0, 1, 0], 5, "5 folds from 4"),
        ([1, 0, 1, 0], 1, "at least 2 folds"),
        ([1, 0, 1, 2], 2, "include 2"),
        ([1, 1, 0, 0], 2, "all the parcels of a class"),
    ],
)
def test_folds_that_cannot_be_trained_are_refused(labels, n_folds, message):
    with pytest.raises(InputError, match=message):
        assign_folds(shapely.points(range(4), np.arange(4) * 0.3), np.array(labels), n_folds)


def test_norways_stands_are_split_into_balanced_folds(real_data):
    stands = gpd.read_file(real_data / "norway" / "stands.gpkg").dropna(subset="age_class")
    folds = assign_folds(stands.geometry.to_numpy(), stands["age_class"] == "old", 6)
    assert np.bincount(folds.ids, stands.area)[1:] == pytest.approx(stands.area.sum() / 6, rel=0.25)
    assert ["92%" in note for note in folds.notes] == [True]


def test_blocks_have_equal_areas():
    assert np.bincount(assign_blocks(squares(20, 20))).tolist() == [0] + [20] * 20


def test_a_small_study_gets_fewer_blocks():
    assert set(assign_blocks(squares(5, 4))) == set(range(1, 11))


def test_splits_are_positions_of_labelled_rows(parcels):
    labelled = np.flatnonzero(parcels["label"].notna()).tolist()
    splits = list(SpatialFolds(parcels).split())
    assert sorted(np.concatenate([test for _, test in splits])) == labelled
    assert all(sorted([*train, *test]) == labelled for train, test in splits)


def test_a_buffer_removes_exactly_the_parcels_within_it(parcels):
    for train, test in SpatialFolds(parcels, buffer_m=200).split():
        far = parcels.distance(parcels.iloc[test].union_all()) >= 200
        assert train.tolist() == np.flatnonzero(far & parcels["label"].notna()).tolist()


@pytest.mark.parametrize("dtype", ["Int8", "boolean", object])
def test_the_type_of_the_label_column_does_not_matter(parcels, dtype):
    other = SpatialFolds(parcels.astype({"label": dtype}))
    assert (other.folds.ids == SpatialFolds(parcels).folds.ids).all()


def test_a_perfect_predictor_scores_perfectly_in_scikit_learn(parcels):
    y = parcels["label"].fillna(0)
    cv = SpatialFolds(parcels, 3, 100)
    assert cross_val_score(LogisticRegression(), y.to_frame(), y, cv=cv).tolist() == [1, 1, 1]


def test_points_are_buffered_as_parcels_are(parcels):
    points = parcels.set_geometry(parcels.centroid)
    for train, test in SpatialFolds(points, buffer_m=400).split():
        far = points.distance(points.iloc[test].union_all()) >= 400
        assert len(test) == pytest.approx(128 / 6, rel=0.25)
        assert train.tolist() == np.flatnonzero(far & points["label"].notna()).tolist()


def test_pixels_go_where_their_parcels_go(parcels):
    groups, cv = np.random.default_rng(0).integers(-1, 150, 2000), SpatialFolds(parcels, 3, 200)
    by_pixel = cv.split(np.zeros((2000, 1)), groups=groups)
    for pixels, own in zip(by_pixel, cv.split(), strict=True):
        for rows, chosen in zip(pixels, own, strict=True):
            assert rows.tolist() == np.flatnonzero(np.isin(groups, chosen)).tolist()


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_passes_the_groups_on(parcels, routing):
    groups = np.repeat(np.arange(150), 3)
    y = parcels["label"].fillna(0).iloc[groups]
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=SpatialFolds(parcels, 3, 100))
        assert search.fit(y.to_frame(), y, groups=groups).best_score_ == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: SpatialFolds(p.to_crs(4326)), "degrees"),
        (lambda p: SpatialFolds(p.to_crs(3857), buffer_m=100), "distorts distance"),
        (lambda p: SpatialFolds(p.set_crs(None, allow_override=True)), "no CRS"),
        (lambda p: SpatialFolds(p.drop(columns="label")), "column `label`"),
        (lambda p: SpatialFolds(p.assign(label="old")), "include 'old'"),
        (lambda p: SpatialFolds(p.assign(geometry=p.buffer(-60))), "no usable geometry"),
        (lambda p: SpatialFolds(p, buffer_m=-1), "0 or more"),
        (lambda p: SpatialFolds(p, buffer_m=9000).split(), "smaller buffer_m"),
        (lambda p: SpatialFolds(p).split(p.dropna()), "128 rows but there are 150"),
        (lambda p: SpatialFolds(p).split(p, groups=[1, 2]), "there are 2 groups"),
        (lambda p: SpatialFolds(p).split(groups=[1, 150]), "from 0 to 149"),
        (lambda p: SpatialFolds(p).split(groups=["a", "b"]), "from 0 to 149"),
        (lambda p: SpatialFolds(p).split(groups=[0]), "No row lies in fold 1"),
    ],
)
def test_mistakes_are_named(parcels, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(parcels)
