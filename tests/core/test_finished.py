"""The record of a finished study follows each file that it names, and asks for no other address."""

from pathlib import Path

from ogfcloud.core import finished
from ogfcloud.pipeline import read_inputs
from tests import tiny


def test_only_the_settings_that_name_files_are_followed(tmp_path, monkeypatch):
    tiny.write_study(tmp_path)
    for name in "area", "forest", "zones", "theirs":
        tiny.make_parcels().to_file(tmp_path / f"{name}.gpkg")
    label = {"column": "kind", "positive": ["old", "http://127.0.0.1:1/old"], "negative": ["young"]}
    study = tiny.write_study(
        tmp_path,
        area="area.gpkg",
        forest="forest.gpkg",
        parcels={"label": label},
        zones={"strips": {"path": "zones.gpkg", "column": "strip"}},
        analyses={"existing_maps": {"theirs": {"vector": "theirs.gpkg"}}},
    )
    asked = set()
    monkeypatch.setattr(finished, "fingerprint", lambda file: asked.add(Path(file).stem))
    finished.Finished(read_inputs(study.config))
    assert asked == {"area", "forest", "parcels", "theirs", "zones"}
