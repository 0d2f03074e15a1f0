"""An even sample of the whole cube, and each embedding's principal components on it."""

import math
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.io import MemoryFile

from ogfcloud.cube.layer import Layer
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.keys import digest
from ogfcloud.engine.records import Record, load, save
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.features.embeddings import leading_components
from ogfcloud.stages.run import Run

COMPONENTS = 5
_MOST_CELLS = 200_000
_EMBEDDING_BANDS = 32


@dataclass(frozen=True)
class Lattice:
    """The cells with data in every few rows and columns of a cube. A small cube is taken whole."""

    geobox: GeoBox
    """A grid with one cell centred on each of the lattice's."""
    records: list[str]
    """The records of `sample_tile`."""
    cells: list[np.ndarray]
    """For each record, its rows' positions in `geobox`, in row-major order."""


def is_embedding(layer: Layer) -> bool:
    """Whether a layer's bands are many, and mean nothing one by one."""
    bands, layout = len(layer.bands), layer.layout
    return bands >= (COMPONENTS if layout.space or layout.codebook else _EMBEDDING_BANDS)


def sample_cube(run: Run, stage: str, cube: Cube, layers: list[str]) -> Lattice:
    """Read some layers once, and keep the lattice's cells."""
    whole = cube.grid.geobox
    step = math.ceil(math.sqrt(whole.height * whole.width / _MOST_CELLS))
    shift = (1 - step) / 2
    transform = whole.transform @ Affine.translation(shift, shift) @ Affine.scale(step)
    shape = math.ceil(whole.height / step), math.ceil(whole.width / step)
    geobox = GeoBox(shape, transform, whole.crs)
    tasks = [task(sample_tile, cube.tile(t, layers), step, geobox.width) for t in cube.grid.tiles]
    cells = [record["cells"] for record in run.gather(stage, tasks, "cells")]
    used = [i for i, own in enumerate(cells) if len(own)]
    return Lattice(geobox, [tasks[i].address for i in used], [cells[i] for i in used])


def sample_tile(store: Store, tile: CubeTile, step: int, width: int) -> Record:
    """Task: the lattice's cells in a tile, and each layer's (cell, band) values there."""
    (top, left), wanted = tile.corner, np.zeros(tile.geobox.shape, bool)
    wanted[-top % step :: step, -left % step :: step] = True
    wanted &= tile.valid(store)
    rows, columns = np.nonzero(wanted)
    record = {"cells": (rows + top) // step * width + (columns + left) // step}
    if wanted.any():
        values = np.concatenate([part for _, part in tile.batches(store, wanted)])
        ends = np.cumsum([len(layer.bands) for layer in tile.layers])
        for layer, part in zip(tile.layers, np.split(values, ends[:-1], axis=1), strict=True):
            record[f"{layer.name}-values"] = part
    return record


def layer_values(store: Store, record: str, layer: str) -> np.ndarray:
    """A layer's (cell, band) values in a record of the lattice."""
    return load(store, record, f"{layer}-values")[f"{layer}-values"]


def find_components(run: Run, stage: str, lattice: Lattice, layer: Layer) -> str:
    """Make a record like those of the lattice, with a layer's components in place of its bands.

    dask-ml builds its own graphs, so this is driven from here and is no single task.
    """
    address = f"cache/components/{digest(lattice.records, layer.name, COMPONENTS)}.zip"
    run.runner.progress.expect(stage, 1)
    if missing := not run.store.exists(address):
        chunks = [
            da.from_delayed(
                dask.delayed(layer_values)(run.store, record, layer.name),
                (len(cells), len(layer.bands)),
                np.float32,
            )
            for record, cells in zip(lattice.records, lattice.cells, strict=True)
        ]
        with run.runner.client.as_current():
            scores, explained = leading_components(da.concatenate(chunks), COMPONENTS)
        record = {"cells": np.concatenate(lattice.cells), f"{layer.name}-values": scores}
        save(run.store, address, record | {"explained": explained})
    run.runner.progress.advance(stage, computed=missing)
    return address


def to_geotiff(lattice: Lattice, scores: np.ndarray) -> bytes:
    """A raster of the lattice, with a band for each component."""
    (height, width), count = lattice.geobox.shape, scores.shape[1]
    planes = np.full((count, height * width), np.nan, np.float32)
    planes[:, np.concatenate(lattice.cells)] = scores.T
    crs, transform = str(lattice.geobox.crs), lattice.geobox.transform
    with MemoryFile() as file:
        with file.open("COG", width, height, count, crs, transform, "float32", np.nan) as raster:
            raster.write(planes.reshape(count, height, width))
        return file.read()
