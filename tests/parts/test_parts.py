"""Another package adds a source, a model and an analysis, and a study file uses all three."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from distributed import LocalCluster

from ogfcloud import InputError, Study
from ogfcloud.analyses.base import Analysis
from ogfcloud.config.analyses import ANALYSES
from tests import tiny

EXAMPLE = Path(__file__).with_name("example")


def install(package, site):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, site, package], check=True)


def run(folder, site, *options, **changes):
    """Run the tiny study with all three parts from the command line. Returns what it printed."""
    settings = yaml.safe_load((folder / "study.yaml").read_text())
    settings["layers"]["mill"] = {"source": "landmark", "at": [tiny.WEST, tiny.NORTH]}
    settings |= {"models": "centroids", "analyses": {"doubt": True} | changes}
    (folder / "parts.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    command = [sys.executable, "-m", "ogfcloud", "run", folder / "parts.yaml", *options]
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.run(command, env=environment, capture_output=True, text=True).stderr


@contextmanager
def worker_process(**variables):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        options = ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1"]
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
        with subprocess.Popen(command, env=os.environ | variables) as worker:
            try:
                yield cluster
            finally:
                worker.kill()


def computed(folder):
    status = Study.from_file(folder / "study.yaml").status()
    assert status["state"] == "finished", status
    return {stage: one["computed"] for stage, one in status["stages"].items() if one["computed"]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    install(EXAMPLE, site := tmp_path_factory.mktemp("site"))
    return site


@pytest.fixture(scope="module")
def folder(tmp_path_factory, site):
    """After a run on a worker in another process."""
    tiny.write_study(folder := tmp_path_factory.mktemp("parts"))
    with worker_process(PYTHONPATH=str(site)) as cluster:
        run(folder, site, "--cluster", cluster.scheduler_address)
    assert computed(folder)["doubt"] == 2
    return folder


@pytest.fixture
def result(folder):
    return Study.from_file(folder / "study.yaml").latest()


def test_its_source_reaches_the_model(result):
    assert "mill:distance_m" in json.loads(result.read("model/model.json"))["bands"]
    assert result.table("layers").set_index("layer").loc["mill", "coverage"] == 1


def test_its_model_is_validated_mapped_and_saved(result):
    assert result.summary["model"] == "centroids"
    assert result.summary["pr_auc"][0]["value"] == 1
    assert result.summary["parcels_old_growth"] == 32
    assert sum(json.loads(result.read("model/model.centroids.json"))["shares"]) == pytest.approx(1)


def test_its_analysis_adds_to_the_result_and_the_report(result):
    probability = tiny.read_map(result, "probability")
    hectares = ((probability > 0.1) & (probability < 0.9)).sum() * 0.25
    assert result.summary["doubtful_ha"] == hectares > 0
    assert f"{hectares:g} ha are in doubt." in result.read("report.html").decode()


def test_its_cached_work_follows_its_parameters_and_its_version(folder, site, tmp_path):
    folder = shutil.copytree(folder, tmp_path / "study")
    run(folder, site, doubt_from=0.3)
    assert set(computed(folder)) == {"doubt", "report"}
    project = shutil.copytree(EXAMPLE, tmp_path / "example") / "pyproject.toml"
    project.write_text(project.read_text().replace('"1.0"', '"1.1"'))
    install(project.parent, tmp_path / "newer")
    run(folder, tmp_path / "newer", doubt_from=0.3)
    assert computed(folder)["cube"] == 2  # of the six tiles, only the landmark's
    assert {"validate", "model", "map", "doubt"} <= set(computed(folder))


def test_an_edit_is_new_work_and_a_worker_without_the_package_is_named(folder, site, tmp_path):
    folder, edited = (shutil.copytree(one, tmp_path / one.name) for one in (folder, site))
    with (edited / "ogf_example/centroids.py").open("a") as file:
        file.write("# edited\n")
    with worker_process() as cluster:
        printed = run(folder, edited, "--cluster", cluster.scheduler_address)
    assert "needs ogf-example 1.0, and has none" in printed


def test_a_part_that_is_not_installed_is_named(tmp_path):
    with pytest.raises(InputError, match="unknown key 'doubt'"):
        tiny.write_study(tmp_path, analyses={"doubt": True})


def test_an_analysis_that_could_never_run_is_refused(tmp_path, monkeypatch):
    def run(self, validation): ...

    kind = ANALYSES["gain"]
    assert issubclass(kind, Analysis)
    monkeypatch.setattr(kind, "run", run)
    with pytest.raises(InputError, match=r"analyses\.gain: annotate each parameter.*Validation"):
        tiny.write_study(tmp_path).plan()
