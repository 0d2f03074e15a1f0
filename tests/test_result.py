import shutil

import pytest

from ogfcloud import InputError, Result
from ogfcloud.engine.store import Store


@pytest.mark.parametrize("part", ["../..", "report.html"])
def test_an_output_or_a_file_is_no_result(tiny_result, part):
    with pytest.raises(InputError, match=r"not a finished result.*latest\(\)"):
        Result(tiny_result.path / part)


def test_a_path_may_start_at_home(tiny_result, monkeypatch):
    monkeypatch.setenv("HOME", str(tiny_result.path.parent))
    assert Result(f"~/{tiny_result.id}").path == tiny_result.path


def test_a_result_in_this_folder_keeps_its_name_and_place(tiny_result, monkeypatch, tmp_path):
    monkeypatch.chdir(tiny_result.path)
    result = Result(".")
    monkeypatch.chdir(tmp_path)
    assert result.id == tiny_result.id
    assert result.metrics.equals(tiny_result.metrics)


def test_a_pointer_to_a_deleted_result_names_the_remedy(tiny_result, tmp_path):
    shutil.copy(tiny_result.path.parents[1] / "latest.json", tmp_path)
    with pytest.raises(InputError, match=r"which is gone.*delete latest\.json"):
        Result.latest(Store(str(tmp_path)))


def test_a_pointer_that_a_power_cut_emptied_names_the_remedy(tmp_path):
    (tmp_path / "latest.json").touch()
    with pytest.raises(InputError, match=r"latest\.json is damaged\. Restore"):
        Result.latest(Store(str(tmp_path)))
