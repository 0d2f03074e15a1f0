import numpy as np
import pandas as pd

from tests import tiny
from tests.commands.scenes import CUT, add_year, write_study


def test_the_layer_that_holds_the_signal_drives_each_parcel_its_own_way(plain_result):
    drivers = plain_result.table("drivers")
    assert drivers["parcel_id"].tolist() == plain_result.parcels["parcel_id"].tolist()
    assert (drivers["pixels"] == 8).all()
    assert ((drivers["shap_height"] > 0) == tiny.make_parcels()["old"]).all()
    assert drivers["shap_noise"].abs().mean() < 0.2 * drivers["shap_height"].abs().mean()
    total = drivers["shap_height"] + drivers["shap_noise"]
    assert np.corrcoef(total, plain_result.parcels["score"])[0, 1] > 0.95


def test_a_feature_set_in_another_order_keeps_each_layers_name(tmp_path):
    study = tiny.write_study(tmp_path, feature_sets={"turned": ["noise", "height"]})
    drivers = study.run(progress=False).table("drivers")
    assert ((drivers["shap_height"] > 0) == tiny.make_parcels()["old"]).all()


def test_tiles_that_cut_parcels_change_nothing(plain_result, tmp_path):
    result = tiny.write_study(tmp_path, grid={"tile_size": 128}).run(progress=False)
    for table in ("drivers", "distances"):
        pd.testing.assert_frame_equal(result.table(table), plain_result.table(table))


def test_an_update_explains_the_new_imagery_with_the_stored_model(tmp_path):
    add_year(tmp_path, 2020)
    study = write_study(tmp_path, map={"area_replicates": 0})
    before = study.update(progress=False)
    add_year(tmp_path, 2021, cut=True)
    after = study.update(progress=False)
    was, now = (r.table("drivers").set_index("parcel_id")["shap_scenes"] for r in (before, after))
    assert was[CUT] > 0 > now[CUT]
