import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from ogfcloud.errors import InputError
from ogfcloud.parcels.ages import read_ages
from ogfcloud.parcels.rules import label_by_rules
from ogfcloud.parcels.settings import RuleSettings
from tests.parcels.forest import listed, load, strip, write

BY_AGE = {"age": "age", "old_min_age": 140}


@pytest.mark.parametrize(
    ("age", "virgin_cover", "flagged", "label"),
    [
        (150, 0.9, False, 1),
        (np.nan, 1, False, 1),
        (80, 1, False, 1),
        (79, 1, False, 0),
        (80, 1, True, 0),
        (80, 0, False, 0),
        (1, 0, False, 0),
        (150, 0.89, False, None),
        (150, 1, True, None),
        (81, 0, False, None),
        (np.nan, 0, False, None),
    ],
)
def test_the_rules_give_the_papers_labels(age, virgin_cover, flagged, label):
    evidence = pd.DataFrame([{"age": age, "virgin_cover": virgin_cover, "flagged": flagged}])
    rules = RuleSettings(age="age", virgin_forest="virgin.gpkg")
    assert listed(label_by_rules(evidence, rules).label) == [label]


def test_unknown_ages_are_missing():
    column = pd.Series([" 120 ", "1.2E+02", "120 ani", "0", "-1", "?", None, "999", "#DIV/0!"])
    assert listed(read_ages(column, "a.csv", unknown=[999])) == [120] * 3 + [None] * 6


@pytest.mark.parametrize("age", ["40-60", ">140", "999", "1985", "III", "9,999", "2.005"])
def test_an_unclear_age_is_refused(age):
    with pytest.raises(InputError, match=f"'{age}'.*unknown_ages"):
        read_ages(pd.Series(["120", age]), "a.csv")


@pytest.mark.parametrize("ages", [["5.125", "80.5"], [5.125, 80]])
def test_three_decimals_are_no_thousands_in_a_column_of_decimals_or_numbers(ages):
    assert read_ages(pd.Series(ages), "a.csv")[0] == 5.125


def test_words_for_an_age_in_a_plan_are_shown(tmp_path):
    plan = {"path": write(tmp_path / "plan.gpkg", v=["200", "young", "9"]), "age": "v", "year": 1}
    rules = {"plans": [plan], "old_min_age": 140}
    notes = load(write(tmp_path / "a.gpkg", name=list("abc")), rules=rules, year=2020).notes
    assert "Values of v read as an unknown age: 'young' (1)." in notes


def test_the_audit_accounts_for_every_row(tmp_path):
    rows = [
        ("1", strip(0, 100), "0", "da", "virgin forest"),
        ("2", strip(100, 200), "150", "logged", "virgin forest, but flagged as disturbed"),
        ("3", strip(200, 300), "150", None, "older than 80, but not confirmed as old-growth"),
        ("00", strip(300, 400), "30", None, "excluded by unit"),
        ("00", None, "30", None, "no polygon"),
        ("4", strip(400, 500), "30", None, "covered by other parcels"),
        ("5", strip(400, 460), "n/a", None, "age unknown"),
        ("6", strip(500, 700), "30", None, "aged 80 or less"),
        ("7", strip(700, 800), "30", None, "outside the area"),
    ]
    unit, shapes, age, remark, reasons = map(list, zip(*rows, strict=True))
    # The third parcel's two virgin polygons cover 80% each, but the same 80%.
    virgin = write(tmp_path / "v.gpkg", [strip(10, 200), strip(200, 280), strip(200, 280)])
    rules = {
        "age": "age",
        "virgin_forest": virgin,
        "disturbance_flag": {"column": "remark", "harmless": "Da"},
        "exclude": {"column": "unit", "values": "00"},
    }
    path = write(tmp_path / "a.gpkg", shapes, crs="EPSG:4326", unit=unit, age=age, remark=remark)
    parcels = load(path, id="unit", rules=rules, area=strip(0, 650))
    assert parcels.audit.reason.tolist() == reasons
    assert parcels.audit.parcel_id.tolist() == unit
    assert parcels.frame.parcel_id.tolist() == ["1", "2", "3", "5", "6"]
    assert listed(parcels.frame.label) == [1, None, None, None, 0]
    assert listed(parcels.frame.age) == [None, 150, 150, None, 30]
    assert parcels.frame.area.round().tolist() == [10_000, 10_000, 10_000, 6000, 15_000]
    assert "Values of remark read as a disturbance: 'logged' (1)." in parcels.notes


def test_the_nearest_matching_record_gives_the_age(tmp_path):
    near = [strip(0, 90), strip(100, 200), strip(200, 320), strip(400, 489)]
    plans = [
        {"path": write(tmp_path / "near.gpkg", near, v=[10, 0, 30, 50]), "year": 2021},
        {"path": write(tmp_path / "tie.gpkg", v=[11, 21, 31, 41, 0]), "year": 2022},
    ]
    rules = BY_AGE | {"age_year": 2018, "plans": [plan | {"age": "v"} for plan in plans]}
    path = write(tmp_path / "a.gpkg", age=[200, 200, 200, 0, 0])
    audit = load(path, rules=rules, year=2020).audit
    assert listed(audit.age) == [10, 200, 200, 41, None]
    assert audit.age_source[:2].tolist() == ["near.gpkg (2021)", "parcel map"]
    with pytest.raises(InputError, match="`year`"):
        load(path, rules=rules)


@pytest.mark.parametrize("form", ["as published", "zipped in degrees", "ages in a spreadsheet"])
def test_british_columbia_is_labelled_by_age_in_any_form(real_data, tmp_path, form):
    path, settings = real_data / "british_columbia/stands.shp", {}
    stands = gpd.read_file(path)
    if form == "zipped in degrees":
        path = tmp_path / "stands.shp.zip"
        stands.assign(age=stands.age.astype(str)).to_crs(4326).to_file(path)
    elif form == "ages in a spreadsheet":
        path, settings = tmp_path / "stands.gpkg", {"id": "no", "attributes": tmp_path / "a.xlsx"}
        stands[["geometry"]].assign(no=stands.index.map("{:04}".format)).to_file(path)
        stands.age[::-1].to_excel(tmp_path / "a.xlsx", index_label="No")
    frame = load(path, crs="EPSG:3005", rules=BY_AGE, **settings).frame
    expected = [1 if age >= 140 else 0 if 1 <= age <= 80 else None for age in stands.age]
    assert listed(frame.label) == expected
    assert frame.area.sum() == pytest.approx(stands.area.sum())
