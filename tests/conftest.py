import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests reach only servers that they start, with dummy keys.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret123",
    AWS_EC2_METADATA_DISABLED="true",
    CPL_AWS_AUTODETECT_EC2="NO",
    PROJ_NETWORK="OFF",  # conda turns it on, and PROJ then fetches datum grids
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",  # as docs/deployment.md asks on Python 3.11
)

# Imported with no root handler, Dask cuts its logger off. pytest then puts its own handlers there,
# a local cluster silences them, and `caplog` misses our warnings.
logging.getLogger().addHandler(logging.NullHandler())

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which their licences keep out of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the real data sets are not in {folder}")
    return folder


@pytest.fixture(scope="session")
def tiny_result(tmp_path_factory):
    """A published result with two feature sets, and a buffer too wide to train with."""
    from tests.tiny import write_study

    study = write_study(
        tmp_path_factory.mktemp("tiny"),
        layers={"xy": {"source": "coordinates"}},
        feature_sets={"xy": ["xy"], "full": ["height", "noise"]},
        validation={"buffers_km": [0, 0.5, 50]},
    )
    return study.run(progress=False)


@pytest.fixture(scope="session")
def plain_result(tmp_path_factory):
    """The tiny study as it comes, run by one worker with nothing in its way."""
    from tests.tiny import write_study

    return write_study(tmp_path_factory.mktemp("plain")).run(workers=1, progress=False)


@pytest.fixture
def runner(tmp_path):
    from ogfcloud.engine.cluster import connect
    from ogfcloud.engine.progress import Progress
    from ogfcloud.engine.runner import Runner
    from ogfcloud.engine.store import Store

    store = Store(str(tmp_path))
    with connect("local", 2, store) as client:
        yield Runner(store, Progress(store, show=False), lambda: client)
