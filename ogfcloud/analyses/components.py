"""An even sample of the whole cube, and each embedding's principal components on it."""

import math
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.io import MemoryFile

from ogfcloud.core.run import Run
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.keys import cache_key
from ogfcloud.engine.records import SUFFIX, Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.features.components import leading_components

COMPONENTS = 5
_MOST_CELLS = 200_000
_EMBEDDING_BANDS = 32


@dataclass(frozen=True)
class Cells:
    """Some cells of a `ThinnedCube`."""

    positions: np.ndarray
    """In its `geobox`, in row-major order."""
    values: dict[str, np.ndarray]
    """(cell, band), by layer."""


@dataclass(frozen=True)
class Components(Cells):
    """All cells, with one layer's leading components in place of its bands."""

    explained: np.ndarray
    """Each one's share of the variance."""


@dataclass(frozen=True)
class ThinnedCube:
    """The cells with data in every few rows and columns of a cube. A small cube is taken whole."""

    geobox: GeoBox
    """A grid with one cell centred on each of them."""
    parts: list[Ref[Cells]]
    positions: list[np.ndarray]
    """Those of each part."""


def is_embedding(layer: Layer) -> bool:
    """Whether a layer's bands are many, and mean nothing one by one."""
    bands, layout = len(layer.bands), layer.layout
    return bands >= (COMPONENTS if layout.space or layout.codebook else _EMBEDDING_BANDS)


def thin_cube(run: Run, cube: Cube, layers: list[str]) -> ThinnedCube:
    """Read some layers once, and keep an even sample of their cells."""
    whole = cube.grid.geobox
    step = math.ceil(math.sqrt(whole.height * whole.width / _MOST_CELLS))
    shift = (1 - step) / 2
    transform = whole.transform @ Affine.translation(shift, shift) @ Affine.scale(step)
    shape = math.ceil(whole.height / step), math.ceil(whole.width / step)
    geobox = GeoBox(shape, transform, whole.crs)
    parts = run.compute(
        thin_tile(cube.tile(t, layers), step, geobox.width) for t in cube.grid.tiles
    )
    positions = [part.positions for part in run.load(parts, "positions")]
    used = [i for i, own in enumerate(positions) if len(own)]
    return ThinnedCube(geobox, [parts[i] for i in used], [positions[i] for i in used])


@task
def thin_tile(store: Store, tile: CubeTile, step: int, width: int) -> Cells:
    """The cells of a tile that lie in every `step`th row and column of the grid."""
    (top, left), wanted = tile.corner, np.zeros(tile.geobox.shape, bool)
    wanted[-top % step :: step, -left % step :: step] = True
    wanted &= tile.valid(store)
    rows, columns = np.nonzero(wanted)
    values = tile.read(store).rows(np.flatnonzero(wanted))
    parts = np.split(values, np.cumsum([len(layer.bands) for layer in tile.layers])[:-1], axis=1)
    return Cells(
        (rows + top) // step * width + (columns + left) // step,
        {layer.name: part for layer, part in zip(tile.layers, parts, strict=True)},
    )


def layer_values(store: Store, cells: Ref, layer: str) -> np.ndarray:
    """One layer's (cell, band) values in a record of `Cells`."""
    return cells.load(store, f"values/{layer}").values[layer]


def find_components(run: Run, cube: ThinnedCube, layer: Layer) -> Ref[Components]:
    """Scale a layer and find its components, chunk by chunk on the cluster.

    dask-ml builds its own graphs, so this is driven from here and is no single task.
    """
    key = cache_key(cube.parts, layer.name, COMPONENTS)
    ref = Ref(f"cache/components/{key}{SUFFIX}", Components)
    run.progress.add(1)
    if missing := not run.has_file(ref):
        chunks = [
            da.from_delayed(
                dask.delayed(layer_values)(run.store, part, layer.name),
                (len(positions), len(layer.bands)),
                np.float32,
            )
            for part, positions in zip(cube.parts, cube.positions, strict=True)
        ]
        with run.client.as_current():
            scores, explained = leading_components(da.concatenate(chunks), COMPONENTS)
        ref.save(
            run.store, Components(np.concatenate(cube.positions), {layer.name: scores}, explained)
        )
        run.files_beside(ref).add(ref.address)
    run.progress.advance(computed=missing)
    return ref


def to_geotiff(cube: ThinnedCube, scores: np.ndarray) -> bytes:
    """A raster of a thinned cube, with a band for each component."""
    (height, width), count = cube.geobox.shape, scores.shape[1]
    planes = np.full((count, height * width), np.nan, np.float32)
    planes[:, np.concatenate(cube.positions)] = scores.T
    crs, transform = str(cube.geobox.crs), cube.geobox.transform
    with MemoryFile() as file:
        with file.open("COG", width, height, count, crs, transform, "float32", np.nan) as raster:
            raster.write(planes.reshape(count, height, width))
        return file.read()
