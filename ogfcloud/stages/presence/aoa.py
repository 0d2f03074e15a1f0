"""Stage `aoa`: compare each forest cell with the samples that its own model learnt from."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd

from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.stages.aoa import add_aoa_rasters, assess_tile, fit_reference
from ogfcloud.stages.devices import search_on_gpu
from ogfcloud.stages.presence.forest import ForestTile, find_forest, forest_tiles
from ogfcloud.stages.presence.model import Fitted, mapped_models
from ogfcloud.stages.run import Run


def assess_forest(run: Run) -> None:
    """Give each scope its own reference and threshold, and join their maps."""
    models, grid, gpu = mapped_models(run), run.inputs.grid, search_on_gpu(run)
    references = run.runner.compute("aoa", [_reference_task(run, one) for one in models])
    layers = run.config.sets[models[0].choice.feature_set]
    groups = [one.choice.scope.regions for one in models]
    tasks = {
        tile: task(assess_parts, dict(forest_tiles(run, tile, layers, groups)), references, gpu=gpu)
        for tile in run.get(find_forest).records
    }
    counts = [part["cells"] for part in run.gather("aoa", [*tasks.values()], "cells")]
    inside_ha, forest_ha = np.sum(counts, axis=0).T * grid.cell_ha
    searches = (load(run.store, address, "search")["search"] for address in references)
    labels = [one.choice.training.labels for one in models]
    table = {
        "region": [one.choice.scope.name for one in models],
        "presences": [(own == 1).sum() for own in labels],
        "pseudo_absences": [(own == 0).sum() for own in labels],
        "bands": [len(one.importance) for one in models],
        "forest_ha": forest_ha,
        "not_applicable_ha": forest_ha - inside_ha,
        "aoa_threshold": [float(np.load(io.BytesIO(one))["threshold"]) for one in searches],
    }
    rule = run.config.aoa.threshold
    run.findings.tables["regions"] = pd.DataFrame(table)
    run.findings.summary |= {
        "aoa_rule": rule,
        "aoa_resolution_m": grid.resolution_m,
        "applicable_ha": inside_ha.sum(),
        "not_applicable_ha": (forest_ha - inside_ha).sum(),
    }
    records = {tile: done.address for tile, done in tasks.items()}
    add_aoa_rasters(run, grid, records, {"AOA_RULE": rule})


def assess_parts(store: Store, parts: dict[int, ForestTile], references: list[str]) -> Record:
    """Task: `assess_tile` for each scope that has forest in a tile."""
    found = {k: assess_tile(store, tile, references[k]) for k, tile in parts.items()}
    cells = [found[k]["cells"] if k in found else [0, 0] for k in range(len(references))]
    return {"cells": cells} | {
        name: np.fmax.reduce([part[name] for part in found.values()])
        for name in ("dissimilarity", "applicable")
    }


def _reference_task(run: Run, model: Fitted) -> Task:
    """A band that was pruned has a weight of 0."""
    choice, training = model.choice, model.choice.scope.training
    table = training.tables[choice.feature_set]
    weights = np.zeros(len(table.bands))
    weights[list(choice.table.columns)] = model.importance
    fit, transform = replace(model.fit, table=table), run.inputs.grid.geobox.transform[:6]
    arguments = fit, training.folds, weights, run.config.aoa.threshold, transform
    return task(fit_reference, *arguments, [], gpu=search_on_gpu(run))
