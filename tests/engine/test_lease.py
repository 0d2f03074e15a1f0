import os
from pathlib import Path

import pytest

from ogfcloud import InputError
from ogfcloud.engine.lease import EXPIRY_S, Lease, current_holder
from ogfcloud.engine.store import Store
from tests.engine.race import count_winners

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
    assert count_winners(Store(str(tmp_path)), rounds=10) == [1] * 10


def no_room(*_):
    raise OSError("No space left on device")


def test_a_lease_that_a_full_disk_kept_from_being_released_blocks_nobody_for_good(
    tmp_path, monkeypatch
):
    store = Store(str(tmp_path))
    with monkeypatch.context() as full, Lease(store):
        full.setattr(Path, "write_bytes", no_room)
    assert current_holder(store) is None
    # As another process on this machine sees it, while the holder's process lives on.
    store.write_json(FIRST, store.read_json(FIRST) | {"token": "unknown"})
    assert current_holder(store)
    os.utime(tmp_path / FIRST, (0, 0))
    assert current_holder(store) is None


def test_a_full_disk_is_not_taken_for_another_writer(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    monkeypatch.setattr(Path, "write_bytes", no_room)
    with pytest.raises(OSError, match="No space"), Lease(store):
        pass
    assert current_holder(store) is None


def test_a_lease_that_a_power_cut_has_garbled_expires(tmp_path):
    with Lease(store := Store(str(tmp_path))):
        [file] = (tmp_path / "lease").iterdir()
    file.write_bytes(bytes(40))
    assert current_holder(store)
    os.utime(file, (0, 0))
    assert current_holder(store) is None
