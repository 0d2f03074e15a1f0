"""Folds made of squares that are dealt out at random."""

import numpy as np
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError
from ogfcloud.validation.folds import Folds
from ogfcloud.validation.metrics import as_binary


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
