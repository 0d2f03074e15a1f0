"""The area of applicability: where the predictors resemble those that a model was trained on."""

import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ogfcloud.errors import InputError, suggest
from ogfcloud.mapping.band_table import (
    CHUNK_ROWS,
    BandTable,
    band_weights,
    check_complete,
    image_bands,
    image_rows,
    is_image,
    positions,
)
from ogfcloud.mapping.nearest import NearestRows
from ogfcloud.mapping.spread import mean_pair_distance, moments
from ogfcloud.threads import limit_cores, map_slices

_RULES = ("whisker", "fence")
_FORMAT_VERSION = 1
_CLASSES = "classes_of_band_"
_MOST_CLASSES = 256


class Applicability(TransformerMixin, BaseEstimator):
    """The dissimilarity index (DI) and area of applicability of Meyer and Pebesma (2021).

    Each band is divided by its standard deviation in the training rows (1 if it is constant) and
    multiplied by its weight. A row's DI is the distance to its nearest training row over the mean
    distance between training rows. The model applies where the DI is at most `threshold_`.

    Data is a table or an image. A table is an array or DataFrame of shape (rows, bands). An image
    is a DataArray with a dimension `band`, and gives DataArrays, which are lazy if it is.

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
    categorical
        The bands that hold class codes, by position or name. Any two classes are equally far
        apart. A class that training never saw has a DI of at least `threshold_` + 1.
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
        categorical: Sequence[int | str] = (),
        device: str = "cpu",
    ) -> None:
        self.weights = weights
        self.threshold = threshold
        self.seed = seed
        self.categorical = categorical
        self.device = device

    def fit(self, X: Any, y: Any = None, *, folds: ArrayLike | None = None) -> Self:
        """Learn the scaling and the threshold.

        Parameters
        ----------
        X
            A table with no missing values, or an image, whose pixels with every band are the rows.
        y
            Not used. A Pipeline passes the labels here.
        folds
            Each row's cross-validation fold, or an image of them. By default each row is its own.
        """
        if (rule := self.threshold) not in _RULES:
            raise InputError(f"Unknown threshold {rule!r}. {suggest(str(rule), _RULES)}")
        if y is not None and folds is None:
            _warn_if_folds(y)
        if is_image(X):
            X, folds = image_rows(X, folds)
        table = BandTable(X, "training data")
        check_complete(table)
        weights = band_weights(self.weights, table)
        fold_codes = _fold_codes(folds, table.length)
        self._names, self._weights = table.names, weights
        self._classes = _classes_in(table, self.categorical)
        rows, self._first, inverse = table.distinct(np.flatnonzero(weights))
        if (rows.min(axis=0) == rows.max(axis=0)).all():
            raise InputError(
                "The training rows are all the same in the bands that have weight, so there is no "
                "distance to compare with. Give rows that differ, or weight a band that varies."
            )
        rows, bands = self._columns(rows)
        centre, deviation = moments(rows, np.bincount(inverse))
        # A band of classes varies by as much as its columns do together.
        scale = weights[bands] / np.sqrt(np.bincount(bands, deviation**2))[bands]
        self._search = self._prepare_search(rows, scale)
        mean = mean_pair_distance(rows, inverse, centre, scale, seed=self.seed)
        self.mean_distance_, self.mean_distance_error_ = mean
        self.train_di_ = self._held_out_distances(fold_codes, inverse) / self.mean_distance_
        self.threshold_ = outlier_threshold(self.train_di_, self.threshold)
        return self

    def transform(self, X: Any) -> Any:
        """The DI, as a table of one column or an image. A table may have no missing values."""
        di = self.dissimilarity(X)
        if is_image(X):
            return di
        if gaps := np.isnan(di).sum():
            raise InputError(f"{gaps} rows hold NaN or inf. Drop them, or call `dissimilarity`.")
        return di[:, None]

    def predict(self, X: Any) -> Any:
        """Whether the model applies: a bool for each row, or an image of 1, 0 and NaN."""
        di = self.transform(X)
        if is_image(X):
            return (di <= self.threshold_).where(di.notnull()).rename("applicable")
        return di[:, 0] <= self.threshold_

    def dissimilarity(self, query: Any) -> Any:
        """The DI of each row or pixel of `query`, or NaN where a band is missing. See `nearest`."""
        return self.nearest(query)[0]

    def nearest(self, query: Any) -> tuple[Any, Any]:
        """The DI of each row or pixel of `query`, and the training row that it is measured from.

        Parameters
        ----------
        query
            If both it and the training data name their bands, they are matched by name and its
            others are ignored. Otherwise bands are matched by position.

        Returns
        -------
        di
            NaN where any band, even one of weight 0, is missing or infinite.
        index
            The position of the nearest training row: the first on ties, and -1 where `di` is NaN.
        """
        check_is_fitted(self)
        if is_image(query):
            return self._nearest_in_image(image_bands(query, "query", self._names))
        table = BandTable(query, "query", self._names)
        self._check_bands(table.bands)
        di, index = np.full(table.length, np.nan), np.full(table.length, -1)

        def search(rows: slice) -> None:
            values = table.read(rows)
            valid = np.isfinite(values).all(axis=1)
            distance, nearest = self._search.query(self.coordinates(values[valid]))
            di[rows][valid] = self.index_at(distance, values[valid])
            index[rows][valid] = self._first[nearest]

        map_slices(search, table.length, CHUNK_ROWS)
        return di, index

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """The unscaled columns in which distances between (row, band) values are measured."""
        return self._columns(rows[:, self._weights > 0])[0]

    def index_at(self, distance: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The DI of (row, band) values that lie at these distances from the training data."""
        return np.maximum(distance / self.mean_distance_, (self.threshold_ + 1) * self.unseen(rows))

    def unseen(self, rows: np.ndarray) -> np.ndarray:
        """A mask of the (row, band) values that hold a class which training never saw."""
        unseen = np.zeros(len(rows), bool)
        for band, codes in self._classes.items():
            unseen |= ~np.isin(rows[:, band], codes)
        return unseen

    @property
    def n_features_in_(self) -> int:
        """The number of bands in the training data."""
        return len(self._weights)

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
        state |= {f"{_CLASSES}{band}": codes for band, codes in self._classes.items()}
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
        stored = (name for name in arrays if name.startswith(_CLASSES))
        aoa._classes = {int(name.removeprefix(_CLASSES)): arrays[name] for name in stored}
        aoa.categorical = tuple(aoa._classes)
        aoa._search = aoa._prepare_search(arrays["rows"], arrays["scale"])
        aoa.train_di_, aoa.threshold_ = arrays["train_di"], arrays["threshold"].item()
        aoa.mean_distance_ = arrays["mean_distance"].item()
        aoa.mean_distance_error_ = arrays["mean_distance_error"].item()
        return aoa

    def _columns(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each class of the weighted bands a column of 0 and 1. Also: each column's band."""
        bands = np.flatnonzero(self._weights)
        if not self._classes:
            return rows, bands
        parts = [
            values[:, None] == self._classes[band] if band in self._classes else values[:, None]
            for band, values in zip(bands.tolist(), rows.T, strict=True)
        ]
        return np.hstack(parts, dtype=rows.dtype), bands.repeat([part.shape[1] for part in parts])

    def _check_bands(self, bands: int) -> None:
        if bands != self.n_features_in_:
            raise InputError(
                f"X has {bands} features, but Applicability is expecting {self.n_features_in_} "
                f"features as input. Give the training bands in place of these {bands} bands."
            )

    def _nearest_in_image(self, image: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
        self._check_bands(len(image))
        if image.chunks is None:
            di, index = _nearest_in_block(image.to_numpy(), self)
        else:
            # The graph holds one copy, which a later fit does not change.
            blocks, fitted = image.data.rechunk({0: -1}), dask.delayed(copy(self))
            shape = {"chunks": ((2,), *blocks.chunks[1:]), "meta": np.empty((0,) * blocks.ndim)}
            di, index = blocks.map_blocks(_nearest_in_task, fitted, **shape)
        coords, dims = image.isel(band=0, drop=True).coords, image.dims[1:]
        return (
            xr.DataArray(di, coords, dims, "dissimilarity"),
            xr.DataArray(index.astype(np.int64), coords, dims, "nearest"),
        )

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


def _classes_in(table: BandTable, categorical: Sequence[int | str]) -> dict[int, np.ndarray]:
    """The codes that the training rows hold in each band of classes."""
    names = [band for band in categorical if isinstance(band, str)]
    bands = {*positions(names, table.names, "The training columns"), *categorical} - set(names)
    classes = {}
    for band in sorted(map(int, bands)):
        if not 0 <= band < table.bands:
            raise InputError(f"categorical: there is no band {band}. Use 0 to {table.bands - 1}.")
        parts = (slice(start, start + CHUNK_ROWS) for start in range(0, table.length, CHUNK_ROWS))
        classes[band] = np.unique(np.hstack([np.unique(table.read(p)[:, band]) for p in parts]))
        if len(classes[band]) > _MOST_CLASSES:
            raise InputError(
                f"Band {table.labels[band]} holds {len(classes[band]):,} classes; the limit is "
                f"{_MOST_CLASSES}. Merge some, or set `categorical: false` if it is a measure."
            )
    return classes


def _nearest_in_block(block: np.ndarray, aoa: Applicability) -> np.ndarray:
    """The DI and the nearest row of a (band, ...) block's pixels, stacked."""
    return np.reshape(aoa.nearest(block.reshape(len(block), -1).T), (2, *block.shape[1:]))


def _nearest_in_task(block: np.ndarray, aoa: Applicability) -> np.ndarray:
    with limit_cores(1):
        return _nearest_in_block(block, aoa)


def _warn_if_folds(y: Any) -> None:
    """Labels and folds cannot be told apart, but ours have two classes."""
    values = pd.Series(np.asarray(y).ravel()).convert_dtypes()
    if values.nunique() > 2 and values.dtype.kind != "f":
        warnings.warn("Applicability ignores y. If these are folds, give folds=.", stacklevel=3)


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
