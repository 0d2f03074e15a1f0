from xml.etree import ElementTree

import pyogrio
import pytest


def test_every_raster_has_a_style_that_spans_its_scale(tiny_result):
    found = {
        file.stem: ElementTree.parse(file.with_suffix(".qml")).find("pipe/rasterrenderer")
        for file in tiny_result.path.glob("*.tif")
    }
    stops = [float(item.get("value")) for item in found["dissimilarity"].iter("item")]
    assert stops[len(stops) // 2] == pytest.approx(tiny_result.summary["aoa_threshold"])
    assert [item.get("value") for item in found["probability"].iter("item")][::16] == ["0.0", "1.0"]
    for name, label in [("old_growth", "Old-growth"), ("applicable", "Model applies")]:
        assert found[name].find(".//paletteEntry[@value='1']").get("label") == label


def test_the_parcels_have_a_style_beside_them_and_are_their_files_only_layer(tiny_result):
    classes = ElementTree.parse(tiny_result.path / "parcels.qml").iter("category")
    labels = {one.get("value"): one.get("label") for one in classes}
    assert labels == {"0": "Not old-growth", "1": "Old-growth", "2": "Unmapped"}
    assert pyogrio.list_layers(tiny_result.path / "parcels.gpkg")[:, 0].tolist() == ["parcels"]
