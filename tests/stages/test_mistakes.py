"""A user's mistake gets one message that names it, before anything is written."""

import pytest

from ogfcloud import InputError, Study
from tests import tiny

LABEL = {"column": "kind", "positive": ["old"], "negative": ["young"]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"crs": "EPSG:4326"}}, "grid.crs.*not measured in metres"),
        ({"grid": {"crs": "EPSG:3857"}}, r"grid.crs.*distorts area or distance by 10\d%"),
        ({"grid": {"crs": "UTM 35"}}, "grid.crs.*not a known CRS"),
        ({"grid": {"resolution_m": 0.001}}, "limit is"),
        ({"validaton": {}}, "unknown key 'validaton'. Did you mean 'validation'"),
        ({"validation": {"fold": 3}}, "validation: unknown key 'fold'. Did you mean 'folds'"),
        ({"validation": {"buffers_km": [0, 10_000]}}, "validation.buffers_km.1"),
        ({"layers": {"a": {"source": "rastr"}}}, "layers.a: unknown source.*'raster'"),
        ({"layers": {"a": {"source": "raster"}}}, "layers.a.path: this key is missing"),
        ({"layers": {"a": {"source": "raster", "path": "no.tif"}}}, r"layers.a: .*no\.tif"),
        ({"layers": {"../a": {"source": "coordinates"}}}, "rename"),
        ({"feature_sets": {"a": ["heigth"]}}, "feature_sets.a.*Did you mean 'height'"),
        ({"map": {"feature_set": "best"}}, "map.feature_set: there is no 'best'"),
        ({"validation": {"folds": 90}}, "only 72 labelled parcels"),
        ({"models": ["xgbost"]}, "Did you mean 'xgboost'"),
        ({"parcels": {"id": "strip"}}, "parcels.gpkg"),
        ({"parcels": {"label": LABEL | {"column": "knid"}}}, "Did you mean 'kind'"),
        ({"aoa": {"area": "no.gpkg"}}, r"no\.gpkg"),
        ({"output": "s3://key:secret@bucket/out"}, "AWS_"),
        (
            {"layers": {"xy": {"source": "coordinates"}}, "feature_sets": {"a": ["xy", "height"]}},
            "Every feature set holds coordinates",
        ),
    ],
)
def test_a_mistake_in_the_study_file(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        tiny.write_study(tmp_path, **changes).run(progress=False)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("year: 2020\nyear: 2021\n", "line 2: 'year' is given twice"),
        ("grid:\n\tcrs: 3035\n", "line 2"),
    ],
)
def test_a_study_file_that_is_not_sound_yaml(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        Study.from_file(tmp_path / "study.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    study, path = tiny.write_study(tmp_path), tmp_path / "study.yaml"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert Study.from_file(path).config == study.config


def test_imagery_that_misses_the_labels(tmp_path):
    study = tiny.write_study(tmp_path)
    tiny.write_raster(tmp_path / "height.tif", tiny.make_height(), west=tiny.WEST + 100_000)
    with pytest.raises(InputError, match=r"layers\.height"):
        study.run(progress=False)
    tiny.write_raster(tmp_path / "height.tif", tiny.make_height()[:8, :8])
    with pytest.raises(InputError, match=r"No negative parcel .* inside the area and the imagery"):
        study.run(progress=False)
    assert not (tmp_path / "out").exists()


def test_own_folds_that_cannot_be_trained(tmp_path):
    study = tiny.write_study(tmp_path, parcels={"fold": "kind"})
    with pytest.raises(InputError, match="without fold old"):
        study.run(progress=False)
    assert study.status()["state"] == "failed"
