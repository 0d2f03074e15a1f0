"""Stage `drivers`: which layers raised or lowered each parcel's score."""

import numpy as np
import pandas as pd

from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.models.boosting import BoostedTrees
from ogfcloud.models.shapley import shapley_values
from ogfcloud.models.trees import read_trees
from ogfcloud.result import DRIVER
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.fitting import model_kind
from ogfcloud.stages.map import Mapped, map_parcels
from ogfcloud.stages.model import Deployed, train_final_model
from ogfcloud.stages.run import Run
from ogfcloud.stages.samples import sample_parcels


def explain_parcels(run: Run) -> None:
    """Explain the map of the model that this run fitted."""
    explain_with(run, run.get(train_final_model), run.get(map_parcels))


def explain_with(run: Run, model: Deployed, mapped: Mapped) -> None:
    """Average TreeSHAP over a sample of each parcel's pixels, if the model is boosted trees."""
    if not issubclass(model_kind(run.store, model.address), BoostedTrees):
        return
    samples, layers = sample_parcels(run, "drivers", mapped), run.get(build_cube).layers
    groups = np.repeat(range(len(model.layers)), [len(layers[name].bands) for name in model.layers])
    tasks = [task(explain_sample, record, model.address, groups) for record in samples.records]
    values = np.vstack([part["values"] for part in run.gather("drivers", tasks)])
    columns = [DRIVER + name for name in model.layers]
    by_parcel = pd.DataFrame(values[samples.pixels.index], columns=columns).groupby(
        samples.pixels["parcel"].to_numpy()
    )
    table = run.findings.parcels[["parcel_id"]].assign(pixels=by_parcel.size())
    table = table.join(by_parcel.mean(), how="inner").astype({"pixels": int})
    run.findings.tables["drivers"] = table.reset_index(drop=True)


def explain_sample(store: Store, sample: str, model: str, groups: np.ndarray) -> Record:
    """Task: the (pixel, layer) Shapley values of one tile's sample."""
    trees = read_trees(BoostedTrees.from_bytes(load(store, model, "model")["model"]).booster)
    return {"values": shapley_values(trees, load(store, sample, "rows")["rows"], groups)}
