"""The interval of the hectares, against a slow reference."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from ogfcloud.stages.table import build_table
from sklearn.metrics import f1_score

from ogfcloud.core.inputs import Inputs
from ogfcloud.core.run import open_run
from ogfcloud.engine.records import load
from ogfcloud.stages.area import bootstrap_area, stored_replicates
from ogfcloud.stages.map import map_parcels
from ogfcloud.stages.model import train_final_model
from ogfcloud.validation.bootstrap import draw_blocks
from tests import tiny

REPLICATES = 8


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study that sees only noise, so that its thresholds are far from settled."""
    changes = {"feature_sets": {"noise": ["noise"]}, "map": {"area_replicates": REPLICATES}}
    return tiny.write_study(tmp_path_factory.mktemp("area"), **changes)


@pytest.fixture(scope="module")
def result(study):
    return study.run()


@pytest.fixture
def run(study, result):
    with open_run(Inputs(study.config), "local", workers=1, progress=False) as run:
        run.get(bootstrap_area)
        yield run


def test_each_replicate_has_the_threshold_with_the_best_f1_on_its_own_blocks(run, result):
    training, scores = run.get(build_table), run.get(train_final_model).held_out
    thresholds = result.table("area_replicates")["threshold"]
    draws = draw_blocks(training.blocks.max(), REPLICATES, seed=run.config.seed)
    for threshold, counts in zip(thresholds, draws, strict=True):
        weights, old = counts[training.blocks - 1], training.labels == 1
        odds = scores / (1 - scores) * weights[old].mean() / weights[~old].mean()
        cuts = [threshold / (1 - threshold), *odds[old]]
        f1 = [f1_score(old, odds >= cut, sample_weight=weights) for cut in cuts]
        assert f1[0] == pytest.approx(max(f1))
    assert thresholds.nunique() > 1


def test_each_replicates_hectares_are_what_xgboost_maps_at_either_threshold(run, result):
    mapped, rows, owners = run.get(map_parcels), [], []
    for tile, record in mapped.records.items():
        parcels = load(run.store, record)["owners"]
        for pixels, values in mapped.tiles[tile].batches(run.store, parcels >= 0):
            rows.append(values)
            owners.append(parcels.take(pixels))
    table, fixed = result.table("area_replicates"), run.get(train_final_model).parcel.threshold
    addresses = json.loads(result.read("model/replicates.json"))
    for address, one in zip(addresses, table.itertuples(), strict=True):
        booster = xgboost.Booster(model_file=bytearray(load(run.store, address)["model"]))
        means = (
            pd.Series(booster.inplace_predict(np.vstack(rows))).groupby(np.hstack(owners)).mean()
        )
        assert one.old_growth_ha == pytest.approx((means >= one.threshold).sum() * tiny.PARCEL_HA)
        assert one.fixed_threshold_ha == pytest.approx((means >= fixed).sum() * tiny.PARCEL_HA)
    ends = [result.summary[f"old_growth_ha_{end}"] for end in ("low", "high")]
    assert ends == pytest.approx(np.percentile(table["old_growth_ha"], [2.5, 97.5]))


def test_an_update_reuses_the_thresholds(run, result):
    replicates = stored_replicates(run, result, run.get(train_final_model))
    assert [one.threshold for one in replicates] == list(result.table("area_replicates").threshold)
    assert not any("threshold fixed" in note for note in run.findings.notes)


def test_replicates_stored_without_thresholds_take_the_models_and_say_so(run, result, monkeypatch):
    older, model = result.table("area_replicates")[["old_growth_ha"]], run.get(train_final_model)
    monkeypatch.setattr(type(result), "table", lambda self, name: older)
    thresholds = [one.threshold for one in stored_replicates(run, result, model)]
    assert thresholds == [model.parcel.threshold] * REPLICATES
    assert "holds the threshold fixed" in run.findings.notes[-1]
