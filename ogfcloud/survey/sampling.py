"""A stratified random sample of mapped pixels: its strata, its size and its draw."""

import numpy as np
import pandas as pd

from ogfcloud.errors import InputError
from ogfcloud.survey.estimators import Z

MARGIN = 0.15

_STRATA = ("old-growth", "doubtful", "unlikely")
_FEWEST_SITES, _MOST_SITES = 30, 10_000  # in a stratum, and in all
_DOUBTFUL = 0.1  # from this probability up, a parcel below the threshold is doubtful
_LEAST_ERROR = 0.05  # no stratum is planned as if it were purer, whatever the model claims


def stratify(parcels: pd.DataFrame, *, cell_ha: float) -> pd.DataFrame:
    """The mapped parcels, with their `pixels` and `stratum`.

    Most of what a map misses lies in parcels that fell just short of its threshold. Those form a
    stratum, so that the omissions are not left to a few lucky sites in a vast one.
    """
    mapped = parcels[parcels["mapped_ha"] > 0]
    pixels = np.rint(mapped["mapped_ha"] / cell_ha).astype(np.int64)
    tests = [mapped["old_growth"].to_numpy(bool), mapped["probability"] >= _DOUBTFUL]
    stratum = pd.Series(np.select(tests, _STRATA[:2], _STRATA[2]), mapped.index)
    sizes = pixels.groupby(stratum).sum()
    if sizes.sum() < _FEWEST_SITES:
        raise InputError(f"The map has only {sizes.sum()} pixels. Visit them all instead.")
    too_small = stratum.map(sizes) < _FEWEST_SITES
    return mapped.assign(pixels=pixels, stratum=stratum.mask(too_small, sizes.idxmax()))


def allocate(parcels: pd.DataFrame, *, margin: float = MARGIN) -> pd.DataFrame:
    """Size a survey, and share its sites among the strata by Neyman's rule.

    Parameters
    ----------
    parcels
        With `stratum`, `pixels`, `mapped_ha` and `probability`.
    margin
        Half the width of the 95% interval, as a share of the area that the probabilities add up to.

    Returns
    -------
    pandas.DataFrame
        By stratum: `pixels`, `area_ha`, `sites` and `inclusion_probability`.

    References
    ----------
    Olofsson et al. (2014), as in `estimate_area`, for the number of sites.

    Examples
    --------
    Half of the ground is expected to be old-growth, so this takes (1.96 * 0.5 / 0.05)² sites.

    >>> row = {"stratum": "all", "pixels": 9000, "mapped_ha": 90, "probability": 0.5}
    >>> allocate(pd.DataFrame([row]), margin=0.1)["sites"].tolist()
    [385]
    """
    if not 0 < margin < 1:
        raise InputError(f"margin is {margin:g}. Give a share between 0 and 1: 0.15 is ±15%.")
    parts = parcels.assign(expected=parcels["pixels"] * parcels["probability"])
    strata = parts.groupby("stratum")[["pixels", "mapped_ha", "expected"]].sum()
    share = (strata["expected"] / strata["pixels"]).clip(_LEAST_ERROR, 1 - _LEAST_ERROR)
    spread = strata["pixels"] * np.sqrt(share * (1 - share))
    error = margin * max(strata["expected"].sum(), 1) / Z
    sites = np.ceil(spread * spread.sum() / error**2).clip(_FEWEST_SITES, strata["pixels"])
    if sites.sum() > _MOST_SITES:
        raise InputError(
            f"A margin of {margin:g} takes {sites.sum():,.0f} sites; the limit is {_MOST_SITES:,}. "
            "Widen the margin: twice the margin takes a quarter of the sites."
        )
    return pd.DataFrame(
        {
            "pixels": strata["pixels"],
            "area_ha": strata["mapped_ha"],
            "sites": sites.astype(int),
            "inclusion_probability": sites / strata["pixels"],
        }
    )


def draw(parcels: pd.DataFrame, strata: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Draw pixels without replacement, each as likely as any other in its stratum.

    Returns each site's `parcel`, an index of `parcels`, and which of that parcel's pixels it is,
    `pixel`. They are shuffled, so that a site's number says nothing of its stratum.
    """
    parts = []
    for name, count in strata["sites"].items():
        pixels = parcels.loc[parcels["stratum"] == name, "pixels"]
        starts = np.r_[0, pixels.cumsum()]
        chosen = rng.choice(starts[-1], count, replace=False)
        owner = np.searchsorted(starts, chosen, side="right") - 1
        parts.append(pd.DataFrame({"parcel": pixels.index[owner], "pixel": chosen - starts[owner]}))
    return pd.concat(parts).sample(frac=1, random_state=rng, ignore_index=True)
