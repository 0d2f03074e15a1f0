"""A result's maps in xarray, its model on any cube, and two results side by side."""

import shutil

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import ogfcloud
from ogfcloud import InputError, Result, Study
from tests import tiny

NAMES = ["probability", "old_growth", "dissimilarity", "applicable"]


def nothing_is_computed():
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early"))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its model leans on context: single pixels barely tell the classes apart, and some lack."""
    folder = tmp_path_factory.mktemp("predict")
    tiny.write_study(folder)
    height = tiny.make_height(gap=0.5)
    height[20:23, 30:70] = np.nan
    tiny.write_raster(folder / "height.tif", height)
    return tiny.write_study(folder, map={"area_replicates": 0})


@pytest.fixture(scope="module")
def result(study, tmp_path_factory):
    """A copy, with no output around it."""
    copy = tmp_path_factory.mktemp("alone") / "result"
    return Result(shutil.copytree(study.run(progress=False).path, copy))


@pytest.fixture(scope="module")
def cube(study: Study):
    return study.cube(progress=False)


def test_the_maps_are_the_rasters_lazily_on_the_cubes_grid(result, cube):
    with nothing_is_computed():
        maps = xr.align(result.maps, cube, join="exact")[0]
    assert list(maps) == NAMES
    assert maps.odc.geobox == cube.odc.geobox
    for name in NAMES:
        stored = tiny.read_map(result, name).astype("float32").filled(np.nan)
        np.testing.assert_array_equal(maps[name], stored)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda cube: cube,
        lambda cube: cube.chunk(x=17, y=23, noise_band=1),
        lambda cube: cube.chunk(x=2, y=-1),
        lambda cube: cube.isel(y=np.s_[::-1], noise_band=[1, 0]).transpose("x", ...).compute(),
    ],
)
def test_a_prediction_waits_and_then_equals_the_map(result, cube, reshape):
    reshaped, stored = reshape(cube), result.maps.compute()
    with nothing_is_computed():
        found = result.predict(reshaped)
    found = found.compute().reindex_like(stored)
    xr.testing.assert_equal(found.where(stored.notnull()), stored)
    assert (found["probability"].isnull() == cube["height"].isnull()).all()


def test_stored_values_are_read_as_a_study_reads_them(result, cube):
    feet = cube["height"].squeeze().rename(height_band="band").astype(float) / 0.3048
    feet = feet.fillna(-9999).drop_attrs(deep=False).assign_attrs(units="ft")
    found = result.predict(cube.drop_dims("height_band").assign(height=feet))
    xr.testing.assert_equal(found, result.predict(cube))


def test_applicability_is_that_of_the_coarser_cells_in_which_it_was_assessed(tmp_path):
    tiny.write_study(tmp_path)
    kinds = np.random.default_rng(0).integers(1, 4, tiny.make_height().shape, "uint8")
    tiny.write_raster(tmp_path / "kinds.tif", kinds)
    layers = {"kinds": {"source": "raster", "path": "kinds.tif", "categorical": True}}
    changes = {"aoa": {"resolution_m": 120}, "map": {"area_replicates": 0}, "context": False}
    study = tiny.write_study(tmp_path, layers=layers, **changes)
    result, cube = study.run(progress=False), study.cube(progress=False)
    found = result.predict(cube.isel(y=np.s_[::-1]).chunk(x=31, y=20))
    assert list(found) == NAMES
    assert found.chunks["x"] == (31, 31, 31, 1)
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        found = found.compute()
    inner = {"x": np.s_[3:-3], "y": np.s_[3:-3]}  # cells at the edge reach beyond the cube
    stored = result.maps[NAMES[2:]].isel(inner)
    xr.testing.assert_allclose(found[NAMES[2:]].reindex_like(stored), stored, atol=1e-4)


def test_a_cube_smaller_than_a_window_is_scored(result, cube):
    found = result.predict(cube.isel(x=np.s_[:2], y=np.s_[:2]))
    assert found["probability"].notnull().sum() == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cube: cube.drop_vars("noise"), "variable 'noise'"),
        (lambda cube: cube.isel(noise_band=[0]), "lack 'band_2'"),
        (lambda cube: cube.isel(x=np.s_[::2]), "pixels are 100 by 50"),
        (lambda cube: cube.isel(x=[0, 1, 5]), "not evenly spaced"),
        (lambda cube: cube.expand_dims(time=[np.datetime64("2020-01-01")]), "has dates"),
        (lambda cube: cube.assign(noise=cube["noise"].assign_attrs(space="v2")), "space 'v2'"),
    ],
)
def test_a_cube_that_the_model_does_not_know_is_refused(result, cube, change, message):
    with pytest.raises(InputError, match=message):
        result.predict(change(cube))


def test_two_results_differ_in_inputs_skill_hectares_and_maps(result, plain_result):
    with nothing_is_computed():
        found = ogfcloud.compare(result, plain_result.path)
    assert set(found.settings.index) == {"map.area_replicates", "content.layers.height"}
    (skill,) = found.skill.query("metric == 'pr_auc'").itertuples()
    a, b = (one.summary["pr_auc"][0]["value"] for one in (result, plain_result))
    assert (skill.a, skill.b, skill.difference) == pytest.approx((a, b, b - a))
    assert skill.low <= skill.difference <= skill.high
    mapped = [one.summary["mapped_ha"] for one in (result, plain_result)]
    assert found.hectares.loc["mapped_ha", "difference"] == mapped[1] - mapped[0] > 0
    expected = plain_result.maps["probability"] - result.maps["probability"]
    xr.testing.assert_equal(found.maps["probability"], expected)


def test_a_result_does_not_differ_from_itself(result):
    found = ogfcloud.compare(result, result)
    assert found.settings.empty
    assert (found.skill[["difference", "low", "high"]] == 0).all(axis=None)
    assert "Skill" in repr(found)
