import json

import numpy as np
import pytest
from planetary_computer import sas
from planetary_computer.settings import Settings

from ogfcloud.errors import ReadError
from ogfcloud.io.remote import sign_planetary_computer
from ogfcloud.sources.sentinel2 import Sentinel2
from tests.providers.planetary_computer import write_token
from tests.providers.sentinel2 import write_scene
from tests.sources.optical import BOUNDS, flat, june, small_grid
from tests.sources.rasters import frozen

BLOB = "https://account.blob.core.windows.net/container/a.tif"  # signed here, never opened


@pytest.fixture(autouse=True)
def token_service(server, monkeypatch):
    monkeypatch.setattr(Settings, "get", lambda: Settings(None, f"{server.url}/token"))
    monkeypatch.setattr(sas, "TOKEN_CACHE", {})


def test_a_token_is_retried_and_then_shared_by_its_container(server, tmp_path):
    write_token(tmp_path, "account", "container", "sig=one")
    server.fail("token", 429, times=1)
    assert {sign_planetary_computer(BLOB) for _ in range(3)} == {f"{BLOB}?sig=one"}
    assert [request["status"] for request in server.requests()] == [429, 200]


def test_other_addresses_need_no_token(server):
    for href in ("/data/a.tif", "s3://bucket/a.tif", f"{server.url}/a.tif", f"{BLOB}?sig=own"):
        assert sign_planetary_computer(href) == href
    assert not server.requests()


def test_a_refusal_says_where_to_put_a_key(server):
    server.fail("token", 403)
    with pytest.raises(ReadError, match=r"a\.tif.*PC_SDK_SUBSCRIPTION_KEY"):
        sign_planetary_computer(BLOB)


def test_a_task_renews_its_token_and_items_hold_none(server, tmp_path, monkeypatch):
    host, port = server.url.removeprefix("http://").split(":")
    monkeypatch.setattr(sas, "BLOB_STORAGE_DOMAIN", f":{port}")
    server.publish(
        [write_scene(tmp_path, server.url, BOUNDS, june(1), flat(red=0.03), layout="pc")]
    )
    source = Sentinel2(catalog=server.api, bands="red")
    items, layout = frozen(source, small_grid(), 2020)
    assert "sig=" not in json.dumps(items[0].to_dict())
    server.fail(r"\.tif$", 409)
    for token in ("sig=first", "sig=second"):
        write_token(tmp_path, host.partition(".")[0], "sentinel2-l2", token, minutes=0.5)
        assert np.allclose(source.read(items, layout, small_grid().geobox).values, 0.03)
        server.fail(token, 403)
    with pytest.raises(ReadError, match=r"SCL\.tif") as caught:
        source.read(items, layout, small_grid().geobox)
    assert "sig=" not in str(caught.value)
