import json

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, TransposeCodec
from zarr.codecs.numcodecs import PCodec

from ogfcloud.io.arrays import Shard

VALUES = np.random.default_rng(0).random((3, 256, 256), "float32")
VALUES[:, 32:64, 64:96] = np.inf


def write(folder, **options):
    layout = {"chunks": (3, 32, 32), "shards": VALUES.shape, "fill_value": np.inf}
    zarr.create_array(folder / "a", data=VALUES, **layout | options)
    return "a/c/0/0/0", json.loads((folder / "a/zarr.json").read_text())


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"compressors": BloscCodec(cname="zstd")},
        lambda: {"compressors": GzipCodec()},
        lambda: {"compressors": None, "serializer": PCodec()},
    ],
)
def test_a_window_is_what_zarr_wrote(tmp_path, options):
    key, array = write(tmp_path, **options())
    assert Shard.can_read(array)
    window = Shard(f"{tmp_path}/{key}", array).read(slice(5, 130), slice(33, 101))
    np.testing.assert_array_equal(window, VALUES[:, 5:130, 33:101])


@pytest.mark.parametrize(
    "options",
    [
        {"serializer": BytesCodec(endian="big")},
        {"shards": {"shape": VALUES.shape, "index_location": "start"}},
        {"shards": None},
        {"chunks": (1, 32, 32)},
        {"filters": [TransposeCodec(order=(0, 2, 1))]},
    ],
)
def test_any_other_layout_is_left_to_zarr(tmp_path, options):
    assert not Shard.can_read(write(tmp_path, **options)[1])


def test_a_window_costs_few_requests_and_a_part_of_the_shard(tmp_path, server):
    key, array = write(tmp_path)
    Shard(f"{server.url}/{key}", array).read(slice(0, 128), slice(0, 128))
    assert len(server.requests()) < 16 / 2
    assert sum(request["bytes"] for request in server.requests()) < VALUES.nbytes / 2
