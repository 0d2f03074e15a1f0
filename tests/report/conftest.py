import shutil

import pytest


@pytest.fixture
def folder(tiny_result, tmp_path):
    """A copy of the tiny result, for a test to change."""
    return shutil.copytree(tiny_result.path, tmp_path / "moved")
