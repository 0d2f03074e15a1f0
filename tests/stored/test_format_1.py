"""Every release opens what the first one stored, and refuses what a later format stores.

`format-1.tar.xz` was written by version 0.1.0, with `write.py`. Never write it again: if a test
here fails, users' results no longer open.
"""

import io
import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
import yaml

from ogfcloud import (
    Applicability,
    InputError,
    Result,
    Study,
    compare,
    design_survey,
    estimate_survey,
)
from ogfcloud.engine.formats import FORMAT, files_of_format_1
from ogfcloud.engine.lease import Lease
from ogfcloud.engine.store import Store
from ogfcloud.models.registry import MODELS
from ogfcloud.report.tables import csv_path
from tests.stored.write import rows_for
from tests.tiny import read_map

ARCHIVE = "format-1.tar.xz"
SURVEY = "parcels/out/surveys/VLWMB"


def test_the_latest_result_has_its_headline_figures(study):
    result = study.latest()
    assert [one.id for one in study.results()] == [result.id] == ["20270102T111739.899Z-fcf4f103"]
    hectares = [result.summary[f"classified_ha{end}"] for end in ("", "_low", "_high")]
    assert hectares == [378, 14.4, 826.65]
    assert result.summary["old_growth_ha"] is None
    assert result.metrics.set_index("metric")["value"]["pr_auc"] == pytest.approx(0.79101218)
    assert "378 ha" in result._repr_html_()
    assert "leaflet" in result.explore().html


@pytest.mark.parametrize(("kind", "count"), [("parcels", 24), ("presences", 9)])
def test_every_table_holds_what_its_csv_does(folder, kind, count):
    result = Study.from_file(folder / kind / "study.yaml").latest()
    assert len(result.tables) == count
    for name in result.tables:
        table = pd.read_csv(io.StringIO(result.table(name).to_csv(index=False)))
        pd.testing.assert_frame_equal(table, pd.read_csv(result.path / csv_path(name)), obj=name)


def test_the_parcels_keep_their_values_and_types(study):
    parcels = study.latest().parcels
    assert parcels["parcel_id"].tolist() == [f"{number:03}" for number in range(96)]
    assert parcels["label"].value_counts(dropna=False).to_dict() == {0: 48, 1: 24, pd.NA: 24}
    assert (parcels["label"].dtype, parcels["old_growth"].dtype) == ("Int64", "boolean")
    assert parcels[parcels["old_growth"]].area.sum() == 378 * 10_000


def test_a_study_without_a_name_or_a_file_finds_its_result_and_no_other(study, folder):
    result, file = study.latest(), study.latest().path / "summary.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"name": "study"}))
    settings = yaml.safe_load((folder / "parcels/study.yaml").read_text())
    del settings["name"]
    assert Study.from_dict(settings, folder / "parcels").latest().id == result.id
    assert Study.from_dict(settings | {"seed": 7}, folder / "parcels").results() == []


MINE = """
    tables/mine.csv clipped.tif figures/x.csv inputs/mine.json components/mine.tif model/model.pkl
    change.tif region_probability.qml tables/metrics.csv .RData
"""


@pytest.mark.parametrize(
    ("kind", "also_mine"),
    [("parcels", "samples.gpkg"), ("presences", "dissimilarity.qml figures/roc.csv parcels.gpkg")],
)
def test_prune_spares_a_result_only_for_a_file_that_the_user_put_there(folder, kind, also_mine):
    study = Study.from_file(folder / kind / "study.yaml")
    path, names = study.latest().path, [".DS_Store", *MINE.split(), *also_mine.split()]
    files = []
    for number, name in enumerate(names):
        copy = shutil.copytree(path, path.with_name(f"{2000 + number}{path.name[4:]}"))
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).write_text("mine")
        files.append(copy / name)
    with Lease(Store(study.config.output)):  # the archive has none
        pass
    assert study.prune(1) == [str(files[0].parent)]
    assert [file for file in files if not file.exists()] == files[:1]


def test_only_the_components_that_its_table_names_are_ours(study):
    result = study.latest()
    pd.DataFrame({"layer": ["noise"] * 3}).to_parquet(result.path / "tables/components.parquet")
    files = files_of_format_1(Store(str(result.path)), result.summary | {"tables": ["components"]})
    assert [name for name in files if name.startswith("components/")] == ["components/noise.tif"]


def test_the_rasters_add_up_to_the_hectares(study):
    result, cell_ha = study.latest(), 0.25
    assert read_map(result, "old_growth").sum() * cell_ha == 672
    assert (read_map(result, "probability") >= 0.27054341).sum() * cell_ha == 672
    assert read_map(result, "applicable").sum() * cell_ha == 1420.5
    assert (read_map(result, "dissimilarity") <= 0.12025733).sum() * cell_ha == 1420.5


def test_an_update_knows_that_the_imagery_is_unchanged(study):
    assert study.update(progress=False) is None


def test_the_saved_model_maps_the_same_again_in_an_update(study, folder):
    stored = study.latest()
    with rasterio.open(folder / "parcels/height.tif", "r+") as raster:
        raster.update_tags(note="a new file with the same pixels")
    again = study.update(progress=False)
    assert again.id != stored.id
    assert again.metrics.equals(stored.metrics)
    assert (again.summary["classified_ha"], again.summary["old_growth_ha"]) == (378, None)
    assert "This model has no estimate" in again._repr_html_()
    np.testing.assert_allclose(again.parcels["probability"], stored.parcels["probability"], 1e-5)
    for name in ("probability", "old_growth", "dissimilarity", "applicable"):
        np.testing.assert_allclose(*(read_map(r, name).data for r in (again, stored)), atol=1e-5)


@pytest.mark.parametrize("cached", [True, False])
def test_its_replicates_move_from_the_cache_into_the_next_result(study, folder, cached):
    stored = study.latest()
    for address in json.loads(stored.read("model/replicates.json")) if cached else ():
        (record := folder / "parcels/out" / address).parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(record, "w") as archive:
            archive.writestr("model.bin", stored.read("model/model.ubj"))
    for step in range(2):
        with rasterio.open(folder / "parcels/height.tif", "r+") as raster:
            raster.update_tags(step=step)
        summary = study.update(progress=False).summary
        shutil.rmtree(folder / "parcels/out/cache")
        assert summary["area_replicates"] == (stored.summary["area_replicates"] if cached else 0)
        expected = "holds the threshold fixed" if cached else "deleted with the cache"
        assert sum(expected in note for note in summary["notes"]) == 1


@pytest.mark.parametrize("name", ["xgboost", "random_forest", "logistic", "cnn_3"])
def test_each_family_of_saved_model_gives_its_scores(folder, name):
    kind, stored = MODELS[name], np.load(folder / "models/scores.npz")
    if kind.halo:
        pytest.importorskip("torch")
    (file,) = folder.glob(f"models/{name}.*")
    scores = kind.from_bytes(file.read_bytes()).score(rows_for(kind, stored["patches"]))
    assert np.ptp(stored[name]) > 0.3
    np.testing.assert_allclose(scores, stored[name], atol=1e-5)


def test_its_model_predicts_its_maps_and_it_can_be_compared(study):
    result = study.latest()
    stored, found = result.maps, result.predict(study.cube(progress=False))
    xr.testing.assert_allclose(found.where(stored.notnull()), stored, atol=1e-5)
    assert compare(result, result).hectares.loc["classified_ha"].tolist() == [378, 378, 0]


def test_the_survey_gives_its_estimate(study):
    summary = estimate_survey(study.latest()).summary
    assert (summary["survey"], summary["sites_visited"]) == ("VLWMB", 90)
    hectares = [summary[f"old_growth_ha{end}"] for end in ("", "_low", "_high")]
    assert hectares == pytest.approx([352.8, 290.1, 417.0], rel=0.01)


def test_the_same_design_finds_the_stored_survey(study):
    assert design_survey(study.latest(), margin=0.3).id == "VLWMB"


def test_a_new_survey_can_be_drawn(study):
    assert design_survey(study.latest()).strata["area_ha"].sum() == 864


def test_the_presence_only_result_opens(ranking):
    assert ranking.presence_only
    assert ranking.summary["roc_auc"][0]["value"] == pytest.approx(0.97705172)
    assert "4,416 ha" in ranking._repr_html_()
    assert read_map(ranking, "likelihood").count() == 4416
    assert read_map(ranking, "applicable").sum() == 4304


def test_a_saved_regional_model_gives_its_half_of_the_map(ranking, folder):
    east = json.loads(ranking.read("model/model.json"))["regions"][0]
    model = MODELS["random_forest"].from_bytes(ranking.read(f"model/{east['file']}"))
    planes = []
    for band in east["bands"]:
        with rasterio.open(folder / "presences" / band.replace(":band_1", ".tif")) as raster:
            planes.append(raster.read(1)[2:, 48:].ravel())
    mapped = read_map(ranking, "likelihood")[2:, 48:].ravel()
    np.testing.assert_allclose(model.score(np.column_stack(planes)), mapped, atol=1e-6)


def raise_format(folder, pattern):
    (file,) = folder.glob(pattern)
    file.write_text(json.dumps({"format": FORMAT + 1}))


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files if file.parent.name != "lease"}


@pytest.mark.parametrize("method", ["latest", "update", "run", "cube"])
def test_a_newer_output_is_refused_and_left_as_it_is(study, folder, method):
    raise_format(folder, "parcels/out/latest.json")
    before = contents(folder)
    with pytest.raises(InputError, match=r"latest\.json has the newer format .* Upgrade"):
        getattr(study, method)()
    assert contents(folder) == before


def test_a_newer_result_is_refused(study):
    path = study.latest().path
    raise_format(path, "summary.json")
    for read in (lambda: Result(path), study.latest, study.results, study.update):
        with pytest.raises(InputError, match=r"summary\.json has the newer format .* Upgrade"):
            read()


def test_a_newer_survey_is_refused(study, folder):
    raise_format(folder, f"{SURVEY}/design.json")
    with pytest.raises(InputError, match=r"design\.json .* newer .* Upgrade"):
        estimate_survey(study.latest())


def test_a_newer_area_of_applicability_is_refused(study):
    arrays = dict(np.load(study.latest().path / "model/applicability.npz"))
    assert Applicability.from_arrays(arrays).threshold_ == pytest.approx(0.12025733)
    with pytest.raises(InputError, match="stored in format 99"):
        Applicability.from_arrays(arrays | {"format_version": np.array(99)})
