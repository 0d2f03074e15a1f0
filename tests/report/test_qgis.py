from xml.etree import ElementTree

import pyogrio
import pytest

from ogfcloud.vectors import choose_layer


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


def test_the_geopackage_holds_a_default_style_for_its_parcels(tiny_result):
    file = tiny_result.path / "parcels.gpkg"
    (style,) = pyogrio.read_dataframe(file, layer="layer_styles").itertuples()
    assert (style.f_table_name, style.f_geometry_column) == ("parcels", "geom")
    assert style.useAsDefault
    classes = ElementTree.fromstring(style.styleQML).iter("category")
    labels = {one.get("value"): one.get("label") for one in classes}
    assert labels == {"0": "Not old-growth", "1": "Old-growth", "2": "Unmapped"}
    assert choose_layer(file, str(file), None)[1] == "parcels"
