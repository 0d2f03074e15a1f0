import shutil

import pytest

from tests.report.kinds import Kinds


@pytest.fixture
def folder(tiny_result, tmp_path):
    """A copy of the tiny result, for a test to change."""
    return shutil.copytree(tiny_result.path, tmp_path / "moved")


@pytest.fixture(scope="session")
def result_of(tmp_path_factory):
    """Gives the result of one of `KINDS`."""
    return Kinds(tmp_path_factory.mktemp("kinds")).get
