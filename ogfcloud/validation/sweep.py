"""The training sets of a buffer sweep, and the skill that nearness alone accounts for."""

import numpy as np

from ogfcloud.validation.buffers import matched_control, training_mask
from ogfcloud.validation.jackknife import (
    Difference,
    difference_interval,
    leave_out_zones,
    skill_intervals,
)
from ogfcloud.validation.skill import Skill


def sweep_arms(
    distances_m: np.ndarray, folds: np.ndarray, buffer_m: float, *, seed: int = 42
) -> tuple[np.ndarray, np.ndarray]:
    """Choose each fold's training parcels behind a buffer, and as many at random.

    A control's draw follows from its fold and size, so buffers that keep the same parcels have the
    same control.

    Parameters
    ----------
    distances_m : (n_folds, n) array
        From `fold_distances`.
    folds : (n,) array
    buffer_m : float
    seed : int

    Returns
    -------
    buffered, control : (n_folds, n) bool arrays

    References
    ----------
    Ploton et al. (2020), Nature Communications 11, 4540.

    Examples
    --------
    >>> distances = np.array([[0, 10, 50], [10, 0, 0]])
    >>> [arm.sum(axis=1).tolist() for arm in sweep_arms(distances, np.array([1, 2, 2]), 20)]
    [[1, 0], [1, 0]]
    """
    buffered = [training_mask(row, folds, k, buffer_m) for k, row in enumerate(distances_m, 1)]
    control = [
        matched_control(folds, k, count, np.random.default_rng([seed, k, count]))
        for k, count in enumerate(np.sum(buffered, axis=1), 1)
    ]
    return np.array(buffered), np.array(control)


def compare_arms(
    labels: np.ndarray, buffered: np.ndarray, control: np.ndarray, *, zones: np.ndarray
) -> dict[str, float]:
    """The pooled PR-AUC of both arms' held-out scores, and their `gap`, buffered minus control.

    Each has a `_low` and a `_high` from leaving out the same `zones`, which `assign_zones` gives.
    An arm with any missing score is NaN, so fewer folds never pass for all.

    Examples
    --------
    >>> labels = np.array([1, 0])
    >>> compare_arms(labels, np.zeros(2), labels, zones=np.ones(2))["gap"]
    -0.5
    """
    near, random = (leave_out_zones(labels, one, zones)["pr_auc"] for one in (buffered, control))
    figures: dict[str, Skill | Difference] = {
        "buffered": skill_intervals(labels, buffered, zones)["pr_auc"],
        "control": skill_intervals(labels, control, zones)["pr_auc"],
        "gap": difference_interval(near - random),
    }
    found: dict[str, float] = {}
    for name, figure in figures.items():
        found |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
    return found
