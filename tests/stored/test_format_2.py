"""Every later release opens what version 0.3.0 stored.

`format-2.tar.xz` was written by that version, with `write.py`. Never write it again: if a test
here fails, users' results no longer open.
"""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

from ogfcloud import Study, compare, design_survey, estimate_survey
from ogfcloud.engine.lease import Lease
from ogfcloud.engine.store import Store
from ogfcloud.models.registry import MODELS
from ogfcloud.report.tables import csv_path
from tests.stored.write import rows_for
from tests.tiny import read_map

ARCHIVE = "format-2.tar.xz"
HECTARES = {
    "old_growth_ha": 270.820576,
    "old_growth_ha_low": 216,
    "old_growth_ha_high": 332.023515,
    "classified_ha": 378,
    "classified_ha_low": 318.15,
    "classified_ha_high": 583.2,
}


def test_the_latest_result_has_its_headline_figures(study):
    result = study.latest()
    assert [one.id for one in study.results()] == [result.id] == ["20270104T205905.619Z-14166ddc"]
    assert {key: result.summary[key] for key in HECTARES} == HECTARES
    assert result.metrics.set_index("metric")["value"]["pr_auc"] == pytest.approx(0.79069791)
    assert "378 ha" in result._repr_html_()
    assert "leaflet" in result.explore().html


@pytest.mark.parametrize(("kind", "count"), [("parcels", 25), ("presences", 9)])
def test_every_table_holds_what_its_csv_does(folder, kind, count):
    result = Study.from_file(folder / kind / "study.yaml").latest()
    assert len(result.tables) == count
    for name in result.tables:
        table = pd.read_csv(io.StringIO(result.table(name).to_csv(index=False)))
        pd.testing.assert_frame_equal(table, pd.read_csv(result.path / csv_path(name)), obj=name)


def test_the_parcels_patches_zones_and_rasters_give_the_hectares(study):
    result, cell_ha = study.latest(), 0.25
    parcels = result.parcels
    assert (parcels["label"].dtype, parcels["old_growth"].dtype) == ("Int64", "boolean")
    assert parcels[parcels["old_growth"]].area.sum() == 378 * 10_000
    assert result.patches["rank"].tolist() == list(range(1, 104))
    assert result.table("zones")["classified_ha"].tolist() == [108, 135, 135, 0]
    assert set(result.vector("zones")["zone"]) == {"1", "2", "3"}
    assert read_map(result, "old_growth").sum() * cell_ha == 672
    assert read_map(result, "applicable").sum() * cell_ha == 1420.5


def test_an_update_maps_the_same_again_once_the_imagery_is_new(study, folder):
    stored = study.latest()
    assert study.update(progress=False) is None
    with rasterio.open(folder / "parcels/height.tif", "r+") as raster:
        raster.update_tags(note="a new file with the same pixels")
    again = study.update(progress=False)
    assert again.id != stored.id
    assert again.metrics.equals(stored.metrics)
    assert {key: again.summary[key] for key in HECTARES} == pytest.approx(HECTARES, rel=1e-4)
    xr.testing.assert_allclose(again.maps[list(stored.maps)], stored.maps, atol=1e-5)
    assert compare(stored, again).hectares.loc["classified_ha"].tolist() == [378, 378, 0]
    found = stored.predict(study.cube(progress=False))
    xr.testing.assert_allclose(found.where(stored.maps.notnull()), stored.maps, atol=1e-5)


@pytest.mark.parametrize("name", ["xgboost", "random_forest", "logistic"])
def test_each_family_of_saved_model_gives_its_scores(folder, name):
    kind, stored = MODELS[name], np.load(folder / "models/scores.npz")
    (file,) = folder.glob(f"models/{name}.*")
    scores = kind.from_bytes(file.read_bytes()).score(rows_for(kind, stored["patches"]))
    assert np.ptp(stored[name]) > 0.3
    np.testing.assert_allclose(scores, stored[name], atol=1e-5)


def test_the_survey_is_found_and_gives_its_estimate(study):
    assert design_survey(study.latest(), margin=0.3).id == "HPKZM"
    estimate = estimate_survey(study.latest())
    assert (estimate.summary["survey"], estimate.summary["sites_visited"]) == ("HPKZM", 48)
    hectares = [estimate.summary[f"old_growth_ha{end}"] for end in ("", "_low", "_high")]
    assert hectares == pytest.approx([291.9, 244.6, 360.1], rel=0.01)
    assert estimate.zones["sites"].sum() == 48


def test_the_presence_only_result_opens(ranking):
    assert ranking.presence_only
    assert ranking.summary["roc_auc"][0]["value"] == pytest.approx(0.97705172)
    assert "4,416 ha" in ranking._repr_html_()
    assert read_map(ranking, "likelihood").count() == 4416
    assert len(ranking.vector("samples")) == 79 + 302


def test_the_alerts_open(folder):
    alerts = Study.from_file(folder / "alerts/study.yaml").alerts()
    (loss,) = alerts.patches.itertuples()
    assert (loss.area_ha, loss.confirmed) == (8, pd.Timestamp("2021-07-06"))
    assert "Alerts: tiny (simulated data)" in str(alerts)


def test_prune_knows_its_files(study):
    path = study.latest().path
    old = [shutil.copytree(path, path.with_name(f"202{k}{path.name[4:]}")) for k in range(2)]
    (old[0] / "figures/x.csv").write_text("mine")
    with Lease(Store(study.config.output)):  # the archive has none
        pass
    assert study.prune(1) == [str(old[1])]
