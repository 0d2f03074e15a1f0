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
