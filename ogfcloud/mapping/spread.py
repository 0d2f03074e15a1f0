"""How spread out the training rows are: in each band, and as the mean distance between two."""

import numpy as np

from ogfcloud.mapping.band_table import CHUNK_ROWS
from ogfcloud.mapping.nearest import distances
from ogfcloud.threads import map_slices, single_threaded_blas

_EXACT_ROWS = 5000  # up to this many distinct rows, the mean distance is taken over all pairs
_SAMPLED_PAIRS = 250_000


def moments(rows: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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


def mean_pair_distance(
    rows: np.ndarray, inverse: np.ndarray, centre: np.ndarray, scale: np.ndarray, *, seed: int
) -> tuple[float, float]:
    """The mean scaled distance between the rows ``rows[inverse]``, and its standard error."""
    if len(rows) <= _EXACT_ROWS:
        return _over_all_pairs((rows - centre) * scale, np.bincount(inverse)), 0.0
    return _from_sampled_pairs(rows, inverse, centre, scale, seed)


def _over_all_pairs(centred: np.ndarray, counts: np.ndarray) -> float:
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


def _from_sampled_pairs(
    rows: np.ndarray, inverse: np.ndarray, centre: np.ndarray, scale: np.ndarray, seed: int
) -> tuple[float, float]:
    """An estimate of the mean distance, and its standard error.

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
