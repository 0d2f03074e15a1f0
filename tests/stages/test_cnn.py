"""Whole studies with CNNs, on simulated parcels whose classes differ only in texture."""

import json

import numpy as np
import pytest

from ogfcloud import InputError
from ogfcloud.mapping.calibration import Platt
from ogfcloud.models.registry import MODELS
from tests import tiny

pytest.importorskip("torch")

from tests.models.plain_cnn import plain_scores

CNNS = ["cnn_3", "cnn_5", "cnn_7"]


def make_texture():
    """Every parcel holds the same 36 values: in stripes if it is old, and else shuffled."""
    random, side = np.random.default_rng(0), tiny.SIDE
    values = np.tile([[-1.0], [1.0]], (3, 6)) + np.linspace(-0.3, 0.3, 36).reshape(6, 6)
    image = random.normal(size=(tiny.ROWS * side, tiny.COLUMNS * side))
    for number, old in enumerate(tiny.make_parcels()["old"]):
        top, left = np.multiply(divmod(number, tiny.COLUMNS), side) + 1
        shuffled = random.permutation(values.ravel()).reshape(6, 6)
        image[top : top + 6, left : left + 6] = random.permuted(values, axis=1) if old else shuffled
    return image.astype("float32")


def write_study(folder, image=None, **changes):
    settings = {"models": ["cnn_5"], "feature_sets": {"all": ["height"]}, "device": "cpu"}
    changes["validation"] = {"trials": 1} | changes.get("validation", {})
    study = tiny.write_study(folder, **settings | {"map": {"area_replicates": 0}} | changes)
    tiny.write_raster(folder / "height.tif", make_texture() if image is None else image)
    return study


def test_cnns_find_texture_and_trees_stay_at_prevalence(tmp_path):
    result = write_study(tmp_path, models=["xgboost", *CNNS], context=False).run(progress=False)
    skill = result.metrics.query("metric == 'pr_auc'").set_index("model")["value"]
    assert skill[CNNS].min() > 0.95
    assert skill["xgboost"] == pytest.approx(result.summary["prevalence"], abs=0.1)
    assert result.summary["classified_ha"] == 32 * tiny.PARCEL_HA
    assert all(name in result.read("report.html").decode() for name in CNNS)


@pytest.fixture(scope="module")
def holed(tmp_path_factory):
    """A study in small tiles that cut through parcels, with pixels missing."""
    image = make_texture()
    image[np.random.default_rng(1).random(image.shape) < 0.04] = np.nan
    changes = {"models": ["cnn_7"], "map": {"area_replicates": 2}, "grid": {"tile_size": 18}}
    study = write_study(tmp_path_factory.mktemp("holed"), image, **changes)
    return study, image, changes, study.run(workers=1, progress=False)


def test_the_map_equals_single_patches_across_tile_edges_and_beside_holes(holed):
    _, image, _, result = holed
    model = MODELS["cnn_7"].from_bytes(result.read("model/model.safetensors"))
    pixel = json.loads(result.read("model/model.json"))["pixel"]
    scores = plain_scores(model.stages[1.0], image[None, 1:-1, 1:-1], 3)  # the parcels' bounds
    expected, mapped = (
        Platt(pixel["slope"], pixel["intercept"])(scores),
        tiny.read_map(result, "probability"),
    )
    assert mapped.count() > 0.9 * 96 * 36
    np.testing.assert_allclose(mapped.compressed(), expected[~mapped.mask], atol=1e-4)


def test_two_workers_give_what_one_gives(tmp_path, holed):
    _, image, changes, result = holed
    again = write_study(tmp_path, image, **changes).run(workers=2, progress=False)
    tiny.assert_same_results(again, result)


def test_training_patches_do_not_depend_on_the_tiles(tmp_path, holed):
    _, image, _, result = holed
    whole = write_study(tmp_path, image, models=["cnn_7"], grid={"tile_size": 128})
    again = whole.run(progress=False)
    assert again.held_out.equals(result.held_out)
    assert again.read("model/model.safetensors") == result.read("model/model.safetensors")


def test_an_update_maps_new_imagery_with_the_stored_network(holed):
    study, image, _, result = holed
    image = image.copy()
    image[1:7, 1:7] = image[1:7, 9:15]  # the first parcel, which is old, gets its neighbour's look
    tiny.write_raster(study.config.layers["height"].path[0], image)
    updated = study.update(progress=False)
    assert "validate" not in tiny.computed(study)
    assert result.parcels["old_growth"].compare(updated.parcels["old_growth"]).index.tolist() == [0]


@pytest.mark.parametrize("search", ["fast", "paper"])
def test_a_folds_labels_reach_neither_its_scores_nor_its_stopping_epoch(tmp_path, search):
    results = []
    for flip in (False, True):
        study = write_study(
            tmp_path / str(flip),
            models=["cnn_3"],
            parcels={"fold": "strip"},
            validation={"search": search, "trials": 2, "pixels_per_parcel": 2},
        )
        parcels = tiny.make_parcels()
        chosen = (parcels["strip"] == 2) & flip
        parcels.loc[chosen, "kind"] = parcels["kind"].map({"old": "young", "young": "old"})
        parcels.to_file(tmp_path / str(flip) / "parcels.gpkg")
        results.append(study.run(progress=False))
    before, after = (result.held_out for result in results)
    held = before["fold"] == 2
    assert before["score"][held].equals(after["score"][held])
    assert not before["score"][~held].equals(after["score"][~held])
    before, after = (r.table("trials").query("fold == 2").reset_index(drop=True) for r in results)
    assert before.equals(after)
    assert (before["epochs"] < before["horizon"]).any()


def test_a_region_map_by_a_cnn_is_refused_at_plan(tmp_path):
    with pytest.raises(InputError, match="a CNN cannot map the region"):
        write_study(tmp_path, aoa={"map": True, "forest": "noise"}).plan()
