"""Halos and rims of a coded layer, in which each pixel's scale is its position plus 1."""

import numpy as np
import pytest
import shapely
from numpy.lib.stride_tricks import sliding_window_view

from ogfcloud.cube.halo import with_halo
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.shapes import put_shapes
from ogfcloud.cube.surround import SurroundedTable, extract_rim
from ogfcloud.cube.table import extract_pixels, load_index
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.records import put
from ogfcloud.engine.store import Store
from ogfcloud.errors import ReadError
from ogfcloud.grid import Grid
from ogfcloud.sources.base import Layout, Patch

HALO, X, Y = 3, 4_321_000, 3_210_000
SCALE = np.arange(1, 1 + 34 * 40, dtype="float32").reshape(34, 40)  # the last tiles are 2 high
SCALE[np.random.default_rng(0).random(SCALE.shape) < 0.1] = np.nan
PATCHES = sliding_window_view(np.pad(np.nan_to_num(SCALE), HALO), (7, 7))


@pytest.fixture
def stored(tmp_path):
    store, grid = Store(str(tmp_path)), Grid("EPSG:3035", 1, shapely.box(X, Y, X + 40, Y + 34), 16)
    layer, records = Layer("e", "e", Layout(("a",), codebook=tuple(range(-128, 128)))), {}
    layer.create(store, grid)
    for tile in grid.tiles:
        scale = SCALE[grid.window(tile)]
        patch = Patch(np.ones((1, *scale.shape), np.int8), scale)
        layer.write(store, grid.window(tile), patch)
        valid = np.packbits(patch.valid(), axis=1)
        records[tile] = put(store, valid=valid, checksum=patch.checksum())
    return store, Cube(grid, {"e": layer}, {"e": records}, {"e": 1.0})


def scales(windows):
    return np.where(windows.index < 0, 0, windows.layers[0].scale[windows.index])


def test_a_table_gives_each_rows_patch_and_holds_each_pixel_once(stored):
    store, cube = stored
    shapes = put_shapes(
        store, shapely.box(X + np.array([0, 30]), Y, X + np.array([15, 36]), Y + 20)
    )
    pieces, rims = [], []
    for tile in cube.grid.tiles:
        pieces.append(put(store, **extract_pixels(store, cube.tile(tile, "e"), shapes)))
        rim = extract_rim(store, with_halo(cube, tile, ("e",), HALO), pieces[-1])
        rims.append(put(store, **rim))
    table = SurroundedTable(tuple(pieces), (cube.layers["e"],), 0, HALO, tuple(rims))
    cells = load_index(store, table.pieces, 0).cells
    windows = table.take(store, np.arange(cells.shape[1]))
    assert np.array_equal(scales(windows), PATCHES[*cells])
    assert len(set(windows.layers[0].scale)) == len(windows.layers[0].values) > cells.shape[1] > 300


def test_a_tiles_windows_reach_into_its_neighbours(stored):
    store, cube = stored
    for tile in cube.grid.tiles:
        expected = PATCHES[cube.grid.window(tile)]
        height, width = expected.shape[:2]
        around = with_halo(cube, tile, ("e",), HALO)
        ((_, windows),) = around.batches(store, np.ones((height, width), bool))
        patches = sliding_window_view(scales(windows)[0], (7, 7))
        assert np.array_equal(patches[:height, :width], expected)


def test_a_neighbours_lost_file_is_an_error(stored, tmp_path):
    store, cube = stored
    (tmp_path / "e/layer.zarr/scale/c/0/1").unlink()
    with pytest.raises(ReadError, match="damaged"):
        with_halo(cube, (0, 0), ("e",), HALO).read_around(store)
