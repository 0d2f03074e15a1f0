from pathlib import Path
from tempfile import gettempdir

import numpy as np
import pytest

from ogfcloud.errors import InputError
from ogfcloud.io import scratch


def test_days_come_back_by_row_in_whatever_order_they_were_written(monkeypatch):
    monkeypatch.setattr(scratch, "_PIECE_BYTES", 40)
    values = np.random.default_rng(0).random((4, 3, 7, 5), "float32")
    values[1] = np.nan
    stack = scratch.DayStack(3, 5)
    for day in 3, 1, 0, 2:
        stack.write(day, values[day])
    assert stack.days == [0, 2, 3]
    np.testing.assert_array_equal(stack.read(slice(2, 6)), values[stack.days, :, 2:6])
    assert stack.view(values.dtype).size == 3 * values[0].size, "the empty day takes no room"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_temporary_folder_is_named(monkeypatch):
    monkeypatch.setattr(scratch, "TemporaryFile", lambda **_: Path("/dev/full").open("wb", 0))  # noqa: SIM115
    with pytest.raises(InputError, match=f"{gettempdir()}: No space.*TMPDIR"):
        scratch.ScratchFile().append(np.zeros(3))
