"""Read bands from an array, a DataFrame or an image, a few rows at a time and without a copy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils import check_array

from ogfcloud.errors import InputError, some, suggest
from ogfcloud.threads import map_slices

CHUNK_ROWS = 8192


class BandTable:
    """Rows of numeric bands.

    Parameters
    ----------
    data
        A DataFrame, or an array of shape (rows, bands) in any memory order. Masked is missing.
    role
        What messages call the table.
    names
        The columns to take from a DataFrame, in this order. By default, all.
    """

    def __init__(self, data: Any, role: str, names: Sequence[str] = ()) -> None:
        self.names: list[str] = []
        self._data: pd.DataFrame | np.ndarray
        if isinstance(data, pd.DataFrame):
            self.names = list(names) or [str(column) for column in data.columns]
            self._columns = positions(self.names, data.columns, f"The columns of the {role}")
            self._data = data
            types = list(data.dtypes.iloc[self._columns])
        else:
            try:
                array = check_array(data, ensure_all_finite=False, ensure_min_samples=0)
            except ValueError as error:
                raise InputError(
                    f"The {role} must be numbers of shape (rows, bands), or a DataArray with a "
                    f"dimension `band`. {error}"
                ) from error
            self._data = np.ma.array(array, mask=data.mask) if np.ma.isMaskedArray(data) else array
            types = [self._data.dtype] * self._data.shape[1]
        self.length, self.bands = len(self._data), len(types)
        self.labels = self.names or [f"band {band}" for band in range(self.bands)]
        if bad := [n for n, t in zip(self.labels, types, strict=True) if t.kind not in "biuf"]:
            raise InputError(f"In the {role}, these are not numbers: {some(bad)}. Leave them out.")
        narrow = all(isinstance(t, np.dtype) and np.can_cast(t, np.float32) for t in types)
        self.dtype = np.float32 if narrow else np.float64

    def read(self, rows: slice | np.ndarray) -> np.ndarray:
        """Some rows, in a float type that loses nothing, with NaN where a value is missing."""
        if isinstance(self._data, pd.DataFrame):
            part = self._data.iloc[rows].iloc[:, self._columns]
            return part.to_numpy(self.dtype, na_value=np.nan)
        return np.ma.filled(self._data[rows].astype(self.dtype, copy=False), np.nan)

    def distinct(self, bands: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Merge rows that are the same in `bands`.

        Returns
        -------
        values, first, inverse
            The merged rows in order of appearance, the row at which each first appears, and for
            each row of the table its place among them. A hash collision may leave copies unmerged,
            but never merges rows that differ.
        """
        hashes = map_slices(lambda rows: _hash(self.read(rows)[:, bands]), self.length, CHUNK_ROWS)
        _, first, inverse = np.unique(np.concatenate(hashes), True, True)
        twins = first[inverse]

        def confirm(rows: slice) -> None:
            differs = (self.read(rows) != self.read(twins[rows]))[:, bands].any(axis=1)
            twins[rows][differs] = rows.start + np.flatnonzero(differs)

        map_slices(confirm, self.length, CHUNK_ROWS)
        first, inverse = np.unique(twins, return_inverse=True)
        values = np.empty((len(first), len(bands)), self.dtype)
        for start in range(0, len(first), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            values[part] = self.read(first[part])[:, bands]
        return values, first, inverse


def is_image(data: Any) -> TypeGuard[xr.DataArray]:
    """Whether the data is a DataArray with its bands along a dimension `band`."""
    return isinstance(data, xr.DataArray) and "band" in data.dims


def image_bands(image: xr.DataArray, role: str, names: Sequence[str] = ()) -> xr.DataArray:
    """An image with its bands first and its nodata as NaN. Named bands are picked by `names`."""
    if names and (offered := _band_names(image)):
        image = image.isel(band=positions(names, offered, f"The bands of the {role}"))
    if (nodata := image.attrs.get("nodata", image.attrs.get("_FillValue"))) is not None:
        image = image.where(image != nodata)
    return image.transpose("band", ...)


def image_rows(image: xr.DataArray, folds: Any) -> tuple[pd.DataFrame | np.ndarray, Any]:
    """The pixels of an image that have every band, as rows, and their part of an image of folds."""
    image = image_bands(image, "training data")
    values = image.to_numpy()
    valid = np.isfinite(values).all(axis=0)
    if isinstance(folds, xr.DataArray) and set(folds.dims) == set(image.dims[1:]):
        folds = folds.reindex_like(image).transpose(*image.dims[1:])
    if folds is not None and np.shape(folds) != valid.shape:
        raise InputError(f"Give the folds as an image of {valid.shape}, not {np.shape(folds)}.")
    rows, names = values[:, valid].T, _band_names(image)
    table = pd.DataFrame(rows, columns=names, copy=False) if names else rows
    return table, None if folds is None else np.asarray(folds)[valid]


def _band_names(image: xr.DataArray) -> list[str]:
    """Empty if the bands are only numbered."""
    labels = image["band"].to_numpy().tolist()
    return labels if all(isinstance(label, str) for label in labels) else []


def check_complete(table: BandTable) -> None:
    """Refuse training data that is too small, or has gaps."""
    if table.length < 2 or table.bands < 1:
        raise InputError(
            f"The training data has {table.length} samples of {table.bands} bands. "
            "Give at least two rows and one band."
        )
    parts = map_slices(
        lambda rows: np.isfinite(table.read(rows)).all(axis=0), table.length, CHUNK_ROWS
    )
    if gaps := [table.labels[band] for band in np.flatnonzero(~np.all(parts, axis=0))]:
        raise InputError(
            f"The training data has missing or infinite values in {some(gaps)}. Drop the rows "
            "with NaN."
        )


def band_weights(given: Any, table: BandTable) -> np.ndarray:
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


def positions(names: Sequence[str], offered: Any, owner: str) -> list[int]:
    """Where each of `names` stands among the labels `offered`, each of which must be there once."""
    labels = [str(label) for label in offered]
    counts = Counter(labels)
    if missing := [name for name in names if name not in counts]:
        spare = [label for label in labels if label not in names]
        hint = suggest(missing[0], spare) if spare else "Give one for every training band."
        raise InputError(f"{owner} lack {some(map(repr, missing))}. {hint}")
    if repeated := [name for name in counts if counts[name] > 1 and name in names]:
        raise InputError(f"{owner} repeat {some(map(repr, repeated))}. Give each name once.")
    return [labels.index(name) for name in names]


def _hash(values: np.ndarray) -> np.ndarray:
    """One 64-bit hash for each row."""
    words = np.ascontiguousarray(values).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", words, factors)
