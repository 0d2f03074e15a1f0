"""Patches that workers outline square by square are those of the whole raster."""

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely
from scipy import ndimage

from ogfcloud.core import patches
from ogfcloud.engine.records import put
from ogfcloud.grid import Grid
from ogfcloud.mapping.patches import join_pieces

GRID = Grid("EPSG:3035", 10, shapely.box(4_321_000, 3_210_000, 4_321_900, 3_210_700), 16)


@pytest.mark.parametrize(("cut", "fewest"), [(0.52, 20), (2, 0)], ids=["many", "none"])
def test_the_file_has_every_patch_whole_and_best_first(runner, tmp_path, monkeypatch, cut, fewest):
    monkeypatch.setattr(patches, "_SQUARE_CELLS", 32)
    chance = ndimage.uniform_filter(np.random.default_rng(0).random(GRID.geobox.shape.yx), 5)
    tiles = {}
    for tile in GRID.tiles:
        own = chance[GRID.window(tile)]
        known = np.ones(own.shape)
        pieces = patches.find_patches(own > cut, GRID.corner(tile), own, known, -known, [], 3)
        ref = put(runner.store, pieces)
        tiles[tile] = ref, ref.load(runner.store, *patches.WITHOUT_OUTLINES)
    found = patches.rank_patches(runner, GRID, tiles, {})
    found.write(runner.store, tmp_path / "patches.gpkg", {"BY": "Ann"})

    written = gpd.read_file(tmp_path / "patches.gpkg")
    whole = join_pieces([ref.load(runner.store) for ref, _ in tiles.values()], GRID.geobox)
    whole = whole.sort_values("merit", ascending=False, ignore_index=True)
    assert (len(found.outlines) > 4, len(whole) >= fewest) == (bool(fewest), True)
    assert (list(written), written.crs) == ([*found.table, "geometry"], GRID.crs)
    assert written["rank"].tolist() == list(range(1, len(whole) + 1))
    assert written.geom_equals_exact(whole.geometry, 0).all()
    np.testing.assert_allclose(written["area_ha"], whole.area / 10_000)
    inside = gpd.points_from_xy(written["longitude"], written["latitude"], crs=4326)
    assert written.contains(gpd.GeoSeries(inside).to_crs(GRID.crs)).all()
    assert gpd.read_file(tmp_path / "patches.gpkg", rows=5).equals(written.head(5))


def test_a_zoning_that_no_patch_touches_is_an_empty_column_of_text(runner, tmp_path):
    known = np.ones((16, 16))
    pieces = patches.find_patches(known > 0, (0, 0), known, known, -known, [], 3)
    found = patches.rank_patches(runner, GRID, {(0, 0): (put(runner.store, pieces), pieces)}, {})
    found.table["parks"] = np.array([None])  # as pandas 2 has it
    found.write(runner.store, file := tmp_path / "patches.gpkg", {})
    assert pyogrio.read_info(file)["ogr_types"][-1] == "OFTString"
