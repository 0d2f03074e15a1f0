"""A source, a model and a stage each need only their module and an entry in a registry."""

import json
from pathlib import Path

import numpy as np
import pytest

from ogfcloud.models.registry import MODELS
from ogfcloud.pipeline import STAGES
from ogfcloud.sources import SOURCES
from tests import tiny
from tests.pages import examples, file_name
from tests.parts.centroids import Centroids
from tests.parts.doubt import measure_doubt


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The tiny study with all three parts, after a run."""
    folder = tmp_path_factory.mktemp("parts")
    (source,) = examples("CONTRIBUTING.md", "python")
    (folder / Path(file_name(source)).name).write_text(source, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        from landmark import Landmark

        patch.setitem(SOURCES, "landmark", Landmark)
        patch.setitem(MODELS, "centroids", Centroids)
        patch.setitem(STAGES, "doubt", measure_doubt)
        STAGES["report"] = STAGES.pop("report")  # which stays last
        mill = {"source": "landmark", "at": [tiny.WEST, tiny.NORTH]}
        study = tiny.write_study(folder, layers={"mill": mill}, models=["centroids"])
        assert "mill" in str(study.plan())
        study.run(progress=False)
        assert study.status()["stages"]["doubt"]["computed"] == 2
        yield study


def test_a_new_source_reaches_the_cube_and_the_model(study):
    distance = study.cube(progress=False)["mill"].squeeze()
    expected = np.hypot(distance.y - tiny.NORTH, distance.x - tiny.WEST)
    np.testing.assert_allclose(distance, expected, rtol=1e-6)
    assert "mill:distance_m" in json.loads(study.latest().read("model/model.json"))["bands"]


def test_a_new_model_is_validated_mapped_and_saved(study):
    result = study.latest()
    assert result.summary["model"] == "centroids"
    assert result.summary["pr_auc"][0]["value"] == 1
    assert result.summary["old_growth_ha"] == 32 * tiny.PARCEL_HA
    assert Centroids.from_bytes(result.read("model/model.centroids.json")).shares[0] > 0.8


def test_a_new_stage_adds_to_the_result(study):
    probability = tiny.read_map(study.latest(), "probability")
    pixels = ((probability > 0.1) & (probability < 0.9)).sum()
    assert study.latest().summary["doubtful_ha"] == pixels * 0.25 > 0
