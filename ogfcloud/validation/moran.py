"""How strong spatial dependence is: Moran's I of many variables on one set of points.

A point has thousands of neighbours, but nearly the same ones as the point beside it. So the points
are visited along a space-filling curve, and the sum over neighbours is carried from each to the
next, changed only by the few that enter or leave.
"""

from collections.abc import Sequence
from typing import NamedTuple

import geopandas as gpd
import numba
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from ogfcloud.errors import InputError
from ogfcloud.threads import map_slices
from ogfcloud.validation.variogram import checked_samples, choose_lag_m

BANDS_IN_LAGS = (5, 10, 15, 20)

_PERMUTATIONS_AT_ONCE = 64
_DISTANCES_AT_ONCE = 1 << 20
_TIE = 1e-10


class _Walk(NamedTuple):
    """From `starts[i]` on, `changed` lists who enters (sign 1) or leaves (-1) point i's disc."""

    starts: np.ndarray
    changed: np.ndarray
    signs: np.ndarray
    neighbours: np.ndarray


def morans_i(
    points: np.ndarray,
    values: pd.DataFrame,
    *,
    distances_m: Sequence[float] | None = None,
    permutations: int = 999,
    seed: int = 42,
) -> pd.DataFrame:
    """Compute Moran's I, with all points within a distance as equally weighted neighbours.

    Parameters
    ----------
    points : (n, 2) array
        Positions in metres.
    values : DataFrame
        A row for each point and a column for each variable, with nothing missing.
    distances_m : sequence of float, optional
        By default 5, 10, 15 and 20 times `choose_lag_m`: 5 to 20 km in a large study.
    permutations : int
        Random rearrangements of the values over the points. Nearly all the time goes on these.
    seed : int

    Returns
    -------
    DataFrame
        `variable`, `distance_m`, `morans_i` and `p_value`. The p-value is one-sided, in the
        direction observed: (permutations at least as extreme + 1) / (permutations + 1). Both are
        NaN for a constant variable, and where no point has a neighbour.

    References
    ----------
    Moran (1950), Notes on continuous stochastic phenomena. Biometrika 37, 17-23.

    Examples
    --------
    Each point equals its one neighbour in `alike`, and is its opposite in `unlike`.

    >>> points = np.array([[0, 0], [1, 0], [10, 0], [11, 0]])
    >>> values = pd.DataFrame({"alike": [1, 1, 0, 0], "unlike": [1, 0, 1, 0]})
    >>> morans_i(points, values, distances_m=[2])["morans_i"].round(6).tolist()
    [1.0, -1.0]
    """
    points, table = checked_samples(points, values)
    if distances_m is None:
        distances_m = [lags * choose_lag_m(points) for lags in BANDS_IN_LAGS]
    if not all(distance > 0 for distance in distances_m) or permutations < 0:
        raise InputError("distances_m must be above 0, and permutations 0 or more.")
    route = np.argsort(gpd.GeoSeries.from_xy(*points.T).hilbert_distance().to_numpy(), stable=True)
    varies = np.ptp(table, axis=0) > 0
    z = table[route][:, varies]
    z = np.ascontiguousarray(((z - z.mean(axis=0)) / z.std(axis=0)).T)

    results = np.full((len(varies), len(distances_m), 2), np.nan)
    for band, distance_m in enumerate(distances_m):
        walk = _walk(points[route], distance_m)
        if walk.neighbours.any():
            results[varies, band] = _permutation_test(z, walk, permutations, seed)
    names = ["variable", "distance_m"]
    index = pd.MultiIndex.from_product([values.columns, distances_m], names=names)
    return pd.DataFrame(results.reshape(-1, 2), index, ["morans_i", "p_value"]).reset_index()


def _walk(points: np.ndarray, distance_m: float) -> _Walk:
    def stretch(rows: slice) -> tuple[np.ndarray, ...]:
        inside = (cdist(points[rows], points) <= distance_m).view(np.int8)
        before = (cdist(points[[rows.start - 1]], points) <= distance_m) & (rows.start > 0)
        change = np.diff(inside, axis=0, prepend=before.view(np.int8))
        row, changed = np.divmod(np.flatnonzero(change != 0), len(points))
        counts = np.bincount(row, minlength=len(inside))
        return counts, changed.astype(np.uint32), change[row, changed], inside.sum(axis=1) - 1

    stretches = map_slices(stretch, len(points), _DISTANCES_AT_ONCE // len(points) + 1)
    counts, *rest = map(np.concatenate, zip(*stretches, strict=True))
    return _Walk(np.append(0, np.cumsum(counts)), *rest)


def _permutation_test(z: np.ndarray, walk: _Walk, permutations: int, seed: int) -> np.ndarray:
    """Moran's I and its p-value for each row of standard scores `z`: (variables, 2)."""
    n = z.shape[1]

    def statistic(arrangements: np.ndarray) -> np.ndarray:
        return _lagged_products(arrangements, *walk) / np.count_nonzero(walk.neighbours)

    observed = statistic(np.ascontiguousarray(z.T))

    def tails(batch: slice) -> np.ndarray:
        rng = np.random.default_rng([seed, batch.start])
        orders = np.column_stack([rng.permutation(n) for _ in range(batch.stop - batch.start)])
        counts = np.zeros((len(z), 2))
        for row, variable in enumerate(z):
            excess = statistic(variable.take(orders)) - observed[row]
            counts[row] = np.sum(excess >= -_TIE), np.sum(excess <= _TIE)
        return counts

    if permutations == 0:
        return np.column_stack([observed, np.full(len(z), np.nan)])
    extreme = np.sum(map_slices(tails, permutations, _PERMUTATIONS_AT_ONCE), axis=0).min(axis=1)
    return np.column_stack([observed, (extreme + 1) / (permutations + 1)])


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _lagged_products(
    z: np.ndarray,
    starts: np.ndarray,
    changed: np.ndarray,
    signs: np.ndarray,
    neighbours: np.ndarray,
) -> np.ndarray:
    """For each column, the sum over points of a point's value times its neighbours' mean."""
    width = z.shape[1]
    disc, total = np.zeros(width), np.zeros(width)
    for i in range(len(z)):
        k = starts[i]
        # Four changes at a time, since storing the running sum costs more than adding to it.
        while k + 4 <= starts[i + 1]:
            a, b, c, d = changed[k], changed[k + 1], changed[k + 2], changed[k + 3]
            p, q, r, s = signs[k], signs[k + 1], signs[k + 2], signs[k + 3]
            for j in range(width):
                disc[j] += p * z[a, j] + q * z[b, j] + r * z[c, j] + s * z[d, j]
            k += 4
        for rest in range(k, starts[i + 1]):
            a, p = changed[rest], signs[rest]
            for j in range(width):
                disc[j] += p * z[a, j]
        if neighbours[i]:
            weight = 1 / neighbours[i]
            for j in range(width):
                total[j] += weight * z[i, j] * (disc[j] - z[i, j])
    return total
