import numpy as np
import pytest
import shapely
import xgboost
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

from ogfcloud import InputError, SpatialFolds
from ogfcloud.demo import Landscape
from ogfcloud.demo.imagery import SCENE_DATES, Imagery


def pixels(landscape):
    """Each pixel's embedding, and the position of its stand."""
    sensors = Imagery(landscape)
    views = [sensors.view(tile) for tile in landscape.grid.tiles]
    codes = np.hstack([sensors.embedding(view).reshape(landscape.n_bands, -1) for view in views])
    return codes.T.astype(float), np.concatenate([view.stand.ravel() for view in views])


def stand_means(codes, stand):
    return np.column_stack([np.bincount(stand, band) for band in codes.T]) / np.maximum(
        np.bincount(stand)[:, None], 1
    )


def pr_auc(parcels, rows, buffer_m):
    labels, scores = parcels.label.to_numpy(), np.zeros(len(parcels))
    settings = {"objective": "binary:logistic", "max_depth": 4, "nthread": 1, "max_bin": 128}
    for train, test in SpatialFolds(parcels, buffer_m=buffer_m).split():
        booster = xgboost.train(settings, xgboost.DMatrix(rows[train], labels[train]), 20)
        scores[test] = booster.inplace_predict(rows[test])
    return average_precision_score(labels, scores)


def spectrum_power(rows):
    variances = np.linalg.eigvalsh(np.cov(rows.T))[::-1][:32]
    return np.polyfit(np.log(np.arange(1, 33)), np.log(variances), 1)[0]


@pytest.fixture(scope="module")
def landscape():
    return Landscape()


@pytest.mark.parametrize("seed", [1, 2, 42])
def test_a_buffer_takes_the_skill_of_coordinates_but_not_of_embeddings(seed):
    landscape = Landscape(seed=seed)
    labelled = np.flatnonzero(landscape.stands.labelled)
    parcels = landscape.stands.iloc[labelled].rename(columns={"old": "label"})
    parcels["label"] = parcels.label.astype(int)
    place, embedding = parcels[["x", "y"]].to_numpy(), stand_means(*pixels(landscape))[labelled]
    assert pr_auc(parcels, place, 0) > 0.35
    assert pr_auc(parcels, place, 10_000) == pytest.approx(0.2, abs=0.06)
    assert pr_auc(parcels, embedding, 10_000) > max(0.6, 0.85 * pr_auc(parcels, embedding, 0))


def test_stands_fill_the_outline_without_overlap(landscape):
    shapes = landscape.stands.geometry.to_numpy()
    assert shapely.is_valid(shapes).all()
    assert shapely.coverage_is_valid(shapes)
    assert shapely.area(shapes).sum() == pytest.approx(landscape.outline.area, rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n_parcels", "n_labelled"), [(20, 10), (300, 150)])
def test_the_counts_are_those_asked_for(n_parcels, n_labelled, seed):
    parcels = Landscape(n_parcels=n_parcels, n_labelled=n_labelled, seed=seed).parcels
    assert (len(parcels), parcels.labelled.sum()) == (n_parcels, n_labelled)


@pytest.mark.parametrize("wrong", [{"n_labelled": 2001}, {"n_bands": 3}, {"resolution_m": 0}])
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        Landscape(**wrong)


def test_the_spectrum_falls_as_that_of_real_embeddings(landscape):
    assert spectrum_power(pixels(landscape)[0]) == pytest.approx(-1.8, abs=0.25)


def test_pixels_of_one_parcel_are_alike_but_not_equal(landscape):
    codes, stand = pixels(landscape)
    within = (codes - stand_means(codes, stand)[stand]).var() / codes.var()
    assert 0.05 < within < 0.3


def test_old_growth_has_a_texture_of_a_few_pixels_that_young_forest_lacks(landscape):
    sensors = Imagery(landscape)
    view = sensors.view((0, 0))
    codes, stands = sensors.embedding(view).astype(float), landscape.stands

    def variogram(kind, lag):
        here = kind.to_numpy()[view.stand[:, lag:]] & (view.stand[:, lag:] == view.stand[:, :-lag])
        return np.mean((codes[..., lag:] - codes[..., :-lag])[:, here] ** 2)

    young = stands.forest & (stands.age <= 60)
    near, far = (variogram(stands.old, lag) - variogram(young, lag) for lag in (1, 2))
    assert far > 0.3 * variogram(young, 2)
    assert 0 < near < 0.8 * far  # neighbours share it, so it is no mere noise
    assert abs(view.relief[stands.old.to_numpy()[view.stand]].mean()) < 0.02


def test_dry_woodland_is_unlabelled_and_far_from_every_labelled_parcel(landscape):
    stands, means = landscape.stands, stand_means(*pixels(landscape))
    nearest = cdist(means, means[stands.labelled]).min(axis=1)
    familiar = stands.forest & ~stands.dry & ~stands.labelled
    assert not stands.labelled[stands.dry].any()
    assert np.quantile(nearest[stands.dry], 0.05) > np.quantile(nearest[familiar], 0.95)


def test_every_scene_has_cloud_and_nearly_all_ground_is_seen(landscape):
    sensors = Imagery(landscape)
    view = sensors.view((0, 0))
    clouds = np.concatenate([sensors.cloud(view, day) for day in SCENE_DATES]) == 1
    assert (clouds.mean(axis=(1, 2)) > 0.1).all()
    assert clouds.all(axis=0).mean() < 0.01
    assert (sensors.reflectance(view, SCENE_DATES[0], "red")[0] > 3000).tolist() == clouds[
        0
    ].tolist()
