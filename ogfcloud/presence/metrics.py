"""The seven measures of how well a relative likelihood tells presences from pseudo-absences."""

import numpy as np
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError
from ogfcloud.features.windows import ratio
from ogfcloud.validation import bootstrap
from ogfcloud.validation.metrics import as_binary

METRICS = ("roc_auc", "pr_auc", "brier", "pearson", "mcc", "accuracy", "tss")

THRESHOLD = 0.5
"""For `mcc`, `accuracy` and `tss`, a score above this calls a presence, as a forest's vote does."""


def measure(labels: ArrayLike, scores: ArrayLike) -> dict[str, float]:
    """Compute each of `METRICS`.

    All are NaN if a class is absent or a score is missing. The two correlations are 0 if the
    scores, or the calls, never vary.

    References
    ----------
    Brier (1950), Monthly Weather Review 78, 1-3. Matthews (1975), Biochimica et Biophysica Acta
    405, 442-451. Allouche et al. (2006), Journal of Applied Ecology 43, 1223-1232.

    Examples
    --------
    One of two presences is found, with no false alarm.

    >>> found = measure([1, 1, 0, 0], [1, 0, 0, 0])
    >>> found["brier"], found["accuracy"], found["tss"], round(found["mcc"] ** 2, 3)
    (0.25, 0.75, 0.5, 0.333)
    """
    found = resampled(labels, scores, np.ones(np.shape(labels), int), np.ones((1, 1)))
    return {name: float(values[0]) for name, values in found.items()}


def resampled(
    labels: ArrayLike, scores: ArrayLike, blocks: ArrayLike, counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Compute each of `METRICS` on every replicate of a block bootstrap.

    Parameters
    ----------
    labels, scores : (n,) arrays
    blocks : (n,) array
        Each sample's block, from 1.
    counts : (replicates, n_blocks) array
        From `validation.bootstrap.draw_blocks`.
    """
    present, scores, blocks = as_binary(labels), np.asarray(scores, float), np.asarray(blocks)
    if present.ndim != 1 or present.shape != scores.shape:
        raise InputError(f"Give one score for each label, not {scores.shape} for {present.shape}.")
    called = scores > THRESHOLD
    found = bootstrap.resampled_metrics(present, scores, called, blocks, counts)

    def total(values: np.ndarray) -> np.ndarray:
        return counts @ np.bincount(blocks - 1, values, counts.shape[1])

    n, n_present = total(np.ones(len(scores))), total(present)

    def correlation(values: np.ndarray) -> np.ndarray:
        values = values - values[:1]  # so that equal values have no variance at all
        covariance = n * total(values * present) - total(values) * n_present
        spread = (n * total(values**2) - total(values) ** 2) * n_present * (n - n_present)
        return np.nan_to_num(ratio(covariance, np.sqrt(np.maximum(spread, 0))))

    found |= {
        "brier": ratio(total((scores - present) ** 2), n),
        "pearson": correlation(scores),
        "mcc": correlation(called.astype(float)),
        "accuracy": ratio(total(called == present), n),
        "tss": found["recall"] - ratio(total(called & ~present), n - n_present),
    }
    return {name: np.where(np.isnan(found["roc_auc"]), np.nan, found[name]) for name in METRICS}
