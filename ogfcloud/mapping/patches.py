"""Connected patches of a raster that is only ever seen a tile at a time.

`find_pieces` labels one tile. `join_pieces` joins the pieces that meet at the tiles' borders, and
gives the patches that ``scipy.ndimage.label`` finds in the whole raster, in its order.

>>> mask = np.array([[1, 1, 1, 0], [0, 0, 0, 1]], bool)
>>> height = np.array([[10, 20, 30, 0], [0, 0, 0, 5]])
>>> tiles = [
...     find_pieces(mask[:, x : x + 2], (0, x), sums={"height": height[:, x : x + 2]})
...     for x in (0, 2)
... ]
>>> join_pieces(tiles, GeoBox(mask.shape, Affine.scale(10, -10), "EPSG:3035")).iloc[:, :2]
   cells  height
0      3    60.0
1      1     5.0
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import shapes
from scipy import ndimage, sparse

from ogfcloud.grid import RASTERISING

# rasterio outlines in a dataset without a place, and its own filter of that can be lost in threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio.features")

_ROW = 2**32
"""A cell's number is its row in the whole raster times this, plus its column."""


@dataclass(frozen=True)
class Pieces:
    """What one tile holds of some patches. It can be stored as a task's record."""

    table: pd.DataFrame
    """A row for each piece: `first_cell`, `cells`, and then its sums and its minima."""
    codes: dict[str, np.ndarray]
    """(2, n): each piece with each code that occurs in it."""
    minima: list[str]
    """The columns that hold minima."""
    outlines: np.ndarray
    """Each piece's shape, in the columns and rows of the whole raster."""
    border_cells: np.ndarray
    """The numbers of the pieces' cells on the tile's border."""
    border_pieces: np.ndarray
    """The piece that each of those belongs to."""
    diagonal: bool
    min_cells: int


def find_pieces(
    mask: np.ndarray,
    origin: tuple[int, int],
    *,
    sums: Mapping[str, np.ndarray] | None = None,
    minima: Mapping[str, np.ndarray] | None = None,
    codes: Mapping[str, Sequence[np.ndarray]] | None = None,
    min_cells: int = 1,
    diagonal: bool = False,
) -> Pieces:
    """Label and outline the true cells of one tile.

    Parameters
    ----------
    mask
        The tile's (y, x) booleans.
    origin
        The row and column of its first cell in the whole raster.
    sums, minima
        (y, x) planes by name, of which each patch gets the sum or the least value.
    codes
        Lists of (y, x) planes by name, of which each patch gets the sorted values from 0 up.
    min_cells
        The size of the smallest patch to keep, counted over all tiles.
    diagonal
        Whether cells that share only a corner are connected.
    """
    labels, count = _label(mask, min_cells, diagonal)
    rows, columns = np.nonzero(labels)
    piece = labels[rows, columns] - 1
    numbers = (rows + origin[0]) * _ROW + columns + origin[1]
    table = {"first_cell": _least(numbers, piece, count), "cells": np.bincount(piece)}
    for name, plane in (sums or {}).items():
        table[name] = np.bincount(piece, plane[rows, columns]).astype(float)
    for name, plane in (minima or {}).items():
        table[name] = _least(plane[rows, columns], piece, count)
    on_border = _border(mask.shape)[rows, columns]
    return Pieces(
        pd.DataFrame(table),
        {
            name: np.hstack([_pairs(piece, plane[rows, columns]) for plane in planes])
            for name, planes in (codes or {}).items()
        },
        list(minima or {}),
        _outlines(labels, origin),
        numbers[on_border],
        piece[on_border],
        diagonal,
        min_cells,
    )


def join_pieces(tiles: Iterable[Pieces], geobox: GeoBox) -> gpd.GeoDataFrame:
    """The patches of a whole raster, with their `cells`, sums, minima, codes and multipolygons.

    There must be at least one tile, and all must have been labelled with the same options. Those
    with nothing in them may be left out.
    """
    tiles = list(tiles)
    table, patch_of = match_pieces(tiles)
    outlines = np.concatenate([tile.outlines for tile in tiles])[patch_of >= 0]
    shapes = merge_outlines(outlines, patch_of[patch_of >= 0], geobox)
    return gpd.GeoDataFrame(table, geometry=shapes)


def match_pieces(tiles: Sequence[Pieces]) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of `join_pieces`, and each piece's row in it or -1. It reads no `outlines`."""
    pieces = pd.concat([tile.table for tile in tiles], ignore_index=True)
    patch_of = _connect(tiles)
    least = ["first_cell", *tiles[0].minima]
    patches = pieces.groupby(patch_of).agg({c: "min" if c in least else "sum" for c in pieces})
    patches = patches[patches["cells"] >= tiles[0].min_cells].sort_values("first_cell")
    starts = np.cumsum([0, *(len(tile.table) for tile in tiles)])
    for name in tiles[0].codes:
        piece, code = np.hstack([t.codes[name] + [[starts[at]], [0]] for at, t in enumerate(tiles)])
        patch, code = _pairs(patch_of[piece], code)
        first, last = (np.searchsorted(patch, patches.index, side) for side in ("left", "right"))
        patches[name] = pd.Series(
            [code[a:b] for a, b in zip(first, last, strict=True)], patches.index, object
        )
    table = patches.drop(columns="first_cell").reset_index(drop=True)
    return table, patches.index.get_indexer(pd.Index(patch_of))


def merge_outlines(outlines: np.ndarray, patch_of: np.ndarray, geobox: GeoBox) -> gpd.GeoSeries:
    """The shapes of patches from 0 up, with the same corners wherever tiles had cut them."""
    merged = np.empty(patch_of.max(initial=-1) + 1, object)
    merged[patch_of] = outlines
    cut = np.flatnonzero(np.bincount(patch_of)[patch_of] > 1)
    for patch, members in pd.Series(cut).groupby(patch_of[cut]).indices.items():
        union = shapely.union_all(outlines[cut[members]])
        straight = shapely.simplify(shapely.normalize(union), 0, preserve_topology=False)
        merged[patch] = shapely.multipolygons(shapely.get_parts(straight))
    placed = shapely.transform(
        shapely.normalize(merged), lambda x, y: geobox.transform @ (x, y), interleaved=False
    )
    return gpd.GeoSeries(placed, crs=str(geobox.crs))


def inner_points(patches: gpd.GeoDataFrame | gpd.GeoSeries) -> pd.DataFrame:
    """The `latitude` and `longitude` of a point inside each patch, to about 0.1 m."""
    points = patches.representative_point().to_crs(4326)
    return pd.DataFrame({"latitude": points.y, "longitude": points.x}).round(6)


def _label(mask: np.ndarray, min_cells: int, diagonal: bool) -> tuple[np.ndarray, int]:
    """Number the pieces from 1, without those that are too small and cannot go on elsewhere."""
    labels, _ = ndimage.label(mask, np.ones((3, 3)) if diagonal else None)
    kept = np.bincount(labels.ravel()) >= min_cells
    kept[labels[_border(mask.shape)]] = True
    kept[0] = False
    return (np.cumsum(kept) * kept).astype(np.int32)[labels], int(kept.sum())


def _border(shape: tuple[int, ...]) -> np.ndarray:
    border = np.ones(shape, bool)
    border[1:-1, 1:-1] = False
    return border


def _pairs(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The distinct pairs of a group and a code that is not negative, in order."""
    known = codes >= 0
    return np.array(
        np.divmod(np.sort(pd.unique(groups[known] * np.int64(_ROW) + codes[known])), _ROW)
    )


def _least(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    least = np.empty(count, values.dtype)
    least[groups] = values
    np.minimum.at(least, groups, values)
    return least


def _outlines(labels: np.ndarray, origin: tuple[int, int]) -> np.ndarray:
    """A multipolygon for each label. Its parts touch at corners only, so it is valid."""
    if not labels.any():
        return np.empty(0, object)
    with RASTERISING:
        found = list(shapes(labels, labels > 0, transform=Affine.translation(*origin[::-1])))
    found.sort(key=lambda part: part[1])
    rings = [ring for outline, _ in found for ring in outline["coordinates"]]
    counts = (
        [len(ring) for ring in rings],
        [len(outline["coordinates"]) for outline, _ in found],
        np.bincount([int(label) - 1 for _, label in found]),
    )
    return shapely.from_ragged_array(
        shapely.GeometryType.MULTIPOLYGON,
        np.array([corner for ring in rings for corner in ring]),
        tuple(np.concatenate([[0], np.cumsum(count)]) for count in counts),
    )


def _connect(tiles: Sequence[Pieces]) -> np.ndarray:
    """A patch's number for each piece of all tiles."""
    starts = np.cumsum([0, *(len(tile.table) for tile in tiles)])
    cells = pd.Index(np.concatenate([tile.border_cells for tile in tiles]))
    pieces = np.concatenate([tile.border_pieces + starts[at] for at, tile in enumerate(tiles)])
    steps = [1, _ROW, _ROW - 1, _ROW + 1] if tiles[0].diagonal else [1, _ROW]
    neighbours = np.array([cells.get_indexer(cells + step) for step in steps])
    _, met = np.nonzero(neighbours >= 0)
    pairs = pieces[met], pieces[neighbours[neighbours >= 0]]
    graph = sparse.coo_array((np.ones(len(met), bool), pairs), shape=(starts[-1], starts[-1]))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
