"""Check a map against stands and plots whose category is known from the ground."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike
from odc.geo.geobox import GeoBox
from scipy.stats import tukey_hsd

from ogfcloud.errors import InputError
from ogfcloud.features.windows import ratio
from ogfcloud.presence.blocks import blocks

MAX_CATEGORIES = 20

_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


def stand_means(
    values: Any, geobox: GeoBox, stands: ArrayLike, *, min_cells: int = 10
) -> np.ndarray:
    """The mean of the mapped cells whose centres lie in each stand; NaN if they are too few.

    Parameters
    ----------
    values : (y, x) array
        The map, NaN where missing. It is read by block, so a Zarr array will do.
    geobox : GeoBox
    stands : array of shapely polygons
        In the map's CRS. They may overlap.
    min_cells : int

    Examples
    --------
    >>> geobox = GeoBox.from_bbox((0, 0, 300, 100), "EPSG:3006", resolution=100)
    >>> stands = [shapely.box(0, 0, 200, 100), shapely.box(200, 0, 300, 100)]
    >>> stand_means(np.array([[0.2, 0.6, 0.9]]), geobox, stands, min_cells=2)
    array([0.4, nan])
    """
    stands = np.asarray(stands, object)
    sums, counts = np.zeros((2, len(stands)))
    bounds = shapely.bounds(stands)
    for window, near in blocks(stands, geobox):
        block, coordinates = np.asarray(values[window]), geobox[window].coordinates
        x, y = (coordinates[axis].values for axis in "xy")
        for stand in near:
            west, south, east, north = bounds[stand]
            rows, columns = (south < y) & (y < north), (west < x) & (x < east)
            inside = shapely.contains_xy(stands[stand], x[columns], y[rows, None])
            cells = block[np.ix_(rows, columns)][inside]
            sums[stand] += np.nansum(cells, dtype=float)
            counts[stand] += np.count_nonzero(~np.isnan(cells))
    return np.where(counts >= min_cells, ratio(sums, counts), np.nan)


def plot_means(values: Any, geobox: GeoBox, x: ArrayLike, y: ArrayLike) -> np.ndarray:
    """The mean of each plot's cell and its mapped four neighbours; NaN if its own is not mapped.

    Parameters
    ----------
    values, geobox
        As for `stand_means`.
    x, y : (plot,) arrays
        In the map's CRS.

    Examples
    --------
    >>> geobox = GeoBox.from_bbox((0, 0, 300, 100), "EPSG:3006", resolution=100)
    >>> plot_means(np.array([[0.2, 0.6, np.nan]]), geobox, [150, 250], [50, 50])
    array([0.4, nan])
    """
    columns, rows = np.floor(~geobox.transform @ (np.asarray(x), np.asarray(y)))
    rows, columns = rows[:, None] + _CROSS[:, 0], columns[:, None] + _CROSS[:, 1]
    inside = (rows >= 0) & (rows < geobox.height) & (columns >= 0) & (columns < geobox.width)
    cells = np.full(rows.shape, np.nan)
    cells[inside] = values[rows[inside].astype(int), columns[inside].astype(int)]
    means = ratio(np.nansum(cells, axis=1), np.count_nonzero(~np.isnan(cells), axis=1))
    return np.where(np.isnan(cells[:, 0]), np.nan, means)


def compare_categories(means: ArrayLike, categories: ArrayLike) -> pd.DataFrame:
    """Tukey's test of the difference between each two categories, in the Tukey-Kramer form.

    It treats stands as independent. Neighbours are alike, so its p-values tend to be too small.

    Parameters
    ----------
    means : (n,) array
    categories : (n,) array
        Sorted, unless a pandas Categorical gives the order. Rows with a missing mean or category
        are left out, and so are categories with one row.

    Returns
    -------
    DataFrame
        For each pair: `first`, `second`, the `difference` of second less first, the `low` and
        `high` of its simultaneous 95% interval, and `p_value`. The last three are NaN if no
        category varies. With fewer than two categories there are no rows.

    References
    ----------
    Tukey (1949), Biometrics 5, 99-114. Kramer (1956), Biometrics 12, 307-310.

    Examples
    --------
    >>> found = compare_categories([1, 3, 6, 8], ["managed", "managed", "natural", "natural"])
    >>> found[["difference", "p_value"]].round(3).values.tolist()
    [[5.0, 0.072]]
    """
    table = pd.DataFrame({"mean": np.asarray(means, float), "kind": pd.Categorical(categories)})
    groups = {
        name: group.to_numpy()
        for name, group in table.dropna().groupby("kind", observed=True)["mean"]
        if len(group) > 1
    }
    if len(groups) > MAX_CATEGORIES:
        raise InputError(
            f"There are {len(groups)} categories to compare; the limit is {MAX_CATEGORIES}. Group "
            "the values into a few classes."
        )
    names, samples = list(groups), list(groups.values())
    low = high = p_value = np.full((len(names),) * 2, np.nan)
    if len(names) > 1 and any(map(np.ptp, samples)):
        test = tukey_hsd(*samples)
        (low, high), p_value = test.confidence_interval(0.95), test.pvalue
    pairs = []
    for a, b in combinations(range(len(names)), 2):
        difference = samples[b].mean() - samples[a].mean()
        pairs.append((names[a], names[b], difference, low[b, a], high[b, a], p_value[b, a]))
    return pd.DataFrame(pairs, columns=["first", "second", "difference", "low", "high", "p_value"])
