"""Halos and rims of a coded layer, in which each pixel's scale is its position plus 1."""

import numpy as np
import pytest
import shapely
from numpy.lib.stride_tricks import sliding_window_view

from ogfcloud.cube.halo import Surroundings, with_halo
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.surround import Around, extract_context, extract_rim, learn_layer_context
from ogfcloud.cube.table import PixelTable, extract_pixels, load_layer
from ogfcloud.cube.tiles import Cube, Stack, WrittenTile
from ogfcloud.engine.records import free_memory, put
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, ReadError
from ogfcloud.features.context import BandContext
from ogfcloud.grid import Grid
from ogfcloud.sources.base import Layout, Patch
from tests.features.test_windows import slow_moments

HALO, X, Y = 3, 4_321_000, 3_210_000
SCALE = np.arange(1, 1 + 34 * 40, dtype="float32").reshape(34, 40)  # the last tiles are 2 high
SCALE[np.random.default_rng(0).random(SCALE.shape) < 0.1] = np.nan
PATCHES = sliding_window_view(np.pad(np.nan_to_num(SCALE), HALO), (7, 7))
CONTEXT = BandContext(bands=["a"])
WITH_CONTEXT = np.array([SCALE, *slow_moments(SCALE, 3), *slow_moments(SCALE, 7)])


@pytest.fixture
def stored(tmp_path):
    store, grid = Store(str(tmp_path)), Grid("EPSG:3035", 1, shapely.box(X, Y, X + 40, Y + 34), 16)
    layer, records = Layer("e", "e", Layout(("a",), codebook=tuple(range(-128, 128)))), {}
    layer.create(store, grid)
    for tile in grid.tiles:
        scale = SCALE[grid.window(tile)]
        patch = Patch(np.ones((1, *scale.shape), np.int8), scale)
        layer.write(store, grid.window(tile), patch)
        records[tile] = put(store, WrittenTile.of(patch, 0, True, np.empty(0)))
    return store, Cube(grid, {"e": layer}, {"e": records}, {"e": 1.0})


def scales(windows):
    return np.where(windows.index < 0, 0, windows.layers[0].scale[windows.index])


def extract(store, cube, work, surroundings):
    """The table of two shapes, and what a task extracts around each of its pieces."""
    shapes = put(store, shapely.box(X + np.array([0, 30]), Y, X + np.array([15, 36]), Y + 20))
    pieces, around = [], []
    for tile in cube.grid.tiles:
        pieces.append(put(store, extract_pixels.function(store, cube.tile(tile, "e"), shapes)))
        wider = with_halo(cube, tile, ("e",), surroundings)
        around.append(put(store, work.function(store, wider, pieces[-1])))
    return PixelTable(tuple(pieces), (cube.layers["e"],), 0), tuple(around)


def test_a_table_gives_each_rows_patch_and_holds_each_pixel_once(stored):
    store, cube = stored
    table, rims = extract(store, cube, extract_rim, Surroundings(HALO))
    cells = table.index(store).cells
    windows = Around({HALO: rims}).widen(table, HALO).take(store, np.arange(cells.shape[1]))
    assert np.array_equal(scales(windows), PATCHES[*cells])
    assert len(set(windows.layers[0].scale)) == len(windows.layers[0].values) > cells.shape[1] > 300


def test_a_table_and_the_tiles_give_the_same_context_of_the_decoded_values(stored):
    (store, cube), sees = stored, Surroundings(context=(CONTEXT,))
    mapped = np.full(WITH_CONTEXT.shape, np.nan, np.float32)
    for tile in cube.grid.tiles:
        wider, part = with_halo(cube, tile, ("e",), sees), mapped[:, *cube.grid.window(tile)]
        for pixels, rows in wider.batches(store, wider.valid(store)):
            part[:, *np.unravel_index(pixels, part.shape[1:])] = rows.T
    np.testing.assert_allclose(mapped, np.where(np.isnan(SCALE), np.nan, WITH_CONTEXT), rtol=1e-6)
    table, columns = extract(store, cube, extract_context, sees)
    cells, around = table.index(store).cells, Around(context={"e": CONTEXT}, columns=columns)
    rows = around.widen(table, 0).take(store, np.arange(cells.shape[1]))
    assert np.array_equal(rows.T, mapped[:, *cells])


def test_context_is_learnt_from_the_tables_sample_and_keeps_no_layer_in_memory(stored, monkeypatch):
    (store, cube), seen = stored, []
    table, _ = extract(store, cube, extract_rim, Surroundings(HALO))
    monkeypatch.setattr("ogfcloud.cube.surround._LEARNING_ROWS", 40)
    monkeypatch.setattr("ogfcloud.cube.surround.learn_context", lambda *got: seen.append(got[-1]))
    free_memory()
    learn_layer_context.function(store, table, "measures")
    assert not load_layer.cache
    rows, _ = table.index(store).sample(np.ones(2, bool), 20)
    assert np.array_equal(seen[0], table.take(store, rows))


def test_rows_keep_their_positions_in_a_window_of_several_batches():
    values = np.arange(306 * 306, dtype="float32").reshape(1, 306, 306)
    stack, wanted = Stack([Layout(("a",))], [Patch(values)]), np.ones((300, 300), bool)
    wanted[::9, ::2] = False
    batches = list(Surroundings(context=(CONTEXT,)).batches(stack, values[0] >= 0, wanted))
    assert len(batches) == 2
    for pixels, rows in batches:  # on a slope, a window's mean is its centre
        assert (values[0, 3:-3, 3:-3].take(pixels) == rows[:, [0, 1, 3]].T).all()


def test_a_tiles_windows_reach_into_its_neighbours(stored):
    store, cube = stored
    for tile in cube.grid.tiles:
        expected = PATCHES[cube.grid.window(tile)]
        height, width = expected.shape[:2]
        around = with_halo(cube, tile, ("e",), Surroundings(HALO))
        ((_, windows),) = around.batches(store, np.ones((height, width), bool))
        patches = sliding_window_view(scales(windows)[0], (7, 7))
        assert np.array_equal(patches[:height, :width], expected)


def test_a_lost_file_is_an_error_for_its_tile_and_is_not_asked_for_by_a_neighbour(stored, tmp_path):
    store, cube = stored
    (tmp_path / "e/layer.zarr/scale/c/0/1").unlink()
    with pytest.raises(ReadError, match="damaged"):
        with_halo(cube, (0, 1), ("e",), Surroundings(HALO)).read_around(store)
    stack, _ = with_halo(cube, (0, 0), ("e",), Surroundings(HALO)).read_around(store)
    np.testing.assert_array_equal(stack.patches[0].scale[HALO:, HALO:], SCALE[:19, :19])


def test_a_halo_wider_than_the_tiles_edges_is_refused(stored):
    with pytest.raises(InputError, match="halo of 4 pixels; the limit is 3"):
        with_halo(stored[1], (0, 0), ("e",), Surroundings(4))
