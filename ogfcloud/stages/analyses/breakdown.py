"""Stage `breakdown`: held-out skill by fold, and by forest type, elevation and slope."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ogfcloud.cube.table import Table, load_table
from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.summaries import UNKNOWN
from ogfcloud.stages.analyses.refits import key_columns, stack
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.stages.validate import validate
from ogfcloud.validation.jackknife import skill_by_stratum, tertiles
from ogfcloud.validation.metrics import compute_metrics

_TERRAIN = {"elevation": ("elevation_m", " m"), "slope": ("slope_deg", "°")}


def break_down(run: Run) -> None:
    """Strata come from `parcels.forest_type` and a terrain layer, where the study has them."""
    training, validation = run.get(build_table), run.get(validate)
    folds = {name: training.folds == fold for fold, name in training.fold_names.items()}
    run.findings.tables["fold_metrics"] = pd.DataFrame(
        {
            **key_columns(*key),
            "fold": name,
            "parcels": rows.sum(),
            "prevalence": training.labels[rows].mean(),
            **compute_metrics(training.labels[rows], scores[rows]),
        }
        for key, scores in validation.scores.items()
        for name, rows in folds.items()
    )
    if not run.get(find_strata).empty:
        tables = {key: measure_strata(run, scores) for key, scores in validation.complete.items()}
        run.findings.tables["stratum_metrics"] = stack(tables)


def find_strata(run: Run) -> pd.DataFrame:
    """The training parcels' strata, with a column for each kind that the study has."""
    training, frame, strata = run.get(build_table), run.inputs.parcels.frame, {}
    if "forest_type" in frame:
        strata["forest_type"] = frame["forest_type"].fillna(UNKNOWN).to_numpy()[training.rows]
    wanted = {band for band, _ in _TERRAIN.values()}
    terrain = [one for one in run.get(build_cube).layers.values() if wanted <= {*one.layout.bands}]
    if terrain:
        table = replace(next(iter(training.tables.values())), layers=(terrain[0],))
        (record,) = run.gather("breakdown", [task(average_by_parcel, table)])
        for by, (band, unit) in _TERRAIN.items():
            strata[by] = tertiles(record["means"][:, terrain[0].layout.bands.index(band)], unit)
    return pd.DataFrame(strata)


def measure_strata(run: Run, scores: np.ndarray) -> pd.DataFrame:
    """The skill in each stratum of some scores of the training parcels."""
    training = run.get(build_table)
    return skill_by_stratum(training.labels, scores, run.get(find_strata), zones=training.zones)


def average_by_parcel(store: Store, table: Table) -> Record:
    """Task: the (parcel, band) means of a pixel table."""
    index, stack = load_table(store, table)
    rows = stack.rows(np.arange(index.counts.sum()))
    sums = np.add.reduceat(rows, np.cumsum(index.counts) - index.counts, dtype=float)
    return {"means": sums / index.counts[:, None]}
