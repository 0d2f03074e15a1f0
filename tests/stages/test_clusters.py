"""Results do not depend on where, or in how many pieces, the work is done."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from distributed import LocalCluster

from ogfcloud import InputError
from tests import tiny


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_two_workers_give_what_one_gives(tmp_path, plain_result):
    result = tiny.write_study(tmp_path).run(workers=2, progress=False)
    tiny.assert_same_results(result, plain_result)


def test_tile_size_changes_no_result(tmp_path, plain_result):
    result = tiny.write_study(tmp_path, grid={"tile_size": 27}).run(progress=False)
    assert result.held_out.equals(plain_result.held_out)
    for name in ("probability", "dissimilarity"):
        assert (tiny.read_map(result, name).data == tiny.read_map(plain_result, name).data).all()
    assert result.summary["classified_ha_low"] == plain_result.summary["classified_ha_low"]


def test_a_plain_script_that_is_killed_resumes_to_the_same_result(tmp_path, plain_result):
    study = tiny.write_study(tmp_path)
    script = tmp_path / "script.py"
    script.write_text("import ogfcloud\nprint(ogfcloud.Study.from_file('study.yaml').run())\n")
    with subprocess.Popen([sys.executable, script], cwd=tmp_path, stderr=subprocess.DEVNULL) as run:
        wait_for(lambda: list(tmp_path.glob("out/cache/score_fold/*.ogf")))
        run.kill()
    assert study.status()["state"] == "interrupted"
    assert not (tmp_path / "out/latest.json").exists()
    again = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert again.returncode == 0, again.stderr
    assert "Warning" not in again.stderr
    assert "cube" not in tiny.computed(study)
    tiny.assert_same_results(study.latest(), plain_result)


def test_a_run_through_a_separate_scheduler_and_worker(tmp_path, plain_result):
    study, file = tiny.write_study(tmp_path / "study"), tmp_path / "scheduler.json"
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:
        for command in (["scheduler", "--port=0"], ["worker", "--nthreads=2", "--no-nanny"]):
            arguments = ["-m", "dask", *command, *loopback, f"--scheduler-file={file}"]
            process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        result = study.run(json.loads(file.read_text())["address"], progress=False)
    tiny.assert_same_results(result, plain_result)
    assert list((tmp_path / "study/out/cache/inputs").rglob("height.tif"))


def test_a_cluster_serves_in_place_of_its_client_and_stays_open(tmp_path, plain_result):
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with LocalCluster(processes=False, protocol="tcp", host="127.0.0.1", **loopback) as cluster:
        result = tiny.write_study(tmp_path).run(cluster, progress=False)
        assert cluster.status.name == "running"
    tiny.assert_same_results(result, plain_result)


def test_a_misspelt_cluster_is_named(tmp_path):
    with pytest.raises(InputError, match="No Dask scheduler answers at lokal"):
        tiny.write_study(tmp_path).run("lokal", progress=False)
