"""The presets name real hosts, so these tests only parse them."""

import re
from pathlib import Path

import pytest
import yaml

from ogfcloud.config.study import read_config
from ogfcloud.presets import PRESETS, write_preset
from tests import live

ROOT = Path(__file__).parents[1]


@pytest.fixture
def preset(tmp_path):
    return lambda name: read_config(write_preset(tmp_path / name, name))


def test_fagaras_has_the_papers_sets_labels_and_replicates(preset):
    config = preset("fagaras")
    assert len(config.sets) == 5
    assert Path(config.parcels.path).name == "ogf_labels_predictions.gpkg"
    assert (config.year, config.map.area_replicates) == (2020, 1000)


def test_carpathians_assesses_the_same_model_under_a_forest_mask(preset):
    fagaras, wide = (preset(name).model_dump(mode="json") for name in ("fagaras", "carpathians"))
    for key in ("year", "seed", "grid", "area", "parcels", "validation", "map"):
        assert wide[key] == fagaras[key]
    assert wide["feature_sets"].items() <= fagaras["feature_sets"].items()
    assert wide["layers"]["tessera"] == fagaras["layers"]["tessera"]
    assert (wide["aoa"]["area"], wide["aoa"]["resolution_m"]) == ("carpathians.gpkg", 100)
    assert wide["layers"][wide["aoa"]["forest"]]["product"] == "tree_cover"


def test_carpathians_names_no_extract_that_geofabrik_lacks(preset):
    names = {Path(file.path).name for file in preset("carpathians").layers["roads"].path}
    assert {"poland-latest.osm.pbf", "czech-republic-latest.osm.pbf"} < names


def test_no_source_of_monitoring_has_ended(preset):
    spans = [layer.years for layer in preset("monitoring").layers.values() if layer.years]
    assert [last for _, last in spans] == [None, None]


@pytest.mark.parametrize("name", ["fagaras", "carpathians"])
def test_each_file_to_get_is_named_at_the_top_with_the_licence(tmp_path, name):
    text = write_preset(tmp_path, name).read_text("utf-8")
    top = text.partition("\nname:")[0]
    files = set(re.findall(r"inputs/([\w.-]+)", str(yaml.safe_load(text))))
    assert {file for file in files if file not in top and "-latest" not in file} == set()
    assert "download.geofabrik.de" in top
    assert "NON-COMMERCIAL" in top


def test_the_live_workflow_can_shrink_every_preset_that_has_a_provider(tmp_path, preset):
    workflow = yaml.safe_load((ROOT / ".github/workflows/live.yml").read_bytes())
    names = workflow["jobs"]["plan"]["strategy"]["matrix"]["preset"]
    layers = {name: preset(name).layers.values() for name in PRESETS}
    assert names == [name for name in layers if any(one.catalogued for one in layers[name])]
    for name in names:
        study, addresses = live.shrink(name, tmp_path)
        assert len(study.labels()) == 25
        assert len(addresses) == {"carpathians": 11, "fagaras": 2, "monitoring": 0}[name]
        files = {file for file in study.config.locations("output") if "://" not in file}
        fetched = {str(tmp_path / Path(address).name) for address in addresses}
        assert files - fetched == {str(tmp_path / "parcels.gpkg")}


def test_macos_is_told_of_libomp_and_tested_with_it():
    for file in ("README.md", ".github/workflows/ci.yml"):
        assert "brew install libomp" in (ROOT / file).read_text("utf-8")
