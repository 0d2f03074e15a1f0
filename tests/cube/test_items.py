"""A layer's key follows every file that is read for it, and holds no secret."""

import json

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from ogfcloud.cube.items import TileItems, copy_to_store, find_items
from ogfcloud.engine.store import Store
from ogfcloud.sources.raster import Raster
from ogfcloud.sources.stac import Stac
from ogfcloud.sources.statistics import Statistics
from ogfcloud.sources.terrain import Terrain
from tests import tiny
from tests.servers import serve
from tests.sources.rasters import catalog, item_of, make_grid, write

GRID = make_grid(side_m=100)
SCALED = "<PAMDataset><PAMRasterBand band='1'><Scale>{}</Scale></PAMRasterBand></PAMDataset>"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serve(folder := tmp_path_factory.mktemp("served")) as server:
        yield folder, server.url


@pytest.fixture(params=["disk", "web"])
def place(request, served, tmp_path):
    """A folder, and the address at which a study finds it."""
    (folder := served[0] / tmp_path.name).mkdir()
    return folder, str(folder) if request.param == "disk" else f"{served[1]}/{folder.name}"


def save(folder, value, dtype="float32", name="a.TIF"):
    return write(folder / name, np.full((10, 10), value, dtype))


def look(folder, source):
    """A layer's key and its first value, as a run on the output in this folder finds them."""
    found = find_items(store := Store(str(folder / "out")), source, GRID, None, anew=False)
    found.freeze(store)
    patch = TileItems(source, found.layout, found.items, "").read(GRID.geobox)
    return found.keys, patch.values[0, 5, 5]


def make(kind, folder, address, name):
    if kind is not Stac:
        return kind(path=f"{address}/{name}")
    catalog(folder, [item_of("a", "2020-06-01", data=f"./{name}")])
    return Stac(catalog=f"{address}/items.json", assets="data")


@pytest.mark.parametrize("kind", [Raster, Stac, Terrain, Statistics])
def test_a_replaced_file_and_its_sidecar_are_seen(place, kind):
    folder = place[0]
    save(folder, 3)
    seen = [look(folder, source := make(kind, *place, "a.TIF"))]
    save(folder, 4, "uint16")
    seen.append(look(folder, source))
    for scale in 2, 10:
        (folder / "a.TIF.aux.xml").write_text(SCALED.format(scale))
        seen.append(look(folder, source))
    assert [value for _, value in seen] == [3, 4, 8, 40]
    assert len({str(keys) for keys, _ in seen}) == 4
    assert look(folder, source) == seen[-1]


@pytest.mark.parametrize("kind", [Raster, Stac])
def test_a_change_behind_two_vrts_is_seen(place, kind):
    folder = place[0]
    rasterio.shutil.copy(save(folder, 3), folder / "inner.vrt", driver="VRT")
    (folder / "a.vrt").write_text((folder / "inner.vrt").read_text().replace("a.TIF", "inner.vrt"))
    keys, value = look(folder, source := make(kind, *place, "a.vrt"))
    save(folder, 4)
    new_keys, new_value = look(folder, source)
    assert (value, new_value) == (3, 4)
    assert keys != new_keys


def test_only_a_remote_catalogues_list_is_kept(place):
    folder, address = place
    save(folder, 3), save(folder, 5, name="b.tif")
    look(folder, source := make(Stac, *place, "a.TIF"))
    scenes = [
        item_of("a", "2020-06-01", data="./a.TIF"),
        item_of("b", "2020-06-02", data="./b.tif"),
    ]
    catalog(folder, scenes)
    assert look(folder, source)[1] == (3 if "://" in address else 4)


@pytest.mark.parametrize("form", ["http://{}?HIDDEN", "http://me:HIDDEN@{}?a='b c'&d=HIDDEN"])
def test_no_secret_of_an_asset_is_kept(served, tmp_path, form):
    save(served[0], 3)
    address = form.format(f"{served[1].removeprefix('http://')}/a.TIF")
    catalog(served[0], [item_of("a", "2020-06-01", data=address)])
    for source in Raster(path=address), Stac(catalog=f"{served[1]}/items.json?HIDDEN"):
        assert look(tmp_path, source)[1] == 3
        found = find_items(Store(str(tmp_path / "out")), source, GRID, None, anew=False)
        kept = [file.read_text() for file in tmp_path.rglob("*.json")]
        assert "HIDDEN" not in json.dumps([found.published, source.model_dump(mode="json"), kept])


def test_a_damaged_copy_of_an_input_is_made_again(tmp_path):
    store, item = Store(str(tmp_path / "out")), item_of("a", "2020-06-01", data=save(tmp_path, 3))
    copy_to_store(store, [item], {})
    for file in (tmp_path / "out").rglob("*.*"):
        file.write_bytes(b"")
    with rasterio.open(copy_to_store(store, [item], {})[0]["assets"]["data"]["href"]) as copy:
        assert (copy.read() == 3).all()


def test_the_grid_follows_a_layers_pixels_unless_it_is_told_otherwise(tmp_path):
    tiny.write_study(tmp_path)
    height = np.pad(tiny.make_height(), 1)
    tiny.write_raster(tmp_path / "height.tif", height, west=tiny.WEST - 25, north=tiny.NORTH + 25)
    for grid, unblurred in ({}, True), ({"origin_m": [0, 0]}, False):
        layer = tiny.write_study(tmp_path, grid=grid).cube(progress=False)["height"]
        assert (np.isin(layer, height).mean() > 0.99) == unblurred
