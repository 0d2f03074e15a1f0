"""Keep training parcels at a distance from the held-out fold, and choose that distance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from ogfcloud.validation.metrics import as_binary
from ogfcloud.validation.moran import BANDS_IN_LAGS, morans_i
from ogfcloud.validation.variogram import N_LAGS, points_inside, variograms

# Rounding must not decide the fate of a parcel that lies exactly at the buffer's distance.
_ROUNDING_M = 1e-6
_ROUND_BUFFERS_M = np.outer(10.0 ** np.arange(6), [1, 2, 5]).ravel()
_SIGNIFICANT = 0.05


def fold_distances(shapes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Measure from every parcel to the nearest parcel of each fold, edge to edge.

    Parameters
    ----------
    shapes : (n,) array of shapely geometries
        In metres.
    folds : (n,) array
        Each parcel's fold, from 1.

    Returns
    -------
    (n_folds, n) array
        Row ``k - 1`` holds the distances to fold k.

    Examples
    --------
    >>> x = np.array([0, 10, 50])
    >>> fold_distances(shapely.box(x, 0, x + 10, 10), np.array([1, 2, 2]))
    array([[ 0.,  0., 40.],
           [ 0.,  0.,  0.]])
    """
    shapes, folds = np.asarray(shapes), np.asarray(folds)
    distances = np.zeros((int(folds.max()), len(shapes)))
    for fold, row in enumerate(distances, start=1):
        row[folds != fold] = nearest_distances(shapes[folds != fold], shapes[folds == fold])
    return distances


def nearest_distances(shapes: np.ndarray, training: np.ndarray) -> np.ndarray:
    """From each shape to the nearest training shape, edge to edge. Infinite if there is none.

    >>> nearest_distances(shapely.points([5, 13], 5), shapely.box([0, 20], 0, [10, 30], 10))
    array([0., 3.])
    """
    # Small nodes leave the fewest outlines to compare, which is where the time goes.
    tree = shapely.STRtree(training, node_capacity=2)
    (found, _), nearest = tree.query_nearest(shapes, return_distance=True, all_matches=False)
    distances = np.full(len(shapes), np.inf)
    distances[found] = nearest
    return distances


def training_mask(
    distances_row: np.ndarray, folds: np.ndarray, fold: int, buffer_m: float
) -> np.ndarray:
    """Choose the parcels of other folds that are at least `buffer_m` from a held-out fold.

    Parameters
    ----------
    distances_row : (n,) array
        Row ``fold - 1`` of `fold_distances`.
    folds : (n,) array
    fold : int
        The held-out fold.
    buffer_m : float

    Returns
    -------
    (n,) bool array

    References
    ----------
    Ploton et al. (2020), Spatial validation reveals poor predictive performance of large-scale
    ecological mapping models. Nature Communications 11, 4540.

    Examples
    --------
    >>> training_mask(np.array([0, 99, 100]), np.array([1, 2, 2]), 1, 100)
    array([False, False,  True])
    """
    return (folds != fold) & (distances_row >= buffer_m - _ROUNDING_M)


def widest_buffer_m(distances: np.ndarray, folds: np.ndarray, labels: np.ndarray) -> float:
    """The widest buffer that leaves every fold a training parcel of each class.

    Parameters
    ----------
    distances : (n_folds, n) array
        From `fold_distances`.
    folds, labels : (n,) arrays

    Examples
    --------
    Beyond 30 m from fold 1, no old-growth is left.

    >>> distances = np.array([[0, 0, 30, 90], [50, 70, 0, 0]])
    >>> widest_buffer_m(distances, np.array([1, 1, 2, 2]), np.array([1, 0, 1, 0]))
    30.0
    """
    return min(
        float(row[(folds != fold) & (labels == label)].max(initial=0))
        for fold, row in enumerate(distances, start=1)
        for label in (0, 1)
    )


def matched_control(
    folds: np.ndarray, fold: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Choose `count` parcels of other folds at random, to train on in place of a buffered set.

    A buffer both removes near parcels and shrinks the training set. This control only shrinks it.

    Parameters
    ----------
    folds : (n,) array
    fold : int
        The held-out fold.
    count : int
        How many parcels the buffer kept.
    rng : numpy.random.Generator

    Returns
    -------
    (n,) bool array

    Examples
    --------
    >>> matched_control(np.array([1, 2, 3]), 2, 2, np.random.default_rng(0))
    array([ True, False,  True])
    """
    kept = np.zeros(len(folds), dtype=bool)
    kept[rng.choice(np.flatnonzero(folds != fold), count, replace=False)] = True
    return kept


@dataclass(frozen=True)
class BufferChoice:
    """A buffer, the labels' range that it rests on (NaN if none), and the reason in words."""

    buffer_km: float
    range_km: float
    reason: str


def choose_buffer_km(shapes: np.ndarray, labels: np.ndarray, *, seed: int = 42) -> BufferChoice:
    """Choose a buffer that reaches past the distance over which labels resemble each other.

    The range of the labels' best variogram model is rounded up to 1, 2 or 5 times a power of ten,
    so 6.6 km gives 10 km. The buffer is at most half the variogram's reach (20 of its 40 bins,
    about a quarter of the study's extent), since a wider one leaves little to train on.

    Without a usable range, the buffer is:

    - 10 bins, if there are too few parcels to fit a variogram;
    - 1 bin, if Moran's I within 5 bins finds no clustering, or the range is under a bin;
    - 20 bins, if the range is too long to resolve.

    Parameters
    ----------
    shapes : (n,) array of shapely geometries
        The labelled parcels, in metres.
    labels : (n,) array
    seed : int
        For the permutations of Moran's I.

    Returns
    -------
    BufferChoice

    References
    ----------
    Roberts et al. (2017), Cross-validation strategies for data with temporal, spatial,
    hierarchical, or phylogenetic structure. Ecography 40, 913-929.

    Examples
    --------
    Three parcels are too few for a variogram. They span 80 km, so a bin is 1 km.

    >>> import shapely
    >>> choose_buffer_km(shapely.points([0, 30_000, 80_000], 0), np.array([1, 0, 0])).buffer_km
    10.0
    """
    points = points_inside(shapes)
    values = pd.DataFrame({"label": as_binary(labels)})
    found = variograms(points, values)
    lag_m, statuses, range_m = found.lag_m, set(found.fits["status"]), found.ranges_m["label"]
    widest_m = N_LAGS / 2 * lag_m
    at_limit = "the widest that suits a study of this extent, so buffered skill may be optimistic"

    def choice(buffer_m: float, finding: str, rule: str, range_m: float = np.nan) -> BufferChoice:
        reason = f"{finding}. The buffer is {buffer_m / 1000:g} km: {rule}."
        return BufferChoice(float(buffer_m / 1000), float(range_m / 1000), reason)

    if statuses == {"no fit"}:
        finding = "There are too few labels to measure how far they resemble each other"
        return choice(widest_m / 2, finding, "a quarter of the variogram's reach")
    # Noise alone often fits some range, so the range counts only if the labels do cluster.
    clustered = _clustered(points, values, BANDS_IN_LAGS[0] * lag_m, seed)
    if not clustered or statuses == {"too short"}:
        finding = f"The labels show no clustering beyond {lag_m / 1000:g} km"
        return choice(lag_m, finding, "the shortest distance that the variogram resolves")
    if np.isnan(range_m):
        finding = "The labels resemble each other over a range too long to measure here"
        return choice(widest_m, finding, at_limit)
    finding = f"The labels resemble each other up to {range_m / 1000:.3g} km apart"
    if range_m > widest_m:
        return choice(widest_m, finding, at_limit, range_m)
    rounded_m = _ROUND_BUFFERS_M[np.searchsorted(_ROUND_BUFFERS_M, range_m)]
    return choice(min(rounded_m, widest_m), finding, "that range, rounded up", range_m)


def _clustered(points: np.ndarray, values: pd.DataFrame, distance_m: float, seed: int) -> bool:
    test = morans_i(points, values, distances_m=[distance_m], permutations=199, seed=seed).iloc[0]
    return test["morans_i"] > 0 and test["p_value"] <= _SIGNIFICANT
