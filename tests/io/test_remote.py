import geopandas as gpd
import pytest
import shapely

from ogfcloud.errors import ReadError
from ogfcloud.io import remote
from ogfcloud.io.files import fingerprint, with_sidecars
from ogfcloud.io.vectors import read_vector
from tests.servers import serve

STANDS = gpd.GeoDataFrame({"age": [140]}, geometry=[shapely.box(0, 0, 9, 9)], crs="EPSG:3035")


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "bucket").mkdir()
    monkeypatch.setattr(remote, "FIRST_WAIT_S", 0)
    with serve(tmp_path) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.shp.zip"])
def test_a_vector_file_reads_the_same_over_http_and_s3(server, tmp_path, name):
    STANDS.to_file(tmp_path / "bucket" / name)
    expected = read_vector(tmp_path / "bucket" / name, "EPSG:3035")
    server.fail(name, 503, times=2)
    for root in f"{server.url}/bucket", "s3://bucket":
        assert read_vector(f"{root}/{name}", "EPSG:3035").equals(expected)


def test_a_busy_server_is_not_taken_for_a_missing_file(server, tmp_path):
    STANDS.to_file(tmp_path / "a.shp")
    server.fail("a.dbf", 503)
    with pytest.raises(ReadError, match=r"a\.dbf: HTTP 503") as caught:
        read_vector(f"{server.url}/a.shp?sig=hidden", "EPSG:3035")
    assert "hidden" not in str(caught.value)


def test_a_remote_fingerprint_follows_the_file(server, tmp_path):
    prints = []
    for text in "one", "other":
        (tmp_path / "bucket/a").write_text(text)
        prints += [fingerprint(f"{server.url}/bucket/a"), fingerprint("s3://bucket/a")]
    assert prints[0] == prints[1] != prints[2] == prints[3]


def test_sidecars_are_found_by_name(tmp_path):
    names = ["a.tif", "a.TFW", "a.tif.aux.xml"]
    for name in [*names, "a.txt", "ab.tfw"]:
        (tmp_path / name).touch()
    assert [file.name for file in with_sidecars(str(tmp_path / "a.tif"))] == names


@pytest.mark.parametrize("failure", [503, "cut"])
def test_of_many_spans_only_those_that_failed_are_asked_for_again(server, tmp_path, failure):
    (tmp_path / "a").write_bytes(content := bytes(range(251)) * 2000)
    spans = [(start, start + 9) for start in range(0, 500_000, 100_000)]
    server.fail("/a", failure, times=2)
    assert remote.read_spans(f"{server.url}/a", spans) == [content[slice(*s)] for s in spans]
    assert len(server.requests()) == len(spans) + 2
    with pytest.raises(ReadError, match="truncated"):
        remote.read_spans(f"{server.url}/a", [(0, 9), (500_000, 600_000)])


def test_a_netrc_file_and_a_proxy_are_heeded_from_when_they_are_set(server, tmp_path, monkeypatch):
    (tmp_path / "a").write_text("text")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    remote.read_bytes(f"{server.url}/a")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login dummy password dummy")
    remote.read_bytes(f"{server.url}/a")
    (tmp_path / "netrc").unlink()
    assert [request["signed"] for request in server.requests()] == [False, True]
    with serve(tmp_path) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert remote.read_bytes(f"{server.url}/a") == b"text"
        monkeypatch.delenv("http_proxy")
        assert len(proxy.requests()) == 1
