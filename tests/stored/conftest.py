import tarfile
from pathlib import Path

import pytest

from ogfcloud import Study


@pytest.fixture
def folder(request, tmp_path):
    """The content of the `ARCHIVE` that a test's module names."""
    with tarfile.open(Path(__file__).with_name(request.module.ARCHIVE)) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def study(folder):
    return Study.from_file(folder / "parcels/study.yaml")


@pytest.fixture
def ranking(folder):
    return Study.from_file(folder / "presences/study.yaml").latest()
