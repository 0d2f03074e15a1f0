"""Real servers on loopback. `make test-services` installs them and runs these tests."""

import logging
import uuid
from pathlib import Path

import pytest
from s3fs import S3FileSystem

from tests import tiny
from tests.services import catalog, hub, kubernetes, storage


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("services")
            if "kube" in item.fixturenames:
                item.add_marker("pods")


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    if not (Path.home() / "hosts").exists():  # which the script `isolated` makes
        pytest.exit("These tests need a network of their own. Run `make test-services`.", 2)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """A file system on a running MinIO that no fault or variable affects."""
    with storage.run_minio(tmp_path_factory.mktemp("minio")):
        key, secret = storage.KEYS.values()
        yield S3FileSystem(
            key=key, secret=secret, endpoint_url=storage.MINIO, use_listings_cache=False
        )


@pytest.fixture(scope="session")
def private_store(tmp_path_factory):
    """The certificate of a MinIO that nobody trusts, with the tiny study's files in s3://mine."""
    folder = tmp_path_factory.mktemp("private")
    with storage.run_minio(folder, storage.PRIVATE):
        key, secret = storage.KEYS.values()
        client = {"endpoint_url": storage.PRIVATE, "verify": str(folder / "public.crt")}
        files = S3FileSystem(key=key, secret=secret, client_kwargs=client)
        files.mkdir("mine")
        tiny.write_study(folder / "tiny")
        files.put_file(str(folder / "tiny/height.tif"), "mine/height.tif")
        yield folder / "public.crt"


@pytest.fixture
def set_aws(monkeypatch):
    """Set AWS_* variables, or with None unset them, for this process and its children."""

    # Zarr never closes its connections, which asyncio reports when they are dropped here.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)

    def change(**variables):
        for name, value in variables.items():
            monkeypatch.delenv(name, raising=False)
            if value is not None:
                monkeypatch.setenv(name, value)
        S3FileSystem.clear_instance_cache()

    yield change
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(minio, set_aws):
    """The s3:// address of an empty bucket, with the AWS_* variables set to reach it."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    minio.mkdir(name)
    set_aws(AWS_ENDPOINT_URL=storage.MINIO, **storage.KEYS)
    return f"s3://{name}"


@pytest.fixture
def faults(bucket, set_aws, tmp_path_factory):
    """Sends all S3 requests through a proxy that fails them once `faults.fail(share)` is called."""
    with storage.run_proxy(tmp_path_factory.mktemp("proxy")) as control:
        set_aws(AWS_ENDPOINT_URL=storage.PROXY)
        yield control


@pytest.fixture(scope="session")
def _stac_server(tmp_path_factory):
    with catalog.run_stac(tmp_path_factory.mktemp("stac")) as server:
        yield server


@pytest.fixture
def stac(_stac_server):
    """An empty STAC API, with `url`, `add_collection`, `add_items` and `remove_item`."""
    yield _stac_server
    _stac_server.clear()


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """etcd, the API server, the controllers and the Dask operator, with pods as processes."""
    folder = tmp_path_factory.mktemp("kubernetes")
    with kubernetes.run_control_plane(folder) as plane:
        yield plane


@pytest.fixture
def kube(control_plane, bucket, monkeypatch):
    """An empty namespace with the store's keys in a Secret. `kube.install` installs the chart."""
    with kubernetes.open_namespace(control_plane, monkeypatch) as namespace:
        yield namespace


@pytest.fixture
def jupyterhub(bucket, tmp_path_factory):
    """A JupyterHub with a Dask Gateway. `jupyterhub.execute(code)` uses a user's kernel."""
    with hub.run_hub(tmp_path_factory.mktemp("hub")) as server:
        yield server
