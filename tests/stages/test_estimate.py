"""The estimate of hectares in a whole study: what adds up to it, and how it is kept."""

import numpy as np
import pytest

from ogfcloud import InputError
from ogfcloud.report.headline import LABELLINGS, as_text
from ogfcloud.stages.model import NO_CONTEXT
from tests import tiny

ENDS = ("_low", "", "_high")
TRUE_HA = 32 * tiny.PARCEL_HA


def write_study(folder, **changes):
    """Heights so noisy that some parcels are classed wrongly."""
    tiny.write_study(folder)
    tiny.write_raster(folder / "height.tif", tiny.make_height(gap=0.3))
    return tiny.write_study(folder, **changes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("estimate")


@pytest.fixture(scope="module")
def result(folder):
    return write_study(folder).run(progress=False)


def hectares(result):
    return [result.summary[f"old_growth_ha{end}"] for end in ENDS]


def test_the_range_holds_the_truth_and_the_headline_says_why_it_is_so_wide(result):
    low, best, high = hectares(result)
    assert low < TRUE_HA < high
    assert low < best < high
    sentence = LABELLINGS[result.summary["labelling"]]
    report = (result.path / "report.html").read_text()
    assert all(sentence in text for text in (as_text(result), result._repr_html_(), report))


def test_probabilities_and_parcels_add_up_to_the_estimate(result):
    parcels, summary = result.parcels, result.summary
    best = summary["old_growth_ha"]
    assert parcels["probability"] @ parcels["mapped_ha"] == pytest.approx(best)
    assert tiny.read_map(result, "probability").sum() * 0.25 == pytest.approx(best, rel=1e-3)
    assert parcels["old_growth_ha"].sum() == pytest.approx(best)
    assert best + summary["not_old_growth_ha"] == pytest.approx(summary["mapped_ha"])
    outside = parcels["old_growth_ha"] @ (1 - parcels["applicable_share"])
    assert 0 < outside == pytest.approx(summary["old_growth_not_applicable_ha"])


def test_a_labelled_parcel_counts_as_labelled_and_lowers_the_precision_if_it_is_misclassed(result):
    parcels = result.parcels
    labelled, classed = parcels.dropna(subset="label"), parcels[parcels["old_growth"]]
    assert (labelled["old_growth"] != labelled["label"]).any()
    assert (labelled["old_growth_ha"] == labelled["label"] * tiny.PARCEL_HA).all()
    low, best, high = (result.summary[f"map_precision{end}"] for end in ENDS)
    assert best == pytest.approx(classed["old_growth_ha"].sum() / result.summary["classified_ha"])
    assert low < best < high < 1
    assert best == pytest.approx(tiny.make_parcels()["old"][classed.index].mean(), abs=0.1)


def test_the_estimate_is_the_same_whether_or_not_the_search_keeps_context(
    folder, result, monkeypatch
):
    kept = NO_CONTEXT not in result.summary["notes"]
    monkeypatch.setattr("ogfcloud.core.tuning.clearly_ranks_better", lambda *_: not kept)
    outputs = tiny.run_stages(write_study(folder), "hectares")[1]
    assert (NO_CONTEXT in outputs.notes) == kept
    assert [outputs.summary[f"old_growth_ha{end}"] for end in ENDS] == pytest.approx(
        hectares(result)
    )


@pytest.mark.parametrize("rule", ["estimate", 0.8])
def test_the_threshold_changes_the_classes_and_not_the_estimate(folder, result, rule):
    other = write_study(folder, map={"threshold": rule, "area_replicates": 3}).run(progress=False)
    summary = other.summary
    assert hectares(other) == hectares(result)
    assert summary["classified_ha"] != result.summary["classified_ha"]
    parcels = other.parcels
    assert (parcels["old_growth"] == (parcels["probability"] >= summary["parcel_threshold"])).all()
    if rule == "estimate":
        assert summary["classified_ha"] == pytest.approx(summary["old_growth_ha"], abs=4.5)
        # So few trees give a tenth of that area one score, which a cut cannot part.
        assert summary["old_growth_pixel_ha"] == pytest.approx(summary["old_growth_ha"], rel=0.05)
    else:
        assert [summary["parcel_threshold"], summary["pixel_threshold"]] == pytest.approx([0.8] * 2)


@pytest.mark.parametrize("rule", [0, 1, 50, "area"])
def test_a_threshold_that_is_no_probability_is_refused(tmp_path, rule):
    with pytest.raises(InputError, match=r"map\.threshold: give f1, estimate or a probability"):
        tiny.write_study(tmp_path, map={"threshold": rule})


def test_a_study_whose_parcels_are_all_labelled_counts_them(tmp_path):
    tiny.write_study(tmp_path)
    label = {"column": "old", "positive": [True], "negative": [False]}
    result = write_study(tmp_path, parcels={"label": label}).run(progress=False)
    assert hectares(result) == [TRUE_HA] * 3
    assert f"(No range)\n  {LABELLINGS['complete']}" in as_text(result)


def test_a_stored_model_gives_the_same_estimate_until_forest_is_felled(tmp_path):
    study, height = tiny.write_study(tmp_path), tiny.make_height()
    first = study.run(progress=False)
    height[0, 0] += 1  # in no parcel, and beyond the context of all but one
    tiny.write_raster(tmp_path / "height.tif", height)
    with pytest.raises(InputError, match=r"map\.threshold: this is not what the model"):
        tiny.write_study(tmp_path, map={"threshold": 0.5}).update(progress=False)
    assert hectares(study.update(progress=False)) == pytest.approx(hectares(first), rel=1e-3)
    height[:32] = np.random.default_rng(0).normal(20, 1, height[:32].shape)
    tiny.write_raster(tmp_path / "height.tif", height)
    felled = study.update(progress=False)
    assert felled.summary["old_growth_ha"] == pytest.approx(TRUE_HA / 2, rel=0.1)
    assert "A stored model gave this" in as_text(felled)
