"""How far spatial dependence reaches: semivariograms of many variables on one set of points."""

from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
import pandas as pd
import shapely

from ogfcloud.errors import InputError, some
from ogfcloud.threads import map_slices

N_LAGS = 40

VARIOGRAM_MODELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "spherical": lambda h: np.where(h < 1, 1.5 * h - 0.5 * h**3, 1),
    "exponential": lambda h: 1 - np.exp(-3 * h),
    "gaussian": lambda h: 1 - np.exp(-4 * h**2),
}
"""The share of the partial sill that each model reaches at a distance of `h` ranges."""

_ROUND_LAGS_M = np.append(np.outer([1, 10, 100], [1, 1.5, 2, 2.5, 3, 4, 5, 7.5]), 1000)
_LEAST_PAIRS = 30
_LEAST_LAGS = 5
_RANGES_PER_LAG = 100
_FIT_COLUMNS = ["range_m", "nugget", "partial_sill", "rmse"]


@dataclass(frozen=True)
class Variograms:
    """Empirical semivariograms, and the models fitted to them.

    Attributes
    ----------
    lag_m : float
        The width of each of the 40 distance bins.
    semivariance : DataFrame
        A column for each variable, indexed by the bins' upper edges, `lag_m`. NaN without pairs.
    pairs : Series
        The number of pairs of points in each bin.
    fits : DataFrame
        A row for each `variable` and `model`, with `range_m`, `nugget`, `partial_sill`, `rmse`,
        `status` and `best`. The status is "resolved", or says why the range is not to be used:
        "too short" (under one bin), "too long" (90% of the last bin or more) or "no fit" (a
        constant variable, or too few pairs). The best model is the resolved one of lowest `rmse`.
    """

    lag_m: float
    semivariance: pd.DataFrame
    pairs: pd.Series
    fits: pd.DataFrame

    @property
    def ranges_m(self) -> pd.Series:
        """Each variable's range under its best model; NaN where none is resolved."""
        best = self.fits[self.fits["best"]].set_index("variable")
        return best["range_m"].reindex(self.semivariance.columns)


def fitted_curve(fit: pd.Series, distances_m: np.ndarray) -> np.ndarray:
    """The semivariance at some distances, under the model in a row of `Variograms.fits`."""
    shape = VARIOGRAM_MODELS[fit["model"]]
    return fit["nugget"] + fit["partial_sill"] * shape(distances_m / fit["range_m"])


def points_inside(shapes: np.ndarray) -> np.ndarray:
    """The (n, 2) positions at which parcels are measured. A centroid may lie outside its parcel."""
    return shapely.get_coordinates(shapely.point_on_surface(shapes))


def choose_lag_m(points: np.ndarray) -> float:
    """A round bin width, at most 1 km, such that 40 bins span about half the points' extent.

    >>> choose_lag_m(np.array([[0, 0], [10_000, 20_000]]))
    300.0
    """
    ideal = np.hypot(*np.ptp(points, axis=0)) / 2 / N_LAGS
    return float(_ROUND_LAGS_M[np.argmin(np.abs(_ROUND_LAGS_M - ideal))])


def variograms(
    points: np.ndarray, values: pd.DataFrame, *, lag_m: float | None = None
) -> Variograms:
    """Estimate each variable's semivariogram, and fit three models to it.

    Each fit is the global least-squares optimum against the bins' upper edges, with the range found
    to a hundredth of a bin. Bins of fewer than 30 pairs are too noisy, and are left out of it.
    Time grows with the square of the number of points, so sample pixels: 5,000 are enough.

    Parameters
    ----------
    points : (n, 2) array
        Positions in metres.
    values : DataFrame
        A row for each point and a column for each variable, with nothing missing.
    lag_m : float, optional
        The bin width. By default, `choose_lag_m`.

    Returns
    -------
    Variograms

    References
    ----------
    Matheron (1963), Principles of geostatistics. Economic Geology 58, 1246-1266.

    Examples
    --------
    Two pairs are 10 m apart and differ by 1 and 3: (1 + 9) / 2 / 2 = 2.5.

    >>> points = np.array([[0, 0], [10, 0], [20, 0]])
    >>> found = variograms(points, pd.DataFrame({"age": [0, 1, 4]}), lag_m=15)
    >>> found.semivariance["age"].dropna().to_dict()
    {15.0: 2.5, 30.0: 8.0}
    """
    points, table = checked_samples(points, values)
    lag_m = choose_lag_m(points) if lag_m is None else float(lag_m)
    if not lag_m > 0:
        raise InputError(f"lag_m must be above 0, not {lag_m}.")
    n = len(points)
    parts = map_slices(
        lambda rows: _binned_squares(points, table, lag_m, rows.start, rows.stop), n, n // 32 + 1
    )
    squares, pairs = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
    lags = pd.Index(np.arange(1, N_LAGS + 1) * lag_m, name="lag_m")
    halved_means = squares / np.where(pairs > 0, 2 * pairs, np.nan)[:, None]
    semivariance = pd.DataFrame(halved_means, lags, values.columns)
    fits = _fit_models(semivariance[pairs >= _LEAST_PAIRS], lag_m)
    return Variograms(lag_m, semivariance, pd.Series(pairs, lags, name="pairs"), fits)


def checked_samples(points: np.ndarray, values: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Give points and their values as float arrays, refusing any that are missing."""
    points = np.array(points, dtype=float, order="C")
    table = np.array(values.to_numpy(dtype=float, na_value=np.nan), order="C")
    if len(table) < 2 or points.shape != (len(table), 2) or not np.isfinite(points).all():
        raise InputError("Give at least 2 rows of values, and a finite x and y for each.")
    if len(gappy := values.columns[~np.isfinite(table).all(axis=0)]):
        raise InputError(f"Values are missing or infinite in {some(gappy)}. Drop those points.")
    if values.columns.has_duplicates:
        twice = values.columns[values.columns.duplicated()]
        raise InputError(f"More than one variable is named {some(twice)}. Rename them.")
    return points, table


@numba.njit(nogil=True, cache=True)
def _binned_squares(
    points: np.ndarray, table: np.ndarray, lag_m: float, start: int, stop: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum squared differences, and count pairs, from some points to all later ones, by bin."""
    squares = np.zeros((N_LAGS, table.shape[1]))
    pairs = np.zeros(N_LAGS, dtype=np.int64)
    for i in range(start, stop):
        for j in range(i + 1, len(points)):
            east, north = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            lag = int(np.sqrt(east * east + north * north) / lag_m)
            if lag < N_LAGS:
                pairs[lag] += 1
                for variable in range(table.shape[1]):
                    difference = table[i, variable] - table[j, variable]
                    squares[lag, variable] += difference * difference
    return squares, pairs


def _fit_models(semivariance: pd.DataFrame, lag_m: float) -> pd.DataFrame:
    ranges_m = np.arange(1, N_LAGS * _RANGES_PER_LAG + 1) * lag_m / _RANGES_PER_LAG
    scaled_lags = semivariance.index.to_numpy() / ranges_m[:, None]
    curves = {model: shape(scaled_lags) for model, shape in VARIOGRAM_MODELS.items()}
    fits = pd.DataFrame(
        [
            (variable, model, *_fit(gamma.to_numpy(), curves[model], ranges_m))
            for variable, gamma in semivariance.items()
            for model in VARIOGRAM_MODELS
        ],
        columns=["variable", "model", *_FIT_COLUMNS],
    )
    found = fits["range_m"]
    fits["status"] = np.select(
        [found.isna(), found < lag_m, found >= 0.9 * N_LAGS * lag_m],
        ["no fit", "too short", "too long"],
        "resolved",
    )
    resolved = fits[fits["status"] == "resolved"]
    fits["best"] = fits.index.isin(resolved.groupby("variable", sort=False)["rmse"].idxmin())
    return fits


def _fit(gamma: np.ndarray, curves: np.ndarray, ranges_m: np.ndarray) -> tuple[float, ...]:
    """Try every range. Given one, the model is linear, and its best bounded fit has a closed form.

    The partial sill lies between 0 and the largest semivariance, and the nugget below 99% of it.
    """
    if len(gamma) < _LEAST_LAGS or not gamma.any():
        return (np.nan,) * len(_FIT_COLUMNS)
    scale = gamma.max()
    y = gamma / scale
    # Means over the bins of each range's curve f, of f * f, and of f * y.
    f, fy = curves.mean(axis=1), curves @ y / len(y)
    ff = np.einsum("ij,ij->i", curves, curves) / len(y)
    sill = np.clip((fy - f * y.mean()) / np.maximum(ff - f * f, 1e-12), 0, 1)
    nugget = np.clip(y.mean() - sill * f, 0, 0.99)
    sill = np.clip((fy - nugget * f) / ff, 0, 1)
    error = nugget * (nugget + 2 * (sill * f - y.mean())) + sill * (sill * ff - 2 * fy)
    # A flat variogram fits every range equally, up to rounding: it gets the shortest.
    best = np.argmax(error <= error.min() + 1e-12)
    rmse = np.sqrt(np.mean((nugget[best] + sill[best] * curves[best] - y) ** 2))
    return ranges_m[best], nugget[best] * scale, sill[best] * scale, rmse * scale
