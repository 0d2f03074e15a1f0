"""Rasters whose tiles lie in the store. Workers compress them, and the driver joins the blocks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import numpy as np
from imagecodecs import zstd_decode, zstd_encode

from ogfcloud.engine.records import Ref
from ogfcloud.engine.runner import Runner
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.grid import Grid, Tile
from ogfcloud.io import cog
from ogfcloud.io.warp import spans

_TASK_LEVELS = 3
"""A task makes so many levels of one square. The driver makes the rest, from 1/64 of the cells."""
_SIDE = cog.BLOCK * 2 ** (_TASK_LEVELS - 1)


class Planes(Protocol):
    """The address of one tile's values, such as a `Ref` to a record with fields of them."""

    def load_field(self, store: Store, name: str) -> np.ndarray:
        """A (y, x) array, with NaN where it is missing."""


@dataclass(frozen=True)
class Mosaic:
    """A raster whose tiles lie in records."""

    grid: Grid
    tiles: Mapping[Tile, Planes]
    plane: str
    """The records' field that holds a (y, x) array."""

    @property
    def cache_key(self) -> list[object]:
        """Its parts, in a form that has a digest."""
        return [self.grid, list(self.tiles.items()), self.plane]

    def whole(self, store: Store, fill: np.generic) -> np.ndarray:
        """The whole grid in one array, of the type of `fill`."""
        whole = np.full(self.grid.geobox.shape.yx, fill)
        planes = store.ahead(lambda one: one.load_field(store, self.plane), self.tiles.values())
        for tile, values in zip(self.tiles, planes, strict=True):
            whole[self.grid.window(tile)] = values
        return whole


@dataclass(frozen=True)
class GeoTiff:
    """A raster to be published, as `float32` values or as whole numbers."""

    values: Mosaic
    dtype: str
    description: str
    tags: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Square:
    """The finest levels of one square of a raster."""

    places: list[list[int]]
    """Each block's level, row and column."""
    ends: list[int]
    content: bytes
    """The blocks, one after another."""
    coarse: bytes
    """The square's cells in the next level, compressed, if there is one and they have data."""

    @property
    def blocks(self) -> cog.Compressed:
        """Each block by its place."""
        bounds = zip(self.places, [0, *self.ends], self.ends, strict=False)
        return {(level, y, x): self.content[start:end] for (level, y, x), start, end in bounds}


def write_rasters(run: Runner, rasters: Mapping[Path, GeoTiff], below: str = "") -> None:
    """Write Cloud Optimized GeoTIFFs. Their blocks are cached, `below` a folder if one is named."""
    tasks = {path: _tasks(raster, below) for path, raster in rasters.items()}
    run.compute(one for own in tasks.values() for one in own.values())
    for path, raster in rasters.items():
        squares = {corner: one.ref for corner, one in tasks[path].items()}
        cog.write_cog(
            path,
            raster.values.grid.geobox,
            _all_blocks(run.store, raster, squares),
            dtype=raster.dtype,
            description=raster.description,
            tags=raster.tags,
        )


@task
def compress_square(
    store: Store,
    tiles: list[tuple[cog.Corner, Planes]],
    plane: str,
    square: cog.Corner,
    dtype: str,
    levels: int,
) -> Square:
    """Compress what some tiles hold of the square at a corner, in a raster of so many levels."""

    def part(tile: tuple[cog.Corner, Planes]) -> cog.Part:
        corner, planes = tile
        start = np.maximum(square, corner)
        inside = spans(start - corner, np.add(square, _SIDE) - corner)
        values = planes.load_field(store, plane)[inside]
        filled = np.where(np.isnan(values), cog.NODATA[dtype], values)
        return (int(start[0]), int(start[1])), filled.astype(dtype)

    blocks, rest = cog.compress(store.ahead(part, tiles), range(min(levels, _TASK_LEVELS)))
    return Square(
        list(map(list, blocks)),
        np.cumsum([len(block) for block in blocks.values()]).tolist(),
        b"".join(blocks.values()),
        bytes(zstd_encode(rest[0][1].tobytes())) if rest and levels > _TASK_LEVELS else b"",
    )


def _tasks(raster: GeoTiff, below: str) -> dict[cog.Corner, Task[Square]]:
    mosaic, grid = raster.values, raster.values.grid
    squares = defaultdict(list)
    for tile, planes in mosaic.tiles.items():
        corner, shape = grid.corner(tile), tuple(s.stop - s.start for s in grid.window(tile))
        for row, column in cog.squares_under(corner, shape, _SIDE):
            squares[row * _SIDE, column * _SIDE].append((corner, planes))
    levels = len(cog.level_shapes(grid.geobox))
    tasks = {}
    for square, tiles in squares.items():
        one = compress_square(tiles, mosaic.plane, square, raster.dtype, levels)
        address = f"{below}/{PurePosixPath(one.ref.address).name}" if below else None
        tasks[square] = one.using(effort=len(tiles), address=address)
    return tasks


def _all_blocks(
    store: Store, raster: GeoTiff, squares: Mapping[cog.Corner, Ref[Square]]
) -> Iterator[cog.Compressed]:
    coarse, loaded = {}, store.ahead(lambda ref: ref.load(store), squares.values())
    for (top, left), square in zip(squares, loaded, strict=True):
        yield square.blocks
        if square.coarse:
            coarse[top >> _TASK_LEVELS, left >> _TASK_LEVELS] = square.coarse
    parts = (
        (corner, np.frombuffer(zstd_decode(cells), raster.dtype).reshape(-1, cog.BLOCK // 2))
        for corner, cells in coarse.items()
    )
    levels = len(cog.level_shapes(raster.values.grid.geobox))
    yield cog.compress(parts, range(_TASK_LEVELS, levels))[0]
