"""The notebooks run in a real kernel, with simulated studies in place of the presets."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

from ogfcloud.presets import write_preset
from tests import tiny
from tests.commands import scenes

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    """Run a notebook with other parameters, and return its outputs. One kernel serves all."""
    kernel = KernelManager(kernel_name="python3")
    kernel.start_kernel(cwd=tmp_path_factory.mktemp("kernel"))

    def run(name, **parameters):
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        [cell] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
        assert re.findall(r"^(\w+) =", cell.source, re.MULTILINE) == list(parameters)
        lines = [f"{name} = {value!r}" for name, value in parameters.items()]
        cell.source = "\n".join(["%reset -f", *lines])
        client = NotebookClient(notebook, km=kernel, timeout=600)
        client.execute()
        client.kc.stop_channels()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []
        return outputs

    yield run
    kernel.shutdown_kernel(now=True)


def shown(outputs):
    return json.dumps([output.data for output in outputs if "data" in output])


@pytest.mark.parametrize("file", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_stores_no_output_and_names_only_presets_that_exist(file, tmp_path):
    cells = nbformat.read(file, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    for preset in re.findall(r"--preset (\w+)", file.read_text(encoding="utf-8")):
        assert write_preset(tmp_path, preset).exists()


def test_the_quick_start_shows_a_result_and_its_map(execute, tmp_path):
    page = shown(execute("1-quick-start", folder=str(tmp_path), size=0.1))
    assert "Result: Simulated mountains (simulated data)" in page
    assert "<iframe" in page
    assert page.count('"image/png"') == 4


def test_a_run_shows_progress_bars_and_no_warning(execute, tmp_path):
    tiny.write_study(tmp_path, feature_sets={"height": ["height"], "noise": ["noise"]})
    file = str(tmp_path / "study.yaml")
    outputs = execute("2-fagaras-on-a-cluster", study_file=file, cluster="local", workers=2)
    printed = "".join(output.text for output in outputs if output.get("name") == "stderr")
    for stage in ("cube", "validate", "report"):
        assert re.search(rf"\r{stage} +0%.*\r{stage} +100%", printed)
    assert [line for line in printed.splitlines() if line.strip() and "spent" not in line] == []


def test_the_carpathians_show_the_area_of_applicability(execute, tmp_path):
    tiny.write_study(tmp_path, aoa={"resolution_m": 100})
    file = str(tmp_path / "study.yaml")
    outputs = execute("3-carpathians", study_file=file, as_job=False, workers=1)
    assert "'aoa_resolution_m': 100" in shown(outputs)


def test_monitoring_lists_a_clear_cut(execute, tmp_path):
    scenes.add_year(tmp_path, 2020)
    scenes.add_year(tmp_path, 2021, cut=True)
    scenes.write_study(tmp_path)
    outputs = execute("4-monitoring", study_file=str(tmp_path / "study.yaml"), cluster="local")
    assert f"<td>{scenes.CUT}</td>" in shown(outputs)
