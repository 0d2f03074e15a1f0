import pytest

from ogfcloud.engine import answers
from ogfcloud.engine.answers import FOLDER, Answers
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError

EXPECTED = {f"answer {number}": bytes([number]) * 100 for number in range(30)}


def lost():
    raise InputError("Another run has the lease.")


@pytest.mark.parametrize(("check_lease", "files"), [(lambda: None, 3), (lost, 33)])
def test_a_long_run_leaves_few_files_unless_it_was_taken_over(
    tmp_path, monkeypatch, check_lease, files
):
    monkeypatch.setattr(answers, "_FILE_BYTES", 1000)
    own = Answers(store := Store(str(tmp_path)))
    with own.saving(check_lease):
        for name, content in EXPECTED.items():
            own.add(name, content)
            own.save()
    assert len(store.files(FOLDER)) == files
    assert own.get(EXPECTED) == Answers(store).get(EXPECTED) == EXPECTED
