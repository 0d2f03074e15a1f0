"""Whether a test lies as far from its training data as the ground that is mapped does."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance


def match_buffers(tests: Mapping[float, np.ndarray], mapped: np.ndarray) -> pd.DataFrame:
    """Compare each buffer's test-to-training distances with those from the map to training.

    Parameters
    ----------
    tests
        For each buffer in kilometres, the distances from test cases to their own training data.
    mapped
        The distances from mapped cases to all training data.

    Returns
    -------
    DataFrame
        `buffer_km`, `test_median`, `map_median`, `map_beyond` (the share of the map that is further
        than every test case), `mismatch` (the area between the two cumulative distributions:
        Wasserstein's W), and `closest`, which marks the least mismatch.

    References
    ----------
    Linnenbrink, Milà, Ludwig and Meyer (2024). kNNDM CV: k-fold nearest-neighbour distance matching
    cross-validation for map accuracy estimation. Geoscientific Model Development 17, 5897-5912.

    Examples
    --------
    >>> found = match_buffers({0: np.array([0, 2]), 5: np.array([5, 7])}, np.array([4, 6]))
    >>> found["mismatch"].tolist(), found["closest"].tolist()
    ([4.0, 1.0], [False, True])
    >>> found["map_beyond"].tolist()
    [1.0, 0.0]
    """
    rows = pd.DataFrame(
        {
            "buffer_km": km,
            "test_median": np.median(distances),
            "map_median": np.median(mapped),
            "map_beyond": np.mean(mapped > np.max(distances)),
            "mismatch": wasserstein_distance(distances, mapped),
        }
        for km, distances in tests.items()
    )
    return rows.assign(closest=rows.index == rows["mismatch"].idxmin())
