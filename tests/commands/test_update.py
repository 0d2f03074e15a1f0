"""Scheduled reruns on a static catalogue of simulated scenes."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest

from ogfcloud import InputError, Result
from tests import tiny
from tests.commands.scenes import CUT, SCENES, add_scene, add_year, write_study


def contents(folder):
    return {file: file.stat().st_mtime_ns for file in (folder / "out").rglob("*")}


@pytest.fixture
def first(tmp_path):
    add_year(tmp_path, 2020)
    return write_study(tmp_path).update(progress=False)


def test_nothing_new_writes_nothing(tmp_path, first):
    before = contents(tmp_path)
    add_scene(tmp_path, "2021-04-10")  # only the spring of a year
    add_year(tmp_path, datetime.now(UTC).year)  # a year that has not ended
    add_year(tmp_path, 2022, columns=48)  # half of the ground
    assert write_study(tmp_path).update(progress=False) is None
    assert contents(tmp_path) == before


def test_nothing_is_new_when_both_areas_are_one_file(tmp_path):
    add_year(tmp_path, 2020)
    study = write_study(tmp_path, area="parcels.gpkg", aoa={"area": "parcels.gpkg"})
    assert study.update(progress=False) is not None
    assert study.update(progress=False) is None


def test_a_late_scene_rebuilds_only_its_tiles(tmp_path, first):
    add_scene(tmp_path, "2020-07-01", columns=16)
    study = write_study(tmp_path)
    result = study.update(progress=False)
    assert tiny.computed(study)["cube"] == 1
    assert not {"table", "validate", "model"} & tiny.computed(study).keys()
    change = tiny.read_map(result, "change")
    assert np.abs(change[:, :15]).max() > 0
    assert np.abs(change[:, 19:]).max() == 0  # context reaches 3 cells
    assert result.table("declined").empty
    assert study.update(progress=False) is None
    without = write_study(tmp_path, SCENES | {"exclude": ["2020-07-01"]}).update(progress=False)
    assert (
        tiny.read_map(without, "probability").tolist()
        == tiny.read_map(first, "probability").tolist()
    )


def test_a_clear_cut_in_a_new_year_is_listed_and_no_other_parcel(tmp_path, first):
    add_year(tmp_path, 2021, cut=True)
    study = write_study(tmp_path)
    result = study.update(progress=False)
    assert (result.summary["year"], result.summary["model_year"]) == (2021, 2020)
    assert result.read("model/model.ubj") == first.read("model/model.ubj")
    assert result.metrics.equals(first.metrics)
    assert result.table("declined")[["parcel_id", "left_aoa"]].values.tolist() == [[CUT, True]]
    assert result.parcels.query("declined")["parcel_id"].tolist() == [CUT]
    assert result.summary["classified_ha_low"] is not None
    assert "Parcels to check" in result.read("report.html").decode()
    assert Result(first.path).summary == first.summary

    add_scene(tmp_path, "2021-07-01", cut=True)  # still compared with 2020
    assert study.update(progress=False).table("declined")["parcel_id"].tolist() == [CUT]


def test_an_update_uses_no_model_or_baseline_of_another_study(tmp_path, first):
    add_year(tmp_path, 2021)
    with pytest.raises(InputError, match="no result of the study 'other', only of 'tiny'"):
        write_study(tmp_path, name="other").update(progress=False)
    write_study(tmp_path, name="other", seed=1).run(progress=False)
    result = write_study(tmp_path, update={"retrain": True}).update(progress=False)
    assert result.summary["compared_with"] == first.id


def test_a_newer_year_that_cannot_be_used_is_not_taken_for_an_incomplete_one(tmp_path, first):
    add_year(tmp_path, 2021)
    file = tmp_path / "items.json"
    listing = json.loads(file.read_text())
    for item in listing["features"][2:]:
        item["assets"]["renamed"] = item["assets"].pop("height")
    file.write_text(json.dumps(listing))
    with pytest.raises(InputError, match=r"layers\.scenes: .* no asset 'height'"):
        write_study(tmp_path).update(progress=False)


def test_a_result_alone_is_enough_to_update(tmp_path, first):
    shutil.rmtree(tmp_path / "out/cache")
    add_year(tmp_path, 2021, cut=True)
    result = write_study(tmp_path).update(progress=False)
    assert result.summary["parcels_declined"] == 1
    assert result.summary["area_replicates"] == first.summary["area_replicates"] > 0


def test_retraining_validates_on_the_new_year(tmp_path, first):
    add_year(tmp_path, 2021)
    result = write_study(tmp_path, update={"retrain": True}).update(progress=False)
    assert result.summary["year"] == 2021
    assert not result.held_out["score"].equals(first.held_out["score"])
    assert result.summary["compared_with"] == first.id


def test_the_stored_model_refuses_another_embedding_and_other_parcels(tmp_path, first):
    add_year(tmp_path, 2021)
    with pytest.raises(InputError, match="space is 'v2', and the stored model needs 'v1'"):
        write_study(tmp_path, SCENES | {"space": "v2"}).update(progress=False)
    tiny.make_parcels().drop(index=14).to_file(tmp_path / "parcels.gpkg")
    with pytest.raises(InputError, match="parcels: this is not what the model"):
        write_study(tmp_path).update(progress=False)


def test_a_result_made_during_its_own_year_is_never_a_baseline(tmp_path, first):
    summary = first.summary | {"created": "2020-10-01T00:00:00+00:00"}
    (first.path / "summary.json").write_text(json.dumps(summary))
    add_year(tmp_path, 2021)
    result = write_study(tmp_path).update(progress=False)
    assert "declined" not in result.tables
    assert "part of a year" in result.summary["notes"][-1]


def test_prune_spares_the_year_with_which_later_updates_are_compared(tmp_path, first):
    add_year(tmp_path, 2021, cut=True)
    study = write_study(tmp_path)
    study.update(progress=False)
    assert study.prune(1) == []
    add_scene(tmp_path, "2021-07-01", cut=True)
    assert study.update(progress=False).table("declined")["parcel_id"].tolist() == [CUT]


def test_prune_keeps_the_newest(tmp_path, first):
    add_scene(tmp_path, "2020-07-01")
    study = write_study(tmp_path)
    second = study.update(progress=False)
    assert study.prune(2) == []
    assert study.prune(1) == [str(first.path)]
    assert [result.id for result in study.results()] == [second.id] == [study.latest().id]
    with pytest.raises(InputError, match="always stays"):
        study.prune(0)


def test_prune_spares_copies_and_finishes_what_it_began(tmp_path, first):
    copies = [shutil.copytree(first.path, first.path.with_name(name)) for name in ("1st", "mine")]
    half_deleted = shutil.copytree(first.path, first.path.with_name(f"1999{first.id[4:]}"))
    (half_deleted / "summary.json").unlink()
    assert write_study(tmp_path).prune(1) == [str(half_deleted)]
    assert sorted(first.path.parent.iterdir()) == sorted([*copies, first.path])


@pytest.mark.parametrize("gone", [["summary.json"], ["summary.json", "item.json"]])
def test_prune_spares_the_users_file_in_an_unfinished_result(tmp_path, first, gone):
    unfinished = shutil.copytree(first.path, first.path.with_name(f"1999{first.id[4:]}"))
    for name in gone:
        (unfinished / name).unlink()
    (unfinished / "figures/x.csv").write_text("mine")
    assert write_study(tmp_path).prune(1) == []
    assert (unfinished / "figures/x.csv").read_text() == "mine"


def test_a_run_clears_what_a_killed_one_left_unless_the_user_has_added_to_it(tmp_path, first):
    left = shutil.copytree(first.path, first.path.with_name(f"1999{first.id[4:]}"))
    (left / "summary.json").unlink()
    (left / "mine.txt").write_text("mine")
    for spared in (True, False):
        (tmp_path / "out/cache/publishing.json").write_text(
            json.dumps({"path": f"results/{left.name}"})
        )
        write_study(tmp_path, positive_class=f"spared {spared}").run(progress=False)
        assert (left / "report.html").exists() == spared
        (left / "mine.txt").unlink(missing_ok=True)


def test_an_update_killed_before_the_pointer_moved_is_not_its_own_baseline(tmp_path, first):
    pointer = (tmp_path / "out/latest.json").read_bytes()
    for day in ("10-01", "10-02", "10-03"):
        add_scene(tmp_path, f"2020-{day}", cut=True)
    write_study(tmp_path).update(progress=False)
    (tmp_path / "out/latest.json").write_bytes(pointer)
    result = write_study(tmp_path).update(progress=False)
    assert result.summary["compared_with"] == first.id
    assert result.table("declined")["parcel_id"].tolist() == [CUT]


def test_a_stored_model_is_never_compared_with_another_model(tmp_path, first):
    add_year(tmp_path, 2021)
    study = write_study(tmp_path, year=2021)
    refitted = study.run(progress=False)
    add_scene(tmp_path, "2021-07-01")
    assert study.update(progress=False).summary["compared_with"] == refitted.id


def test_retraining_compares_no_parcel_with_another_that_had_its_id(tmp_path, first):
    parcels = tiny.make_parcels()
    parcels.loc[[3, 4], "name"] = ["004", CUT]  # an old parcel and a young one
    parcels.to_file(tmp_path / "parcels.gpkg")
    add_year(tmp_path, 2021)
    result = write_study(tmp_path, update={"retrain": True}).update(progress=False)
    assert result.parcels.query("score_change.isna()")["parcel_id"].tolist() == ["004", CUT]
    assert result.table("declined").empty
