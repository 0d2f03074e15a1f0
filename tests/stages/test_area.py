"""The interval of the hectares, against a slow reference."""

import io
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import rasterio
import xgboost
from sklearn.metrics import f1_score

from ogfcloud import Study
from ogfcloud.core.map_model import MapCalibration
from ogfcloud.core.run import Run
from ogfcloud.stages.map import Map
from ogfcloud.stages.model import FittedModel
from ogfcloud.stages.parcels import ParcelLabels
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
def values(study, result):
    return tiny.run_stages(study, "area")[0]


def test_each_replicate_has_the_threshold_with_the_best_f1_on_its_own_blocks(values, result):
    labels, scores = values.of(ParcelLabels), values.of(FittedModel).held_out
    thresholds = result.table("area_replicates")["threshold"]
    draws = draw_blocks(labels.blocks.max(), REPLICATES, seed=42)
    for threshold, counts in zip(thresholds, draws, strict=True):
        weights, old = counts[labels.blocks - 1], labels.training.labels == 1
        odds = scores / (1 - scores) * weights[old].mean() / weights[~old].mean()
        cuts = [threshold / (1 - threshold), *odds[old]]
        f1 = [f1_score(old, odds >= cut, sample_weight=weights) for cut in cuts]
        assert f1[0] == pytest.approx(max(f1))
    assert thresholds.nunique() > 1


@pytest.mark.parametrize("large", [False, True])
def test_each_replicates_hectares_are_what_xgboost_maps_at_either_threshold(
    study, result, large, monkeypatch
):
    if large:
        monkeypatch.setattr("ogfcloud.stages.area.FULL_FIT_VALUES", 0)
    values, outputs = tiny.run_stages(study, "hectares")
    mapped, store, rows, owners = values.of(Map), values.of(Run).store, [], []
    for tile, ground in mapped.ground.tiles.items():
        parcels = ground.load(store).owners
        for pixels, bands in mapped.imagery[tile].batches(store, parcels >= 0):
            rows.append(bands)
            owners.append(parcels.take(pixels))
    table, fixed = outputs.tables["area_replicates"], values.of(MapCalibration).parcel.threshold
    archive = zipfile.ZipFile(io.BytesIO(outputs.files["model/replicates.zip"].load(store)))

    def means_of(model):
        scores = xgboost.Booster(model_file=bytearray(model)).inplace_predict(np.vstack(rows))
        return pd.Series(scores).groupby(np.hstack(owners)).mean()

    offset = means_of(result.read("model/model.ubj")) - means_of(archive.read("0"))
    assert offset.any() == large
    for one in table.itertuples():
        means = means_of(archive.read(str(one.replicate))) + offset
        assert one.classified_ha == pytest.approx((means >= one.threshold).sum() * tiny.PARCEL_HA)
        assert one.fixed_threshold_ha == pytest.approx((means >= fixed).sum() * tiny.PARCEL_HA)
    ends = [outputs.summary[f"classified_ha_{end}"] for end in ("low", "high")]
    assert ends == pytest.approx(np.percentile(table["classified_ha"], [2.5, 97.5]))


def test_an_update_gives_the_same_interval_without_the_cache(result, tmp_path):
    folder = shutil.copytree(result.path.parents[2], tmp_path / "copy")
    shutil.rmtree(folder / "out/cache")
    with rasterio.open(folder / "noise.tif", "r+") as raster:
        raster.update_tags(note="a new file with the same pixels")
    again = Study.from_file(folder / "study.yaml").update(progress=False)
    assert again.id != result.id
    pd.testing.assert_frame_equal(again.table("area_replicates"), result.table("area_replicates"))
    assert again.summary["notes"] == result.summary["notes"]
