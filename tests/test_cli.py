import json
import os
import subprocess
import sys

import pytest

from ogfcloud import InputError, Study, cli
from ogfcloud.demo import Landscape
from ogfcloud.engine.lease import Lease
from ogfcloud.engine.store import Store
from tests import tiny


@pytest.fixture
def call(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ogfcloud", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_plan_writes_nothing_and_bounds_the_fits_that_run_makes(tmp_path, call):
    study, file = tiny.write_study(tmp_path), tmp_path / "study.yaml"
    code, out, _ = call("plan", file)
    assert (code, "24 positive, 48 negative" in out) == (0, True)
    assert not (tmp_path / "out").exists()
    code, out, _ = call("run", file, "--workers", 2)
    assert (code, out.split()[-1]) == (0, study.latest().report)
    tasks = sum(tiny.computed(study)[stage] for stage in ("validate", "model"))
    assert tasks <= sum(study.plan().fits.values()) <= 2 * tasks
    status = json.loads(call("status", file, "--json")[1])
    assert status["state"] == "finished"
    assert status["stages"]["validate"]["done"] == status["stages"]["validate"]["total"] > 0


def test_a_mistake_is_one_line_and_a_failing_exit(tmp_path, call):
    code, out, error = call("run", tmp_path / "none.yaml")
    assert (code, out, len(error.splitlines())) == (1, "", 1)
    assert "none.yaml" in error


def test_init_writes_a_study_that_parses_and_never_overwrites_one(tmp_path, call):
    assert call("init", tmp_path)[0] == 0
    assert Study.from_file(tmp_path / "study.yaml").config.validation.trials == 50
    (tmp_path / "study.yaml").write_text("mine")
    assert call("init", tmp_path)[0] == 1
    assert (tmp_path / "study.yaml").read_text() == "mine"


def test_the_demo_prints_its_truth_under_the_estimate(tmp_path, call, monkeypatch, plain_result):
    monkeypatch.setattr(Study, "run", lambda *_: plain_result)
    lines = call("demo", tmp_path, "--size", 0.1)[1].splitlines()
    parcels = Landscape(n_parcels=400, n_labelled=120).parcels
    assert lines[1].startswith("Old-growth: ")
    assert lines[2] == f"  Simulated truth: {parcels[parcels.old].area.sum() / 10_000:,.0f} ha"


def test_short_help_lists_the_presets(call):
    code, out, _ = call("init", "-h")
    assert (code, "fagaras" in out) == (0, True)


@pytest.mark.parametrize("command", ["run", "update"])
def test_ctrl_c_says_how_to_resume_and_status_says_when(tmp_path, call, monkeypatch, command):
    def interrupt(*_):
        raise KeyboardInterrupt

    tiny.write_study(tmp_path)
    monkeypatch.setattr("ogfcloud.core.run.connect", interrupt)
    code, _, error = call(command, tmp_path)
    assert (code, error.endswith("the same command resumes.\n")) == (130, True)
    assert call("status", tmp_path)[1].startswith("interrupted\nStarted at 2")


def test_a_log_gets_plain_lines_that_count_reused_tasks(tmp_path, call):
    tiny.write_study(tmp_path).cube(progress=False)
    _, out, log = call("run", tmp_path, "--until", "cube")
    assert out.startswith("Stopped after `cube`")
    assert ("\r" in log, log.endswith("4/4 tasks, 4 reused\n")) == (False, True)


def test_a_busy_output_is_refused_before_the_inputs_are_read(tmp_path, call):
    study = tiny.write_study(tmp_path)
    (tmp_path / "parcels.gpkg").unlink()
    with Lease(Store(study.config.output)):
        assert "is being written" in call("run", tmp_path)[2]


def test_slips_in_python_name_the_remedy(tmp_path):
    study = tiny.write_study(tmp_path)
    with pytest.raises(InputError, match="from_file"):
        Study(tmp_path / "study.yaml")
    with pytest.raises(InputError, match="goes in `workers`"):
        study.cube(4)
    with pytest.raises(InputError, match="1 or more"):
        study.cube(workers=0)


@pytest.mark.parametrize("command", ["status", "init", "--help"])
def test_a_command_that_computes_nothing_loads_no_heavy_library(command, plain_result, tmp_path):
    folder = plain_result.path.parents[2] if command == "status" else tmp_path / "new"
    words = [sys.executable, "-X", "importtime", "-m", "ogfcloud", command, folder]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "dask", "pyproj", "s3fs"}  # all the others bring NumPy
    assert command != "status" or done.stdout.startswith("finished")


def test_a_path_that_the_pipe_cannot_spell_is_still_printed(tmp_path):
    command = [sys.executable, "-m", "ogfcloud", "init", tmp_path / "Făgăraș"]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=env, capture_output=True, check=True)
    assert b"F\\u0103g\\u0103ra\\u0219" in done.stdout
