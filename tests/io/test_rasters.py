import logging
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from ogfcloud.errors import ReadError
from ogfcloud.io.bands import Band
from ogfcloud.io.rasters import RasterFile
from ogfcloud.io.remote import ATTEMPTS, public_url
from tests.sources.rasters import write

VALUES = np.random.default_rng(0).random((512, 512), "float32")


@pytest.fixture
def url(server, tmp_path):
    (tmp_path / "bucket").mkdir()
    write(tmp_path / "bucket/a.tif", VALUES, tiled=True, compress="deflate")
    return f"{server.url}/bucket/a.tif"


def fetch(href, side=512, **options):
    with RasterFile(href, **options) as file:
        return file.read([Band()], slice(0, side), slice(0, side))[0]


def test_a_window_costs_a_part_of_the_file(server, url):
    np.testing.assert_array_equal(fetch(url, 100), VALUES[:100, :100])
    assert sum(request["method"] == "GET" for request in server.requests()) == 2
    assert sum(request["bytes"] for request in server.requests()) < VALUES.nbytes / 3


@pytest.mark.parametrize("status", [429, 500, 503, "cut"])
@pytest.mark.parametrize("after", [0, 1, 2])
def test_a_passing_failure_is_retried(server, url, status, after):
    server.fail("a.tif", status, times=3, after=after)
    np.testing.assert_array_equal(fetch(url), VALUES)


@pytest.mark.parametrize(("status", "after"), [(503, 0), (403, 2), ("cut", 0), ("cut", 2)])
def test_a_lasting_failure_names_the_asset_but_not_its_signature(
    server, url, caplog, status, after
):
    caplog.set_level(logging.DEBUG)
    server.fail("a.tif", status, after=after)
    signature = "?sig=hidden"
    with pytest.raises(ReadError, match=r"bucket/a\.tif") as caught:
        fetch(url, sign=lambda href: href + signature)
    assert "hidden" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_missing_file_fails_at_once_and_is_not_remembered(server, url):
    server.fail("a.tif", 404)
    with pytest.raises(ReadError, match="404"):
        fetch(url)
    assert len(server.requests()) < ATTEMPTS
    server.reset()
    np.testing.assert_array_equal(fetch(url), VALUES)


def test_a_replaced_file_is_read_afresh(url, tmp_path):
    fetch(url)
    write(tmp_path / "bucket/a.tif", VALUES + 1)
    np.testing.assert_array_equal(fetch(url), VALUES + 1)


def test_an_expired_signature_is_renewed(server, url):
    tokens = count()
    server.fail("token=0", 403, after=2)
    np.testing.assert_array_equal(fetch(url, sign=lambda u: f"{u}?token={next(tokens)}"), VALUES)


def test_keys_go_to_the_users_endpoint_and_not_to_a_public_bucket(server, url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    server.fail("a.tif", 503, times=2)
    np.testing.assert_array_equal(fetch("s3://bucket/a.tif"), VALUES)
    assert all(request["signed"] for request in server.requests())
    server.reset()
    np.testing.assert_array_equal(fetch(public_url("s3://bucket/a.tif", server.url)), VALUES)
    assert not any(request["signed"] for request in server.requests())


def test_threads_can_read_one_file_at_once(url):
    with ThreadPoolExecutor(4) as pool:
        assert all((values == VALUES).all() for values in pool.map(fetch, [url] * 16))
