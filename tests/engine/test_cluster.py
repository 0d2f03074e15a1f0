import json
import sys
import threading
import time
from types import SimpleNamespace

import dask.config
import pytest
from distributed import LocalCluster

from ogfcloud import InputError
from ogfcloud.engine import cluster, kubernetes
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.store import Store
from tests import tiny

BUCKET = Store("s3://never-reached")


@pytest.fixture
def theirs():
    """A cluster of the user's own."""
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as made,
    ):
        yield made


@pytest.mark.parametrize(
    ("name", "module"), [("gateway", "dask_gateway"), ("kubernetes", "dask_kubernetes.operator")]
)
def test_a_missing_extra_is_named(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"`{name}` extra"), cluster.connect(name, None, BUCKET):
        pass


def test_a_gateway_must_be_configured():
    with (
        dask.config.set({"gateway.address": None}),
        pytest.raises(InputError, match="DASK_GATEWAY__ADDRESS"),
        cluster.connect("gateway", None, BUCKET),
    ):
        pass


def test_kubernetes_refuses_a_local_output_at_once(tmp_path):
    study = tiny.write_study(tmp_path)
    for attempt in (study.submit, lambda: study.run("kubernetes", progress=False)):
        with pytest.raises(InputError, match="Pods cannot see"):
            attempt()


def test_a_job_whose_pod_is_forbidden_says_so_at_once(caplog):
    """On a real server, that refusal also upsets the operator, which the service tests share."""
    key = "kopf.zalando.org/daskjob_create_components.status.jobStatus"
    attempt = json.dumps({"retries": 1, "message": 'pods "a-runner" is forbidden: exceeded quota'})
    job = {"metadata": {"annotations": {key: attempt}}}
    kubernetes.Release.wait_for_operator(SimpleNamespace(get=lambda *_: job), "a")
    assert "could not make its pod" in caplog.text
    assert "exceeded quota" in caplog.text
    assert not kubernetes.job_obstacle({"metadata": {"annotations": {key: '{"success":true}'}}})


def test_a_worker_with_another_version_is_refused(theirs, tmp_path, monkeypatch):
    def version(package):
        return "1" if threading.current_thread() is threading.main_thread() else "2"

    monkeypatch.setattr(cluster, "version", version)
    with (
        pytest.raises(InputError, match="needs ogfcloud 1, and has 2"),
        cluster.connect(theirs, None, Store(str(tmp_path))),
    ):
        pass


def test_xgboost_may_be_installed_under_another_name(theirs, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "version", lambda name: {"ogfcloud": "1"}[name])
    with cluster.connect(theirs, None, Store(str(tmp_path))) as client:
        assert client.nthreads()


def test_a_wait_for_workers_and_an_unused_count_are_told(theirs, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(cluster, "WORKER_WAIT_S", 0.1)
    theirs.scale(0)
    theirs.sync(theirs._correct_state)
    with (
        pytest.raises(InputError, match="has had no worker"),
        cluster.connect(theirs, 3, Store(str(tmp_path))),
    ):
        pass
    assert "first worker" in caplog.text
    assert "`workers` has no effect" in caplog.text


def test_a_cluster_is_not_idle_while_its_driver_works_alone(theirs, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "NUDGE_S", 0.01)
    with cluster.connect(theirs, None, Store(str(tmp_path))):
        before, deadline = theirs.scheduler.n_tasks, time.monotonic() + 60
        while theirs.scheduler.n_tasks < before + 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert Store(str(tmp_path)).files("cache") == []


def test_losing_the_scheduler_is_one_message(theirs, tmp_path, monkeypatch):
    def close_the_scheduler(progress, *_, **__):
        theirs.sync(theirs.scheduler.close)

    monkeypatch.setattr(Progress, "advance", close_the_scheduler)
    with pytest.raises(InputError, match="connection to the Dask scheduler was lost"):
        tiny.write_study(tmp_path, grid={"tile_size": 16}).run(theirs, progress=False)
