import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec
from zarr.codecs.numcodecs import PCodec

from ogfcloud.io.shards import Shard, read_node, shard_key

VALUES = np.random.default_rng(0).random((3, 256, 256), "float32")
VALUES[:, 32:64, 64:96] = np.inf


def write(folder, **options):
    layout = {"chunks": (3, 32, 32), "shards": VALUES.shape, "fill_value": np.inf}
    zarr.create_array(folder / "a", data=VALUES, **layout | options)
    array = read_node(f"{folder}/a")
    return f"a/{shard_key(array, 0, 0, 0)}", array


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"compressors": BloscCodec(cname="zstd")},
        lambda: {"compressors": GzipCodec(), "serializer": BytesCodec(endian="big")},
        lambda: {"compressors": None, "serializer": PCodec()},
        lambda: {"shards": {"shape": VALUES.shape, "index_location": "start"}},
        lambda: {"shards": None, "chunks": VALUES.shape},
    ],
)
def test_a_window_is_what_zarr_wrote(tmp_path, options):
    key, array = write(tmp_path, **options())
    window = Shard(f"{tmp_path}/{key}", array).read(slice(5, 130), slice(33, 101))
    np.testing.assert_array_equal(window, VALUES[:, 5:130, 33:101])


def test_a_window_costs_few_requests_and_a_part_of_the_shard(tmp_path, server):
    key, array = write(tmp_path)
    Shard(f"{server.url}/{key}", array).read(slice(0, 128), slice(0, 128))
    assert len(server.requests()) < 16 / 2
    assert sum(request["bytes"] for request in server.requests()) < VALUES.nbytes / 2
