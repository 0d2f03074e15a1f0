"""A map in a few numbers: its hectares by group, and its agreement with another map."""

from itertools import pairwise

import numpy as np
import pandas as pd

UNKNOWN = "Unknown"

_ELEVATIONS_M = (400, 700, 1000, 1300, 1600, 2000, 2700)
_AGES = (40, 80, 120, 160)


def bands_of(values: np.ndarray, breaks: tuple[int, ...], unit: str) -> pd.Categorical:
    """Name the band that each value lies in. A band includes its lower end.

    >>> bands_of(np.array([5, 10, 2000, np.nan]), (10, 1000), "m").tolist()
    ['Under 10 m', '10 to 1,000 m', '1,000 m or more', 'Unknown']
    """
    names = [
        f"Under {breaks[0]:,} {unit}",
        *(f"{low:,} to {high:,} {unit}" for low, high in pairwise(breaks)),
        f"{breaks[-1]:,} {unit} or more",
        UNKNOWN,
    ]
    codes = np.where(np.isnan(values), len(names) - 1, np.digitize(values, breaks))
    return pd.Categorical.from_codes(codes, names, ordered=True)


def hectares_by_type(parcels: pd.DataFrame) -> pd.DataFrame:
    """Sum a result's parcels by `forest_type`.

    Examples
    --------
    >>> parcels = pd.DataFrame(
    ...     {"forest_type": ["fir", "fir", None], "mapped_ha": [2, 3, 4], "old_growth": [1, 0, 1]}
    ... ).assign(old_growth_ha=[1.5, 0.25, 3])
    >>> hectares_by_type(parcels)[["forest_type", "classified_ha", "old_growth_ha"]]
      forest_type  classified_ha  old_growth_ha
    0     Unknown              4           3.00
    1         fir              2           1.75
    """
    old_growth = parcels["old_growth"].fillna(False).astype(int)
    columns = {
        "parcels": 1,
        "mapped_ha": parcels["mapped_ha"],
        "parcels_old_growth": old_growth,
        "classified_ha": parcels["mapped_ha"] * old_growth,
        "old_growth_ha": parcels["old_growth_ha"],
    }
    types = parcels["forest_type"].fillna(UNKNOWN)
    return pd.DataFrame(columns).groupby(types).sum(min_count=1).reset_index()


def applicable_cells(
    applicable: np.ndarray, nearest_label: np.ndarray, elevation_m: np.ndarray | None = None
) -> pd.DataFrame:
    """Count cells inside the area of applicability, by nearest training label and by elevation.

    Parameters
    ----------
    applicable, nearest_label : (n,) arrays
        1 or 0, and NaN for a cell that could not be assessed.
    elevation_m : (n,) array, optional

    Returns
    -------
    DataFrame
        `by`, `group`, and the cells `inside`, `outside` and `unassessed`. Empty groups have a row,
        so that the counts of tiles add up.

    References
    ----------
    Meyer and Pebesma (2021), Methods in Ecology and Evolution 12, 1620-1633.

    Examples
    --------
    >>> applicable_cells(np.array([1, 0, np.nan]), np.array([1, 1, np.nan]))
                  by           group  inside  outside  unassessed
    0            all             All       1        1           1
    1  nearest_label  Not old-growth       0        0           0
    2  nearest_label      Old-growth       1        1           0
    """
    cells = pd.DataFrame(
        {"inside": applicable == 1, "outside": applicable == 0, "unassessed": np.isnan(applicable)}
    )
    nearest = np.nan_to_num(nearest_label, nan=-1).astype(int)
    groups = {
        "all": pd.Categorical.from_codes(np.zeros(len(cells), int), ["All"]),
        "nearest_label": pd.Categorical.from_codes(nearest, ["Not old-growth", "Old-growth"]),
    }
    if elevation_m is not None:
        groups["elevation"] = bands_of(elevation_m, _ELEVATIONS_M, "m")
    sums = {by: cells.groupby(group, observed=False).sum() for by, group in groups.items()}
    return pd.concat(sums, names=["by", "group"]).reset_index().astype({"group": str})


def agreement(parcels: pd.DataFrame, theirs: np.ndarray) -> pd.DataFrame:
    """How often another map gives mapped parcels the same class as ours.

    Our model learnt the labelled parcels, so the unlabelled ones are also given apart: by our
    class, and by stand age if `parcels` has an `age`.

    Parameters
    ----------
    parcels : DataFrame
        A result's parcels, with `label` and `old_growth`.
    theirs : (n,) bool array

    Returns
    -------
    DataFrame
        `group`, `parcels`, `agreement`, and the share that each map calls old-growth.

    Examples
    --------
    >>> parcels = pd.DataFrame({"label": [1, None], "old_growth": [True, True]})
    >>> agreement(parcels, np.array([True, False]))["agreement"].tolist()
    [0.5, 0.0, 0.0]
    """
    mapped = parcels["old_growth"].notna().to_numpy()
    ours = parcels["old_growth"].to_numpy(bool, na_value=False)
    unlabelled = mapped & parcels["label"].isna().to_numpy()
    groups = {
        "All parcels": mapped,
        "Unlabelled": unlabelled,
        "Unlabelled, old-growth in ours": unlabelled & ours,
        "Unlabelled, not old-growth in ours": unlabelled & ~ours,
    }
    if "age" in parcels:
        ages = bands_of(parcels["age"].to_numpy(float, na_value=np.nan), _AGES, "years")
        for name in ages.categories:
            groups[f"Unlabelled, aged {name.lower()}"] = unlabelled & (ages == name)
    return pd.DataFrame(
        {
            "group": name.replace("aged unknown", "age unknown"),
            "parcels": rows.sum(),
            "agreement": (ours == theirs)[rows].mean(),
            "share_in_ours": ours[rows].mean(),
            "share_in_theirs": theirs[rows].mean(),
        }
        for name, rows in groups.items()
        if rows.any()
    )
