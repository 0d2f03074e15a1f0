"""A study file's values mean what they look like."""

import pytest

from ogfcloud import InputError, Study
from ogfcloud.config.study import read_config
from tests.parcels.forest import listed, write

LAYERS = "layers: {a: {source: raster, path: a.tif}}"


def write_study(folder, *, resolution="10", labels=("old", "young"), more=LAYERS):
    path = folder / "study.yaml"
    label = f"{{column: kind, positive: [{labels[0]}], negative: [{labels[1]}]}}"
    path.write_text(
        f"output: out\ngrid: {{crs: 32635, resolution_m: {resolution}}}\n"
        f"parcels: {{path: a.gpkg, label: {label}}}\n{more}\n"
    )
    return path


@pytest.mark.parametrize("word", ["yes", "No", "on", "true", "1:30", "0x10", "'2,5'"])
def test_a_word_is_no_number(tmp_path, word):
    with pytest.raises(InputError, match=r"grid\.resolution_m: give a number such as 2\.5, not '"):
        read_config(write_study(tmp_path, resolution=word))


@pytest.mark.parametrize("typed", ["010", "10.00", "1e1", "+10", "'10'"])
def test_a_number_is_decimal_however_it_is_typed(tmp_path, typed):
    assert read_config(write_study(tmp_path, resolution=typed)).grid.resolution_m == 10


@pytest.mark.parametrize(
    "block",
    [
        {"seed": True},
        {"validation": {"buffers_km": [0, True]}},
        {"layers": {"a": {"source": "raster", "path": "a.tif", "bands": True}}},
        {"layers": {"a": {"source": "raster", "path": "a.tif", "nodata": False}}},
    ],
)
def test_a_boolean_from_python_is_no_number(block):
    settings = {"output": "out", "grid": {"crs": "epsg:3035", "resolution_m": 10}, "area": "a.gpkg"}
    with pytest.raises(InputError, match=r"give a number, not (True|False)"):
        Study.from_dict(settings | {"layers": {"xy": {"source": "coordinates"}}} | block)


@pytest.mark.parametrize(
    ("old", "young", "other"),
    [("ON", "NO", "1"), ("010", "3_12", "8"), ("1.10", "1:30", "1.1"), ("2020-13-01", "off", "0")],
)
def test_labels_stay_as_typed(tmp_path, old, young, other):
    write(tmp_path / "a.gpkg", kind=[old, young, other])
    study = Study.from_file(write_study(tmp_path, labels=(old, young)))
    assert listed(study.labels().label) == [1, 0, None]


def test_a_label_matches_a_column_of_numbers_by_its_value(tmp_path):
    write(tmp_path / "a.gpkg", kind=[1.5, 0.5, 2.25])
    study = Study.from_file(write_study(tmp_path, labels=("1.50", ".5")))
    assert listed(study.labels().label) == [1, 0, None]


def test_names_stay_text_and_switches_take_words(tmp_path):
    more = "name: no\nsimulated: Yes\nlayers: {on: {source: raster, path: a.tif, nodata: .nan}}"
    config = read_config(write_study(tmp_path, more=more))
    assert (config.name, config.simulated, list(config.layers)) == ("no", True, ["on"])


def test_a_block_that_is_all_comments_has_its_defaults(tmp_path):
    plain = read_config(write_study(tmp_path))
    more = f"{LAYERS}\nvalidation:\n  # folds: 3\nfeature_sets:\nanalyses:"
    assert read_config(write_study(tmp_path, more=more)) == plain


def test_a_layer_can_be_merged_into_another(tmp_path):
    more = "layers: {a: &a {source: raster, path: a.tif, scale: 2}, b: {<<: *a, scale: 0.50}}"
    assert read_config(write_study(tmp_path, more=more)).layers["b"].scale == 0.5


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("map:\n\tmodel: xgboost", "line 6.*not tabs"),
        ("year:\N{NO-BREAK SPACE}2020\nseed: 1", "no-break spaces"),
        (r'area: "C:\Users\ann\area.gpkg"', "line 5.*backslash"),
        (r'area: "data\area.gpkg"', "area: .*backslash"),
    ],
)
def test_a_cause_that_cannot_be_seen_is_named(tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        read_config(write_study(tmp_path, more=f"{LAYERS}\n{more}"))


@pytest.mark.parametrize("day", ["13/06/2020", "2020-06-31", "2020"])
def test_a_day_in_another_form_is_refused_with_the_right_one(tmp_path, day):
    more = f"layers: {{a: {{source: sentinel2, start: {day}}}}}"
    with pytest.raises(InputError, match=r"layers\.a\.start: .* as in 2020-06-30"):
        read_config(write_study(tmp_path, more=more))


def test_another_kind_of_file_is_not_taken_for_badly_saved_text(tmp_path):
    (tmp_path / "stands.gpkg").write_bytes(b"SQLite format 3\x00\x10\xff")
    with pytest.raises(InputError, match="Name the study file"):
        Study.from_file(tmp_path / "stands.gpkg")
