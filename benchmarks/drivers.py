"""TreeSHAP beside XGBoost's own, on one core: `python -m benchmarks.drivers`. Simulated data."""

import time

import numpy as np
import xgboost

from ogfcloud.models.shapley import shapley_values
from ogfcloud.models.trees import read_trees
from ogfcloud.threads import limit_cores

BANDS, TREES, OUR_ROWS, THEIR_ROWS = 134, 400, 4096, 64


def main() -> None:
    """Print the CPU time per pixel, and the largest difference."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(8000, BANDS)).astype("float32")
    labels = rows[:, :9].sum(axis=1) + 2 * random.normal(size=len(rows)) > 0
    settings = {"objective": "binary:logistic", "eta": 0.05, "colsample_bytree": 0.15}
    settings |= {"max_depth": 6, "max_bin": 64, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(rows, labels), TREES)
    trees, groups = read_trees(booster), np.arange(BANDS)
    with limit_cores(1):
        times = [time.process_time()]
        shapley_values(trees, rows[:2], groups)
        times.append(time.process_time())
        ours = shapley_values(trees, rows[:OUR_ROWS], groups)
        times.append(time.process_time())
    theirs = booster.predict(xgboost.DMatrix(rows[:THEIR_ROWS]), pred_contribs=True)[:, :-1]
    first, our_s, their_s = np.diff([*times, time.process_time()])
    print(f"first call: {first:.2f} s")
    print(f"ogfcloud: {1000 * our_s / OUR_ROWS:.3f} ms a pixel")
    print(f"XGBoost: {1000 * their_s / THEIR_ROWS:.3f} ms a pixel")
    print(f"largest difference: {np.abs(ours[:THEIR_ROWS] - theirs).max():.1e}")


if __name__ == "__main__":
    main()
