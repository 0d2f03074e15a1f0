"""The cube stage on simulated providers: what it says of their flaws, and what it rebuilds."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import yaml
import zarr

from ogfcloud import InputError, Study
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import open_run
from ogfcloud.cube.items import TileItems
from ogfcloud.errors import ReadError
from ogfcloud.grid import touched_cells
from ogfcloud.sources.sentinel2 import Sentinel2
from ogfcloud.stages.cube import build_cube, build_layers, layer_notes
from tests import tiny
from tests.providers import tessera, worldcover
from tests.providers.sentinel2 import write_scene
from tests.sources.optical import BOUNDS, flat, june, small_grid
from tests.sources.rasters import catalog


def make_study(folder, layers, tile_size=32, **more):
    gpd.GeoSeries([small_grid().area], crs=3035).to_file(folder / "area.gpkg")
    grid = {"crs": "EPSG:3035", "resolution_m": 10, "tile_size": tile_size}
    settings = {"output": "out", "year": 2020, "area": "area.gpkg", "grid": grid, "layers": layers}
    (folder / "study.yaml").write_text(yaml.safe_dump(settings | more))
    return Study.from_file(folder / "study.yaml")


def build(study, stage=build_cube):
    with open_run(ParcelInputs(study.config), "local", workers=2, progress=False) as run:
        run.progress.begin("cube")
        return stage(run)


def noise(shift):
    return lambda lon, lat: np.random.default_rng(int(lon.sum())).normal(shift, 1, (8, *lon.shape))


def write_tessera(folder, shift=0):
    return tessera.write_zarr(
        folder, folder, BOUNDS, 2020, {34: noise(0), 35: noise(shift)}, shard=256
    )


def write_worldcover(folder):
    def values(lon, lat):
        return dict.fromkeys(worldcover.BANDS, (lon - 23.99) * 10) | {"map": 10}

    return worldcover.write_worldcover(folder, str(folder), BOUNDS, 2020, values)


def test_scenes_that_are_left_out_stay_named_and_rebuild_nothing(tmp_path):
    def scene(day, **options):
        return write_scene(tmp_path, tmp_path, BOUNDS, june(day), flat(red=0.03), **options)

    items = [scene(1, layout="legacy")]
    layer = {"source": "sentinel2", "catalog": catalog(tmp_path, items), "bands": "red"}
    study = make_study(tmp_path, {"s2": layer})
    inputs = ParcelInputs(study.config)
    keys = inputs.items("s2", inputs.grid).keys
    doubtful = scene(2, layout="legacy", baseline="04.00", flag=False)
    catalog(tmp_path, [*items, doubtful])
    inputs = ParcelInputs(study.config)
    planned = layer_notes(inputs, ["s2"], inputs.grid)
    assert inputs.items("s2", inputs.grid).keys == keys
    assert doubtful["id"] in planned[0]
    assert planned[1].startswith("Layer s2 in 2020: There is no scene in 2020-01, ")
    assert build(study)[1].notes == planned
    catalog(tmp_path, items)
    assert build(study)[1].notes == planned[1:]  # a local catalogue is read anew


def test_a_plan_and_a_result_carry_the_notes_of_a_search(tmp_path):
    bounds = gpd.GeoSeries(tiny.make_parcels().buffer(99)).to_crs(4326).total_bounds
    items = [write_scene(tmp_path, tmp_path, bounds, june(1), flat(red=0.03))]
    layer = {"source": "sentinel2", "catalog": catalog(tmp_path, items), "bands": "red"}
    study = tiny.write_study(tmp_path, year=2020, layers={"s2": layer})
    [note] = [note for note in study.plan().notes if "no scene in 2020-01" in note]
    assert study.run(progress=False).summary["notes"].count(note) == 1


def test_corrupt_scales_are_named_and_stop_a_run_only_as_a_gap_does(tmp_path):
    layer = write_tessera(tmp_path)
    zarr.open_array(f"{layer['url']}/utm35/scales")[3] = 1273
    with pytest.raises(InputError, match=r"lacks \d\d\.\d%.*utm35-2020-0-0"):
        build(make_study(tmp_path, {"t": layer}))
    study = make_study(tmp_path, {"t": layer}, max_missing=0.6)
    [note] = build(study)[1].notes
    assert "corrupt in utm35-2020-0-0" in note
    assert tiny.computed(study) == {}
    inputs = ParcelInputs(study.config)
    assert layer_notes(inputs, ["t"], inputs.grid) == [note]


@pytest.mark.parametrize(("shift", "noted"), [(0, 0), (6, 1)])
def test_every_seam_is_listed_and_one_that_stands_out_is_noted(tmp_path, shift, noted):
    outputs = build(make_study(tmp_path, {"t": write_tessera(tmp_path, shift)}, 64))[1]
    [seam] = outputs.tables["seams"].itertuples()
    assert (seam.layer, {seam.first, seam.second}) == ("t", {"utm34-2020-0-0", "utm35-2020-0-0"})
    assert len(outputs.notes) == noted == (seam.ratio > 2)


def test_a_second_grid_over_the_area_does_not_make_the_first_stale(tmp_path):
    def both(run):
        grids = run.inputs.grid, run.inputs.aoa_grid
        found = [run.inputs.items("eo", grid) for grid in grids]
        assert found[0].keys == found[1].keys
        return [build_layers(run, grid, ["eo"]) for grid in grids]

    study = make_study(tmp_path, {"eo": write_worldcover(tmp_path)}, aoa={"resolution_m": 100})
    build(study, both)
    build(study, both)
    assert tiny.computed(study) == {}


def test_layers_align_exactly_and_tile_size_changes_no_value(tmp_path):
    layers = {"t": write_tessera(tmp_path), "eo": write_worldcover(tmp_path)}
    small, large = (make_study(tmp_path, layers, size).cube(progress=False) for size in (16, 512))
    assert small["t"].shape[1:] == small["eo"].shape[1:] == small_grid().geobox.shape.yx
    assert small.compute().identical(large.compute())


def test_each_task_owns_one_shard_and_a_lost_one_is_never_a_gap(tmp_path):
    study = make_study(tmp_path, {"eo": write_worldcover(tmp_path)}, 16)
    cube, store = build(study)[0], ParcelInputs(study.config).store
    shards = sorted((tmp_path / "out").glob("cache/cube/*/*/layer.zarr/values/c/0/*/*"))
    assert len(shards) == len(cube.grid.tiles) == tiny.computed(study)["cube"]
    shards[0].unlink()
    with pytest.raises(ReadError, match="damaged"):
        cube.tile((0, 0), ["eo"]).read(store)
    assert study.cube(progress=False)["eo"][:, 8, 8].notnull().all()
    assert tiny.computed(study) == {"cube": 1}


def test_scenes_are_read_once_for_neighbouring_tiles_and_a_lost_tile_is_rebuilt(
    tmp_path, monkeypatch
):
    def ramp(lon, lat, day):
        return {"red": (lon - BOUNDS[0]) * 10 + (lat - BOUNDS[1]) * 30 + day.day / 100}

    items = [write_scene(tmp_path, tmp_path, BOUNDS, june(day), ramp) for day in (1, 2)]
    layer = {"source": "sentinel2", "catalog": catalog(tmp_path, items), "bands": "red"}
    study, windows, read = make_study(tmp_path, {"s2": layer}, tile_size=16), [], Sentinel2.read
    inputs = ParcelInputs(study.config)
    found, grid = inputs.items("s2", inputs.grid), inputs.grid
    inside = touched_cells(grid.area, grid.geobox)
    expected = (
        TileItems(found.source, found.layout, found.items, "").read(grid.geobox, inside).values
    )
    monkeypatch.setattr(Sentinel2, "read", lambda *args: windows.append(args[-1]) or read(*args))
    for lost in grid.tiles[1], grid.tiles[-1], None:
        cube = build(study)[0]
        for tile in grid.tiles:
            cube.tile(tile, ["s2"]).read(inputs.store)  # checks the tile against its record
        np.testing.assert_array_equal(cube.to_xarray(inputs.store)["s2"], expected)
        if lost:
            inputs.store.remove(cube.records["s2"][lost].address)
    assert windows == [grid.geobox, *(grid.tile_geobox(grid.tiles[k]) for k in (1, -1))]


def test_parcels_far_apart_have_only_their_own_tiles(tmp_path):
    study, near = tiny.write_study(tmp_path), tiny.make_parcels()
    far = near.assign(name=near["name"] + "b", geometry=near.translate(0, -500_000))
    pd.concat([near, far]).to_file(tmp_path / "parcels.gpkg")
    grid = ParcelInputs(study.config).grid
    assert grid.area.covers(shapely.union_all([*near.geometry, *far.geometry]))
    assert len(grid.tiles) <= 10 < grid.geobox.height // grid.tile_size
