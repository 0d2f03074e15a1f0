"""Held-out skill by fold, and by forest type, elevation and slope."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis, by_candidate
from ogfcloud.core.labels import Validation
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.table import PixelTable
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.summaries import UNKNOWN
from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import count, estimate, estimate_bar, percent, plain
from ogfcloud.report.tables import csv_path, of_mapped, side_by_side
from ogfcloud.report.words import words
from ogfcloud.result import Result
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.breakdown import skill_by_stratum, tertiles
from ogfcloud.validation.metrics import compute_metrics

_TERRAIN = {"elevation": ("elevation_m", " m"), "slope": ("slope_deg", "°")}


class Breakdown(Analysis):
    """Skill by fold, by `forest_type`, and by thirds of a terrain layer's elevation and slope."""

    title = "Folds and strata"
    follows = "Curves"

    def run(
        self,
        run: Run,
        inputs: ParcelInputs,
        cube: Cube,
        labels: ParcelLabels,
        validation: Validation,
    ) -> Outputs:
        """Strata come from `parcels.forest_type` and a terrain layer, where the study has them."""
        training = labels.training
        folds = {name: training.folds == fold for fold, name in training.fold_names.items()}
        by_fold = pd.DataFrame(
            {
                **candidate.key(km),
                "fold": name,
                "parcels": rows.sum(),
                "prevalence": training.labels[rows].mean(),
                **compute_metrics(training.labels[rows], scores[rows]),
            }
            for (candidate, km), scores in validation.scores.items()
            for name, rows in folds.items()
        )
        if (groups := find_strata(run, inputs.labels.frame, cube, labels)).empty:
            return Outputs(tables={"fold_metrics": by_fold})
        by_stratum = {
            key: skill_by_stratum(training.labels, scores, groups, zones=labels.zones)
            for key, scores in validation.complete.items()
        }
        return Outputs(
            tables={"fold_metrics": by_fold, "stratum_metrics": by_candidate(by_stratum)}
        )

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Every candidate by fold, and the mapped one by stratum."""
        if "fold_metrics" in result.tables:
            rows = result.table("fold_metrics")
            heads = "Fold " + rows["fold"].astype(str)
            cells = side_by_side(rows, heads, rows["pr_auc"].map(plain))
            chance = ", ".join(rows.drop_duplicates("fold")["prevalence"].map(plain))
            caption = (
                f"Guessing would score each fold's prevalence: {chance}. A fold has no figure if "
                "it holds one class, or if the buffer leaves nothing to train on."
            )
            yield Table("PR-AUC by fold", cells, [csv_path("fold_metrics")], caption)
        if "stratum_metrics" in result.tables:
            rows = of_mapped(result, "stratum_metrics").query("buffer_km == 0")
            cells = strata(rows) | {
                words(result).units: rows["parcels"].map(count),
                "Prevalence": rows["prevalence"].map(percent),
                "PR-AUC": [
                    estimate(r.pr_auc, r.pr_auc_low, r.pr_auc_high) for r in rows.itertuples()
                ],
                "ROC-AUC": roc_bars(rows),
            }
            caption = (
                "Without a buffer. Compare strata by ROC-AUC, which does not move with prevalence. "
                "A stratum of one class has no figure, and it has no interval if either class lies "
                "in a single zone of the six. The CSV has every feature set and buffer."
            )
            files = [csv_path("stratum_metrics")]
            yield Table(
                "The mapped model by stratum", pd.DataFrame(cells), files, caption, limit=50
            )


def find_strata(run: Run, parcels: pd.DataFrame, cube: Cube, labels: ParcelLabels) -> pd.DataFrame:
    """The training parcels' strata, with a column for each kind that the study has."""
    found = {}
    if "forest_type" in parcels:
        found["forest_type"] = (
            parcels["forest_type"].fillna(UNKNOWN).to_numpy()[labels.samples.index]
        )
    wanted = {band for band, _ in _TERRAIN.values()}
    if terrain := [layer for layer in cube.layers.values() if wanted <= {*layer.layout.bands}]:
        table = replace(labels.training.any_table, layers=(terrain[0],))
        (means,) = run.gather([average_by_parcel(table)])
        for by, (band, unit) in _TERRAIN.items():
            found[by] = tertiles(means[:, terrain[0].layout.bands.index(band)], unit)
    return pd.DataFrame(found)


@task
def average_by_parcel(store: Store, table: PixelTable) -> np.ndarray:
    """The (parcel, band) means of a pixel table."""
    counts = table.index(store).counts
    rows = table.stack(store).rows(np.arange(counts.sum()))
    return np.add.reduceat(rows, np.cumsum(counts) - counts, dtype=float) / counts[:, None]


def strata(rows: pd.DataFrame) -> dict[str, object]:
    """The cell that names each row's stratum."""
    return {"Stratum": rows["by"].str.replace("_", " ").str.capitalize() + ": " + rows["stratum"]}


def roc_bars(rows: pd.DataFrame) -> list[object]:
    """ROC-AUC with its interval, beside chance."""
    numbers = rows[["roc_auc", "roc_auc_low", "roc_auc_high"]].to_numpy()
    return [estimate_bar(*row, chance=0.5) for row in numbers]
