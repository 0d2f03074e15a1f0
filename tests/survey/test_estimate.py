import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from ogfcloud import InputError, Result, design_survey, estimate_survey
from ogfcloud.cli import survey as app
from tests import tiny
from tests.survey.field import parcels_at, visit

TRUE_HA = 32 * tiny.PARCEL_HA


@pytest.fixture(scope="module")
def survey(plain_result, tmp_path_factory):
    return design_survey(plain_result, output=tmp_path_factory.mktemp("surveys"))


@pytest.fixture
def sheet(survey):
    return visit(survey)


@pytest.fixture
def estimate(survey, plain_result, tmp_path):
    def estimate(sheet, name="filled.csv", **options):
        save = sheet.to_excel if name.endswith("xlsx") else sheet.to_csv
        save(tmp_path / name, index=False, **options)
        return estimate_survey(plain_result, tmp_path / name, output=survey.store.root)

    return estimate


def test_a_perfect_map_gives_the_true_area_but_no_certainty(estimate, sheet):
    found = estimate(sheet)
    assert found.summary["old_growth_ha"] == pytest.approx(TRUE_HA)
    assert found.summary["old_growth_ha_low"] < TRUE_HA < found.summary["old_growth_ha_high"]
    assert json.loads(Path(found.path, "summary.json").read_text()) == found.summary


def test_the_estimate_is_each_stratums_mean_corrected_by_the_model(estimate, sheet, survey):
    sheet.loc[:9, "old_growth"] = "yes"
    sites, expected = survey.sites.assign(found=1 * (sheet["old_growth"] == "yes").to_numpy()), 0
    for name, site in sites.iterrows():
        others = sites[sites["stratum"] == site["stratum"]].drop(name)
        slope = np.clip(others["chance"].cov(others["found"]) / others["chance"].var(), 0, 2)
        gap = survey.strata.at[site["stratum"], "chance"] - site["chance"]
        expected += (site["found"] + slope * gap) * 0.25 / site["inclusion_probability"]
    assert estimate(sheet).summary["old_growth_ha"] == pytest.approx(expected)


def test_no_old_growth_at_all_is_an_estimate_too(estimate, sheet):
    summary = estimate(sheet.assign(old_growth="no")).summary
    assert summary["old_growth_ha"] == summary["old_growth_ha_low"] == 0
    assert summary["old_growth_ha_high"] > 0


def test_a_sheet_gives_the_same_however_it_is_saved(estimate, sheet):
    sheet.loc[:9, "old_growth"] = "yes"
    numbers = sheet.astype({"latitude": float, "longitude": float})
    old = sheet["old_growth"] == "yes"
    paths = {
        estimate(sheet).path,
        estimate(numbers.assign(old_growth=old), "filled.xlsx").path,
        estimate(numbers.round(3).assign(old_growth=1.0 * old), sep=";", decimal=",").path,
        estimate(sheet[::-1].rename(columns=str.upper).assign(crew="Ană"), encoding="utf-16").path,
        estimate(sheet.assign(site=sheet["site"].str.lower(), old_growth=1 * old)).path,
        estimate(pd.concat([sheet, sheet.assign(old_growth="")])).path,
    }
    assert len(paths) == 1


def test_unvisited_sites_are_counted_and_bounded(estimate, sheet):
    sheet.loc[:2, "old_growth"] = ["", "Not visited", "n/a"]
    found = estimate(sheet.drop(3))
    assert found.summary["sites_visited"] == len(sheet) - 4
    assert found.summary["old_growth_ha"] == pytest.approx(TRUE_HA)
    for word, answer in {"no": "no", "all": "yes"}.items():
        sheet.loc[:3, "old_growth"] = answer
        bound = found.summary[f"old_growth_ha_if_{word}_unvisited"]
        assert bound == pytest.approx(estimate(sheet).summary["old_growth_ha"])
    assert "Sites not visited: 4 " in str(found)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("site", "extra", r"not in survey .* row 3 \('extra'\)"),
        ("site", "", "not in survey"),
        ("latitude", "45.1", "from where they were drawn: row 3 "),
        ("latitude", "45°35'", "latitude is not in decimal degrees in row 3 "),
        ("old_growth", "maybe", r"unclear in row 3 \('maybe'\)"),
        ("old_growth", "-1", "unclear in row 3"),
    ],
)
def test_a_changed_row_is_refused(estimate, sheet, column, value, message):
    sheet.loc[1, column] = value
    with pytest.raises(InputError, match=message):
        estimate(sheet)


def test_what_is_not_the_sample_is_refused(estimate, sheet, survey, plain_result):
    ranking = pd.read_csv(survey.store.url(f"rankings/{survey.id}.csv"))
    labels = plain_result.parcels[["parcel_id", "label"]].dropna()
    for table, message in [
        (ranking.assign(old_growth="yes"), "probability sample"),
        (labels, "probability sample"),
        (ranking.assign(site=sheet["site"], old_growth="yes"), "from where they were drawn"),
        (pd.concat([sheet, sheet[:1]]), "more than once: row "),
        (sheet[sheet["old_growth"] == "yes"], "under half of the sites"),
        (sheet.assign(old_growth=""), "has no answers"),
    ]:
        with pytest.raises(InputError, match=message):
            estimate(table)


def test_a_survey_outlives_its_map_and_judges_the_next(tmp_path):
    study = tiny.write_study(tmp_path)
    first = study.run(progress=False)
    with pytest.raises(InputError, match="holds no survey"):
        estimate_survey(first)
    survey = design_survey(first)
    visit(survey).to_csv(survey.sheet, index=False)
    before = estimate_survey(first)
    # A worse map, which also lacks the last row of parcels.
    tiny.write_raster(tmp_path / "height.tif", tiny.make_height(gap=0.1))
    tiny.make_parcels()[:-12].to_file(tmp_path / "parcels.gpkg")
    second = study.run(progress=False)
    study.prune(1, cache=True)
    after = estimate_survey(second)
    areas = ["area", "low", "high"]
    pd.testing.assert_frame_equal(after.classes[areas], before.classes[areas])
    sites = survey.sites.join(second.parcels.set_index("parcel_id")["old_growth"], "parcel_id")
    sites = sites.dropna(subset="old_growth")
    weights = 1 / sites["inclusion_probability"]
    overall = weights[sites["old_growth"] == parcels_at(sites)["old"]].sum() / weights.sum()
    assert after.classes["overall_accuracy"].iloc[0] == pytest.approx(overall)
    assert overall < 1
    assert f"lacks {len(survey.sites) - len(sites)} of the sites" in str(after)
    # A map that has learnt the sites' answers is not judged by them.
    parcels = tiny.make_parcels()
    parcels["kind"] = parcels["old"].map({True: "old", False: "young"})
    parcels.to_file(tmp_path / "parcels.gpkg")
    last = estimate_survey(study.run(progress=False))
    assert last.summary["result"] == first.id
    pd.testing.assert_frame_equal(last.classes, before.classes)


def test_a_map_that_lost_a_sites_label_is_not_judged_by_the_survey(
    survey, sheet, plain_result, tmp_path
):
    folder, parcels = shutil.copytree(plain_result.path, tmp_path / "next"), plain_result.parcels
    labelled = survey.sites.dropna(subset="training_label")["parcel_id"].iloc[0]
    label = parcels["label"].mask(parcels["parcel_id"] == labelled)
    parcels.assign(label=label).to_file(folder / "parcels.gpkg", layer="parcels")
    sheet.to_csv(tmp_path / "filled.csv", index=False)
    found = estimate_survey(Result(folder), tmp_path / "filled.csv", output=survey.store.root)
    assert "Accuracy is that of the map from which they were drawn" in str(found)


def test_a_map_of_another_year_is_judged_with_a_note(plain_result, tmp_path):
    def of_year(year):
        folder = shutil.copytree(plain_result.path, tmp_path / str(year))
        (folder / "summary.json").write_text(json.dumps(plain_result.summary | {"year": year}))
        return Result(folder)

    first, output = of_year(2020), tmp_path / "out"
    survey = design_survey(first, output=output)
    visit(survey).to_csv(survey.sheet, index=False)
    assert estimate_survey(first, output=output).summary["notes"] == []
    assert "drawn from a map of 2020" in str(estimate_survey(of_year(2023), output=output))


def test_the_margin_is_printed_as_it_was_asked_for(plain_result, tmp_path):
    assert "for ±12.5%" in str(design_survey(plain_result, margin=0.125, output=tmp_path))


def test_a_number_of_sites_says_what_margin_it_buys(plain_result, tmp_path):
    survey = design_survey(plain_result, sites=45, output=tmp_path)
    assert len(survey.sites) == 45
    assert re.search(r"45 sites, for ±[\d.]+%, or about ±\d+ ha", str(survey))
    assert design_survey(plain_result, sites=45, output=tmp_path) == survey


def test_the_commands_design_and_estimate(tmp_path):
    result, study = tiny.write_study(tmp_path).run(progress=False), str(tmp_path / "study.yaml")
    designed = CliRunner().invoke(app, ["design", study, "--sites", "50"])
    survey = design_survey(result, sites=50)
    assert f"Fill in: {survey.sheet}" in designed.output
    visit(survey).to_csv(survey.sheet, index=False)
    assert "Old-growth: 288 ha (95% " in CliRunner().invoke(app, ["estimate", study]).output
