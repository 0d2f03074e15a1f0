"""A simulated study of the paper's size, and its nested cross-validation against the plain form.

Run ``python -m benchmarks.paper [--quick]``. The study has 4,825 labelled parcels, 134 bands and
15 M mapped pixels, and runs on two worker processes that Dask stops if they near 4 GB.
"""

import os
import sys
import tempfile
from pathlib import Path

import dask
import numpy as np
import optuna
from distributed import Client, LocalCluster

from benchmarks.plain import Plain
from benchmarks.studies import PAPER, REDUCED, apart, landscape_study, measure
from benchmarks.timing import clock, report
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Values
from ogfcloud.demo import write_landscape
from ogfcloud.models.boosting import BoostedTrees
from ogfcloud.stages.parcels import ParcelLabels


def plain_nested_s(values: Values, *, fits: int, trees: int) -> float:
    """Time some random inner fits, and scale up to all of the paper's fits.

    Each is scaled up from its first trees. Those are its largest, so the middle one is also run
    whole, and all are cut by as much as it was overestimated.
    """
    plain, settings = Plain.of(values), values.of(Run).config.validation
    folds = values.of(ParcelLabels).training.folds
    space = BoostedTrees.space("paper", plain.rows.shape[1], None)
    search, seconds = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), []

    def fit_s(parameters: dict, count: int) -> float:
        trained, shorter = np.flatnonzero(folds > 2), parameters | {"n_estimators": count}
        return clock(lambda: plain.score(plain.fit(trained, shorter, 0), folds == 1))[1]

    drawn = [search.ask(space).params for _ in range(fits)]
    for parameters in drawn:
        one, more = fit_s(parameters, 1), fit_s(parameters, 1 + trees)
        seconds.append(one + (more - one) / trees * (parameters["n_estimators"] - 1))
    middle = np.argsort(seconds)[fits // 2]
    whole_s = fit_s(drawn[middle], drawn[middle]["n_estimators"])
    print("Plain fits, extrapolated:", ", ".join(f"{one:.1f} s" for one in seconds))
    print(f"That of {seconds[middle]:.1f} s took {whole_s:.1f} s whole")
    each_s = np.mean(seconds) * whole_s / seconds[middle]
    return each_s * settings.folds * (settings.trials * (settings.folds - 1) + 1)


def main(quick: bool) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    landscape = REDUCED if quick else PAPER
    changes = {"map": {"area_replicates": 2}, "validation": {"trials": 2 if quick else 50}}
    with tempfile.TemporaryDirectory() as name:
        apart(write_landscape, landscape, Path(name))
        study = landscape_study(landscape, Path(name), **changes)
        with (
            dask.config.set({"distributed.worker.profile.enabled": False}),
            LocalCluster(
                n_workers=2, threads_per_worker=1, memory_limit="4GB", dashboard_address=None
            ) as cluster,
            Client(cluster) as client,
        ):
            processes = client.run(os.getpid)
            values, _, seconds = measure(study, client)
            assert client.run(os.getpid) == processes, "a worker ran out of memory"
        plain_s = plain_nested_s(values, fits=2 if quick else 5, trees=30)
    report("Nested cross-validation", seconds["validate"], "plain, extrapolated", plain_s, goal=30)


if __name__ == "__main__":
    main("--quick" in sys.argv)
