"""The area of applicability: where the predictors resemble those that a model was trained on."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError, some, suggest
from ogfcloud.mapping.band_table import CHUNK_ROWS, BandTable, positions
from ogfcloud.mapping.nearest import NearestRows, distances
from ogfcloud.threads import map_slices, single_threaded_blas

_RULES = ("whisker", "fence")
_FORMAT_VERSION = 1
_EXACT_ROWS = 5000  # up to this many distinct rows, the mean distance is taken over all pairs
_SAMPLED_PAIRS = 250_000


class Applicability:
    """The dissimilarity index (DI) and area of applicability of Meyer and Pebesma (2021).

    Each band is divided by its standard deviation in the training rows (1 if it is constant) and
    multiplied by its weight. A row's DI is the distance to its nearest training row over the mean
    distance between training rows. The model applies where the DI is at most `threshold_`.

    Parameters
    ----------
    weights
        Each band's importance: a sequence in band order, or a mapping or Series that names every
        training column. The values of a band of weight 0 have no effect. By default, all are 1.
    threshold
        ``"whisker"``: the largest training DI not above Q3 + 1.5 IQR. ``"fence"``: Q3 + 1.5 IQR,
        capped at the largest training DI, as in the R package CAST 1.1.
    seed
        Seeds the estimate of the mean distance, which is exact up to 5,000 distinct rows.
    device
        Where to search, such as ``"cuda"``, which needs PyTorch. It is as exact there.

    Attributes
    ----------
    threshold_ : float
        The largest DI inside the area of applicability.
    train_di_ : numpy.ndarray
        Each training row's DI, from the nearest row in another fold.
    mean_distance_ : float
        The mean distance over all pairs of training rows, copies included.
    mean_distance_error_ : float
        Its standard error: 0 if exact, and otherwise at most 0.4% of it.

    References
    ----------
    Meyer, H. and Pebesma, E. (2021). Predicting into unknown space? Estimating the area of
    applicability of spatial prediction models. Methods in Ecology and Evolution 12, 1620-1633.

    Examples
    --------
    These rows are 1, 2 and 3 apart, so 2 on average. Their nearest neighbours are 1, 1 and 2 away.

    >>> aoa = Applicability().fit([[0], [1], [3]])
    >>> aoa.train_di_.round(6), round(aoa.threshold_, 6)
    (array([0.5, 0.5, 1. ]), 1.0)
    >>> aoa.dissimilarity([[1], [7], [np.nan]]).round(6)
    array([ 0.,  2., nan])
    """

    def __init__(
        self,
        weights: Any = None,
        threshold: str = "whisker",
        seed: int = 42,
        *,
        device: str = "cpu",
    ) -> None:
        if threshold not in _RULES:
            raise InputError(f"Unknown threshold {threshold!r}. {suggest(str(threshold), _RULES)}")
        self.weights = weights
        self.threshold = threshold
        self.seed = seed
        self.device = device

    def fit(self, train: ArrayLike, folds: ArrayLike | None = None) -> Self:
        """Learn the scaling and the threshold.

        Parameters
        ----------
        train
            An array or DataFrame of shape (rows, bands), with no missing values.
        folds
            Each row's cross-validation fold, in row order. By default each row is its own fold.
        """
        table = BandTable(train, "training data")
        _check_complete(table)
        weights = _band_weights(self.weights, table)
        fold_codes = _fold_codes(folds, table.length)
        rows, first, inverse = table.distinct(np.flatnonzero(weights))
        if (rows.min(axis=0) == rows.max(axis=0)).all():
            raise InputError(
                "The training rows are all the same in the bands that have weight, so there is no "
                "distance to compare with. Give rows that differ, or weight a band that varies."
            )
        counts = np.bincount(inverse)
        centre, deviation = _moments(rows, counts)
        scale = weights[weights > 0] / deviation
        self._names, self._weights, self._first = table.names, weights, first
        self._search = self._prepare_search(rows, scale)
        self.mean_distance_, self.mean_distance_error_ = (
            (_mean_distance((rows - centre) * scale, counts), 0.0)
            if len(rows) <= _EXACT_ROWS
            else _estimate_mean_distance(rows, inverse, centre, scale, self.seed)
        )
        self.train_di_ = self._held_out_distances(fold_codes, inverse) / self.mean_distance_
        self.threshold_ = outlier_threshold(self.train_di_, self.threshold)
        return self

    def dissimilarity(self, query: ArrayLike) -> np.ndarray:
        """The DI of each row of `query`, or NaN where a band is missing. See `nearest`."""
        return self.nearest(query)[0]

    def nearest(self, query: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The DI of each row of `query`, and the training row that it is measured from.

        Parameters
        ----------
        query
            Shape (rows, bands). A DataFrame is matched by column name if the training data had
            names, and its other columns are ignored. Otherwise bands are matched by position.

        Returns
        -------
        di : numpy.ndarray
            NaN where any band, even one of weight 0, is missing or infinite.
        index : numpy.ndarray
            The position of the nearest training row: the first on ties, and -1 where `di` is NaN.
        """
        table = BandTable(query, "query", self._names)
        if table.bands != len(self._weights):
            raise InputError(
                f"The query has {table.bands} bands and the training data {len(self._weights)}. "
                "Give the same bands, with shape (rows, bands)."
            )
        di, index = np.full(table.length, np.nan), np.full(table.length, -1)

        def search(rows: slice) -> None:
            values = table.read(rows)
            valid = np.isfinite(values).all(axis=1)
            distance, nearest = self._search.query(values[valid][:, self._weights > 0])
            di[rows][valid] = distance / self.mean_distance_
            index[rows][valid] = self._first[nearest]

        map_slices(search, table.length, CHUNK_ROWS)
        return di, index

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The fitted state, as plain arrays that `numpy.savez` stores without pickling."""
        state = {
            "format_version": _FORMAT_VERSION,
            "names": np.array(self._names, dtype=str),
            "weights": self._weights,
            "rule": self.threshold,
            "seed": self.seed,
            "rows": self._search.rows,
            "scale": self._search.scale,
            "first": self._first,
            "train_di": self.train_di_,
            "threshold": self.threshold_,
            "mean_distance": self.mean_distance_,
            "mean_distance_error": self.mean_distance_error_,
        }
        return {name: np.asarray(value) for name, value in state.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], *, device: str = "cpu") -> Self:
        """Restore what `to_arrays` gave."""
        if (version := arrays.get("format_version")) != _FORMAT_VERSION:
            raise InputError(
                f"This area of applicability was stored in format {version}, and this version of "
                f"ogfcloud reads format {_FORMAT_VERSION}. Fit it again."
            )
        aoa = cls(arrays["weights"], arrays["rule"].item(), arrays["seed"].item(), device=device)
        aoa._names, aoa._weights = arrays["names"].tolist(), arrays["weights"]
        aoa._first = arrays["first"]
        aoa._search = aoa._prepare_search(arrays["rows"], arrays["scale"])
        aoa.train_di_, aoa.threshold_ = arrays["train_di"], arrays["threshold"].item()
        aoa.mean_distance_ = arrays["mean_distance"].item()
        aoa.mean_distance_error_ = arrays["mean_distance_error"].item()
        return aoa

    def _prepare_search(self, rows: np.ndarray, scale: np.ndarray) -> NearestRows:
        if self.device == "cpu":
            return NearestRows(rows, scale)
        from ogfcloud.mapping.device_search import DeviceRows

        return DeviceRows(rows, scale, self.device)

    def _held_out_distances(self, folds: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """The distance from each training row to the nearest one in another fold."""
        groups = folds[self._first]
        # A row with copies in several folds is at distance 0, and every fold may use it.
        groups[inverse[folds != groups[inverse]]] = -1
        return self._search.distance_to_other_groups(groups)[inverse]


def outlier_threshold(di: np.ndarray, rule: str) -> float:
    """The DI above which a row is an outlier, by the ``whisker`` or the ``fence`` rule.

    The quartiles here are 2 and 4, so Q3 + 1.5 IQR is 7:

    >>> di = np.array([1, 2, 3, 4, 100])
    >>> outlier_threshold(di, "whisker"), outlier_threshold(di, "fence")
    (4.0, 7.0)
    """
    lower, upper = np.quantile(di, [0.25, 0.75])
    fence = upper + 1.5 * (upper - lower)
    return float(di[di <= fence].max() if rule == "whisker" else min(fence, di.max()))


def _check_complete(table: BandTable) -> None:
    if table.length < 2 or table.bands < 1:
        raise InputError(
            f"The training data has {table.length} rows and {table.bands} bands. "
            "Give at least two rows and one band."
        )
    parts = map_slices(
        lambda rows: np.isfinite(table.read(rows)).all(axis=0), table.length, CHUNK_ROWS
    )
    if gaps := [table.labels[band] for band in np.flatnonzero(~np.all(parts, axis=0))]:
        raise InputError(
            f"The training data has missing or infinite values in {some(gaps)}. Drop those rows."
        )


def _band_weights(given: Any, table: BandTable) -> np.ndarray:
    """One weight for each band, in the table's order."""
    if given is None:
        return np.ones(table.bands)
    if isinstance(given, Mapping | pd.Series):
        if not table.names:
            raise InputError(
                "The weights have names but the training data has none. "
                "Give it as a DataFrame, or the weights as a list in band order."
            )
        names, values = [str(name) for name, _ in given.items()], [v for _, v in given.items()]
        given = [values[place] for place in positions(table.names, names, "The weights")]
        positions(names, table.names, "The weights name bands that the training columns")
    try:
        weights = np.array(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights must be numbers: {error}") from error
    if weights.shape != (table.bands,):
        raise InputError(f"Give {table.bands} weights, one a band, not shape {weights.shape}.")
    if bad := [table.labels[b] for b in np.flatnonzero(~np.isfinite(weights) | (weights < 0))]:
        raise InputError(f"The weights of {some(bad)} must be finite and at least 0.")
    if not weights.any():
        raise InputError("All the weights are 0. Give at least one band a positive weight.")
    return weights


def _fold_codes(folds: ArrayLike | None, length: int) -> np.ndarray:
    """Each row's fold as a number from 0."""
    if folds is None:
        return np.arange(length)
    if np.shape(folds) != (length,):
        raise InputError(f"Give one fold for each of {length} rows, not shape {np.shape(folds)}.")
    codes, labels = pd.factorize(pd.Series(folds))
    if missing := np.count_nonzero(codes < 0):
        raise InputError(f"{missing} training rows have no fold. Give them one, or drop them.")
    if len(labels) < 2:
        raise InputError("All training rows are in one fold. Give two or more, or no folds.")
    return codes


def _moments(rows: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each band's mean and population standard deviation, with 1 for a constant band's."""

    def mean_power(origin: np.ndarray, power: int) -> np.ndarray:
        def total(part: slice) -> np.ndarray:
            return np.einsum("i,ij->j", counts[part], (rows[part] - origin) ** power)

        return np.sum(map_slices(total, len(rows), CHUNK_ROWS), axis=0) / counts.sum()

    # Summing steps from the first row gives a constant band a variance of exactly 0.
    start = rows[0].astype(np.float64)
    centre = start + mean_power(start, 1)
    variance = mean_power(centre, 2)
    return centre, np.sqrt(np.where(variance > 0, variance, 1))


def _mean_distance(centred: np.ndarray, counts: np.ndarray) -> float:
    """The mean distance over all pairs of rows, where row i stands for ``counts[i]`` copies."""
    squares = np.einsum("ij,ij->i", centred, centred)

    def to_later_rows(part: slice) -> float:
        later = slice(part.start, None)
        squared = squares[part, None] + squares[later] - 2 * centred[part] @ centred[later].T
        return counts[part] @ np.sqrt(np.triu(squared, 1).clip(0)) @ counts[later]

    with single_threaded_blas():
        total = sum(map_slices(to_later_rows, len(centred), 128))
    length = int(counts.sum())
    return float(total / (length * (length - 1) / 2))


def _estimate_mean_distance(
    rows: np.ndarray, inverse: np.ndarray, centre: np.ndarray, scale: np.ndarray, seed: int
) -> tuple[float, float]:
    """The mean distance between the rows ``rows[inverse]``, and its standard error.

    A plain sample of pairs would miss a rare far row that carries much of the mean. So the way from
    one row to another by the centre is averaged over all rows, and only what the straight way saves
    is sampled. That is at most twice the nearer row's radius, so the standard error is at most
    2 / sqrt(pairs) of the mean, whatever the data.
    """
    radii = np.concatenate(
        map_slices(lambda part: distances(rows[part], centre, scale), len(rows), 1024)
    )
    random = np.random.default_rng(seed)
    starts = random.integers(len(inverse), size=_SAMPLED_PAIRS)
    ends = (starts + random.integers(1, len(inverse), size=_SAMPLED_PAIRS)) % len(inverse)
    starts, ends = inverse[starts], inverse[ends]
    straight = map_slices(
        lambda part: distances(rows[starts[part]], rows[ends[part]], scale), _SAMPLED_PAIRS, 1024
    )
    savings = radii[starts] + radii[ends] - np.concatenate(straight)
    mean = 2 * radii[inverse].mean() - savings.mean()
    return float(mean), float(savings.std(ddof=1) / np.sqrt(_SAMPLED_PAIRS))
