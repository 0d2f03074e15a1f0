"""Area and accuracy from a stratified random sample of sites."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ogfcloud.errors import InputError, some, suggest

Z = 1.96
"""Standard errors on each side of a 95% interval, rounded as in the papers."""

DOUBT = 0.5
"""A melded interval allows for this much of a site that goes against those that were visited."""

_INTERVALS = ("normal", "jeffreys")
_DRAWS = 10_000
_MOST_CLASSES = 50
_STEEPEST = 2
_MOST_GAIN = 2  # a model that fits every site may still be wrong on ground that had none


def estimate_area(
    mapped: ArrayLike,
    reference: ArrayLike,
    stratum_area: Mapping[Any, float] | pd.Series,
    *,
    strata: ArrayLike | None = None,
    classes: Sequence[Any] | None = None,
    interval: str = "normal",
) -> pd.DataFrame:
    """Estimate each class's true area, and the map's accuracy, with 95% intervals.

    The sites must be a simple random sample within each stratum, with every piece of its ground
    equally likely. They are taken to be a small share of it: there is no finite population
    correction.

    Parameters
    ----------
    mapped, reference
        Each site's class on the map and on the ground, in the same order.
    stratum_area
        Each stratum's area, in any unit. The strata are the map's classes unless `strata` is given.
    strata
        The stratum from which each site was drawn. With it, a site may lack a map class: it then
        counts towards area, but not accuracy.
    classes
        Every class that is possible, in the order wanted. Default: those that occur.
    interval
        ``"normal"``: the estimate with 1.96 standard errors on each side, as in the papers, cut to
        what is possible. ``"jeffreys"``: quantiles of each stratum's Dirichlet posterior, which
        allow for errors that are too rare to have been sampled.

    Returns
    -------
    pandas.DataFrame
        By class: `area`, `standard_error`, `low` and `high`; then `users_accuracy`,
        `producers_accuracy` and `overall_accuracy`, each also with ``_standard_error``, ``_low``
        and ``_high``. An accuracy on which no site bears is NaN.

    References
    ----------
    Olofsson, P. et al. (2014). Good practices for estimating area and assessing accuracy of land
    change. Remote Sensing of Environment 148, 42-57.

    Stehman, S. V. (2014). Estimating area and map accuracy for stratified random sampling when the
    strata are different from the map classes. International Journal of Remote Sensing 35,
    4923-4939.

    Examples
    --------
    Three quarters of the 100 ha mapped as old are old, and so is a quarter of the other 400 ha.

    >>> mapped = ["old"] * 4 + ["young"] * 4
    >>> reference = ["old", "old", "old", "young", "old", "young", "young", "young"]
    >>> old = estimate_area(mapped, reference, {"old": 100, "young": 400}).loc["old"]
    >>> old[["area", "users_accuracy", "overall_accuracy"]].tolist()
    [175.0, 0.75, 0.75]
    """
    if interval not in _INTERVALS:
        raise InputError(f"Unknown interval {interval!r}. {suggest(str(interval), _INTERVALS)}")
    areas = _areas(stratum_area)
    on_map, on_ground, stratum = _sites(mapped, reference, strata, areas)
    known = areas.index if strata is None else on_map[pd.notna(on_map)]
    names = _classes(known, on_ground, classes)
    sizes = areas[areas > 0].to_numpy()
    counts = np.zeros((len(sizes), len(names) + 1, len(names)))
    np.add.at(counts, (stratum, _codes(on_map, names), _codes(on_ground, names)), 1)
    return estimate_counts(counts, sizes, names, interval=interval)


def estimate_counts(
    counts: np.ndarray, sizes: np.ndarray, classes: pd.Index, *, interval: str
) -> pd.DataFrame:
    """As `estimate_area`, from the sites by (stratum, map class or none, reference class).

    There is one more interval, ``"melded"``: quantiles of the Bayesian bootstrap, with half a site
    added where it would move each limit furthest. Like Jeffreys', it allows for errors too rare to
    have been sampled. Unlike it, it does not drift from the estimate as strata are added.
    """
    site_sizes = sizes / counts.sum(axis=(1, 2))
    cells = np.einsum("h,hmr->mr", site_sizes, counts)
    draws = _posterior(counts, sizes) if interval == "jeffreys" else None
    redrawn = _redraw(counts) if interval == "melded" else None
    columns: dict[str, np.ndarray] = {}
    for name, (above, below) in _ratios(len(classes)).items():
        value = _ratio(cells, above, below)
        residuals = above - value[:, None, None] * below
        error = _standard_error(counts, sizes, residuals)
        error /= _positive(np.tensordot(cells, below, ((0, 1), (1, 2))))
        low, high = value - Z * error, value + Z * error
        if draws is not None:
            low, high = np.quantile(_ratio(draws, above, below), [0.025, 0.975], axis=0)
        if redrawn is not None:
            parts = zip(above, below, residuals, strict=True)
            low, high = np.transpose([_melded(counts, sizes, *redrawn, *part) for part in parts])
        scale, prefix = (sizes.sum(), "") if name == "area" else (1, f"{name}_")
        columns |= {
            name: scale * value,
            f"{prefix}standard_error": scale * error,
            f"{prefix}low": scale * np.clip(low, 0, value),
            f"{prefix}high": scale * np.clip(high, value, 1),
        }
    return pd.DataFrame(columns, index=classes.rename("class"))


def melded_area(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One class's area, low and high alone, from each stratum's sites in that class and in others.

    They are those of `estimate_counts`, without the cost of the map's accuracies.
    """
    share = sizes @ (counts[:, 0] / counts.sum(axis=1)) / sizes.sum()
    counts, above, below = counts[:, None], np.array([[1, 0]]), np.array([[1, 1]])
    low, high = _melded(counts, sizes, *_redraw(counts), above, below, above - share)
    return sizes.sum() * np.array([share, np.clip(low, 0, share), np.clip(high, share, 1)])


def assisted_counts(found: np.ndarray, chances: np.ndarray, mean_chance: float) -> np.ndarray:
    """A stratum's effective numbers of sites that were found false and true, helped by a model.

    The share that is true is corrected for sites whose chances lie above or below the stratum's
    known mean. Each site's correction has the slope that the other sites give, so the share stays
    unbiased however wrong the model is. The effective total is that of a simple sample with the
    same standard error.

    References
    ----------
    Särndal, C.-E., Swensson, B. and Wretman, J. (1992). Model Assisted Survey Sampling. Springer.

    Examples
    --------
    These sites are likelier than their stratum, so under half of it is taken to be true.

    >>> found, chances = np.array([0, 1] * 10), np.array([0.2, 0.8] * 10)
    >>> counts = assisted_counts(found, chances, 0.47)
    >>> float((counts[1] / counts.sum()).round(2))
    0.45
    """
    sites, y, x = len(found), found - found.mean(), chances - chances.mean()
    cross, square = (part.sum() - part * sites / (sites - 1) for part in (x * y, x * x))
    slopes = np.clip(cross / np.maximum(square, 1e-9), 0, _STEEPEST)
    corrected = found + slopes * (mean_chance - chances)
    share = corrected.mean()
    if not (y.any() and 0 < share < 1):
        share = found.mean()
        return sites * np.array([1 - share, share])
    gain = min(y.var() / max(corrected.var(), 1e-9), _MOST_GAIN)
    return sites * gain * np.array([1 - share, share])


def _ratios(classes: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Every figure is a ratio of two parts of the error matrix, given as (class, map, reference).

    The matrix has one more row, for ground that the map lacks.
    """
    one, on_map, on_ground = np.indices((classes, classes + 1, classes))
    agree, covered = on_map == on_ground, on_map < classes
    return {
        "area": (on_ground == one, np.ones_like(agree)),
        "users_accuracy": (agree & (on_map == one), on_map == one),
        "producers_accuracy": (agree & (on_ground == one), covered & (on_ground == one)),
        "overall_accuracy": (agree, covered),
    }


def _ratio(cells: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    top, bottom = (np.tensordot(cells, part, ((-2, -1), (1, 2))) for part in (above, below))
    return np.minimum(top / _positive(bottom), 1)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _standard_error(counts: np.ndarray, sizes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """By class, that of the estimated total of a value that each cell of the matrix has."""
    sites = counts.sum(axis=(1, 2))
    mean, square = (np.einsum("hmr,cmr->ch", counts, residuals**k) / sites for k in (1, 2))
    return np.sqrt(np.maximum(square - mean**2, 0) / (sites - 1) @ sizes**2)


def _posterior(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Error matrices of areas, (draw, map, reference), from a prior of one site in each stratum.

    The ground's classes have a stream of their own, so that areas are the same for any map.
    """
    ground, on_map = np.random.default_rng(0).spawn(2)
    classes = counts.shape[2]
    cells = np.zeros((_DRAWS, *counts.shape[1:]))
    for stratum, size in zip(counts, sizes, strict=True):
        areas = size * ground.dirichlet(stratum.sum(axis=0) + 1 / classes, _DRAWS)
        rows = np.flatnonzero(stratum.any(axis=1))
        for column in range(classes):
            split = on_map.dirichlet(stratum[rows, column] + 1 / (classes * len(rows)), _DRAWS)
            cells[:, rows, column] += areas[:, [column]] * split
    return cells


def _redraw(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bayesian bootstrap weights: (draw, stratum, map, reference), and of one doubtful site."""
    ground, on_map = np.random.default_rng(0).spawn(2)
    doubtful = ground.gamma(DOUBT, size=_DRAWS)
    totals = ground.gamma(counts.sum(axis=1, keepdims=True), size=(_DRAWS, *counts[:, :1].shape))
    if counts.shape[1] == 1:
        return totals, doubtful
    split = on_map.gamma(counts, size=(_DRAWS, *counts.shape))
    return totals * split / np.maximum(split.sum(axis=2, keepdims=True), 1e-300), doubtful


def _melded(
    counts: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    doubtful: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    residual: np.ndarray,
) -> list[float]:
    """A ratio's limits, each with a doubtful site added where it would move that limit furthest."""
    sites, limits = counts.sum(axis=(1, 2), keepdims=True), []
    mean = (counts * residual).sum(axis=(1, 2), keepdims=True) / sites
    pull = sizes[:, None, None] / sites * (residual - mean)
    parts = np.array([above, below, np.ones_like(above)])
    sums = np.tensordot(parts, weights, ((1, 2), (2, 3)))
    for sign, level in ((-1, 0.025), (1, 0.975)):
        possible = np.where(counts.any(axis=2, keepdims=True), sign * pull, -np.inf)
        stratum, row, column = np.unravel_index(possible.argmax(), possible.shape)
        moved = sums.copy()
        moved[:, :, stratum] += np.outer(parts[:, row, column], doubtful)
        top, bottom = (moved[:2] / moved[2]) @ sizes
        limits.append(np.quantile(top / _positive(bottom), level))
    return limits


def _areas(stratum_area: Mapping[Any, float] | pd.Series) -> pd.Series:
    if not isinstance(stratum_area, Mapping | pd.Series):
        raise InputError("stratum_area must name its strata. Give a mapping or a Series.")
    areas = pd.to_numeric(pd.Series(stratum_area), errors="coerce").astype(float)
    if len(wrong := areas.index[~np.isfinite(areas) | (areas < 0) | areas.index.duplicated()]):
        raise InputError(f"stratum_area: give one area of 0 or more for {_names(wrong)}.")
    if not areas.any():
        raise InputError("stratum_area holds no ground. Give each stratum's area.")
    return areas


def _sites(
    mapped: ArrayLike, reference: ArrayLike, strata: ArrayLike | None, areas: pd.Series
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each site's two classes, and its stratum's position among those that have ground."""
    source = "mapped" if strata is None else "strata"
    given = {"mapped": mapped, "reference": reference, source: mapped if strata is None else strata}
    sites = {name: np.asarray(values, dtype=object) for name, values in given.items()}
    if {values.shape for values in sites.values()} != {(sites["mapped"].size,)}:
        shapes = some(f"{name} {values.shape}" for name, values in sites.items())
        raise InputError(f"The shapes are {shapes}. Give sequences with one value for each site.")
    for name in (source, "reference"):
        if blank := pd.isna(sites[name]).sum():
            raise InputError(f"{name} is missing at {blank:,} sites. Leave those sites out.")
    with_ground = areas.index[areas > 0]
    stratum = _codes(sites[source], with_ground)
    if len(unknown := pd.unique(sites[source][stratum < 0])):
        raise InputError(
            f"{source} holds {_names(unknown)}, but stratum_area gives an area only to "
            f"{_names(with_ground)}. Spell them alike, and give every stratum its area."
        )
    if len(few := with_ground[np.bincount(stratum, minlength=len(with_ground)) < 2]):
        raise InputError(f"Fewer than 2 sites lie in {_names(few)}. Sample more, or merge strata.")
    return sites["mapped"], sites["reference"], stratum


def _classes(on_map: Any, on_ground: np.ndarray, possible: Sequence[Any] | None) -> pd.Index:
    on_map, found = dict.fromkeys(on_map), dict.fromkeys(on_ground)
    if possible is None and on_map.keys().isdisjoint(found):
        raise InputError(
            f"The map's classes are {_names(on_map)}, and the reference's are {_names(found)}. "
            "Spell them alike, or list them all in `classes`."
        )
    names = on_map | found if possible is None else dict.fromkeys(possible)
    if unlisted := [name for name in on_map | found if name not in names]:
        raise InputError(f"classes lacks {_names(unlisted)}. List every class.")
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"There are {len(names):,} classes; the limit is {_MOST_CLASSES}. Give classes, "
            "not measurements."
        )
    return pd.Index(list(names))


def _codes(values: np.ndarray, names: pd.Index) -> np.ndarray:
    """Positions among the names, or -1. Unlike pandas, a dict takes True for 1."""
    positions = {name: position for position, name in enumerate(names)}
    return np.array([positions.get(value, -1) for value in values], int)


def _names(values: Any) -> str:
    return some(map(repr, values))
