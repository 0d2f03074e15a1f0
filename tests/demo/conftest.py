import pytest

from ogfcloud.demo import write_demo


@pytest.fixture(scope="session")
def demo_study(tmp_path_factory):
    """The study file of the demo at its usual size. Tests must leave its folder as it is."""
    return write_demo(tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="session")
def demo_data(demo_study):
    return demo_study.parent / "simulated"
