import planetary_computer  # noqa: F401  Its import warns, which some tests take for an error.
import pytest

from ogfcloud.io import remote
from tests.servers import serve


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A web server on `tmp_path`, with no waiting between retries."""
    monkeypatch.setattr(remote, "FIRST_WAIT_S", 0)
    with serve(tmp_path) as running:
        yield running
