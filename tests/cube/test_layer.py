import numpy as np
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from zarr.storage import LocalStore

from ogfcloud import InputError
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.tiles import Stack
from ogfcloud.engine.store import Store
from ogfcloud.grid import Grid
from ogfcloud.sources.base import Layout, Patch
from tests import tiny
from tests.servers import serve

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

GRID = Grid(tiny.CRS, 10, shapely.box(5e5, 0, 5e5 + 6500, 1400), 512)
CODES = np.arange(-128, 128)
CODEBOOKS = {"floats": None, "linear": CODES * 0.5 + 3, "curved": CODES * np.abs(CODES)}


def build(store, kind):
    """A layer of two tiles that both end beyond the grid, and its physical values."""
    codebook, rng = CODEBOOKS[kind], np.random.default_rng(0)
    codes = rng.integers(-127, 128, (2, *GRID.geobox.shape), np.int8)
    scale = np.where(rng.random(GRID.geobox.shape) < 0.1, np.nan, 1 + (kind == "curved"))
    values = ((CODES if codebook is None else codebook)[codes + np.int16(128)] * scale).astype("f4")
    quality = np.ones((1, *scale.shape), "f4")
    whole = Patch(values, None, quality) if codebook is None else Patch(codes, scale, quality)
    codebook = None if codebook is None else tuple(codebook.tolist())
    layer = Layer("e", "e", Layout(("a", "süd"), ("count",), codebook))
    layer.create(store, GRID)
    for tile in GRID.tiles:
        layer.write(store, GRID.window(tile), whole.crop(*GRID.window(tile)))
    return layer, values


@pytest.mark.parametrize("kind", CODEBOOKS)
def test_a_layer_comes_back_in_physical_units_but_only_once_complete(tmp_path, kind):
    layer, values = build(store := Store(str(tmp_path)), kind)
    with pytest.raises(InputError, match="partly built"):
        layer.to_xarray(store, GRID)
    store.write_json(layer.manifest, {})
    array = layer.to_xarray(store, GRID)
    np.testing.assert_array_equal(array, values)
    assert (array["e_count"] == 1).all()
    for window in (np.s_[0:140, 512:650], np.s_[3:9, 500:520], np.s_[130:600, 640:1100]):
        patch = layer.read(store, window)
        rows = Stack([layer.layout], [patch]).rows(np.arange(patch.values[0].size))
        np.testing.assert_array_equal(rows.T, values[:, *window].reshape(2, -1))


@pytest.mark.parametrize("kind", CODEBOOKS)
def test_xarray_alone_opens_a_layer(tmp_path, kind):
    _, values = build(Store(str(tmp_path)), kind)
    stored = xr.open_zarr(tmp_path / "e/layer.zarr")["values"]
    assert stored["band"].values.tolist() == ["a", "süd"]
    assert stored.odc.geobox == GRID.geobox
    assert (stored.rio.crs, stored.rio.transform()) == (tiny.CRS, GRID.geobox.transform)
    if kind != "curved":
        np.testing.assert_array_equal(stored, values)
    if kind != "floats":
        layer = xr.open_zarr(tmp_path / "e/layer.zarr", mask_and_scale=False)
        codes, scale = layer["values"], layer["scale"].values
        assert codes.dtype == np.int8
        decoded = np.take(codes.attrs["codebook"], codes.values.astype(int) + 128) * scale
        np.testing.assert_array_equal(decoded, values)


def test_a_studys_cube_names_its_zarr(tmp_path):
    noise = tiny.write_study(tmp_path).cube(progress=False)["noise"]
    np.testing.assert_array_equal(xr.open_zarr(noise.encoding["source"])["values"], noise)


def test_on_s3_a_tile_is_one_request_for_each_array(tmp_path, monkeypatch):
    layer, values = build(Store(str(tmp_path / "bucket")), "linear")
    with serve(tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        for tile in GRID.tiles:
            layer.read(Store("s3://bucket"), GRID.window(tile))
        assert len(server.requests()) == 1 + 2 * len(GRID.tiles)
        np.testing.assert_array_equal(xr.open_zarr("s3://bucket/e/layer.zarr")["values"], values)


def test_a_tile_is_replaced_without_being_read(tmp_path, monkeypatch):
    layer, _ = build(store := Store(str(tmp_path)), "linear")
    with monkeypatch.context() as patched:
        patched.setattr(LocalStore, "get", lambda *_, **__: pytest.fail("read a file"))
        layer.write(store, GRID.window((0, 1)), layer.layout.blank((140, 138)))
    stored = [store.exists(f"{layer.folder}/{layer.shards(tile)[-1]}") for tile in GRID.tiles]
    assert stored == [True, False]
