import os
from itertools import product

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from ogfcloud.errors import ReadError
from ogfcloud.io.bands import Band
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.tiff import TiledFile
from tests.sources.rasters import CRS, corner

USUAL = {
    "dtype": "uint16",
    "compress": "deflate",
    "predictor": 2,
    "interleave": "band",
    "tiled": True,
    "blockxsize": 32,
    "blockysize": 16,
}


def write_tiff(path, **changes):
    profile = USUAL | changes
    values = np.random.default_rng(0).integers(0, 2 ** profile.get("nbits", 16), (3, 70, 90))
    values[:, 16:32] = 0
    with rasterio.open(path, "w", "GTiff", 90, 70, 3, CRS, corner(), **profile) as file:
        file.write(values.astype(profile["dtype"]))
    return str(path), values.astype(profile["dtype"])


@pytest.mark.parametrize(
    ("changes", "by_gdal"),
    [
        ({}, False),
        ({"predictor": 1}, False),
        ({"dtype": "int16", "bigtiff": "yes"}, False),
        ({"dtype": "int8", "compress": "zstd"}, False),
        ({"dtype": "int8", "compress": "zstd", "predictor": 1}, False),
        ({"endianness": "big"}, False),
        ({"interleave": "pixel"}, True),
        ({"tiled": False}, True),
        ({"sparse_ok": True}, True),
        ({"nbits": 15, "predictor": 1}, True),
        ({"compress": "lzw"}, False),
        ({"dtype": "float32", "predictor": 3}, False),
    ],
)
def test_any_window_of_any_tiff_is_what_was_written(tmp_path, monkeypatch, changes, by_gdal):
    path, values = write_tiff(tmp_path / "a.tif", **changes)
    if not by_gdal:
        monkeypatch.delattr(RasterFile, "read_window")
    with TiledFile(path) as file:
        for window in np.s_[0:70, 0:90], np.s_[5:41, 33:65], np.s_[69:70, 89:90], np.s_[3:9, 2:7]:
            found = file.read_window([3, 1], *window)
            np.testing.assert_array_equal(found, values[[2, 0]][:, *window], strict=True)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("kind", [RasterFile, TiledFile])
@pytest.mark.parametrize("failure", ["cut", 503])
def test_no_lost_part_of_a_long_header_changes_a_value(tmp_path, server, kind, failure):
    stored = np.random.default_rng(0).integers(0, 9, (64, 96, 96), "int8")
    profile = USUAL | {"dtype": "int8", "blockxsize": 16}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 96, 96, 64, CRS, corner(), **profile) as f:
        f.nodata, f.scales, f.descriptions = 0, [2] * 64, ["a long name " * 40] * 64
        f.write(stored)
    rasterio.shutil.copy(f.name, tmp_path / "b.tif", copy_src_overviews=True, **profile)
    bands, whole = [Band(index) for index in range(1, 65)], slice(0, 96)
    for name, request in product("ab", range(6)):
        server.reset()
        server.fail("tif", failure, times=1, after=request)
        with kind(f"{server.url}/{name}.tif") as file:
            found = file.read(bands, whole, whole)
        np.testing.assert_array_equal(found, np.where(stored, 2 * stored, np.nan))


def test_a_damaged_block_is_an_error(tmp_path):
    path, _ = write_tiff(tmp_path / "a.tif")
    with rasterio.open(path) as dataset, (tmp_path / "a.tif").open("r+b") as file:
        file.seek(int(dataset.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", bidx=1)) + 100)
        file.write(b"damage")
    with TiledFile(path) as file, pytest.raises(ReadError, match=r"a\.tif is damaged"):
        file.read_window([1], slice(0, 1), slice(0, 1))


def test_a_web_file_shares_no_header_with_one_that_differs_in_a_tag(tmp_path, server):
    changes = {"a": {}, "b": {"nodata": 5}, "c": {"transform": corner(20)}, "d": {"scales": [2]}}
    changes |= {"e": {"mask": np.eye(32, dtype=bool)}}
    values = np.arange(32 * 32, dtype="uint16").reshape(32, 32)
    for name, change in changes.items():
        with rasterio.open(
            tmp_path / f"{name}.tif", "w", "GTiff", 32, 32, 1, CRS, corner(), **USUAL
        ) as file:
            file.write(values, 1)
            for key, value in change.items():
                file.write_mask(value) if key == "mask" else setattr(file, key, value)
    whole = [Band()], slice(0, 32), slice(0, 32)
    for name in changes:
        with TiledFile(f"{server.url}/{name}.tif") as file, RasterFile(file.href) as plain:
            assert file.geobox == plain.geobox
            np.testing.assert_array_equal(file.read(*whole), plain.read(*whole))


@pytest.mark.parametrize("overview", [0, 1])
def test_an_overview_is_what_gdal_reads(tmp_path, monkeypatch, overview):
    path, _ = write_tiff(tmp_path / "a.tif")
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4])
    window = [1, 3], slice(2, 17), slice(1, 22)
    with rasterio.open(path, overview_level=overview) as plain:
        expected, transform = plain.read(window[0])[:, *window[1:]], plain.transform
    monkeypatch.delattr(RasterFile, "read_window")
    with TiledFile(path).overview(2 ** (overview + 1) + 0.5) as file:
        assert file.geobox.transform.almost_equals(transform)
        np.testing.assert_array_equal(file.read_window(*window), expected)


@pytest.mark.parametrize("size", [0, 6, 100, 260, 400, 5000])
@pytest.mark.parametrize("web", [False, True])
def test_a_truncated_file_is_an_error(tmp_path, server, size, web):
    path, _ = write_tiff(tmp_path / "a.tif")
    os.truncate(path, size)
    with pytest.raises(ReadError, match=r"a\.tif"):
        TiledFile(f"{server.url}/a.tif" if web else path).read_window(
            [3], slice(69, 70), slice(0, 1)
        )


def test_another_format_is_left_to_gdal(tmp_path):
    path, values = write_tiff(tmp_path / "a.tif")
    rasterio.shutil.copy(path, tmp_path / "a.img", driver="HFA")
    with TiledFile(str(tmp_path / "a.img")) as file:
        np.testing.assert_array_equal(file.read_window([1], slice(0, 70), slice(0, 90)), values[:1])
