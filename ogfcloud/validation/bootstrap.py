"""The block bootstrap: spatial blocks of parcels, draws of them, and percentile intervals.

References
----------
Davison and Hinkley (1997), Bootstrap Methods and their Application, chapter 8.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError
from ogfcloud.validation.metrics import MAJORITY, RANKING_METRICS, resampled_metrics
from ogfcloud.validation.partition import centres_and_areas, rotating_grids
from ogfcloud.validation.skill import Skill, widen_to_exact

_PARCELS_PER_BLOCK = 2


def assign_blocks(shapes: np.ndarray, n_blocks: int = 20, *, seed: int = 42) -> np.ndarray:
    """Split parcels into compact blocks of equal area, which the bootstrap resamples.

    Parameters
    ----------
    shapes : (n,) array of shapely geometries
    n_blocks : int
        A small study gets fewer: at most one block for every two parcels.
    seed : int
        Orders parcels that have equal coordinates.

    Returns
    -------
    (n,) array
        Each parcel's block, numbered from 1.

    Examples
    --------
    >>> import shapely
    >>> x = np.arange(4) * 20
    >>> assign_blocks(shapely.box(x, 0, x + 10, 10))
    array([1, 1, 2, 2])
    """
    if min(n_blocks, len(shapes)) < 2:
        raise InputError(
            f"The bootstrap needs at least 2 blocks and 2 parcels, not {n_blocks} and "
            f"{len(shapes)}."
        )
    n_blocks = min(n_blocks, max(2, len(shapes) // _PARCELS_PER_BLOCK))
    centres, areas = centres_and_areas(shapes)
    angles = range(0, 180, 30)
    return rotating_grids(centres, areas[:, None], n_blocks, angles_deg=angles, seed=seed)[0]


def draw_blocks(n_blocks: int, replicates: int = 5000, *, seed: int = 42) -> np.ndarray:
    """Draw `n_blocks` blocks with replacement, for each replicate.

    Parameters
    ----------
    n_blocks, replicates, seed : int
        Asking for more replicates leaves the earlier ones as they were.

    Returns
    -------
    (replicates, n_blocks) int array
        How often each block was drawn.

    Examples
    --------
    >>> draw_blocks(20, 3).sum(axis=1)
    array([20, 20, 20])
    """
    equal_chances = np.full(n_blocks, 1 / n_blocks)
    return np.random.default_rng(seed).multinomial(n_blocks, equal_chances, size=replicates)


def interval(values: ArrayLike) -> tuple[float, float]:
    """The 2.5th and 97.5th percentiles of the replicates that are not NaN.

    >>> interval([*range(201), np.nan])
    (5.0, 195.0)
    """
    values = np.asarray(values, dtype=float)
    if np.isnan(values).all():
        return np.nan, np.nan
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)


def bootstrap_intervals(
    labels: np.ndarray,
    scores: np.ndarray,
    blocks: np.ndarray,
    counts: np.ndarray,
    *,
    metrics: Sequence[str] = RANKING_METRICS,
) -> dict[str, Skill]:
    """Each metric, with the `interval` of its `resampled_metrics` after `widen_to_exact`.

    A single block gives no interval.
    """
    counts = np.vstack([np.ones_like(counts[0]), counts])
    found = resampled_metrics(labels, scores, blocks, counts, metrics=metrics)
    skills = {
        name: Skill(float(values[0]), *interval(values[1:] if counts.shape[1] > 1 else []))
        for name, values in found.items()
    }
    return widen_to_exact(skills, labels, scores > MAJORITY)
