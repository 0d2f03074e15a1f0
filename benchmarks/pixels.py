"""Do the few pixels that a large study takes of each parcel give the skill that the paper's do?

Run ``python -m benchmarks.pixels [--quick]``. The real data sets are too small for the fewest
pixels, so each number is set by hand. `--quick` tries one candidate.
"""

import sys
import tempfile

from benchmarks import DATA
from benchmarks.context import CASES, pr_auc, settings_of

PIXELS = 10, 64, 500
"""As a study of the paper's size takes, as one with few labels does, and as the paper does."""


def measure(name: str, quick: bool) -> None:
    with tempfile.TemporaryDirectory() as output:
        settings = settings_of(CASES[name], DATA / name, output, quick)
        for pixels in PIXELS:
            validation = settings["validation"] | {"pixels_per_parcel": pixels}
            skills = pr_auc(settings, validation=validation)
            each = ", ".join(f"{skill:.3f} at {km:g} km" for km, skill in skills.items())
            print(f"{name}, {pixels} pixels a parcel: PR-AUC {each}", flush=True)


if __name__ == "__main__":
    for name in ("norway", "ontario"):
        if (DATA / name).is_dir():
            measure(name, "--quick" in sys.argv)
        else:
            print(f"{name}: skipped, because its data is absent")
