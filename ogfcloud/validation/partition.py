"""Cut weighted points into compact cells of equal weight, with a grid that rotates."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import shapely

from ogfcloud.errors import InputError, some

_RunCost = Callable[[np.ndarray, np.ndarray], np.ndarray]


def rotating_grids(
    points: np.ndarray, weights: np.ndarray, n_cells: int, *, angles_deg: Iterable[float], seed: int
) -> list[np.ndarray]:
    """Lay a balanced grid over the points at each angle, and rank the results.

    The points are cut into columns, and each column into rows, so that every cell holds as near an
    equal share of each kind of weight as it can. Six cells form 3 x 2 and twenty form 5 x 4. Other
    counts have columns of unequal height (7 = 3 + 2 + 2), which keeps cells compact.

    Parameters
    ----------
    points : (n, 2) array
        At least `n_cells` positions.
    weights : (n, kinds) array
        Non-negative amounts to balance.
    n_cells : int
    angles_deg : iterable of float
        Anticlockwise rotations to try.
    seed : int
        Orders points that have equal coordinates.

    Returns
    -------
    list of (n,) arrays
        For each angle, every point's cell from 1. The best balanced comes first.

    Examples
    --------
    >>> points = np.array([[0, 0], [1, 0], [2, 0], [3, 0]])
    >>> rotating_grids(points, np.array([[3], [1], [1], [1]]), 2, angles_deg=[0], seed=0)
    [array([1, 2, 2, 2])]
    """
    n_columns = math.ceil(math.sqrt(n_cells))
    heights = [len(column) for column in np.array_split(np.arange(n_cells), n_columns)]
    shuffled = np.random.default_rng(seed).permutation(len(points))
    centred = (points - points.mean(axis=0)) @ np.array([1, 1j])
    grids = [
        _grid(centred * np.exp(1j * math.radians(angle)), weights, heights, shuffled)
        for angle in angles_deg
    ]
    # Rounded, so that the first angle wins among equals whatever the order of summation.
    return sorted(grids, key=lambda ids: round(((shares(ids, weights) - 1) ** 2).sum(), 12))


def shares(ids: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each cell's weight of each kind as a multiple of an equal share: (cells, kinds)."""
    totals = np.column_stack([np.bincount(ids - 1, kind) for kind in weights.T])
    return _fractions(totals) * len(totals)


def balanced_cuts(weights: np.ndarray, parts: list[int]) -> list[int]:
    """Cut a sequence into runs whose shares of the weights are nearest the ratio `parts`.

    Minimises exactly the summed squared error of the shares. Run ``r`` has at least ``parts[r]``
    items. Returns the index at which each run but the first starts.

    >>> balanced_cuts(np.ones((8, 1)), [2, 1, 1])
    [4, 6]
    """
    n = len(weights)
    running = np.cumsum(np.pad(_fractions(weights).T, [(0, 0), (1, 0)]), axis=1)
    least = np.zeros(1)  # The least cost of the runs so far, for each place where they can end.
    first_start, choices = 0, []
    for run, part in enumerate(parts):

        def cost(starts: np.ndarray, ends: np.ndarray, run: int = run) -> np.ndarray:
            target = parts[run] / sum(parts)
            return np.sum([(kind[ends] - kind[starts] - target) ** 2 for kind in running], axis=0)

        last_end = n - sum(parts[run + 1 :])
        first_end = n if run == len(parts) - 1 else first_start + part
        ends = np.arange(first_end, last_end + 1)
        starts = _best_starts(cost, least, first_start, ends, part)
        least = least[starts - first_start] + cost(starts, ends)
        choices.append((first_end, starts))
        first_start = first_end

    cuts = [n]
    for first_end, starts in choices[:0:-1]:
        cuts.append(int(starts[cuts[-1] - first_end]))
    return cuts[:0:-1]


def _best_starts(
    cost: _RunCost, least: np.ndarray, first_start: int, ends: np.ndarray, shortest: int
) -> np.ndarray:
    """For each end of a run, the start that minimises its cost plus that of the runs before.

    The cost is convex in sums that only grow, so the best start never moves left as the end moves
    right. Solving the middle end thus halves the search for the others: O(n log n), not O(n^2).
    """
    if len(least) == 1:
        return np.full(len(ends), first_start)
    # best[i] belongs to ends[i - 1]; the entries on either side bound the search.
    step = 1 << len(ends).bit_length()
    best = np.full(step + 1, first_start + len(least) - 1)
    best[0] = first_start
    while step := step // 2:
        middle = np.arange(step, len(ends) + 1, 2 * step)
        low = best[middle - step]
        sizes = np.minimum(best[middle + step], ends[middle - 1] - shortest) - low + 1
        offsets = np.cumsum(sizes) - sizes
        starts = np.arange(sizes.sum()) + np.repeat(low - offsets, sizes)
        totals = least[starts - first_start] + cost(starts, np.repeat(ends[middle - 1], sizes))
        winners = np.flatnonzero(totals == np.repeat(np.minimum.reduceat(totals, offsets), sizes))
        best[middle] = starts[winners[np.searchsorted(winners, offsets)]]
    return best[1 : len(ends) + 1]


def _grid(
    points: np.ndarray, weights: np.ndarray, heights: list[int], shuffled: np.ndarray
) -> np.ndarray:
    """Cut complex `points` into columns with the given numbers of rows."""

    def cut(members: np.ndarray, along: np.ndarray, parts: list[int]) -> list[np.ndarray]:
        members = members[np.argsort(along[members], kind="stable")]
        return np.split(members, balanced_cuts(weights[members], parts))

    columns = cut(shuffled, points.real, heights)
    cells = [
        cell
        for column, height in zip(columns, heights, strict=True)
        for cell in cut(column, points.imag, [1] * height)
    ]
    ids = np.empty(len(points), dtype=np.int64)
    for number, cell in enumerate(cells, start=1):
        ids[cell] = number
    return ids


def _fractions(weights: np.ndarray) -> np.ndarray:
    """Scale each column to sum to one, leaving a column of zeros as it is."""
    totals = weights.sum(axis=0)
    return weights / np.where(totals > 0, totals, 1)


def centres_and_areas(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Parcels as weighted points."""
    if len(blank := np.flatnonzero(~np.isfinite(shapely.bounds(shapes)).all(axis=1))):
        raise InputError(
            f"The labelled parcels at positions {some(blank)} have no usable geometry. Drop them."
        )
    # The floor gives points, which have no area, an equal weight each.
    areas = np.maximum(shapely.area(shapes), 1e-6)
    return shapely.get_coordinates(shapely.centroid(shapes)), areas
