"""Variograms and Moran's I of many simulated variables, against scikit-gstat and esda.

The rivals take one variable at a time, so they are timed on a few and the total is extrapolated.
Run with ``python -m benchmarks.autocorrelation [--quick]``.
"""

import argparse

import esda
import numpy as np
import pandas as pd
import skgstat
from libpysal.weights import DistanceBand

from benchmarks.timing import clock, report
from ogfcloud.threads import limit_cores
from ogfcloud.validation.moran import morans_i
from ogfcloud.validation.variogram import VARIOGRAM_MODELS, variograms
from tests.validation.landscapes import gaussian_fields

DISTANCES_M = (5000, 10_000, 15_000, 20_000)


def scikit_gstat(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """One variable's semivariances, after fitting the three models to them."""
    found = skgstat.Variogram(
        points, values, n_lags=40, maxlag=40_000, use_nugget=True, fit_method=None
    )
    for model in VARIOGRAM_MODELS:
        found.model = model
        found.fit(method="trf")
    return found.experimental


def time_variograms(points: np.ndarray, values: pd.DataFrame, sample: list[int]) -> None:
    ours, ours_s = clock(lambda: variograms(points, values, lag_m=1000))
    theirs, rival_s = clock(lambda: [scikit_gstat(points, values[v].to_numpy()) for v in sample])
    np.testing.assert_allclose(ours.semivariance[sample].T, theirs, rtol=1e-9)
    rival_s *= values.shape[1] / len(sample)
    report("Variograms", ours_s, "scikit-gstat, extrapolated", rival_s, goal=20)


def time_moran(points: np.ndarray, values: pd.DataFrame, sample: list[int]) -> None:
    """esda's neighbour graphs are built once and shared by all variables, as ours are."""
    ours, ours_s = clock(lambda: morans_i(points, values, distances_m=DISTANCES_M))
    rival_s = 0.0
    for distance_m, rows in ours.set_index("variable").groupby("distance_m"):
        graph, graph_s = clock(lambda d=distance_m: DistanceBand(points, d, silence_warnings=True))
        _, first_use_s = clock(lambda g=graph: esda.Moran(values[0], g, permutations=0))
        theirs, tests_s = clock(lambda g=graph: [esda.Moran(values[v], g).I for v in sample])
        np.testing.assert_allclose(rows["morans_i"][sample], theirs, atol=1e-10)
        rival_s += graph_s + first_use_s + tests_s * values.shape[1] / len(sample)
    report("Moran's I, 999 permutations", ours_s, "esda, extrapolated", rival_s, goal=20)


def main(quick: bool) -> None:
    n_points, n_variables, sample = (500, 20, [0]) if quick else (5000, 231, [0, 1])
    rng = np.random.default_rng(0)
    points = rng.random((n_points, 2)) * [70_000, 35_000]
    values = pd.DataFrame(gaussian_fields(points, 10_000, n_variables, rng))
    print(f"{n_variables} simulated variables at {n_points:,} points, on one core")
    # Both sides compile on first use.
    for warm_up in (variograms, morans_i):
        warm_up(points[:300], values.iloc[:300, :1])
    scikit_gstat(points[:300], values[0].to_numpy()[:300])
    with limit_cores(1):
        time_variograms(points, values, sample)
        time_moran(points, values, sample)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, as a check")
    main(parser.parse_args().quick)
