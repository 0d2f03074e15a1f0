"""Where work goes. No test here has a GPU: PyTorch's "cpu:0" stands in for one."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

from ogfcloud import InputError
from ogfcloud.core import devices as stage
from ogfcloud.engine import cluster, tasks
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.runner import Runner
from ogfcloud.engine.store import Store
from ogfcloud.models import devices
from ogfcloud.models.boosting import BoostedTrees
from tests import tiny

without_gpu = pytest.mark.skipif(not devices.gpu_obstacle("xgboost"), reason="a GPU is here")


@pytest.fixture
def client():
    addresses = {"dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, processes=False, scheduler_kwargs=scheduler, **addresses) as some,
        Client(some, set_as_default=False) as client,
    ):
        yield client


def declare_on_one(client):
    worker = min(client.nthreads())
    client.run(cluster._declare, workers=[worker])
    return worker


@tasks.task
def whereabouts(store, number):
    return {"worker": get_worker().address, "device": devices.device()}


def test_gpu_tasks_go_only_to_workers_that_declare_one(tmp_path, client):
    worker, store = declare_on_one(client), Store(str(tmp_path))
    work = [whereabouts(n).using(gpu=gpu) for n in range(12) for gpu in (True, False)]
    records = Runner(store, Progress(store, show=False), lambda: client).gather(work)
    assert records[::2] == [{"worker": worker, "device": "cuda"}] * 12
    assert {record["device"] for record in records[1::2]} == {"cpu"}


@without_gpu
def test_a_worker_that_declares_a_gpu_it_lacks_is_named(client):
    assert not cluster.workers_have_gpu(client, "xgboost")
    with pytest.raises(InputError, match=f"Worker {declare_on_one(client)} declares a GPU, but"):
        cluster.workers_have_gpu(client, "xgboost")


@without_gpu
@pytest.mark.parametrize("remote", [False, True])
def test_auto_takes_the_cpu_if_a_gpu_is_seen_but_no_tree_can_be_fitted_there(
    tmp_path, client, monkeypatch, caplog, remote
):
    monkeypatch.setattr(devices, "_count_gpus", lambda: 1)
    declare_on_one(client)
    study = tiny.write_study(tmp_path, device="auto", validation={"trials": 1})
    study.run(client if remote else None, until="validate", progress=False)
    assert tiny.computed(study)["validate"]
    assert "CPU is used" in caplog.text
    assert "CUDA" in caplog.text


def test_cuda_on_a_cluster_without_gpus_is_refused(tmp_path, client):
    pytest.importorskip("torch")
    with pytest.raises(InputError, match="no worker declares a GPU"):
        tiny.write_study(tmp_path, device="cuda").run(client, progress=False)


def test_a_cached_rerun_or_an_idle_update_starts_no_remote_cluster(tmp_path, monkeypatch):
    study = tiny.write_study(tmp_path, device="auto")
    monkeypatch.setattr(stage, "gpu_obstacle", lambda library: "there is no GPU")
    first = study.run(progress=False)
    monkeypatch.setattr("ogfcloud.core.run.connect", lambda *_: pytest.fail("a cluster started"))
    assert study.run("kubernetes", progress=False).id == first.id
    assert study.update("kubernetes", progress=False) is None
    with pytest.raises(
        pytest.fail.Exception
    ):  # other settings may bring fits, so workers are asked
        tiny.write_study(tmp_path, name="other").run("kubernetes", progress=False)


def test_a_cached_rerun_of_a_gpu_study_seeks_a_gpu_only_for_work_that_is_left(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(tasks, "GPU_DEVICE", "cpu")
    monkeypatch.setattr(stage, "gpu_obstacle", lambda library: None)
    study = tiny.write_study(tmp_path, device="auto")
    first = study.run(progress=False)
    assert first.summary["gpu_libraries"] == ["xgboost"]
    with monkeypatch.context() as cached:
        cached.delattr("ogfcloud.core.run.connect")
        assert {study.run(where, progress=False).id for where in ("local", "gateway")} == {first.id}

    for folder in ("finished", "score_fold"):
        shutil.rmtree(tmp_path / "out/cache" / folder)
    with monkeypatch.context() as laptop:
        laptop.setattr(stage, "gpu_obstacle", lambda library: "there is no GPU")
        with pytest.raises(InputError, match="made on a GPU"):
            study.run(progress=False)
    assert study.run(progress=False).id == first.id


@without_gpu
def test_cuda_without_a_gpu_is_refused(tmp_path):
    pytest.importorskip("torch")
    with pytest.raises(InputError, match="device is `cuda`, but on this machine there is no"):
        tiny.write_study(tmp_path, device="cuda").run(progress=False)


@without_gpu
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_xgboost_may_not_fall_back_on_the_cpu():
    rows, settings = np.float32([[0], [1]]), {"parameters": {"n_estimators": 1}, "seed": 0}
    with devices.use_device("cuda"), pytest.raises(InputError, match="cannot use the GPU"):
        BoostedTrees.fit(rows, np.array([0, 1]), np.ones(2), bands=["a"], **settings)


def test_the_gpus_path_gives_the_cpus_result_under_other_addresses(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    changes = {"models": ["cnn_5"], "validation": {"trials": 1, "pixels_per_parcel": 2}}
    on_cpu = tiny.write_study(tmp_path, device="cpu", **changes).run(progress=False)
    monkeypatch.setattr(tasks, "GPU_DEVICE", "cpu:0")
    monkeypatch.setattr(stage, "gpu_obstacle", lambda library: None)
    study = tiny.write_study(tmp_path, **changes)
    on_gpu = study.run(progress=False)
    assert {"validate", "model", "map", "area", "aoa"} <= set(tiny.computed(study))
    assert not {"cube", "table"} & set(tiny.computed(study))
    assert study.run(progress=False).id == on_gpu.id
    assert not tiny.computed(study)
    np.testing.assert_allclose(on_gpu.held_out["score"], on_cpu.held_out["score"], atol=1e-5)
    for name in ("probability", "dissimilarity"):
        np.testing.assert_allclose(*(tiny.read_map(r, name) for r in (on_gpu, on_cpu)), atol=1e-4)


@pytest.mark.parametrize("changes", [{"models": ["cnn_3"]}, {"device": "cuda"}])
def test_a_missing_extra_is_named_at_plan(tmp_path, monkeypatch, changes):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="Add the `cnn` extra"):
        tiny.write_study(tmp_path, **changes).plan()


def test_a_study_of_trees_never_imports_pytorch(tmp_path):
    tiny.write_study(tmp_path)
    script = (
        "import sys, ogfcloud.cli\n"
        "ogfcloud.Study.from_file('study.yaml').run(progress=False)\n"
        "assert not {'torch', 'safetensors'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
