import numpy as np
import pytest
import shapely
from pydantic import ValidationError

from ogfcloud.errors import InputError
from ogfcloud.parcels.settings import ParcelSettings
from tests.parcels.forest import LABEL, listed, load, strip, write


@pytest.mark.parametrize(
    ("values", "positive", "negative"),
    [
        ([" OLD ", "Young.", None], "old", "young"),
        ([1.0, 0.0, np.nan], 1, "0"),
        (["1", "0,0", ""], 1.0, 0),
        (["Yes", "no", " "], True, False),
        (["TRUE", "FALSE", "maybe"], "yes", 0),
        (["1.1", "2", "1.10"], "1.1", 2),
    ],
)
def test_labels_are_read_in_any_spelling(tmp_path, values, positive, negative):
    label = {"column": "Kind", "positive": positive, "negative": negative}
    parcels = load(write(tmp_path / "a.gpkg", kind=values), label=label)
    assert listed(parcels.frame.label) == [1, 0, None]
    assert parcels.frame.parcel_id.tolist() == [1, 2, 3]


def test_values_in_neither_list_are_counted_and_shown(tmp_path):
    parcels = load(write(tmp_path / "a.gpkg", kind=["old", "young", "olde", "olde", None]))
    assert parcels.label_values.iloc[0].tolist() == ["olde", 2, "in neither list"]
    assert parcels.label_values["count"].sum() == 5
    assert parcels.audit.reason[2] == "kind is 'olde': in neither list"
    assert "'olde' (2)" in parcels.notes[0]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [(["007 ", "7"], ["007", "7"]), ([12.0, 5.0], [12, 5]), ([2**60 + 1, 2**60],) * 2],
)
def test_ids_stay_as_written(tmp_path, ids, expected):
    frame = load(write(tmp_path / "a.gpkg", code=ids, kind=["old", "young"]), id="code").frame
    assert list(map(repr, frame.parcel_id.tolist())) == list(map(repr, expected))


def test_the_key_of_a_geopackage_can_be_the_id(tmp_path):
    path = write(tmp_path / "a.gpkg", fid=[10, 20], kind=["old", "young"])
    assert load(path, id="fid").frame.parcel_id.tolist() == [10, 20]


def test_spellings_of_folds_and_forest_types_are_merged(tmp_path):
    path = write(
        tmp_path / "a.gpkg",
        kind=["old", "young", "old", None],
        zone=["zone 10", "Zone 2", "zone 2 ", "none"],
        trees=["Beech", " beech", "NA", "Spruce"],
    )
    frame = load(path, fold="zone", forest_type="trees").frame
    assert listed(frame.fold) == ["zone 10", "Zone 2", "Zone 2", None]
    assert frame.fold.cat.categories.tolist() == ["Zone 2", "zone 10"]
    assert listed(frame.forest_type) == ["Beech", "Beech", None, "Spruce"]


def test_overlaps_go_to_the_smaller_parcel_and_every_row_stays(tmp_path):
    shapes = [strip(0, 100), strip(20, 110), strip(200, 300), strip(200, 300), None]
    parcels = load(write(tmp_path / "a.gpkg", shapes, kind=["old"] + ["young"] * 4))
    assert parcels.frame.area.tolist() == [2000, 9000, 10_000, 0, 0]
    assert listed(parcels.frame.label) == [1, 0, 0, None, None]
    assert parcels.audit.reason[3:].tolist() == ["covered by other parcels", "no polygon"]
    assert "1.80 ha" in parcels.notes[-1]


@pytest.mark.parametrize("seed", range(3))
def test_each_piece_of_ground_is_counted_once(tmp_path, seed):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(0, 500, (40, 2))), rng.uniform(20, 90, 40))
    frame = load(write(tmp_path / "a.gpkg", discs, kind=["old", "young"] * 20)).frame
    assert frame.area.sum() == pytest.approx(shapely.union_all(discs).area)
    assert frame.union_all().area == pytest.approx(frame.area.sum())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "same"}, "duplicate ids: x"),
        ({"id": "gap"}, "'gap' is blank in row 2"),
        ({"fold": "gap"}, "labelled row 2 has no fold"),
        ({"fold": "same"}, "one fold"),
        ({"forest_type": "knd"}, "Did you mean 'kind'"),
        ({"label": LABEL | {"positive": ["old", "virgn"]}}, "positive: no row has 'virgn'"),
        ({"label": LABEL | {"positive": ["old", "Young"]}}, "both positive and negative"),
        ({"label": LABEL | {"column": "same"}}, "one class only"),
    ],
)
def test_a_mistake_is_named(tmp_path, settings, message):
    path = write(tmp_path / "a.gpkg", kind=["old", "young"], same=["x", "x"], gap=[1, None])
    with pytest.raises(InputError, match=message):
        load(path, **settings)


def test_a_class_that_has_lost_its_ground_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no row is labelled not old-growth.*covered by"):
        load(write(tmp_path / "a.gpkg", [strip(0, 100)] * 2, kind=["old", "young"]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": LABEL, "rules": {"age": "a", "old_min_age": 120}}, "either `label`"),
        ({"rules": {"age": "age"}}, "old_min_age"),
        ({"rules": {"virgin_forest": "v.gpkg"}}, "stand ages"),
        ({"rules": {"age": "a", "plans": {"path": "p.gpkg", "age": "a", "year": 1}}}, "age_year"),
        ({"label": LABEL, "attributes": "a.csv"}, "`id`"),
        ({"label": LABEL, "id": "a", "attributes": {"path": "a", "encoding": "ansi"}}, "cp1250"),
        ({"label": LABEL, "clip": {}}, "`roads`, `disturbance`"),
        ({"label": LABEL, "clip": {"roads": {"path": "r.gpkg", "layr": "a"}}}, "'layer'"),
    ],
)
def test_incomplete_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        ParcelSettings(path="a.gpkg", **settings)


def test_norway_has_its_documented_labels(real_data):
    label = LABEL | {"column": "age_class"}
    frame = load(real_data / "norway/stands.gpkg", crs="EPSG:25832", label=label).frame
    assert (len(frame), frame.label.eq(1).sum(), frame.label.eq(0).sum()) == (12_055, 459, 7638)
