"""The training sets of a buffer sweep, and the skill that nearness alone accounts for."""

import numpy as np

from ogfcloud.validation.bootstrap import interval, resampled_metrics
from ogfcloud.validation.buffers import matched_control, training_mask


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
    labels: np.ndarray,
    buffered: np.ndarray,
    control: np.ndarray,
    *,
    blocks: np.ndarray,
    counts: np.ndarray,
) -> dict[str, float]:
    """The pooled PR-AUC of both arms' held-out scores, and their `gap`, buffered minus control.

    Each has a `_low` and a `_high` from the same replicates, which `counts` from `draw_blocks`
    gives. An arm with any missing score is NaN, so fewer folds never pass for all.

    Examples
    --------
    >>> labels, blocks = np.array([1, 0]), np.ones(2)
    >>> compare_arms(labels, np.zeros(2), labels, blocks=blocks, counts=np.ones((1, 1)))["gap"]
    -0.5
    """
    draws, uncalled = np.vstack([np.ones(counts.shape[1]), counts]), np.zeros(len(labels))
    near, random = (
        resampled_metrics(labels, scores, uncalled, blocks, draws)["pr_auc"]
        for scores in (buffered, control)
    )
    found = {}
    for name, values in {"buffered": near, "control": random, "gap": near - random}.items():
        found[name] = float(values[0])
        found[f"{name}_low"], found[f"{name}_high"] = interval(values[1:])
    return found
