"""TreeScorer against XGBoost's and oneDAL's predictors, on simulated pixels.

Run ``python -m benchmarks.scoring [--quick]``. oneDAL comes with the ``bench`` extra. Binning is
timed; preparing a model, which happens once, is timed apart.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import xgboost
from numpy.typing import NDArray

from benchmarks.timing import compare
from ogfcloud import TreeScorer
from ogfcloud.threads import cores

Pixels = NDArray[np.float32]


def simulate(
    n_pixels: int, n_bands: int, *, missing: float, seed: int
) -> tuple[Pixels, NDArray[np.bool_]]:
    """Pixels with a share of values missing, and labels noisy enough to keep trees growing deep."""
    rng = np.random.default_rng(seed)
    pixels = rng.standard_normal((n_pixels, n_bands), np.float32)
    signal = pixels @ (1 / np.arange(1, n_bands + 1)) + pixels[:, 1] * pixels[:, 2]
    pixels[rng.random(pixels.shape, np.float32) < missing] = np.nan
    return pixels, signal + rng.logistic(size=n_pixels) > 0


def train(n_bands: int, n_trees: int, depth: int, *, n_pixels: int) -> xgboost.Booster:
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.02, "nthread": cores()}
    settings |= {"subsample": 0.8, "colsample_bytree": 0.5}
    data = xgboost.QuantileDMatrix(
        *simulate(n_pixels, n_bands, missing=0.01, seed=0), nthread=cores()
    )
    return xgboost.train(settings, data, n_trees)


def onedal(booster: xgboost.Booster) -> Callable[[Pixels], Pixels]:
    import daal4py
    import daal4py.mb

    daal4py.daalinit(cores())
    model = daal4py.mb.convert_model(booster)
    return lambda pixels: model.predict_proba(pixels)[:, 1]


def race(booster: xgboost.Booster, title: str, *, n_pixels: int) -> None:
    """Rivals always get C order, which suits them best. They are also faster without NaN."""
    rows, _ = simulate(n_pixels, booster.num_features(), missing=0, seed=1)
    gappy, _ = simulate(n_pixels, booster.num_features(), missing=0.01, seed=1)
    TreeScorer(booster).predict(rows[:1])  # Compiles.
    start = time.perf_counter()
    scorer = TreeScorer(booster)
    print(f"{title}: prepared in {1000 * (time.perf_counter() - start):.0f} ms")

    # oneDAL adds the leaves in another order, so it is a little further from XGBoost than we are.
    rivals = [("inplace_predict", booster.inplace_predict, 1e-6, 5.7)]
    if find_spec("daal4py"):
        rivals.append(("oneDAL", onedal(booster), 1e-5, 2.6))
    cases = {"by row": rows, "by band": np.asfortranarray(rows), "by row, 1% NaN": gappy}
    for case, pixels in cases.items():
        for name, rival, tolerance, goal in rivals:
            check = partial(np.testing.assert_allclose, rtol=0, atol=tolerance)
            ours = partial(scorer.predict, pixels)
            theirs = partial(rival, np.ascontiguousarray(pixels))
            compare(f"  {case}", ours, name, theirs, check, goal=goal, repeats=2)


def main(quick: bool = False) -> None:
    if quick:
        models, n_training, n_pixels = [(134, 100, 6), (6, 100, 6)], 5_000, 50_000
    else:
        models = [(134, 1000, depth) for depth in (4, 6, 8, 12)] + [(6, 400, 6)]
        n_training, n_pixels = 30_000, 100_000
    print(f"Scoring {n_pixels:,} simulated pixels on {cores()} cores")
    if not find_spec("daal4py"):
        print("oneDAL is left out: install the `bench` extra to compare with it.")
    for n_bands, n_trees, depth in models:
        booster = train(n_bands, n_trees, depth, n_pixels=n_training)
        race(booster, f"{n_bands} bands, {n_trees} trees of depth {depth}", n_pixels=n_pixels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small models, done in seconds")
    main(parser.parse_args().quick)
