"""A later release finds the item lists that version 0.1.0 kept, so a rerun reads the same imagery.

A list's address follows from all of its source's settings. A new setting must stay out of it while
it has its default.
"""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import shapely

from ogfcloud.cube.items import find_items
from ogfcloud.sources import SOURCES

CATALOG = {"catalog": "http://127.0.0.1:1/catalog.json"}


@pytest.mark.parametrize(
    ("source", "settings", "key"),
    [
        ("stac", CATALOG | {"assets": ["red"]}, "a1418882afb941abb0983a893c55fa63"),
        ("terrain", CATALOG, "2059ff276f6fb8cf6fa588e8151b453d"),
        ("sentinel1", CATALOG, "95a74fc7b6bd31fd40afb1af3c9abfd9"),
        ("sentinel2", CATALOG, "91f395cbbe5944af99eb92ef358bc422"),
        ("tessera", {}, "02618edfedbe6f0c4c16c8f59717b537"),
        ("alphaearth", {}, "867f6eea339bc190af79f4a5bcbee2c2"),
        ("worldcover", {}, "08b0bdef1b2c2c34dec2cee85142471a"),
        ("phenology", {}, "1d98392edae76bc018a8f2896d7ef3fa"),
    ],
)
def test_a_kept_list_is_looked_for_where_it_was_left(source, settings, key, monkeypatch):
    kind, store = SOURCES[source], Mock()
    monkeypatch.setattr(kind, "search", Mock(side_effect=AssertionError("searched again")))
    monkeypatch.setattr(kind, "layout", Mock())
    store.read_json.return_value = {"features": [], "signed": False, "notes": []}
    grid = SimpleNamespace(crs="EPSG:3035", area=shapely.box(0, 0, 1, 1))
    find_items(store, kind(**settings), grid, 2020, anew=False)
    store.read_json.assert_called_once_with(f"items/{key}.json")
