"""Draw presences in known sites and pseudo-absences away from them, and deal them into folds."""

import math
from collections.abc import Iterator

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine
from numpy.typing import ArrayLike
from odc.geo.geobox import GeoBox, GeoboxTiles
from scipy import ndimage

from ogfcloud.errors import InputError, some
from ogfcloud.features.distance import distance_to_lines
from ogfcloud.grid import cells_at
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.threads import map_slices
from ogfcloud.validation.folds import Folds
from ogfcloud.validation.metrics import as_binary

_SPECK_M = 0.1
_SUBCELLS = 10
_STRIP_CELLS = 2**22
_DRAWS_AT_ONCE = 4096
TILE_CELLS = 256


def is_forest(share: np.ndarray) -> np.ndarray:
    """A mask of the cells that are over half forest.

    >>> is_forest(np.array([0.5, 0.51, np.nan]))
    array([False,  True, False])
    """
    return share > 0.5


def draw_samples(
    forest: np.ndarray,
    sites: np.ndarray,
    geobox: GeoBox,
    *,
    min_patch_ha: float = 10,
    exclusion_m: float = 1000,
    spacing_m: float = 5000,
    seed: int = 42,
) -> gpd.GeoDataFrame:
    """Draw cells of both classes at random, until no more fit.

    Parameters
    ----------
    forest : (y, x) bool array
        The cells of the whole grid that may be drawn.
    sites : array of shapely polygons or points
        Known sites, in the grid's CRS. They may overlap, or lie outside the grid. A point stands
        for the cell under it, whatever `min_patch_ha`.
    geobox : GeoBox
    min_patch_ha : float
        The cells of either class must form a patch this large, joined by their edges.
    exclusion_m : float
        The centre of a pseudo-absence is farther than this from every site, however small.
    spacing_m : float
        The least distance between the centres of two samples of one class.
    seed : int

    Returns
    -------
    GeoDataFrame
        `label` (1 for a cell that is over half inside sites, 0 for a pseudo-absence), `row`,
        `column`, and the cell's centre.

    References
    ----------
    Bubnicki et al. (2024), Communications Earth & Environment 5, doi 10.1038/s43247-024-01325-7.

    Examples
    --------
    A strip of 30 ha with a site on the first 10 leaves the last 10 for pseudo-absences.

    >>> geobox = GeoBox.from_bbox((0, 0, 3000, 100), "EPSG:3006", resolution=100)
    >>> samples = draw_samples(np.ones((1, 30), bool), [shapely.box(0, 0, 1000, 100)], geobox)
    >>> samples["label"].tolist(), (samples["column"] // 10).tolist()
    ([1, 0], [0, 2])
    """
    if forest.dtype != bool or forest.shape != geobox.shape.yx:
        raise InputError(f"Give the forest as a mask of {geobox.shape.yx} cells, from is_forest().")
    cell_m = geobox.transform.a
    min_cells = math.ceil(round(min_patch_ha * 10_000 / cell_m**2, 6))
    sites = np.asarray(sites, object)
    inside, away = _eligible(forest, as_polygons(sites), geobox, exclusion_m)
    _, plots = cells_at(
        geobox, *shapely.get_coordinates(sites[shapely.get_dimensions(sites) == 0]).T
    )
    away.flat[plots] = False
    inside, away = large_patches(inside, min_cells), large_patches(away, min_cells)
    inside.flat[plots] = forest.flat[plots]
    drawn = []
    for label, cells in (1, inside), (0, away):
        rng = np.random.default_rng([seed, label])
        drawn.append(spaced_cells(cells, spacing_m / cell_m, rng))
        if not len(drawn[-1]):
            where = "inside the known sites" if label else f"{exclusion_m:g} m from all known sites"
            raise InputError(
                f"No patch of {min_patch_ha:g} ha of forest lies {where}. Check the sites, their "
                "CRS and the forest layer, or allow smaller patches and distances."
            )
    rows, columns = np.divmod(np.concatenate(drawn), geobox.width)
    labels = np.repeat([1, 0], [len(cells) for cells in drawn])
    x, y = (geobox.coordinates[axis].values for axis in "xy")
    centres = shapely.points(x[columns], y[rows])
    table = {"label": labels, "row": rows, "column": columns}
    return gpd.GeoDataFrame(table, geometry=centres, crs=str(geobox.crs))


def as_polygons(sites: np.ndarray) -> np.ndarray:
    """Sites with each point as a speck of ground, from which distances can be measured."""
    points = shapely.get_dimensions(sites) == 0
    sites = sites.copy()
    sites[points] = shapely.buffer(sites[points], _SPECK_M, quad_segs=1)
    return sites


def large_patches(cells: np.ndarray, min_cells: int) -> np.ndarray:
    """Keep the cells of a mask that are joined, by their edges, in patches of `min_cells` or more.

    >>> large_patches(np.array([[1, 1, 0], [0, 0, 1]], bool), 2).astype(int)
    array([[1, 1, 0],
           [0, 0, 0]])
    """
    kept = np.empty_like(cells)

    # A patch that runs out of a halo this deep has enough cells inside it.
    def keep(rows: slice) -> None:
        top = max(rows.start - min_cells, 0)
        patches, _ = ndimage.label(cells[top : rows.stop + min_cells])
        large = np.bincount(patches.ravel()) >= min_cells
        kept[rows] = large[patches[rows.start - top : rows.stop - top]] & cells[rows]

    map_slices(keep, len(cells), max(_STRIP_CELLS // cells.shape[1], min_cells, 1))
    return kept


def spaced_cells(cells: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Visit a mask's cells in random order, taking each that is `spacing` cells from all taken.

    Returns their positions in row-major order, ascending.

    >>> len(spaced_cells(np.array([[1, 1, 0, 0, 1]], bool), 3, np.random.default_rng(0)))
    2
    """
    order = np.flatnonzero(cells)
    if spacing <= 1:
        return order
    rng.shuffle(order)
    free, taken = cells.copy(), []
    flat, (height, width), reach = free.ravel(), cells.shape, int(spacing)
    for start in range(0, len(order), _DRAWS_AT_ONCE):
        draws = order[start : start + _DRAWS_AT_ONCE]
        for cell in draws[flat[draws]].tolist():
            if flat[cell]:
                taken.append(cell)
                row, column = divmod(cell, width)
                rows = slice(max(row - reach, 0), min(row + reach + 1, height))
                columns = slice(max(column - reach, 0), min(column + reach + 1, width))
                y, x = np.ogrid[rows, columns]
                free[rows, columns] &= (y - row) ** 2 + (x - column) ** 2 >= spacing**2
    return np.sort(np.array(taken, np.int64))


def _eligible(
    forest: np.ndarray, sites: np.ndarray, geobox: GeoBox, exclusion_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the forest that is mostly inside sites, and of that which is far from them."""
    inside, away = np.zeros(forest.shape, bool), forest.copy()
    work = [job for job in tiles_near(sites, geobox, reach_m=exclusion_m) if forest[job[0]].any()]

    def classify(jobs: slice) -> None:
        window, near = work[jobs.start]
        tile, shapes = geobox[window], sites[near]
        inside[window] = forest[window] & _mostly_inside(shapes, tile)
        outlines = shapely.get_rings(shapely.get_parts(shapes))
        distances = distance_to_lines(outlines, *(tile.coordinates[axis].values for axis in "xy"))
        outside = (centre_pixels(shapes, tile) < 0) & ~inside[window]
        away[window] &= outside & (distances > exclusion_m)

    map_slices(classify, len(work), 1)
    return inside, away


def _mostly_inside(shapes: np.ndarray, tile: GeoBox) -> np.ndarray:
    height, width = tile.shape.yx
    fine = tile.transform @ Affine.scale(1 / _SUBCELLS)
    covered = (
        centre_pixels(shapes, GeoBox((height * _SUBCELLS, width * _SUBCELLS), fine, None)) >= 0
    )
    columns = covered.view(np.uint8).reshape(height, _SUBCELLS, -1).sum(axis=1, dtype=np.uint8)
    return columns.reshape(height, width, -1).sum(axis=2) > _SUBCELLS**2 / 2


def squares(x: ArrayLike, y: ArrayLike, square_m: float = 20_000) -> np.ndarray:
    """Number from 1 the squares that hold points. Their edges lie on multiples of `square_m`.

    >>> squares([1000, 19_000, 21_000], [0, 0, 0])
    array([1, 1, 2])
    """
    corners = np.floor(np.column_stack([x, y]) / square_m)
    return np.unique(corners, axis=0, return_inverse=True)[1] + 1


def square_folds(
    square: np.ndarray, labels: ArrayLike, n_folds: int = 10, *, seed: int = 42
) -> Folds:
    """Deal squares out at random, the same number to each fold as nearly as can be.

    Parameters
    ----------
    square : (n,) array
        Each sample's square, from `squares`.
    labels : (n,) array
        1 for a presence, 0 for a pseudo-absence.
    n_folds, seed : int

    References
    ----------
    Valavi et al. (2019), blockCV. Methods in Ecology and Evolution 10, 225-232.

    Examples
    --------
    >>> sorted(square_folds(np.array([1, 1, 2, 2]), [1, 0, 1, 0], 2).ids.tolist())
    [1, 1, 2, 2]
    """
    present, (names, position) = as_binary(labels), np.unique(square, return_inverse=True)
    if not 2 <= n_folds <= len(names):
        raise InputError(
            f"Cannot make {n_folds} folds from samples in {len(names)} squares. There must be at "
            "least 2 folds, and a square for each: use smaller squares or fewer folds."
        )
    ids = np.random.default_rng(seed).permutation(len(names))[position] % n_folds + 1
    notes = []
    for name, chosen in ("presences", present), ("pseudo-absences", ~present):
        count = len(np.unique(ids[chosen]))
        if count < 2:
            raise InputError(
                f"The {name} fall in fewer than 2 folds, which leaves none to train on when those "
                "are held out. Use smaller squares, or add sites in more places."
            )
        if count < n_folds:
            notes.append(f"{n_folds - count} of {n_folds} folds have no {name}.")
    return Folds(ids, notes)


def tiles_near(
    polygons: np.ndarray, geobox: GeoBox, *, reach_m: float = 0
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """The rows and columns of each tile that has polygons within reach, and their positions."""
    if len(flat := np.flatnonzero(shapely.get_dimensions(polygons) != 2)):
        raise InputError(
            f"The shapes at positions {some(flat)} are not polygons. Buffer them or drop them."
        )
    index, tiles = shapely.STRtree(polygons), GeoboxTiles(geobox, (TILE_CELLS, TILE_CELLS))
    for row, column in np.ndindex(tiles.shape.yx):
        near = index.query(shapely.box(*tiles[row, column].boundingbox.buffered(reach_m)))
        if len(near):
            yield tiles.roi[row, column], near
