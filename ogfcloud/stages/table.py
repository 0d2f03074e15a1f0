"""Stage `table`: gather the labelled parcels' pixels, and cut the parcels into folds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ogfcloud.cube.halo import with_halo
from ogfcloud.cube.shapes import load_shapes, put_shapes, tiles_with
from ogfcloud.cube.surround import SurroundedTable, extract_rim
from ogfcloud.cube.table import Table, extract_pixels
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError, some
from ogfcloud.grid import Tile
from ogfcloud.models.registry import MODELS
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.devices import on_gpu
from ogfcloud.stages.run import Run
from ogfcloud.validation.bootstrap import assign_blocks
from ogfcloud.validation.buffers import fold_distances
from ogfcloud.validation.folds import assign_folds
from ogfcloud.validation.jackknife import assign_zones


@dataclass(frozen=True)
class Training:
    """The labelled parcels that have pixels. Every array has one entry for each."""

    rows: np.ndarray
    """Positions among all parcels."""
    labels: np.ndarray
    pixels: np.ndarray
    """How many rows of the pixel table are the parcel's."""
    folds: np.ndarray
    """From 1."""
    fold_names: dict[int, object]
    """What results call each fold: its number, or its value in the user's column."""
    blocks: np.ndarray
    """From 1: what the bootstrap of the hectares redraws."""
    zones: np.ndarray
    """From 1: what the intervals of skill leave out in turn."""
    distances_m: np.ndarray
    """(fold, parcel): from edge to edge, to the nearest parcel of each fold."""
    shapes: str
    """The address of the shapes that pixels were taken from."""
    tables: dict[str, Table]
    """By feature set."""
    rims: dict[int, tuple[str, ...]]
    """For each model's halo above 0, the records of the pixels around the table's."""
    gpu_models: set[str]
    """The kinds of model that are fitted on a GPU."""

    def table_for(self, feature_set: str, model: str) -> Table:
        """A feature set's table, with as much ground around it as a kind of model sees."""
        table, halo = self.tables[feature_set], MODELS[model].halo
        return SurroundedTable(**vars(table), halo=halo, rims=self.rims[halo]) if halo else table

    def can_train(self, parcels: np.ndarray) -> bool:
        """Whether the parcels in a mask hold both classes."""
        return 0 < self.labels[parcels].sum() < parcels.sum()


def build_table(run: Run) -> Training:
    """Extract the pixel table, and partition the parcels that are in it."""
    config, parcels, labelled = run.config, run.inputs.parcels, run.inputs.labelled
    pieces, counts = extract(run, parcels.training_shapes[labelled])
    rows = labelled[counts > 0]
    run.inputs.check_classes(rows, "wholly encloses a pixel that every layer has data for")
    frame = parcels.frame.iloc[rows]
    labels = frame["label"].to_numpy(np.int8)
    own, names = pd.factorize(frame["fold"], sort=True) if "fold" in frame else (None, None)
    shapes = put_shapes(run.store, parcels.training_shapes[rows])
    folds = config.validation.folds if own is None else own + 1
    (parts,) = run.gather("table", [task(partition_parcels, shapes, labels, folds, config.seed)])
    layers = run.get(build_cube).layers
    training = Training(
        rows=rows,
        labels=labels,
        pixels=counts[counts > 0],
        folds=parts["folds"],
        fold_names=dict(
            enumerate(range(1, parts["folds"].max() + 1) if names is None else names, 1)
        ),
        blocks=parts["blocks"],
        zones=parts["zones"],
        distances_m=parts["distances_m"],
        shapes=shapes,
        tables={
            name: Table(tuple(pieces.values()), tuple(layers[layer] for layer in used), config.seed)
            for name, used in config.sets.items()
        },
        rims=_extract_rims(run, pieces),
        gpu_models={name for name in config.models if on_gpu(run, MODELS[name].gpu_library)},
    )
    _check_folds(training)
    run.findings.notes += [*parcels.notes, *parts["notes"]]
    if training.gpu_models:
        run.findings.notes.append(
            f"Fitted on a GPU, whose figures differ a little from a CPU's: "
            f"{some(sorted(training.gpu_models))}."
        )
    _describe(run, training, labelled[counts == 0])
    return training


def partition_parcels(
    store: Store, address: str, labels: np.ndarray, folds: int | np.ndarray, seed: int
) -> Record:
    """Task: make that many folds, unless they are given, and the blocks and zones."""
    shapes, notes = load_shapes(store, address), []
    if isinstance(folds, int):
        made = assign_folds(shapes, labels, folds, seed=seed)
        folds, notes = made.ids, made.notes
    return {
        "folds": folds,
        "notes": notes,
        "blocks": assign_blocks(shapes, seed=seed),
        "zones": assign_zones(shapes, labels, seed=seed),
        "distances_m": fold_distances(shapes, folds),
    }


def extract(run: Run, shapes: np.ndarray) -> tuple[dict[Tile, str], np.ndarray]:
    """The pieces of the pixel table by tile, and each shape's number of pixels."""
    cube, address = run.get(build_cube), put_shapes(run.store, shapes)
    tiles = tiles_with(shapes, cube.grid)
    tasks = [task(extract_pixels, cube.tile(tile, cube.layers), address) for tile in tiles]
    pieces = run.runner.compute("table", tasks)
    counts = np.zeros(len(shapes), np.int64)
    for piece in pieces:
        counts += np.bincount(load(run.store, piece, "owners")["owners"], minlength=len(shapes))
    return dict(zip(tiles, pieces, strict=True)), counts


def _extract_rims(run: Run, pieces: dict[Tile, str]) -> dict[int, tuple[str, ...]]:
    cube, rims = run.get(build_cube), {}
    for halo in {MODELS[name].halo for name in run.config.models} - {0}:
        tasks = [
            task(extract_rim, with_halo(cube, tile, tuple(cube.layers), halo), piece)
            for tile, piece in pieces.items()
        ]
        rims[halo] = tuple(run.runner.compute("table", tasks))
    return rims


def _check_folds(training: Training) -> None:
    for fold, name in training.fold_names.items():
        if not training.can_train(training.folds != fold):
            raise InputError(
                f"parcels.fold: without fold {name}, the parcels that have pixels lack a class, so "
                "no model can be trained. Spread each class over two folds or more."
            )


def _describe(run: Run, training: Training, without_pixels: np.ndarray) -> None:
    findings, parcels = run.findings, run.inputs.parcels
    names = pd.Series(training.folds).map(training.fold_names).to_numpy()
    findings.parcels = pd.DataFrame(parcels.frame.drop(columns="geometry"))
    for column, values in [("fold", names), ("block", training.blocks), ("zone", training.zones)]:
        findings.parcels[column] = pd.Series(values, index=training.rows).convert_dtypes()
    findings.parcels["area_ha"] = parcels.frame.area / 10_000
    used = findings.parcels.iloc[training.rows].assign(pixels=training.pixels)
    findings.tables["folds"] = used.groupby("fold", as_index=False).agg(
        parcels=("label", "size"),
        positives=("label", "sum"),
        area_ha=("area_ha", "sum"),
        pixels=("pixels", "sum"),
    )
    findings.tables |= {"label_audit": parcels.audit, "label_values": parcels.label_values}
    findings.summary |= {
        "parcels": len(parcels.frame),
        "parcels_labelled": len(training.rows) + len(without_pixels),
        "parcels_without_pixels": len(without_pixels),
        "prevalence": training.labels.mean(),
    }
    if len(without_pixels):
        ids = some(parcels.frame["parcel_id"].iloc[without_pixels])
        findings.notes.append(
            f"Labelled parcels that wholly enclose no pixel with data in the area were left out of "
            f"training and validation: {len(without_pixels):,} (parcel_id {ids})."
        )
