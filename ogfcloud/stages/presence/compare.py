"""Stage `compare`: how alike the maps of the feature sets and models would be."""

from itertools import combinations

import numpy as np
import pandas as pd

from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.stages.presence.forest import find_forest
from ogfcloud.stages.presence.inputs import inputs_of
from ogfcloud.stages.presence.map import Part, parts_of, score_parts
from ogfcloud.stages.presence.model import fit_models
from ogfcloud.stages.run import Run

COMPARED_CELLS = 200_000
"""A larger forest is sampled down to about this many cells."""


def compare_maps(run: Run) -> None:
    """Correlate every two candidates' scores over the forest of each region."""
    models, forest = run.get(fit_models), run.get(find_forest)
    if len(models) < 2:
        return
    share = min(COMPARED_CELLS / np.sum([*forest.cells.values()]), 1.0)
    tasks = [
        task(score_sample, [parts_of(run, tile, own) for own in models.values()], share)
        for tile in forest.records
    ]
    parts = run.gather("compare", tasks)
    regions, scores = (np.concatenate([p[key] for p in parts]) for key in ("regions", "scores"))
    rows = []
    for number, region in enumerate(inputs_of(run).regions):
        own = pd.DataFrame(scores[regions == number])
        pearson = own.corr().to_numpy()
        for (a, first), (b, second) in combinations(enumerate(models), 2):
            rows.append((region, *first, *second, pearson[a, b], len(own)))
    columns = ["feature_set", "model", "other_feature_set", "other_model", "pearson", "cells"]
    run.findings.tables["map_correlations"] = pd.DataFrame(rows, columns=["region", *columns])


def score_sample(store: Store, candidates: list[list[Part]], share: float) -> Record:
    """Task: (cell, candidate) scores of a share of a tile's forest, the same for any tiling."""
    tile = candidates[0][0].tile
    regions = load(store, tile.forest, "regions")["regions"]
    rows, columns = np.indices(regions.shape) + np.array(tile.corner)[:, None, None]
    lots = pd.util.hash_array(((rows << 32) + columns).ravel()).reshape(regions.shape)
    drawn = (regions >= 0) & (lots / 2.0**64 <= share)
    scores = [score_parts(store, parts, drawn)[drawn] for parts in candidates]
    return {"regions": regions[drawn], "scores": np.column_stack(scores)}
