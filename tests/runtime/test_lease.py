import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ogfcloud import InputError
from ogfcloud.runtime.lease import EXPIRY_S, Lease, current_holder
from ogfcloud.runtime.store import Store

FIRST = "lease/000000000001.json"


def test_a_second_writer_is_refused_until_the_first_ends(tmp_path):
    store = Store(str(tmp_path))
    with Lease(store), pytest.raises(InputError, match=f"process {os.getpid()}"), Lease(store):
        pass
    assert current_holder(store) is None
    with Lease(store):
        assert current_holder(store)


def test_a_holder_on_another_machine_is_trusted_until_its_heartbeat_expires(tmp_path):
    store = Store(str(tmp_path))
    store.write_json(FIRST, {"machine": "elsewhere", "host": "elsewhere", "pid": 1})
    with pytest.raises(InputError, match="elsewhere"), Lease(store):
        pass
    past = (tmp_path / FIRST).stat().st_mtime - EXPIRY_S - 1
    os.utime(tmp_path / FIRST, (past, past))
    with Lease(store):
        assert str(os.getpid()) in current_holder(store)


def test_a_run_that_lost_its_lease_finds_out(tmp_path):
    store = Store(str(tmp_path))
    with Lease(store) as lease:
        store.write_json("lease/000000000002.json", {"machine": "elsewhere"})
        with pytest.raises(InputError, match="newer run"):
            lease.check()


def test_of_many_contenders_exactly_one_wins(tmp_path):
    store, together = Store(str(tmp_path)), threading.Barrier(8)

    def contend(_):
        together.wait()
        try:
            with Lease(store):
                together.wait()
                return True
        except InputError:
            together.wait()
            return False

    with ThreadPoolExecutor(8) as pool:
        assert [sum(pool.map(contend, range(8))) for _ in range(10)] == [1] * 10
