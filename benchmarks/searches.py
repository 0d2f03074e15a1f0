"""The held-out skill of `search: fast` beside that of `search: paper`, on reduced landscapes.

Run ``python -m benchmarks.searches [--quick] [--trials N] [--trees N]``. Both get the same trials
and limit on trees. A low limit handicaps the paper's small learning rates.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.studies import REDUCED, landscape_study, timed


def skill(folder: Path, seed: int, **validation: object) -> float:
    study = landscape_study(replace(REDUCED, seed=seed), folder, validation=validation)
    _, outputs, seconds = timed(study, until="validate")
    value = outputs.tables["metrics"].query("metric == 'pr_auc'")["value"].item()
    taken = f"{seconds['validate']:.0f} s"
    print(f"Landscape {seed}, {validation['search']}: PR-AUC {value:.3f} in {taken}", flush=True)
    return value


def main(quick: bool, trials: int, trees: int) -> None:
    effort, gaps = {"trials": 2 if quick else trials, "max_trees": trees, "buffers_km": 0}, []
    for seed in range(1, 2 if quick else 5):
        with tempfile.TemporaryDirectory() as name:
            fast, paper = (skill(Path(name), seed, search=s, **effort) for s in ("fast", "paper"))
        gaps.append(fast - paper)
    print(f"fast less paper, on average: {np.mean(gaps):+.3f} (goal -0.01 or more)")
    assert np.mean(gaps) > -0.01 or quick  # one landscape is too noisy to judge by


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one landscape and two trials")
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--trees", type=int, default=200)
    main(**vars(parser.parse_args()))
