"""A simulated study of the paper's size, whole and with defaults.

Run ``python -m benchmarks.paper [--quick]``. The study has 4,825 labelled parcels, 134 bands and
15 M mapped pixels, and runs on two worker processes that Dask stops if they near 4 GB. The
core-seconds that it prints are those for which the tasks of `scale` sleep.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.stand_ins import clocked, spent_s, standing_in
from benchmarks.studies import PAPER, REDUCED, apart, landscape_study, measure, peak_gb, two_workers
from benchmarks.timing import at_most, clock, report
from ogfcloud import Study
from ogfcloud.demo import write_landscape
from ogfcloud.stages.model import FittedModel

BEFORE_S = 3600
"""What 0.2.0 took with AVX-512, of which 40 minutes of replicates were extrapolated."""


def on_two_workers(study: Study) -> None:
    with two_workers() as client, standing_in(clocked):
        processes = client.run(os.getpid)
        values, outputs, _ = measure(study, client)
        assert client.run(os.getpid) == processes, "a worker ran out of memory"
        at_most("A worker's peak", max(client.run(peak_gb).values()), 4, " GB")
        spent = sum(client.run(spent_s).values(), Counter())
    print("  Core-seconds:", {name: round(s) for name, s in spent.most_common() if s >= 0.5})
    print("  Held-out PR-AUC:", [round(one["value"], 3) for one in outputs.summary["pr_auc"]])
    (final,) = values.of(FittedModel).finals
    print(f"  The model has {len(final.fit.table.features)} columns and {final.fit.parameters}")


if __name__ == "__main__":
    quick = "--quick" in sys.argv
    less = {"map": {"area_replicates": 2}, "validation": {"trials": 2}} if quick else {}
    with tempfile.TemporaryDirectory() as name:
        apart(write_landscape, landscape := REDUCED if quick else PAPER, Path(name))
        _, seconds = clock(lambda: on_two_workers(landscape_study(landscape, Path(name), **less)))
    if not quick:  # the goals are for the full size
        at_most("The whole study, with its plan and the cluster's start", seconds / 60, 15, " min")
        report("The same, by less work", seconds, "0.2.0, partly extrapolated", BEFORE_S, goal=4)
