"""Nothing about a held-out fold's labels may reach that fold's scores."""

import json

import numpy as np
import pytest

from tests import tiny

# Layers whose context is learnt: the leading components of one, the commonest classes of the other.
LEARNT = {
    "wide": {"source": "raster", "path": "wide.tif"},
    "species": {"source": "raster", "path": "species.tif", "categorical": True},
}


@pytest.mark.parametrize(
    ("search", "trials", "context"), [("fast", 7, True), ("paper", 12, "always")]
)
def test_flipping_a_folds_labels_leaves_its_scores_and_tuning_alone(
    tmp_path, search, trials, context
):
    results = []
    for flip in (False, True):
        folder = tmp_path / str(flip)  # no shared cache to hide behind
        study = tiny.write_study(
            folder,
            parcels={"fold": "strip"},
            validation={"search": search, "trials": trials, "buffers_km": [0, 0.5]},
            map={"area_replicates": 0},
            layers=LEARNT,
            context=context,
        )
        rng = np.random.default_rng(0)
        tiny.write_raster(folder / "wide.tif", rng.normal(tiny.make_height(0.1), 1, (20, 64, 96)))
        tiny.write_raster(folder / "species.tif", np.uint8(tiny.make_height(0.1) * 8))
        tiny.write_raster(folder / "height.tif", tiny.make_height(gap=0.3))
        parcels = tiny.make_parcels()
        chosen = (parcels["strip"] == 2) & flip
        parcels.loc[chosen, "kind"] = parcels["kind"].map({"old": "young", "young": "old"})
        parcels.to_file(folder / "parcels.gpkg")
        results.append(study.run(progress=False))
    before, after = (result.held_out for result in results)
    held = before["fold"] == 2
    assert (before["label"] != after["label"])[held].all()
    assert before["score"][held].equals(after["score"][held])
    assert not before["score"][~held].equals(after["score"][~held])
    before, after = (r.table("trials").query("fold == 2").reset_index(drop=True) for r in results)
    assert before.equals(after)
    assert len(before.query("round == 1").drop_duplicates("subsample")) == trials
    if context == "always":
        before, after = (json.loads(r.read("model/model.json"))["context"] for r in results)
        assert before == after
        assert (len(before["wide"]["axes"]), len(before["species"]["classes"])) == (16, 16)


def test_own_folds_keep_their_names(tmp_path):
    study = tiny.write_study(tmp_path, parcels={"fold": "strip"})
    parcels = tiny.make_parcels()
    parcels["strip"] = parcels["strip"].map({1: "west", 2: "middle", 3: "east"})
    parcels.to_file(tmp_path / "parcels.gpkg")
    held_out = study.run(progress=False).held_out
    assert held_out["fold"].tolist() == parcels.dropna()["strip"].tolist()
