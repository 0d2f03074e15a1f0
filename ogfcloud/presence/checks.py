"""Check a map against stands and plots whose category is known from the ground."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike
from odc.geo.geobox import GeoBox
from scipy.stats import studentized_range

from ogfcloud.errors import InputError, some, suggest
from ogfcloud.features.windows import ratio
from ogfcloud.io.names import plain_text
from ogfcloud.parcels.columns import is_blank
from ogfcloud.presence.sampling import tiles_near
from ogfcloud.validation.jackknife import standard_error

MAX_CATEGORIES = 20

_NO_SPREAD = 1e-9
_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


def names_in(values: pd.Series) -> pd.Categorical:
    """Sorted names, as first spelt. Case and stray spaces make no new one, and blanks are missing.

    >>> names_in(pd.Series(["South", " south", "", "North"])).tolist()
    ['South', 'South', nan, 'North']
    >>> names_in(pd.Series([10.0, None, 2.0])).categories.tolist()
    ['2', '10']
    """
    values = values.convert_dtypes()
    texts = {value: str(value).strip() for value in values.dropna().unique()}
    first = {plain_text(text): text for text in reversed(texts.values())}
    names = {value: first[plain_text(text)] for value, text in sorted(texts.items()) if text}
    return pd.Categorical(values.astype(object).map(names), list(dict.fromkeys(names.values())))


def categorise(
    values: pd.Series, *, order: Sequence[str], breaks: Sequence[float], origin: str
) -> pd.Categorical:
    """The categories of stands or plots: those named in `order`, those between `breaks`, or all.

    >>> categorise(pd.Series([79, 80]), order=[], breaks=[80], origin="stands.gpkg").tolist()
    ['under 80', '80 or more']
    """
    values = values.mask(is_blank(values))
    kinds = _between(values, breaks, origin) if breaks else names_in(values)
    if order:
        known = {plain_text(name): name for name in kinds.categories}
        for name in order:
            if plain_text(name) not in known:
                raise InputError(
                    f"{origin} has no {values.name} of {name!r}. {suggest(name, known.values())}"
                )
        kinds = kinds.set_categories(list(dict.fromkeys(known[plain_text(one)] for one in order)))
    if not 2 <= len(kinds.categories) <= MAX_CATEGORIES:
        raise InputError(
            f"{values.name} in {origin} gives {len(kinds.categories):,} categories, and from 2 to "
            f"{MAX_CATEGORIES} can be compared. Divide numbers with `breaks`, or choose by `order`."
        )
    return kinds


def _between(values: pd.Series, breaks: Sequence[float], origin: str) -> pd.Categorical:
    numbers = pd.to_numeric(values, errors="coerce")
    if len(words := names_in(values[numbers.isna()]).categories):
        raise InputError(
            f"`breaks` needs numbers, and {values.name} in {origin} holds {some(words)}. Use "
            "`order` for categories."
        )
    middle = [f"{low:g} to under {high:g}" for low, high in pairwise(breaks)]
    names = [f"under {breaks[0]:g}", *middle, f"{breaks[-1]:g} or more"]
    return pd.Categorical(pd.cut(numbers, [-np.inf, *breaks, np.inf], right=False, labels=names))


def stand_means(
    values: Any, geobox: GeoBox, stands: ArrayLike, *, min_cells: int = 10
) -> np.ndarray:
    """The mean of the mapped cells whose centres lie in each stand; NaN if they are too few.

    Parameters
    ----------
    values : (y, x) array
        The map, NaN where missing. It is read by tile, so a Zarr array will do.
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
    for window, near in tiles_near(stands, geobox):
        tile, coordinates = np.asarray(values[window]), geobox[window].coordinates
        x, y = (coordinates[axis].values for axis in "xy")
        for stand in near:
            west, south, east, north = bounds[stand]
            rows, columns = (south < y) & (y < north), (west < x) & (x < east)
            inside = shapely.contains_xy(stands[stand], x[columns], y[rows, None])
            cells = tile[np.ix_(rows, columns)][inside]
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


def compare_categories(means: ArrayLike, categories: ArrayLike, zones: ArrayLike) -> pd.DataFrame:
    """Tukey's test of the difference between each two categories.

    Neighbouring stands are alike, so each standard error comes from leaving out whole zones.

    Parameters
    ----------
    means : (n,) array
    categories : (n,) array
        Sorted, unless a pandas Categorical gives the order. Rows with a missing mean or category
        are left out, and so are categories with one row.
    zones : (n,) array
        From `assign_zones`.

    Returns
    -------
    DataFrame
        For each pair: `first`, `second`, the `difference` of second less first, the `low` and
        `high` of its simultaneous 95% interval, and `p_value`. The last three are NaN if either
        category lies in one zone, or neither varies. Fewer than two categories give no rows.

    References
    ----------
    Tukey (1949), Biometrics 5, 99-114.

    Examples
    --------
    The difference is 4 in one zone and 6 in the other, so its standard error is 1, and t is 12.7.

    >>> found = compare_categories([1, 3, 5, 9], ["cut", "cut", "old", "old"], [1, 2, 1, 2])
    >>> found[["difference", "low", "high"]].round(1).values.tolist()
    [[5.0, -7.7, 17.7]]
    """
    table = pd.DataFrame({"mean": np.asarray(means, float), "kind": pd.Categorical(categories)})
    table = table.assign(zone=np.asarray(zones)).dropna()
    groups = table[table.duplicated("kind", keep=False)].groupby(["zone", "kind"], observed=True)
    sums, counts = (groups["mean"].agg(how).unstack(fill_value=0) for how in ("sum", "size"))
    if (n_kinds := sums.shape[1]) > MAX_CATEGORIES:
        raise InputError(
            f"There are {n_kinds} categories to compare; the limit is {MAX_CATEGORIES}. Group the "
            "values into a few classes."
        )
    whole, left_out = sums.sum() / counts.sum(), (sums.sum() - sums) / (counts.sum() - counts)
    rows = []
    for first, second in combinations(sums.columns.sort_values(), 2):
        held, difference = counts[[first, second]] > 0, whole[second] - whole[first]
        error = standard_error((left_out[second] - left_out[first])[held.any(axis=1)].to_numpy())
        reach = p_value = np.nan
        if error > _NO_SPREAD:
            freedom, unit = int(held.sum().min()) - 1, error / np.sqrt(2)
            reach = _critical_range(n_kinds, freedom) * unit
            p_value = studentized_range.sf(abs(difference) / unit, n_kinds, freedom)
        rows.append((first, second, difference, difference - reach, difference + reach, p_value))
    return pd.DataFrame(rows, columns=["first", "second", "difference", "low", "high", "p_value"])


@cache
def _critical_range(n_kinds: int, freedom: int) -> float:
    return studentized_range.ppf(0.95, n_kinds, freedom)
