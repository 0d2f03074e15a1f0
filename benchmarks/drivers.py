"""TreeSHAP beside XGBoost's own, on one core: `python -m benchmarks.drivers`. Simulated data."""

from functools import partial

import numpy as np
import xgboost

from benchmarks.timing import compare
from ogfcloud.models.shapley import shapley_values
from ogfcloud.models.trees import read_trees
from ogfcloud.threads import limit_cores

BANDS, TREES, PIXELS = 134, 400, 2048


def main() -> None:
    """Both sides explain the same pixels, starting from the booster."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(8000, BANDS)).astype("float32")
    labels = rows[:, :9].sum(axis=1) + 2 * random.normal(size=len(rows)) > 0
    settings = {"objective": "binary:logistic", "eta": 0.05, "colsample_bytree": 0.15}
    settings |= {"max_depth": 6, "max_bin": 64, "nthread": 1}
    booster, pixels = xgboost.train(settings, xgboost.DMatrix(rows, labels), TREES), rows[:PIXELS]
    with limit_cores(1):
        compare(
            f"{PIXELS:,} pixels, {TREES} trees",
            lambda: shapley_values(read_trees(booster), pixels, np.arange(BANDS)),
            "pred_contribs",
            lambda: booster.predict(xgboost.DMatrix(pixels), pred_contribs=True)[:, :-1],
            partial(np.testing.assert_allclose, atol=1e-5),
            goal=2,
        )


if __name__ == "__main__":
    main()
