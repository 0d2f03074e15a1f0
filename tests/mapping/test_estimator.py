"""`Applicability` among scikit-learn's tools, and on xarray's images."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ogfcloud import Applicability, InputError
from tests.marks import NO_WARNINGS

BANDS = ["red", "nir", "slope"]
RANDOM = np.random.default_rng(0)
TRAIN = pd.DataFrame(RANDOM.normal(size=(60, 3)), columns=BANDS)
GEOBOX = GeoBox.from_bbox((0, 0, 70, 50), "EPSG:3035", resolution=10)


@pytest.fixture
def image():
    values = np.random.default_rng(1).normal(0, 1.5, (3, 5, 7))
    values[1, 2, 3] = np.nan
    return xr.DataArray(values, {"band": BANDS, **xr_coords(GEOBOX)}, ("band", "y", "x"))


def rows_of(image):
    return image.values.reshape(3, -1).T


@pytest.mark.filterwarnings("ignore:Applicability ignores y")
@parametrize_with_checks([Applicability()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_clone_has_the_settings_and_not_the_fit():
    aoa = Applicability({"red": 1, "nir": 2, "slope": 0}, "fence", 7).fit(TRAIN)
    assert not hasattr(clone(aoa), "threshold_")
    assert clone(aoa).fit(TRAIN).threshold_ == aoa.threshold_


@NO_WARNINGS
def test_a_pipeline_does_not_take_the_labels_for_folds():
    labels, folds = TRAIN["red"] > 0, np.arange(60) // 20
    pipeline = make_pipeline(StandardScaler(), Applicability())
    alone, by_fold, by_label = (
        Applicability().fit(TRAIN, folds=one).threshold_ for one in (None, folds, labels)
    )
    assert len({alone, by_fold, by_label}) == 3
    assert pipeline.fit(TRAIN, labels)[-1].threshold_ == pytest.approx(alone)
    pipeline.fit(TRAIN, labels, applicability__folds=folds)
    assert pipeline[-1].threshold_ == pytest.approx(by_fold)
    assert pipeline.predict(pd.DataFrame([[0] * 3, [9] * 3], columns=BANDS)).tolist() == [1, 0]


@pytest.mark.parametrize("folds", [np.arange(60) % 3, np.arange(60.0) % 3, ["a", "b", "c"] * 20])
def test_folds_in_the_place_of_labels_are_pointed_out(folds):
    with pytest.warns(UserWarning, match="give folds="):
        Applicability().fit(TRAIN, folds)


@pytest.mark.parametrize("chunks", [None, -1, {"band": 1, "y": 2, "x": 3}])
def test_an_image_gives_its_pixels_values_on_its_grid(image, chunks):
    aoa = Applicability([1, 2, 3]).fit(TRAIN)
    di, index = aoa.nearest(rows_of(image))
    shuffled = image.isel(band=[2, 0, 1]).transpose("y", "band", "x")
    query = shuffled if chunks is None else shuffled.chunk(chunks)
    found = [*aoa.nearest(query), aoa.predict(query)]
    inside = np.where(np.isnan(di), np.nan, di <= aoa.threshold_)
    assert set(inside[~np.isnan(inside)]) == {0, 1}
    for ours, expected in zip(found, [di, index, inside], strict=True):
        np.testing.assert_array_equal(ours, expected.reshape(5, 7))
        assert ours.odc.geobox == GEOBOX


def test_a_lazy_image_waits_and_keeps_the_fit_that_it_was_given(image):
    aoa = Applicability().fit(TRAIN)
    expected = aoa.predict(image), aoa.dissimilarity(image)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        lazy = aoa.predict(image.chunk(y=2)), aoa.dissimilarity(image.chunk(y=2))
    aoa.fit(TRAIN * 9)
    for ours, theirs in zip(lazy, expected, strict=True):
        xr.testing.assert_identical(ours.compute(), theirs)


@pytest.mark.parametrize("key", ["nodata", "_FillValue"])
def test_an_images_nodata_is_missing(image, key):
    aoa = Applicability().fit(TRAIN)
    filled = image.fillna(-9999).assign_attrs({key: -9999})
    xr.testing.assert_identical(aoa.dissimilarity(filled), aoa.dissimilarity(image))


def test_an_image_trains_as_its_complete_pixels_do(image):
    folds = (image.x // 30 + 0 * image.y).isel(y=slice(None, None, -1))  # as (x, y), upside down
    complete = np.isfinite(rows_of(image)).all(axis=1)
    expected = Applicability([1, 2, 3]).fit(
        rows_of(image)[complete], folds=np.tile(np.arange(7) // 3, 5)[complete]
    )
    aoa = Applicability({"slope": 3, "nir": 2, "red": 1}).fit(image.chunk(x=4), folds=folds)
    np.testing.assert_array_equal(aoa.train_di_, expected.train_di_)


def test_an_image_with_other_bands_is_refused_before_it_is_computed(image):
    aoa, lazy = Applicability().fit(TRAIN), image.chunk()
    with pytest.raises(InputError, match="lack 'slope'"):
        aoa.dissimilarity(lazy[:2])
    with pytest.raises(InputError, match="these 2 bands"):
        aoa.dissimilarity(lazy[:2].drop_vars("band"))
    with pytest.raises(InputError, match="dimension `band`"):
        aoa.dissimilarity(image.rename(band="layer"))


@pytest.mark.parametrize("weight", [0, 1])
def test_class_codes_have_no_order_and_an_unseen_class_is_outside(weight):
    def assess(codes):
        train = TRAIN.assign(cover=np.resize(codes[:3], len(TRAIN)))
        aoa = Applicability([1, 1, 1, weight], categorical=["cover"]).fit(train)
        asked = TRAIN.assign(cover=np.resize(codes, len(TRAIN)))
        return Applicability.from_arrays(aoa.to_arrays()).dissimilarity(asked), aoa.threshold_

    di, threshold = assess([1, 2, 3, 4])
    np.testing.assert_allclose(assess([900, 10, 20, 15])[0], di)
    assert (di[3::4] > threshold).all()
    assert (di[:3] == 0).all()
