import pickle
import re
import threading
from dataclasses import dataclass
from pathlib import Path

import dask
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import ogfcloud
from ogfcloud import InputError
from ogfcloud.core.fitting import train_model
from ogfcloud.engine.bundles import SMALL_BYTES
from ogfcloud.engine.cluster import connect
from ogfcloud.engine.keys import digest
from ogfcloud.engine.progress import Progress, read_status
from ogfcloud.engine.records import put
from ogfcloud.engine.runner import IN_FLIGHT_PER_THREAD, Runner
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.threads import cores, limit_cores


@task
def double(store, number):
    if number < 0:
        raise InputError("no negative numbers")
    return {"value": 2 * number, "cores": cores()}


def test_calls_share_equal_tasks_and_go_on_from_their_results(runner):
    def thrice(number):
        for _ in range(3):
            number = runner.gather([double(number)])[0]["value"]
        return number

    with runner.progress:
        runner.progress.begin("stage")
        runner.progress.expect(6, 6)
        assert runner.side_by_side(thrice, [1, 1, 2]) == [8, 8, 16]
    counts = read_status(runner.store, "")["stages"]["stage"]
    assert counts == {"done": 9, "total": 9, "computed": 4}


def test_one_calls_failure_ends_the_others_and_their_threads(runner):
    def for_ever(number):
        while True:
            number = runner.gather([double(number)])[0]["value"] // 2 + 1

    with pytest.raises(InputError, match="no negative"):
        runner.side_by_side(for_ever, [1, 1000, -1])
    assert not [one for one in threading.enumerate() if one.name.startswith("ogfcloud_")]
    assert runner.gather([double(0)])[0]["value"] == 0


def test_small_answers_share_a_file_and_get_their_own_when_a_task_is_to_read_them(runner):
    store = runner.store
    with runner.answers.saving(pytest.fail):
        assert [found["value"] for found in runner.gather(map(double, range(3)))] == [0, 2, 4]
    assert [name.partition("/")[0] for name in store.files("cache")] == ["answers"]
    without_cluster = Runner(store, Progress(store, show=False), pytest.fail)
    assert without_cluster.compute([double(2)])[0].load(store)["value"] == 4


def test_a_tasks_address_follows_its_name_and_arguments_and_not_its_module():
    def moved(store, number): ...

    moved.__name__, moved.__module__ = "train_model", "ogfcloud.elsewhere"
    assert task(moved)(1).ref.address == train_model(1).ref.address != train_model(2).ref.address


def test_no_two_tasks_share_a_name():
    source = "".join(file.read_text() for file in Path(ogfcloud.__file__).parent.rglob("*.py"))
    names = re.findall(r"@task\ndef (\w+)", source)
    assert len(set(names)) == len(names) > 20


def test_tasks_in_flight_are_bounded_and_each_has_one_core(runner, monkeypatch):
    sizes, submit = [], runner.client.map

    def watch(function, stores, *arguments, **options):
        sizes.append(len(stores))
        return submit(function, stores, *arguments, **options)

    monkeypatch.setattr(runner.client, "map", watch)
    refs = runner.compute(map(double, range(40)))
    assert (sum(sizes), max(sizes)) == (40, 2 * IN_FLIGHT_PER_THREAD)
    assert refs[7].load(runner.store) == {"value": 14, "cores": 1}


def test_a_failure_reaches_the_driver_without_a_logged_traceback(runner, capfd):
    with pytest.raises(InputError, match="no negative"):
        runner.compute([double(-1)])
    assert capfd.readouterr().err == ""


def test_the_local_cluster_has_no_profiler_to_deadlock_in(tmp_path):
    wanted = dask.config.set({"distributed.worker.profile.enabled": True})
    with wanted, connect("local", 1, Store(str(tmp_path))) as client:
        assert "profile" not in client.cluster.workers[0].periodic_callbacks


@dataclass
class Sample:
    array: np.ndarray
    content: bytes
    plain: dict
    table: pd.DataFrame
    shapes: np.ndarray
    by_name: dict


def test_records_keep_their_values_and_can_be_read_in_part(tmp_path):
    store, table = Store(str(tmp_path)), pd.DataFrame({"id": ["007"], "x": [1.5]})
    shapes, arrays = shapely.points([[1, 2]]), {"a": np.int8([1]), "b": np.int8([2])}
    ref = put(store, Sample(np.int8([1]), b"\0", {"d": np.int64(2)}, table, shapes, arrays))
    record = vars(ref.load(store))
    assert record.pop("table").equals(table)
    expected = {"array": [1], "content": b"\0", "plain": {"d": 2}, "shapes": shapes}
    assert record == expected | {"by_name": arrays}
    assert vars(ref.load(store, "content", "by_name/b")) == {"content": b"\0", "by_name": {"b": 2}}


def test_fields_beyond_the_first_request_are_read_and_checked_too(tmp_path):
    store, large = Store(str(tmp_path)), np.arange(SMALL_BYTES)
    ref = put(store, Sample(large, b"small", {}, None, None, {"b": large + 1, "a": large[:9]}))
    found = ref.load(store, "by_name", "content")
    assert (list(found.by_name), found.content) == (["b", "a"], b"small")
    np.testing.assert_array_equal(found.by_name["b"], large + 1)
    store.write(ref.address, store.read(ref.address)[:-1] + b"?")
    assert ref.load(store, "content").content == b"small"
    with pytest.raises(InputError, match="is damaged"):
        ref.load(store, "by_name/b")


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
        pd.Series([1, 2]),
        pd.Series([1, 3]),
        gpd.GeoSeries([shapely.Point(0, 1)]),
        gpd.GeoSeries([shapely.Point(0, 1 + 1e-12)]),
        "1",
        1,
    ]
    keys = [digest(value) for value in values]
    assert len(set(keys)) == len(keys)
    assert keys == [digest(pickle.loads(pickle.dumps(value))) for value in values]


def test_requests_side_by_side_keep_their_callers_limit_on_cores():
    distant = Store("s3://bucket")  # which is never asked
    with limit_cores(7):
        assert distant.at_once(lambda _: cores(), "ab") == [7, 7]
        assert list(distant.ahead(lambda _: cores(), "ab")) == [7, 7]
