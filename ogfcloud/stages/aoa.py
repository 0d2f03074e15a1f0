"""Stage `aoa`: where the imagery is like enough to the training pixels for the model to apply."""

import io
from dataclasses import dataclass

import numpy as np
from affine import Affine

from ogfcloud.cube.table import load_index, load_table
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Record, kept_in_memory, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError
from ogfcloud.grid import Grid, Tile, cells_at
from ogfcloud.mapping.applicability import Applicability
from ogfcloud.models.devices import device
from ogfcloud.stages.aoa_parcels import assess_parcels
from ogfcloud.stages.cube import build_cube, build_layers
from ogfcloud.stages.devices import search_on_gpu
from ogfcloud.stages.fitting import Fit
from ogfcloud.stages.map import Mapped, map_parcels
from ogfcloud.stages.model import train_final_model
from ogfcloud.stages.run import Raster, Run
from ogfcloud.stages.table import build_table

MAX_LOST_ROWS = 0.05
REFERENCE = "model/applicability.npz"


@dataclass(frozen=True)
class Assessed:
    """The area of applicability."""

    cube: Cube
    reference: str
    """The record that `load_reference` reads."""
    threshold: float
    records: dict[Tile, str]
    """The records of `assess_tile`."""


def assess_applicability(run: Run) -> Assessed:
    """Compare every cell with the final model's training pixels, at the AOA's resolution."""
    inputs, model = run.inputs, run.get(train_final_model)
    coarse = []
    if inputs.aoa_training_grid != inputs.grid:
        around = _cube_on(run, inputs.aoa_training_grid, model.layers)
        coarse = [around.tile(tile, model.layers) for tile in around.grid.tiles]
    folds, rule = run.get(build_table).folds, run.config.aoa.threshold
    transform = inputs.grid.geobox.transform[:6]
    arguments = model.fit, folds, model.importance, rule, transform, coarse
    fitting = task(fit_reference, *arguments, gpu=search_on_gpu(run))
    (reference,) = run.runner.compute("aoa", [fitting])
    return assess_with(run, model.layers, reference, run.get(map_parcels))


def assess_with(run: Run, layers: tuple[str, ...], reference: str, mapped: Mapped) -> Assessed:
    """Compare every cell of the AOA's grid with a reference, and sum the outcome up by parcel."""
    cube, gpu = _cube_on(run, run.inputs.aoa_grid, layers), search_on_gpu(run)
    tasks = {
        tile: task(assess_tile, cube.tile(tile, layers), reference, gpu=gpu)
        for tile in cube.grid.tiles
    }
    counts = [part["cells"] for part in run.gather("aoa", list(tasks.values()), "cells")]
    records = {tile: done.address for tile, done in tasks.items()}
    search = load(run.store, reference, "search")["search"]
    stored = np.load(io.BytesIO(search))
    run.findings.files[REFERENCE] = search
    assessed = Assessed(cube, reference, float(stored["threshold"]), records)
    _describe(run, assessed, str(stored["rule"]), *np.sum(counts, axis=0))
    assess_parcels(run, mapped, cube.grid, records)
    return assessed


def fit_reference(
    store: Store,
    fit: Fit,
    folds: np.ndarray,
    weights: np.ndarray,
    rule: str,
    transform: tuple[float, ...],
    coarse: list[CubeTile],
) -> Record:
    """Task: learn the threshold from a fit's training pixels, or from their coarse cells."""
    index = load_index(store, fit.table.pieces, fit.table.seed)
    sample, taken = index.sample(fit.weights > 0, fit.pixels, fit.stream)
    if coarse:
        rows, columns = index.cells[:, sample]
        train = _read_at(store, coarse, *(Affine(*transform) @ (columns + 0.5, rows + 0.5)))
    else:
        train = load_table(store, fit.table)[1].rows(sample)
    kept = np.isfinite(train).all(axis=1)
    if 1 - kept.mean() > MAX_LOST_ROWS:
        raise InputError(
            f"aoa.resolution_m: {1 - kept.mean():.0%} of the training pixels have no data at that "
            f"resolution; the limit is {MAX_LOST_ROWS:.0%}. Choose one nearer to grid.resolution_m."
        )
    parcels = np.repeat(np.arange(len(taken)), taken)[kept]
    aoa = Applicability(weights, rule, seed=fit.seed, device=device())
    aoa.fit(train if kept.all() else train[kept], folds[parcels])
    search = io.BytesIO()
    np.savez(search, allow_pickle=False, labels=fit.labels[parcels], **aoa.to_arrays())
    return {"search": search.getvalue(), "parcels": parcels.astype(np.int32)}


def assess_tile(store: Store, tile: CubeTile, reference: str) -> Record:
    """Task: each cell's dissimilarity index, and the label of its nearest training pixel."""
    aoa, labels = load_reference(store, reference, device())
    valid = tile.valid(store)
    dissimilarity, applicable, nearest_label = np.full((3, *valid.shape), np.nan, np.float32)
    for pixels, rows in tile.batches(store, valid):
        index, nearest = aoa.nearest(rows)
        dissimilarity.flat[pixels] = index
        applicable.flat[pixels] = index <= aoa.threshold_
        nearest_label.flat[pixels] = labels[nearest]
    return {
        "dissimilarity": dissimilarity,
        "applicable": applicable.astype(np.float16),
        "nearest_label": nearest_label.astype(np.float16),
        "cells": [(applicable == 1).sum(), valid.sum()],
    }


@kept_in_memory(1)
def load_reference(store: Store, address: str, device: str) -> tuple[Applicability, np.ndarray]:
    """The search that `fit_reference` prepared, and the label of each of its training rows."""
    arrays = dict(np.load(io.BytesIO(load(store, address, "search")["search"])))
    return Applicability.from_arrays(arrays, device=device), arrays["labels"]


def _cube_on(run: Run, grid: Grid, layers: tuple[str, ...]) -> Cube:
    return (
        run.get(build_cube).only(layers)
        if grid == run.inputs.grid
        else build_layers(run, "aoa", grid, layers)
    )


def _read_at(store: Store, tiles: list[CubeTile], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The (point, band) values of the cells that points lie in."""
    values = np.full(
        (len(x), sum(len(layer.bands) for layer in tiles[0].layers)), np.nan, np.float32
    )
    for tile in tiles:
        here, cells = cells_at(tile.geobox, x, y)
        if here.any():
            values[here] = tile.read(store).rows(cells)
    return values


def _describe(run: Run, assessed: Assessed, rule: str, inside: int, cells: int) -> None:
    grid, records = assessed.cube.grid, assessed.records
    run.findings.summary |= {
        "aoa_threshold": assessed.threshold,
        "aoa_rule": rule,
        "aoa_resolution_m": grid.resolution_m,
        "applicable_ha": inside * grid.cell_ha,
        "not_applicable_ha": (cells - inside) * grid.cell_ha,
    }
    add_aoa_rasters(run, grid, records, {"AOA_THRESHOLD": assessed.threshold, "AOA_RULE": rule})


def add_aoa_rasters(run: Run, grid: Grid, records: dict[Tile, str], tags: dict) -> None:
    """Publish the planes that `assess_tile` put in some records."""
    for name, dtype, description in [
        (
            "dissimilarity",
            "float32",
            "Dissimilarity index: how unlike the training pixels a cell is",
        ),
        ("applicable", "uint8", "1 inside the area of applicability, else 0"),
    ]:
        run.findings.rasters[name] = Raster(
            grid, list(records.items()), name, dtype, description, tags
        )
