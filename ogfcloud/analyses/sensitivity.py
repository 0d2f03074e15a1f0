"""Whether the skill depends on choices that should not matter: four tables of PR-AUC by variant."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis, SearchSize, pooled_scores, refit
from ogfcloud.config.study import Config
from ogfcloud.core.fitting import Candidate, Fit, FoldScores, Training
from ogfcloud.core.labels import OuterFold, Validation
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import plain
from ogfcloud.report.tables import csv_path, side_by_side
from ogfcloud.result import Result
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.bootstrap import assign_blocks, draw_blocks
from ogfcloud.validation.breakdown import skill_with_intervals
from ogfcloud.validation.metrics import average_precision
from ogfcloud.validation.search import PAPER_PIXELS
from ogfcloud.validation.sensitivity import balancing_weights, leave_one_fold_out

BLOCK_COUNTS = (6, 10, 15, 20, 25, 30)
SEEDS = 5
SEEDED_BUFFERS = 2
"""Seeds are varied at no buffer and at the narrowest one."""
Variant = tuple[Candidate, float, str]


class _Sensitivity(Analysis):
    title = "Sensitivity"


class LeaveOneFoldOut(_Sensitivity):
    """Skill with each fold's parcels left out of the pooled scores."""

    def run(self, labels: ParcelLabels, validation: Validation) -> Outputs:
        """Pool the other folds' scores again."""
        training, found = labels.training, {}
        for key, scores in validation.complete.items():
            found[*key, "All folds"] = average_precision(training.labels, scores)
            for fold, value in leave_one_fold_out(training.labels, scores, training.folds).items():
                found[*key, f"Without {training.fold_names[fold]}"] = value
        return Outputs(tables={"leave_one_fold_out": _table(found)})

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """The variants side by side."""
        caption = "The other folds' held-out scores are pooled again. Nothing is refitted."
        return _variants(result, "leave_one_fold_out", "PR-AUC with one fold left out", caption)


class PixelWeighting(_Sensitivity):
    """Refit with classes, and with classes by forest type, weighted equally: two fits a fold."""

    slow = True

    def run(
        self, run: Run, inputs: ParcelInputs, labels: ParcelLabels, validation: Validation
    ) -> Outputs:
        """Refit each outer fold under each scheme."""
        training, frame = labels.training, inputs.labels.frame.iloc[labels.samples.index]
        schemes = {"As trained": np.zeros_like(training.labels), "Classes equal": training.labels}
        if "forest_type" in frame:
            types = pd.factorize(frame["forest_type"], use_na_sentinel=False)[0]
            schemes["Classes and forest types equal"] = 2 * types + training.labels
        refits = {
            (candidate, 0.0, name): [refit(o, _balanced(training, o.fit, groups)) for o in folds]
            for candidate, folds in validation.folds.items()
            for name, groups in schemes.items()
        }
        return Outputs(tables={"pixel_weighting": _score_refits(run, training, refits)})

    def fits(self, config: Config, size: SearchSize) -> int:
        schemes = 2 if config.label_file and config.label_file.forest_type else 1
        return len(config.sets) * len(config.models) * size.folds * schemes

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """The variants side by side."""
        title = "PR-AUC by weighting of the training pixels"
        return _variants(
            result, "pixel_weighting", title, "Refitted with the same hyper-parameters."
        )


class TrainingSeeds(_Sensitivity):
    """Refit with four more seeds, at no buffer and at the narrowest: eight fits a fold."""

    slow = True

    def run(self, run: Run, labels: ParcelLabels, validation: Validation) -> Outputs:
        """A seed sets both the draw of pixels and the model's own draws."""
        training, own, buffers_km = labels.training, run.config.seed, validation.buffers_km

        def seeded(outer: OuterFold, km: float, seed: int) -> Fit:
            fit = outer.fit.on(training, training.without(outer.split.fold, km))
            return fit if seed == own else replace(fit, seed=seed, stream=(seed, outer.split.fold))

        keys = [key for key in validation.complete if key[1] in buffers_km[:SEEDED_BUFFERS]]
        refits = {
            (one, km, f"Seed {seed}"): [
                refit(o, seeded(o, km, seed)) for o in validation.folds[one]
            ]
            for (one, km), seed in product(keys, range(own, own + SEEDS))
        }
        return Outputs(tables={"training_seeds": _score_refits(run, training, refits)})

    def fits(self, config: Config, size: SearchSize) -> int:
        buffers = min(len({0, *config.validation.buffers_km}), SEEDED_BUFFERS)
        return len(config.sets) * len(config.models) * size.folds * (SEEDS - 1) * buffers

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """The variants side by side."""
        caption = (
            "A seed sets the pixel sample and the model's own draws. Hyper-parameters stay the "
            "same."
        )
        return _variants(result, "training_seeds", "PR-AUC by training seed", caption)


class BlockCount(_Sensitivity):
    """The paper's intervals of skill, which are percentiles from 6 to 30 bootstrap blocks."""

    slow = True

    def run(self, run: Run, labels: ParcelLabels, validation: Validation) -> Outputs:
        """The paper's percentile intervals, which 20 blocks reproduce."""
        complete, classes = validation.complete, labels.training.labels
        found = run.gather(
            resample_in_blocks(labels.shapes, classes, [*complete.values()], count, run.config.seed)
            for count in BLOCK_COUNTS
        )
        keys = pd.DataFrame(candidate.key(km) for candidate, km in complete)
        # A small study gets fewer blocks than were asked for, so counts can coincide.
        table = pd.concat(map(keys.join, found)).drop_duplicates([*keys, "variant"])
        return Outputs(tables={"block_count": table})

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """The variants side by side."""
        title = "Percentile interval of PR-AUC by number of bootstrap blocks"
        caption = (
            "For comparison with studies that resample blocks. The intervals under Skill are made "
            "in another way. If these widen with fewer blocks, distant labels may be correlated."
        )
        return _variants(result, "block_count", title, caption)


@task
def resample_in_blocks(
    store: Store,
    shapes: Ref[np.ndarray],
    labels: np.ndarray,
    scores: list[np.ndarray],
    count: int,
    seed: int,
) -> pd.DataFrame:
    """The interval of each set of scores, with the parcels cut into `count` blocks."""
    blocks = assign_blocks(shapes.load(store), count, seed=seed)
    counts = draw_blocks(int(blocks.max()), seed=seed)
    table = pd.DataFrame(skill_with_intervals(labels, one, blocks, counts) for one in scores)
    table.insert(0, "variant", f"{blocks.max()} blocks")
    return table


def _balanced(training: Training, fit: Fit, groups: np.ndarray) -> Fit:
    kept = fit.weights > 0
    # Under `fast`, a parcel's small sample weighs as much as the paper's sample would.
    most = max(fit.pixels, PAPER_PIXELS) if fit.strategy == "fast" else fit.pixels
    weights = np.zeros(len(kept))
    weights[kept] = balancing_weights(groups[kept], np.minimum(training.pixels[kept], most))
    return fit.on(training, weights)


def _score_refits(
    run: Run, training: Training, refits: dict[Variant, list[Task[FoldScores]]]
) -> pd.DataFrame:
    pooled = pooled_scores(run, training.folds, refits)
    return _table({key: average_precision(training.labels, own) for key, own in pooled.items()})


def _table(found: dict[Variant, float]) -> pd.DataFrame:
    return pd.DataFrame(
        candidate.key(km) | {"variant": variant, "pr_auc": value}
        for (candidate, km, variant), value in found.items()
    )


def _variants(result: Result, name: str, title: str, caption: str) -> Iterator[Table]:
    if name not in result.tables:
        return
    rows = result.table(name)
    if "pr_auc_low" in rows:
        cells = rows["pr_auc_low"].map(plain) + " to " + rows["pr_auc_high"].map(plain)
    else:
        cells, caption = rows["pr_auc"].map(plain), caption + _leaders(rows)
    yield Table(title, side_by_side(rows, rows["variant"], cells), [csv_path(name)], caption)


def _leaders(rows: pd.DataFrame) -> str:
    """How often a variant has the best candidate of the first variant at the same buffer."""
    scores = rows.pivot(
        index=["buffer_km", "variant"], columns=["feature_set", "model"], values="pr_auc"
    )
    best, first = scores.dropna().idxmax(axis=1), rows["variant"].iloc[0]
    same = [one == best[km, first] for (km, variant), one in best.items() if variant != first]
    if scores.shape[1] < 2 or not same:
        return ""
    return f" The leader under “{first}” still leads in {sum(same)} of {len(same)} other cases."
