"""Tables and arrays in place of files, and Zarr and NetCDF files as layers."""

import gc
import shutil
from pathlib import Path

import geopandas as gpd
import numcodecs
import numpy as np
import pandas as pd
import pytest
import rioxarray
import xarray as xr
from affine import Affine
from odc.geo.xr import xr_coords

from ogfcloud import InputError, Study, compare
from ogfcloud.commands.package import pack
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.cube.items import TileItems, copy_to_store
from ogfcloud.grid import Grid
from ogfcloud.io.xarrays import geobox_of
from tests import tiny
from tests.servers import serve

GRID = Grid(tiny.CRS, tiny.STEP, tiny.make_parcels().geometry[0])
AREA = gpd.GeoSeries([GRID.area], crs=tiny.CRS)
DAYS = pd.to_datetime(["2019-07-01", "2020-05-01", "2020-06-01", "2020-07-01"])
LABEL = {"column": "kind", "positive": ["old"], "negative": ["young"]}


def array(*shape, dims=("band",), **coords):
    values = np.random.default_rng(0).integers(1, 999, (*shape, 6, 6)).astype("float32")
    return xr.DataArray(values, coords | xr_coords(GRID.geobox), (*dims[: len(shape)], "y", "x"))


def study_of(layer, folder, **more):
    grid = {"crs": tiny.CRS, "resolution_m": tiny.STEP}
    settings = {"output": "out", "grid": grid, "area": AREA, "layers": {"one": layer}}
    return Study.from_dict(settings | more, folder)


def read(layer, folder, **more):
    """A layer's band names and values, as a worker gets them once its files are in the store."""
    inputs = ParcelInputs(study_of(layer, folder, **more).config)
    found = inputs.items("one", inputs.grid)
    items = copy_to_store(inputs.store, found.items, {})
    patch = TileItems(found.source, found.layout, items, "").read(inputs.grid.geobox)
    return found.layout.bands, patch.values


def test_a_study_from_memory_equals_the_one_from_files_and_follows_its_content(
    plain_result, tmp_path
):
    tiny.write_study(tmp_path)
    height, noise = (rioxarray.open_rasterio(tmp_path / f"{n}.tif") for n in ("height", "noise"))
    parcels = tiny.make_parcels().set_index("name").astype({"kind": "category"})

    def study(height):
        layers = {"height": {"source": "raster", "path": height}, "noise": noise.chunk(x=40)}
        block = {"path": parcels, "id": "name", "label": LABEL}
        return tiny.from_dict(tmp_path, parcels=block, layers=layers)

    result = study(height.load()).run(progress=False)
    tiny.assert_same_results(result, plain_result)
    again = study(height.chunk(7))
    arrived = Study.from_submission(
        again.config.output, pack(ParcelInputs(again.config)), tmp_path / "job"
    )
    assert arrived.run(progress=False).id == result.id
    height[0, 3, 3] += 1
    assert study(height).cube(progress=False)["height"][0, 2, 2] == height[0, 3, 3]


def test_the_copy_follows_the_values_alone_and_goes_with_its_last_study(tmp_path):
    one = array(2) + 0.5
    moved = one.copy()
    moved[0, 0, 0] += 1
    studies = [study_of(each, tmp_path) for each in (one, one.chunk(2).transpose("x", ...), moved)]
    paths = [Path(study.config.layers["one"].path[0]) for study in studies]
    assert paths[0] == paths[1] != paths[2]
    del studies[::2]
    gc.collect()
    assert [path.exists() for path in paths] == [True, True, False]


def test_bands_chosen_from_a_file_keep_their_own_names(tmp_path):
    opened = array(3, band=[1, 2, 3]).assign_attrs(long_name=("blue", "green", "red"))
    for numbers, names in ([3, 2, 1], ("red", "green", "blue")), ([3, 1], ("red", "blue")):
        assert read(opened.sel(band=numbers), tmp_path)[0] == names


def test_a_mask_does_not_take_the_nodata_of_what_was_compared(tmp_path):
    mask = (array() > 500).assign_attrs(_FillValue=0, scale_factor=0.1)
    np.testing.assert_array_equal(read(mask, tmp_path)[1][0], mask)


def test_a_zarr_store_of_pickles_is_not_read(tmp_path):
    options = {"zarr_format": 2, "encoding": {"x": {"filters": [numcodecs.Pickle()]}}}
    array().rename("a").to_zarr(tmp_path / "a.zarr", consolidated=False, **options)
    with pytest.raises(InputError, match="stored as pickles"):
        read({"source": "raster", "path": "a.zarr"}, tmp_path)


def test_arrays_are_read_from_s3_and_reach_workers_through_it(tmp_path, monkeypatch):
    one, bucket = array(2, band=["a", "b"]).rename("any"), tmp_path / "bucket"
    one.to_zarr(bucket / "a.zarr", consolidated=False)
    for engine in "h5netcdf", "scipy":
        one.to_netcdf(bucket / f"{engine}.nc", engine=engine)
    with serve(tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        for path in one, *(f"s3://bucket/{name}" for name in ("a.zarr", "h5netcdf.nc", "scipy.nc")):
            layer = {"source": "raster", "path": path}
            bands, values = read(layer, tmp_path, output="s3://bucket/out")
            assert bands == ("a", "b")
            np.testing.assert_array_equal(values, one)


@pytest.mark.parametrize("kind", ["memory", "zarr", "h5netcdf", "scipy"])
def test_dates_are_scenes_with_a_year_and_a_mask(kind, tmp_path):
    series = array(4, dims=["time"], time=DAYS)
    cloud = (series % 3 == 0).astype("int8")
    path = scenes = xr.Dataset({"red": series, "cloud": cloud}).isel(y=np.s_[::-1])
    if kind == "memory":
        path = scenes.assign_coords(time=DAYS.tz_localize("UTC"))
    elif kind == "zarr":
        scenes.to_zarr(path := tmp_path / "s.zarr", consolidated=False)
    else:
        scenes.to_netcdf(path := tmp_path / "s.nc", engine=kind)
    layer = {"source": "raster", "path": path, "mask": {"asset": "cloud", "keep": 0}}
    bands, values = read(layer, tmp_path, year=2020)
    assert bands == ("red",)
    np.testing.assert_array_equal(values[0], series.where(cloud == 0)[1:].median("time"))
    with pytest.raises(InputError, match="would be mixed"):
        read(layer, tmp_path)


@pytest.mark.parametrize("ending", [None, "zarr", "nc"])
def test_names_scales_and_fills_are_honoured(ending, tmp_path):
    stored = array(2, band=["red", "nir"]).astype("int16").rename("any")
    stored[:, 1, 2] = -7
    path = stored = stored.assign_attrs(_FillValue=-7, scale_factor=0.5).transpose("y", "x", "band")
    if ending:
        decoded, path = xr.decode_cf(stored.to_dataset()), tmp_path / f"a.{ending}"
        decoded.to_zarr(path, consolidated=False) if ending == "zarr" else decoded.to_netcdf(path)
    bands, values = read({"source": "raster", "path": path, "bands": ["nir", "red"]}, tmp_path)
    assert bands == ("nir", "red")
    expected = (stored.where(stored != -7) / 2).transpose("band", ...)
    np.testing.assert_array_equal(values, expected[::-1])


def test_our_own_cube_is_a_layer(tmp_path):
    codes = array(1, 2, dims=["time", "band"], time=DAYS[:1], band=["a", "b"]) % 100
    layer = {"source": "stac", "catalog": codes.astype("int8"), "scale": 0.5}
    cube = study_of(layer, tmp_path).cube(progress=False)
    cube.to_zarr(tmp_path / "saved.zarr", consolidated=False)
    stored = shutil.copytree(cube["one"].encoding["source"], tmp_path / "stored")
    for path in cube["one"], tmp_path / "saved.zarr", stored:
        bands, values = read({"source": "raster", "path": path}, tmp_path)
        assert bands == ("a", "b")
        np.testing.assert_array_equal(values, codes[0] / 2)


def test_the_variables_of_a_zarr_store_have_one_order(tmp_path):
    names = tuple("abcdef")
    dataset = xr.Dataset({name: array() + k for k, name in reversed(list(enumerate(names)))})
    bands, values = read(dataset, tmp_path)
    assert bands == names
    np.testing.assert_array_equal(values, [dataset[name] for name in names])


def test_an_edit_to_a_zarr_store_is_seen(tmp_path):
    layer = {"source": "raster", "path": "a.zarr"}
    for value in 1, 2:
        (array() + value).rename("a").to_zarr(tmp_path / "a.zarr", mode="w", consolidated=False)
        np.testing.assert_array_equal(read(layer, tmp_path)[1][0], array() + value)


def test_other_sources_take_them_too(tmp_path):
    slope = xr.zeros_like(array()) + array().x - tiny.WEST
    _, values = read({"source": "terrain", "path": slope}, tmp_path)
    assert values[1, 3, 3] == pytest.approx(45, abs=0.1)
    _, values = read({"source": "roads", "path": AREA.boundary}, tmp_path)
    assert values[0, 2, 2] == pytest.approx(125, abs=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (array().drop_vars("spatial_ref").drop_attrs(), r"layers\.one has no CRS"),
        (array().isel(x=[0, 1, 4]), "not evenly spaced"),
        (array().isel(x=0), "is no map"),
        (array(2, 2, dims=["band", "depth"]), "at most one of bands"),
    ],
)
def test_an_array_with_no_clear_place_is_refused(given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        study_of(given, tmp_path)


@pytest.mark.parametrize("shift", [0, 5])
def test_stackstacs_corners_and_its_centres_give_the_same_place(shift):
    transform = Affine(10, 0, 500, 0, -10, 900)
    coords = {"y": 880 - shift - 10 * np.arange(3), "x": 510 + shift + 10 * np.arange(4)}
    array = xr.DataArray(np.ones((3, 4)), coords, attrs={"crs": tiny.CRS, "transform": transform})
    assert geobox_of(array, "array").transform == Affine(10, 0, 510, 0, -10, 880)


def test_an_array_is_no_outline(tmp_path):
    with pytest.raises(InputError, match="forest: give a GeoDataFrame"):
        study_of(array(), tmp_path, forest=array() > 0)


def test_plots_forest_and_zones_need_no_file(tmp_path):
    tiny.write_study(tmp_path)
    stands = tiny.make_parcels()
    plots = stands[["kind"]].assign(x=stands.centroid.x, y=stands.centroid.y)
    study = tiny.from_dict(
        tmp_path,
        parcels=None,
        labels={"path": plots, "crs": tiny.CRS, "label": LABEL},
        forest=stands.geometry,
        zones={"strips": {"path": stands.dissolve("strip"), "column": "strip"}},
    )
    result = study.run(progress=False)
    assert result.table("zones")["forest_ha"].tolist() == [32 * tiny.PARCEL_HA] * 3 + [0]
    assert set(compare(result, result).skill["labels"]) == {72}
