"""TreeScorer against `predict_proba`, for fully grown balanced forests on simulated pixels.

Run ``python -m benchmarks.forests [--quick]``. Both sides get the same cores. Binning is timed;
preparing a model, which happens once, is timed apart.
"""

import argparse
import time
from functools import partial

import numpy as np
from imblearn.ensemble import BalancedRandomForestClassifier

from benchmarks.scoring import simulate
from benchmarks.timing import compare
from ogfcloud import TreeScorer
from ogfcloud.threads import cores


def race(n_samples: int, n_bands: int, n_trees: int, *, n_pixels: int) -> None:
    forest = BalancedRandomForestClassifier(n_trees, n_jobs=cores(), random_state=0)
    forest.fit(*simulate(n_samples, n_bands, missing=0, seed=0))
    pixels, _ = simulate(n_pixels, n_bands, missing=0, seed=1)
    TreeScorer(forest).predict(pixels[:1])  # Compiles.
    start = time.perf_counter()
    scorer = TreeScorer(forest)
    title = f"{n_trees} trees on {n_samples:,} samples of {n_bands} bands"
    print(f"{title}: prepared in {1000 * (time.perf_counter() - start):.0f} ms")
    compare(
        "  TreeScorer",
        partial(scorer.predict, pixels),
        "predict_proba",
        lambda: forest.predict_proba(pixels)[:, 1].astype(np.float32),
        np.testing.assert_array_equal,
        goal=2,
    )


def main(quick: bool = False) -> None:
    # The Swedish study has about 4,000 samples a region, with 50 bands after pruning.
    sizes = [(1000, 20)] if quick else [(4000, 50), (16_000, 125)]
    n_pixels = 32_768 if quick else 131_072
    print(f"Scoring {n_pixels:,} simulated pixels on {cores()} cores")
    for n_samples, n_bands in sizes:
        race(n_samples, n_bands, 500, n_pixels=n_pixels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small forest, done in seconds")
    main(parser.parse_args().quick)
