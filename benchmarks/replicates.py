"""Do a large study's lighter replicates give the interval that full ones do?

Run ``python -m benchmarks.replicates [--quick]``. Norway, with defaults, is too small for them, so
it is run both ways: with lighter fits that score the smallest sample that any study takes, and with
full ones that score every pixel.
"""

import sys
import tempfile
from unittest.mock import patch

import numpy as np

from benchmarks import DATA
from benchmarks.context import norway
from benchmarks.studies import timed
from ogfcloud import Study

NORWAY = DATA / "norway"
WAYS = {
    "Lighter": {"FULL_FIT_VALUES": 0, "SAMPLE_PIXELS": 0},
    "Full": {"FULL_FIT_VALUES": np.inf, "SAMPLE_PIXELS": np.inf},
}


def main(quick: bool) -> None:
    less = {"validation": {"trials": 1}, "map": {"area_replicates": 10}} if quick else {}
    with tempfile.TemporaryDirectory() as output:
        study, ends = Study.from_dict(norway(NORWAY) | less | {"output": output}), []
        for name, limits in WAYS.items():
            with patch.multiple("ogfcloud.stages.area", **limits):
                _, outputs, seconds = timed(study, until="hectares")
            ends.append([outputs.summary[f"classified_ha_{end}"] for end in ("low", "high")])
            spent = seconds["area"] + seconds["hectares"]
            print(f"{name}: {ends[-1][0]:,.0f} to {ends[-1][1]:,.0f} ha, in {spent:.0f} s")
    low, high = np.abs(np.divide(*ends) - 1)
    print(f"The ends differ by {low:.1%} and {high:.1%} (goal 3% at most)")
    print("Held-out PR-AUC:", [round(one["value"], 3) for one in outputs.summary["pr_auc"]])


if __name__ == "__main__":
    if NORWAY.exists():
        main("--quick" in sys.argv)
    else:
        print("Skipped: Norway's data is absent")
