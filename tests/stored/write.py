"""Keep what this ogfcloud stores, for later releases to open: `python -m tests.stored.write FILE`.

Run it once, at the first release of a format. An archive is never written again. All is simulated.
"""

import shutil
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from ogfcloud import design_survey, estimate_survey
from ogfcloud.models.cnn import CompactPixels, Windows
from ogfcloud.models.registry import MODELS
from tests import tiny
from tests.alerts import forest
from tests.stages.presence import sites

# The first three are no stable format, and name the machine. Only a browser reads the bulky report.
LEFT_OUT = {"cache", "lease", "status", "report.html"}


def write_parcel_study(folder):
    """A result, and a survey of it whose sheet is filled in with the truth."""
    tiny.write_study(folder)
    tiny.write_raster(folder / "height.tif", tiny.make_height(gap=0.35))
    result = tiny.write_study(folder, zones={"strips": {"column": "strip"}}).run(progress=False)
    survey = design_survey(result, margin=0.3)
    sheet = pd.read_csv(survey.sheet, dtype=str)
    sheet["old_growth"] = sheet["parcel_id"].map(tiny.make_parcels().set_index("name")["old"])
    sheet.to_csv(survey.sheet, index=False)
    estimate_survey(result)


def write_presence_study(folder):
    folder.mkdir()
    sites.write_study(folder).run(progress=False)


def write_alerts(folder):
    """One confirmed loss. The scenes are bulky, and the alerts open without them."""
    later = ["2021-07-01", "2021-07-06"]
    forest.add_scenes(folder, forest.BASELINE)
    forest.add_scenes(folder, later, cuts=[np.s_[2:6, 60:68]])
    forest.write_study(folder).watch(progress=False)
    for day in forest.BASELINE + later:
        shutil.rmtree(folder / day)


def write_models(folder):
    """A small model of each family, with some patches of 3 x 3 pixels and their scores."""
    folder.mkdir()
    patches = np.random.default_rng(0).normal(size=(200, 9, 2)).astype("float32")
    labels, scores = (patches[:, 4].sum(axis=1) > 0).astype(int), {}
    for name in ("xgboost", "random_forest", "logistic", *["cnn_3"] * bool(find_spec("torch"))):
        kind = MODELS[name]
        rows = rows_for(kind, patches)
        lowest = {key: one.low for key, one in kind.space("fast", 2, 8).items()}
        parameters = lowest | kind.first_guess(2)
        model = kind.fit(rows, labels, np.ones(200), bands="ab", parameters=parameters, seed=0)
        (folder / f"{name}{kind.suffix}").write_bytes(model.to_bytes())
        scores[name] = model.score(rows)
    np.savez(folder / "scores.npz", patches=patches, **scores)


def rows_for(kind, patches):
    """(patch, cell, band) values as a kind of model takes them."""
    if not kind.halo:
        return patches[:, 4].copy()
    pixels = patches.reshape(-1, patches.shape[-1])
    return Windows([CompactPixels(pixels)], np.arange(len(pixels), dtype="int32").reshape(-1, 3, 3))


def anonymous(member):
    if LEFT_OUT.isdisjoint(Path(member.name).parts):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "x:xz") as archive:
        write_parcel_study(Path(scratch, "parcels"))
        write_presence_study(Path(scratch, "presences"))
        write_alerts(Path(scratch, "alerts"))
        write_models(Path(scratch, "models"))
        archive.add(scratch, ".", filter=anonymous)
