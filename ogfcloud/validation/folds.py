"""Spatial folds for cross-validation."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import geopandas as gpd
import numpy as np
import pyproj
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import circmean
from sklearn.model_selection import BaseCrossValidator

from ogfcloud.errors import InputError
from ogfcloud.grid import MAX_DISTORTION
from ogfcloud.validation.buffers import fold_distances, training_mask
from ogfcloud.validation.metrics import as_binary
from ogfcloud.validation.partition import centres_and_areas, rotating_grids, shares

TOLERANCE = 0.25
"""How far a fold's area or old-growth area may be from an equal share and count as balanced."""

_REPROJECT = "Use `parcels.to_crs(parcels.estimate_utm_crs())`."
_CLASSES = {True: "old-growth", False: "other"}


@dataclass(frozen=True)
class Folds:
    """Each parcel's fold, numbered from 1, and what a reader should know about the folds."""

    ids: np.ndarray
    notes: list[str]


def assign_folds(shapes: np.ndarray, labels: np.ndarray, n_folds: int, *, seed: int = 42) -> Folds:
    """Split labelled parcels into compact folds of equal area and equal old-growth area.

    Touching parcels stay in one fold, unless they chain so far that this unbalances the folds.

    Parameters
    ----------
    shapes : (n,) array of shapely geometries
        In a projected CRS. Points count equally.
    labels : (n,) array
        1 for old-growth, 0 for other forest.
    n_folds : int
    seed : int
        Orders parcels that have equal coordinates.

    Returns
    -------
    Folds

    Raises
    ------
    InputError
        If holding out some fold would leave only one class to train on.

    References
    ----------
    Roberts et al. (2017), Cross-validation strategies for data with temporal, spatial,
    hierarchical, or phylogenetic structure. Ecography 40, 913-929.

    Examples
    --------
    >>> x = np.array([0, 10, 50, 60])
    >>> assign_folds(shapely.box(x, 0, x + 10, 10), np.array([1, 0, 0, 1]), 2)
    Folds(ids=array([1, 1, 2, 2]), notes=[])
    """
    old = as_binary(labels)
    _check_counts(old, n_folds)
    centres, areas = centres_and_areas(shapes)
    weights = np.column_stack([areas, areas * old])

    def folds_of(groups: np.ndarray) -> tuple[np.ndarray, float]:
        ids = _trainable_grid(centres, weights, old, groups, n_folds, seed)
        if ids is None:
            return groups, np.inf
        return ids, np.abs(shares(ids, weights) - 1).max()

    groups, notes = _touching_groups(shapes), []
    ids, imbalance = folds_of(groups)
    if imbalance > TOLERANCE and groups.max() + 1 < len(shapes):
        split_ids, split_imbalance = folds_of(np.arange(len(shapes)))
        # Parting neighbours leaks, so it must buy balance: all of it, or a great deal.
        if split_imbalance <= TOLERANCE or split_imbalance + TOLERANCE < imbalance:
            ids, imbalance = split_ids, split_imbalance
            notes.append(_split_note(groups, areas))
    if np.isinf(imbalance):
        raise InputError(
            f"No way was found to make {n_folds} spatial folds without one of them holding all the "
            "parcels of a class, which leaves none to train on. Label both classes in more places, "
            "or give your own folds."
        )
    if imbalance > TOLERANCE:
        notes.append(_imbalance_note(shares(ids, weights) / n_folds))
    return Folds(ids, notes)


class SpatialFolds(BaseCrossValidator):
    """A scikit-learn splitter that holds out compact regions, with an optional buffer.

    Parameters
    ----------
    parcels : GeoDataFrame
        Polygons or points in a CRS in metres, with a column `label`: 1, 0 or missing. Rows without
        a label are on neither side of any split.
    n_splits : int
    buffer_m : float
        Training parcels nearer than this to a held-out parcel, edge to edge, are left out.
    seed : int
        Orders parcels that have equal coordinates.

    Attributes
    ----------
    folds : Folds
        The folds of the labelled rows, with notes on their balance.

    Examples
    --------
    >>> x = np.arange(8) * 100
    >>> shapes = shapely.box(x, 0, x + 50, 50)
    >>> parcels = gpd.GeoDataFrame({"label": [1, 0] * 4}, geometry=shapes, crs=3035)
    >>> for train, test in SpatialFolds(parcels, n_splits=2, buffer_m=100).split():
    ...     print(train, test)
    [5 6 7] [0 1 2 3]
    [0 1 2] [4 5 6 7]

    Pixels follow their parcels:

    >>> for train, test in SpatialFolds(parcels, n_splits=2).split(groups=[0, 0, 1, 6, 7, 7]):
    ...     print(train, test)
    [3 4 5] [0 1 2]
    [0 1 2] [3 4 5]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(
        self, parcels: gpd.GeoDataFrame, n_splits: int = 6, buffer_m: float = 0, *, seed: int = 42
    ) -> None:
        _check_parcels(parcels)
        if not buffer_m >= 0:
            raise InputError(f"buffer_m must be 0 or more, not {buffer_m}.")
        self.n_splits, self.buffer_m, self.seed = n_splits, buffer_m, seed
        self._n_rows = len(parcels)
        self._rows = np.flatnonzero(parcels["label"].notna())
        self._shapes = parcels.geometry.to_numpy()[self._rows]
        self._old = as_binary(parcels["label"].iloc[self._rows].to_numpy())
        self.folds = assign_folds(self._shapes, self._old, n_splits, seed=seed)
        if buffer_m > 0:
            _check_scale(parcels)

    def __repr__(self) -> str:
        return f"SpatialFolds(n_splits={self.n_splits}, buffer_m={self.buffer_m})"

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits

    def split(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Give the positions of each fold's training and held-out rows.

        Parameters
        ----------
        X : optional
            A row for each row of `parcels`, or for each of `groups`.
        y
            Not used.
        groups : (rows,) array, optional
            For rows such as pixels: the position in `parcels` of each one's parcel, or -1 if it
            has none and is to be left out.
        """
        owners = self._owners(X, groups)
        # Each row's place among the labelled parcels. The spare last entry answers for -1.
        place = np.full(self._n_rows + 1, -1)
        place[self._rows] = np.arange(len(self._rows))
        rows = np.flatnonzero(place[owners] >= 0)
        splits = [self._split(fold + 1, place[owners[rows]]) for fold in range(self.n_splits)]
        return iter([(rows[train], rows[test]) for train, test in splits])

    def _owners(self, X: Any, groups: Any) -> np.ndarray:
        owners = np.arange(self._n_rows) if groups is None else np.asarray(groups)
        known = owners.dtype.kind in "iuf" and np.isin(owners, np.arange(-1, self._n_rows)).all()
        if owners.ndim != 1 or not known:
            raise InputError(
                f"groups must hold each row's position in the parcels, from 0 to "
                f"{self._n_rows - 1}, or -1 for none. For ids, use `parcels.index.get_indexer`."
            )
        if X is not None and (n_rows := np.shape(X)[0]) != len(owners):
            raise InputError(
                f"X has {n_rows} rows but there are {len(owners)} "
                f"{'parcels' if groups is None else 'groups'}. Give one row for each parcel, "
                "labelled or not, in the same order, or each row's parcel in `groups`."
            )
        return owners.astype(np.intp)

    @cached_property
    def _distances(self) -> np.ndarray:
        return fold_distances(self._shapes, self.folds.ids)

    def _split(self, fold: int, parcels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the training and held-out rows, given each one's labelled parcel."""
        ids = self.folds.ids
        kept = ids != fold
        if self.buffer_m:
            kept = training_mask(self._distances[fold - 1], ids, fold, self.buffer_m)
        train, test = kept[parcels], ids[parcels] == fold
        if not test.any():
            raise InputError(f"No row lies in fold {fold}. Make the folds of parcels with rows.")
        trained_on = self._old[parcels[train]]
        if absent := [name for old, name in _CLASSES.items() if old not in trained_on]:
            remedy = "Use a smaller buffer_m" if self.buffer_m else "Give rows of both classes"
            raise InputError(
                f"A buffer of {self.buffer_m:g} m around fold {fold} leaves no "
                f"{' or '.join(absent)} parcels to train on. {remedy}."
            )
        return train, test


def in_metres(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Labelled shapes in a CRS that keeps distances: their own, or else one centred on them."""
    if frame.crs is not None:
        with suppress(InputError):
            _check_parcels(frame)
            _check_scale(frame)
            return frame
        longitudes, latitudes = frame.to_crs(4326).get_coordinates().to_numpy().T
        middle = circmean(longitudes, 180, -180), (latitudes.min() + latitudes.max()) / 2
        frame = frame.to_crs("+proj=aeqd +lon_0={:.2f} +lat_0={:.2f} +datum=WGS84".format(*middle))
    _check_parcels(frame)
    return frame


def _check_parcels(parcels: gpd.GeoDataFrame) -> None:
    if "label" not in parcels:
        raise InputError("The parcels need a column `label`: 1 (old-growth), 0 or missing.")
    if parcels.crs is None:
        raise InputError("The parcels have no CRS. Say which they are in with `set_crs`.")
    unit = parcels.crs.axis_info[0].unit_name
    if not parcels.crs.is_projected or parcels.crs.axis_info[0].unit_conversion_factor != 1:
        raise InputError(
            f"The parcels' CRS, {parcels.crs.name}, is in {unit}s, but folds and buffers need "
            f"metres. {_REPROJECT}"
        )


def _check_scale(parcels: gpd.GeoDataFrame) -> None:
    """Refuse a CRS, such as Web Mercator, whose metres are not metres on the ground."""
    projection = pyproj.Proj(parcels.crs)
    corners = projection(parcels.total_bounds[::2], parcels.total_bounds[1::2], inverse=True)
    stretch = np.abs(np.sqrt(projection.get_factors(*corners).areal_scale) - 1).max()
    if stretch > MAX_DISTORTION:
        raise InputError(
            f"The parcels' CRS, {parcels.crs.name}, distorts distance by {stretch:.0%} here, so "
            f"the buffer would be wrong. {_REPROJECT}"
        )


def _check_counts(old: np.ndarray, n_folds: int) -> None:
    if not 2 <= n_folds <= len(old):
        raise InputError(
            f"Cannot make {n_folds} folds from {len(old)} labelled parcels. There must be at least "
            "2 folds, and at least one parcel for each."
        )
    for value, name in _CLASSES.items():
        if (count := int(np.sum(old == value))) < 2:
            raise InputError(
                f"The labels have {count} {name} parcel{'s' * (count != 1)}. Label at least 2, so "
                "that one is left to train on when the other is held out."
            )


def _touching_groups(shapes: np.ndarray) -> np.ndarray:
    """Number from 0 the groups of parcels that are linked by touching."""
    pairs = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(shapes),) * 2)
    return connected_components(links, directed=False)[1]


def _trainable_grid(
    centres: np.ndarray,
    weights: np.ndarray,
    old: np.ndarray,
    groups: np.ndarray,
    n_folds: int,
    seed: int,
) -> np.ndarray | None:
    """The best balanced folds of whole groups in which no fold has all of a class, if any."""
    if groups.max() + 1 < n_folds:
        return None

    def totals(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(groups, column) for column in values.T])

    areas = weights[:, :1]
    points = totals(centres * areas) / totals(areas)
    grids = rotating_grids(points, totals(weights), n_folds, angles_deg=range(0, 180, 5), seed=seed)
    candidates = (grid[groups] for grid in grids)
    return next((ids for ids in candidates if np.ptp(ids[old]) and np.ptp(ids[~old])), None)


def _split_note(groups: np.ndarray, areas: np.ndarray) -> str:
    largest = np.bincount(groups, areas).max() / areas.sum()
    return (
        f"Touching parcels form groups too large for balanced folds (the largest holds "
        f"{largest:.0%} of the labelled area), so some neighbours are in different folds. Skill "
        "without a buffer may be optimistic: compare it with the buffered figure."
    )


def _imbalance_note(fractions: np.ndarray) -> str:
    low, high = fractions.min(axis=0), fractions.max(axis=0)
    return (
        f"The folds are uneven: they hold {low[0]:.0%} to {high[0]:.0%} of the labelled area and "
        f"{low[1]:.0%} to {high[1]:.0%} of the positive labels' area, where an equal share is "
        f"{1 / len(fractions):.0%}."
    )
