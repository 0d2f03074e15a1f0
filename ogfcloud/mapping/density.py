"""Local point density: how many training rows stand behind a prediction."""

import numpy as np
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError
from ogfcloud.mapping.applicability import Applicability
from ogfcloud.mapping.band_table import BandTable
from ogfcloud.threads import map_slices, single_threaded_blas

_QUERY_ROWS, _TRAIN_ROWS = 512, 1024
# Under `whisker` the threshold is itself a distance, and rounding must not decide that tie.
_TIE = 1e-9


def local_point_density(
    aoa: Applicability,
    train: ArrayLike,
    query: ArrayLike | None = None,
    *,
    folds: ArrayLike | None = None,
) -> np.ndarray:
    """Count the training rows whose DI from a row is below the threshold, as CAST does.

    Parameters
    ----------
    aoa
        Fitted. It gives the scaling, the weights and the threshold.
    train
        The rows to count: those that `aoa` was fitted on, or some of them.
    query
        The rows to count around. By default the training rows, each against the other folds.
    folds
        Without `query`, each training row's fold. By default each row is its own fold.

    Returns
    -------
    (rows,) array
        NaN where a band is missing.

    References
    ----------
    Schumacher, Knoth, Ludwig and Meyer (2025). Estimation of local training data point densities to
    support the assessment of spatial prediction uncertainty. Geoscientific Model Development.

    Examples
    --------
    The threshold here is a distance of 2.

    >>> train = [[0], [1], [3]]
    >>> aoa = Applicability().fit(train)
    >>> local_point_density(aoa, train), local_point_density(aoa, train, [[1.5], [9]])
    (array([1., 1., 0.]), array([3., 0.]))
    """
    state = aoa.to_arrays()
    names, used = state["names"].tolist(), state["weights"] > 0
    rows = BandTable(train, "training data", names)
    asked = rows if query is None else BandTable(query, "query", names)
    if not rows.bands == asked.bands == len(used):
        raise InputError(
            f"Give the {len(used)} bands that the AOA was fitted on, as (rows, bands)."
        )
    if folds is not None and (query is not None or np.shape(folds) != (rows.length,)):
        raise InputError(f"Give one fold for each of {rows.length} training rows, and no query.")
    groups = np.arange(rows.length) if folds is None else np.asarray(folds)
    centre, limit = state["rows"][0], (aoa.threshold_ * aoa.mean_distance_) ** 2 * (1 - _TIE)

    def scaled(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.subtract(aoa.coordinates(values), centre, dtype=np.float64) * state["scale"]
        return points, np.einsum("ij,ij->i", points, points)

    def count(part: slice) -> np.ndarray:
        values = asked.read(part)
        valid = np.isfinite(values).all(axis=1)
        points, squares = scaled(np.where(valid[:, None], values, 0))
        counts = np.zeros(len(points))
        for start in range(0, rows.length, _TRAIN_ROWS):
            block = slice(start, start + _TRAIN_ROWS)
            others, other_squares = scaled(rows.read(block))
            products = points @ others.T
            products -= other_squares / 2
            near = products > ((squares - limit) / 2)[:, None]
            if query is None:
                near &= groups[part, None] != groups[block]
            counts += np.count_nonzero(near, axis=1)
        return np.where(valid, counts * (limit > 0) * ~aoa.unseen(values), np.nan)

    with single_threaded_blas():
        return np.concatenate([[], *map_slices(count, asked.length, _QUERY_ROWS)])
