"""More views of the held-out scores: their overlap, single pixels, and calibration."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis, by_candidate
from ogfcloud.core.fitting import FoldScores, held_out_pixels
from ogfcloud.core.labels import Validation
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.calibration import cross_calibrate, reliability
from ogfcloud.report.blocks import Block, Picture, Table
from ogfcloud.report.numbers import percent, plain, score
from ogfcloud.report.pictures import GREEN, GREY, ORANGE, chart, line_style, to_png
from ogfcloud.report.tables import csv_path, names, of_mapped
from ogfcloud.report.words import Words, words
from ogfcloud.result import Result
from ogfcloud.stages.model import FittedModel
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.breakdown import ranking_skill
from ogfcloud.validation.metrics import overlap_coefficient, score_histogram


class _OfScores(Analysis):
    title = "Scores"
    follows = "Curves"


class Overlap(_OfScores):
    """How far the two classes' scores overlap."""

    def run(self, labels: ParcelLabels, validation: Validation) -> Outputs:
        """The overlap of the two classes' parcel scores, and the histograms behind it."""
        classes, complete = labels.training.labels, validation.complete
        overlaps = pd.DataFrame(
            candidate.key(km) | {"overlap": overlap_coefficient(classes, scores)}
            for (candidate, km), scores in complete.items()
        )
        bins = {key: score_histogram(classes, scores) for key, scores in complete.items()}
        return Outputs(tables={"overlap": overlaps, "score_histograms": by_candidate(bins)})

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """A table of every candidate, and a picture of the mapped one."""
        if "overlap" not in result.tables:
            return
        rows = result.table("overlap")
        cells = pd.DataFrame(names(rows) | {"Overlap": rows["overlap"].map(score)})
        yield Table(
            f"Overlap of the {words(result).unit}s' scores",
            cells,
            [csv_path("overlap")],
            folded=True,
        )
        overlap = of_mapped(result, "overlap").query("buffer_km == 0")["overlap"].item()
        bins = of_mapped(result, "score_histograms").query("buffer_km == 0")
        yield histogram(
            "Scores by class", bins, overlap, csv_path("score_histograms"), words(result)
        )


class Reliability(_OfScores):
    """The mapped model's reliability curves, with the expected and maximum calibration error.

    Each fold is calibrated on the others. The hyper-parameters were chosen on all folds, so the
    errors can be a little optimistic. They hold at the labels' prevalence, near training parcels.
    """

    def run(
        self, run: Run, labels: ParcelLabels, validation: Validation, model: FittedModel
    ) -> Outputs:
        """Test the map's calibration on the scores that it learns from, each fold by the others."""
        own, mapped = labels.training, validation.chosen
        (found,) = run.gather([reliability_curves(model.refits, own.folds, own.labels, own.pixels)])
        curves, errors = by_candidate({(mapped, 0.0): found}), ["ece", "mce"]
        keys = [*mapped.key(0), "level", "scores"]
        tables = {
            "reliability": curves.drop(columns=errors),
            "calibration_errors": curves[keys + errors].drop_duplicates(keys),
        }
        return Outputs(tables=tables)

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """The mapped model's curves and errors."""
        if "reliability" in result.tables:
            yield _reliability(of_mapped(result, "reliability"), words(result))
            yield _errors(of_mapped(result, "calibration_errors"), words(result))


class PixelMetrics(_OfScores):
    """Skill on single pixels."""

    def run(self, run: Run, labels: ParcelLabels, validation: Validation) -> Outputs:
        """Take each pixel as a case of its own."""
        own, keys = labels.training, list(validation.complete)
        found = run.gather(
            pixel_skill(validation.fold_scores(*key), own.folds, own.labels, own.pixels)
            for key in keys
        )
        return Outputs(tables={"pixel_metrics": by_candidate(dict(zip(keys, found, strict=True)))})

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """A table of every candidate."""
        if "pixel_metrics" in result.tables:
            yield _pixels(result.table("pixel_metrics"))


@task
def pixel_skill(
    store: Store,
    refits: list[Ref[FoldScores]],
    folds: np.ndarray,
    labels: np.ndarray,
    pixels: np.ndarray,
) -> pd.DataFrame:
    """The metrics of all held-out pixels."""
    scores = held_out_pixels(store, refits, np.repeat(folds, pixels))
    labels = np.repeat(labels, pixels)
    skill = ranking_skill(labels, scores) | {"overlap": overlap_coefficient(labels, scores)}
    return pd.DataFrame([{"pixels": len(labels), "prevalence": labels.mean(), **skill}])


@task
def reliability_curves(
    store: Store,
    refits: list[Ref[FoldScores]],
    folds: np.ndarray,
    labels: np.ndarray,
    pixels: np.ndarray,
) -> pd.DataFrame:
    """The reliability of raw and of calibrated scores, for parcels and for pixels."""
    scores = held_out_pixels(store, refits, np.repeat(folds, pixels))
    means = np.add.reduceat(scores, np.cumsum(pixels) - pixels, dtype=float) / pixels
    levels = {
        "parcel": (means, labels, folds),
        "pixel": (scores, np.repeat(labels, pixels), np.repeat(folds, pixels)),
    }
    curves = []
    for level, (raw, truth, parts) in levels.items():
        for kind, values in [("raw", raw), ("calibrated", cross_calibrate(raw, truth, parts))]:
            found = reliability(values, truth)
            curves.append(
                found.curve.assign(level=level, scores=kind, ece=found.ece, mce=found.mce)
            )
    return pd.concat(curves)


def histogram(title: str, bins: pd.DataFrame, overlap: float, file: str, said: Words) -> Picture:
    """The two classes' scores, from the table of `score_histogram`."""
    axes, edges = chart("Score", "Share of the class (%)"), [*bins["low"], 1]
    legend = dict(zip(said.classes, (ORANGE, GREEN), strict=True))
    for column, colour in zip(("other", "old_growth"), legend.values(), strict=True):
        axes.stairs(100 * bins[column], edges, fill=True, color=colour, alpha=0.55)
    caption = (
        f"On the labelled {said.unit}s. The overlap coefficient is {score(overlap)}: 0 for classes "
        "that are wholly apart, and 1 for classes that are alike."
    )
    return Picture(title, to_png(axes), [file], caption, legend)


def _reliability(curves: pd.DataFrame, said: Words) -> Picture:
    axes = chart("Probability given", "Share that is positive")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="Perfect")
    calibrated = curves[curves["scores"] == "calibrated"]
    for number, (level, rows) in enumerate(calibrated.groupby("level")):
        label = said.units if level == "parcel" else "Pixels"
        axes.plot(
            "probability", "observed", data=rows, marker=".", label=label, **line_style(number)
        )
    caption = (
        "The mapped model, with each fold calibrated on the others. It is slightly optimistic, "
        "because the hyper-parameters were chosen on all folds, and it holds at the labels' "
        "prevalence. A point with few labels behind it is noisy: the CSV has the counts."
    )
    return Picture("Reliability", to_png(axes), [csv_path("reliability")], caption)


def _errors(rows: pd.DataFrame, said: Words) -> Table:
    cells = {
        "Level": rows["level"].replace("parcel", said.unit).str.capitalize(),
        "Scores": rows["scores"],
        "Expected error (ECE)": rows["ece"].map(percent),
        "Maximum error (MCE)": rows["mce"].map(percent),
    }
    caption = "The gap between probability and share over ten bins: on average, and at its widest."
    title, files = "Calibration error of the mapped model", [csv_path("calibration_errors")]
    return Table(title, pd.DataFrame(cells), files, caption)


def _pixels(rows: pd.DataFrame) -> Table:
    metrics = {"PR-AUC": "pr_auc", "ROC-AUC": "roc_auc", "Overlap": "overlap"}
    cells = names(rows) | {name: rows[column].map(plain) for name, column in metrics.items()}
    caption = (
        "Each pixel takes the label that it lies in. Guessing would score a PR-AUC of "
        f"{score(rows['prevalence'].iloc[0])}, the pixels' prevalence."
    )
    files = [csv_path("pixel_metrics")]
    return Table("Skill on single pixels", pd.DataFrame(cells), files, caption, folded=True)
