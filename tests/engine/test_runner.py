import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import shapely

from ogfcloud import InputError
from ogfcloud.engine.cluster import connect
from ogfcloud.engine.keys import digest
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.records import load, save
from ogfcloud.engine.runner import IN_FLIGHT_PER_THREAD, Runner
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.threads import cores


def double(store, number):
    if number < 0:
        raise InputError("no negative numbers")
    return {"value": 2 * number, "cores": cores()}


@pytest.fixture
def runner(tmp_path):
    store = Store(str(tmp_path))
    with connect("local", 2, store) as client:
        yield Runner(store, Progress(store, show=False), lambda: client)


def test_jobs_share_equal_tasks_and_go_on_from_their_results(runner):
    def job(number):
        for _ in range(3):
            yield [step := task(double, number)]
            number = load(runner.store, step.address)["value"]
        return number

    runner.progress.expect("stage", 9)
    assert runner.drive("stage", [job(1), job(1), job(2)]) == [8, 8, 16]
    runner.progress.expect("stage", 0)
    counts = runner.store.read_json("status.json")["stages"]["stage"]
    assert counts == {"done": 9, "total": 9, "computed": 4}


def test_tasks_in_flight_are_bounded_and_each_has_one_core(runner, monkeypatch):
    sizes, submit = [], runner.client.map

    def watch(function, stores, tasks, **options):
        sizes.append(len(tasks))
        return submit(function, stores, tasks, **options)

    monkeypatch.setattr(runner.client, "map", watch)
    addresses = runner.compute("stage", [task(double, number) for number in range(40)])
    assert (sum(sizes), max(sizes)) == (40, 2 * IN_FLIGHT_PER_THREAD)
    assert load(runner.store, addresses[7]) == {"value": 14, "cores": 1}


def test_a_failure_reaches_the_driver_without_a_logged_traceback(runner, capfd):
    with pytest.raises(InputError, match="no negative"):
        runner.compute("stage", [task(double, -1)])
    assert capfd.readouterr().err == ""


def test_the_local_cluster_has_no_profiler_to_deadlock_in(tmp_path):
    wanted = dask.config.set({"distributed.worker.profile.enabled": True})
    with wanted, connect("local", 1, Store(str(tmp_path))) as client:
        assert "profile" not in client.cluster.workers[0].periodic_callbacks


def test_records_keep_their_values(tmp_path):
    store, table = Store(str(tmp_path)), pd.DataFrame({"id": ["007"], "x": [1.5]})
    save(store, "a.zip", {"a": np.int8([1]), "b": b"\0", "c": {"d": np.int64(2)}, "t": table})
    record = load(store, "a.zip")
    assert record.pop("t").equals(table)
    assert record == {"a": np.int8([1]), "b": b"\0", "c": {"d": 2}}


def test_equal_values_have_equal_keys_and_different_ones_do_not():
    values = [
        np.zeros(4, "int8"),
        np.zeros(1, "int32"),
        np.zeros((2, 2), "int8"),
        np.arange(10_000),
        np.where(np.arange(10_000) == 5000, 0, np.arange(10_000)),
        shapely.box(0, 0, 1, 1),
        shapely.box(0, 0, 1, 1 + 1e-12),
        pd.DataFrame({"a": [1, 2]}),
        pd.DataFrame({"a": [2, 1]}),
        pd.DataFrame({"b": [2, 1]}),
        "1",
        1,
    ]
    keys = [digest(value) for value in values]
    assert len(set(keys)) == len(keys)
    assert keys == [digest(pickle.loads(pickle.dumps(value))) for value in values]
