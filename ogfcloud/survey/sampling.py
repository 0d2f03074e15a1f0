"""A stratified random sample of mapped pixels: its strata, its size and its draw.

The ground is a table of units, such as parcels, each with `mapped_ha`, `probability`, `old_growth`
and `label`. The map decides only where the sites go, so a wrong map costs precision, not validity.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ogfcloud.errors import InputError
from ogfcloud.survey.estimators import DOUBT, Z

MARGIN = 0.15
FEWEST_SITES, MOST_SITES = 30, 10_000

_FEWEST_IN_A_STRATUM = 15
_MOST_STRATA, _SITES_FOR_A_STRATUM = 10, 40
_EDGES = (0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)
"""Of the classes of probability from which strata are joined."""
_LABEL_ODDS = 50
"""A label multiplies or divides the odds of old-growth by this: it is good evidence, not proof."""
_CHANCES = (0.002, 0.97)
"""No ground is planned for as if it were purer, whatever the model and the labels claim."""


@dataclass(frozen=True)
class Design:
    """How many sites to draw from which ground."""

    units: pd.DataFrame
    """The mapped units with their `pixels`, `stratum`, and `chance` of being old-growth."""
    strata: pd.DataFrame
    """By stratum: `pixels`, `area_ha`, mean `chance`, `sites` and `inclusion_probability`."""
    expected_ha: float
    """The old-growth that the chances add up to."""
    margin: float
    """Half the width that the 95% interval is expected to have, as a share of `expected_ha`."""

    def draw(self, rng: np.random.Generator) -> pd.DataFrame:
        """Draw pixels without replacement, each as likely as any other in its stratum.

        Returns each site's `unit`, an index of `units`, and which of that unit's pixels it is,
        `pixel`. They are shuffled, so that a site's number says nothing of its stratum.
        """
        parts = []
        for name, pixels in self.units.groupby("stratum")["pixels"]:
            starts = np.r_[0, pixels.cumsum()]
            chosen = rng.choice(starts[-1], self.strata.at[name, "sites"], replace=False)
            unit = np.searchsorted(starts, chosen, side="right") - 1
            parts.append(pd.DataFrame({"unit": pixels.index[unit], "pixel": chosen - starts[unit]}))
        return pd.concat(parts).sample(frac=1, random_state=rng, ignore_index=True)


def design_sample(
    units: pd.DataFrame, *, cell_ha: float, margin: float | None = None, sites: int | None = None
) -> Design:
    """Find the fewest sites for a margin, or the narrowest margin for a number of sites.

    Examples
    --------
    Half of the ground is expected to be old-growth, so this takes (1.96 * 0.5 / 0.05)² sites.

    >>> row = {"mapped_ha": 90, "probability": 0.5, "old_growth": True, "label": None}
    >>> design_sample(pd.DataFrame([row]), cell_ha=0.01, margin=0.1).strata["sites"].tolist()
    [385]
    >>> round(design_sample(pd.DataFrame([row]), cell_ha=0.01, sites=100).margin, 2)
    0.2
    """
    units = units[units["mapped_ha"] > 0]
    pixels = np.rint(units["mapped_ha"] / cell_ha).astype(np.int64)
    units = units.assign(pixels=pixels, chance=_chances(units))
    _check_request(margin, sites, pixels.sum())
    expected_ha = max(units["mapped_ha"] @ units["chance"], cell_ha)
    margin, designs = margin or MARGIN, []
    for stratum in _stratifications(units):
        strata = _describe(units, stratum)
        allocations, half_widths_ha = _allocations(strata)
        totals, margins = allocations.sum(axis=1), half_widths_ha / expected_ha
        enough = totals == sites if sites else (margins <= margin) | (totals == pixels.sum())
        # Many small strata would trust the model too far.
        fewest = _SITES_FOR_A_STRATUM * len(strata) if len(strata) > 2 else FEWEST_SITES
        for k in np.flatnonzero(enough & (totals >= fewest))[:1]:
            designs.append((totals[k], margins[k], stratum, strata.assign(sites=allocations[k])))
    if not designs:
        raise InputError(
            f"A margin of {margin:g} takes more than the limit of {MOST_SITES:,} sites. Widen it, "
            "or give a number of sites: twice the margin takes about a quarter of them."
        )
    _, reached, stratum, strata = min(designs, key=lambda design: design[:2])
    strata["inclusion_probability"] = strata["sites"] / strata["pixels"]
    return Design(units.assign(stratum=stratum), strata, expected_ha, float(reached))


def _check_request(margin: float | None, sites: int | None, pixels: int) -> None:
    if margin is not None and sites is not None:
        raise InputError("Give a margin or a number of sites, not both: each decides the other.")
    if margin is not None and not 0 < margin < 1:
        raise InputError(f"margin is {margin:g}. Give a share between 0 and 1: 0.15 is ±15%.")
    if pixels < FEWEST_SITES:
        raise InputError(f"The map has only {pixels} pixels. Visit them all instead.")
    most = min(MOST_SITES, pixels)
    if sites is not None and not (isinstance(sites, Integral) and FEWEST_SITES <= sites <= most):
        raise InputError(
            f"sites is {sites!r}. Give a whole number from {FEWEST_SITES} to {most:,}."
        )


def _chances(units: pd.DataFrame) -> pd.Series:
    """The probability, updated by the unit's label if it has one."""
    label, probability = units["label"].astype(float), units["probability"].astype(float)
    # A label counts even against a model that is certain.
    log_odds = logit(probability.clip(0.1, 0.9)) + (2 * label - 1) * np.log(_LABEL_ODDS)
    return expit(log_odds).fillna(probability)


def _stratifications(units: pd.DataFrame) -> Iterator[pd.Series]:
    """Each unit's stratum, in ever fewer strata, down to the map's two classes.

    Strata are ranges of chance within a class. The two neighbours whose joining adds least to the
    standard error go first. The likeliest of a class is numbered 1.
    """
    steps = len(_EDGES) + 1
    group = np.digitize(units["chance"], _EDGES) + steps * units["old_growth"].to_numpy(int)
    pixels = np.bincount(group, units["pixels"], 2 * steps)
    group[pixels[group] < _FEWEST_IN_A_STRATUM] = pixels.argmax()
    codes, group = np.unique(group, return_inverse=True)
    old, chance = codes >= steps, units["chance"].clip(*_CHANCES)
    sums = np.array([np.bincount(group, units["pixels"] * share) for share in (chance, 1 - chance)])
    while True:
        if len(old) <= _MOST_STRATA:
            ranks = pd.Series(old).groupby(old).cumcount(ascending=False) + 1
            names = np.where(old, "old-growth ", "other ") + ranks.to_numpy(str)
            yield pd.Series(names[group], units.index)
        apart = np.sqrt(sums.prod(axis=0))
        joined = np.sqrt((sums[:, 1:] + sums[:, :-1]).prod(axis=0))
        loss = np.where(old[1:] == old[:-1], joined - apart[1:] - apart[:-1], np.inf)
        if np.isinf(loss).all():
            return
        k = loss.argmin()
        sums[:, k] += sums[:, k + 1]
        sums, old, group = np.delete(sums, k + 1, 1), np.delete(old, k + 1), group - (group > k)


def _describe(units: pd.DataFrame, stratum: pd.Series) -> pd.DataFrame:
    parts = {"area_ha": units["mapped_ha"], "chance": units["pixels"] * units["chance"]}
    strata = units[["pixels"]].assign(**parts).groupby(stratum.rename("stratum")).sum()
    return strata.assign(chance=strata["chance"] / strata["pixels"])


def _allocations(strata: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each stratum's sites for every total in turn, and the half-width that each row should give.

    A further site goes where it lowers the variance most, which is Neyman's rule in whole numbers.
    Like the interval, both allow for half a site that goes against all the others.
    """
    area, pixels = strata[["area_ha", "pixels"]].to_numpy().T
    chance = strata["chance"].clip(*_CHANCES).to_numpy()
    spread, sites = chance * (1 - chance), np.arange(_FEWEST_IN_A_STRATUM, MOST_SITES + 1)[:, None]
    gains = -np.diff(area**2 * (spread + DOUBT / sites) / sites, axis=0)
    site, stratum = np.nonzero(sites[1:] <= pixels)
    order = stratum[np.argsort(-gains[site, stratum], kind="stable")]
    steps = np.eye(len(strata), dtype=int)[order[: MOST_SITES - _FEWEST_IN_A_STRATUM * len(strata)]]
    allocations = np.vstack([np.full(len(strata), _FEWEST_IN_A_STRATUM), steps]).cumsum(axis=0)
    site_ha = area / allocations
    doubt = DOUBT * (site_ha * np.maximum(chance, 1 - chance)).max(axis=1) ** 2
    return allocations, Z * np.sqrt(site_ha @ (area * spread) + doubt)
