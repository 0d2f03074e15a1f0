"""Read a table of bands, an array or a DataFrame, a few rows at a time and without copying it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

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
            self._data = data if np.ma.isMaskedArray(data) else np.asarray(data)
            if self._data.ndim != 2:
                raise InputError(
                    f"The {role} must have shape (rows, bands), not {self._data.shape}."
                )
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
