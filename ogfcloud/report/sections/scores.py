"""The held-out scores: how the classes overlap, how pixels fare, and how well calibrated."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Picture, Table
from ogfcloud.report.numbers import percent, plain, score
from ogfcloud.report.pictures import GREEN, GREY, ORANGE, chart, line_style, to_png
from ogfcloud.report.tables import csv_path, names, of_mapped
from ogfcloud.result import Result


def blocks(result: Result) -> Iterator[Block]:
    """Pictures of the mapped model, then tables of every candidate."""
    if "overlap" in result.tables:
        overlap = of_mapped(result, "overlap").query("buffer_km == 0")["overlap"].item()
        bins = of_mapped(result, "score_histograms").query("buffer_km == 0")
        yield histogram("Scores by class", bins, overlap, csv_path("score_histograms"))
    if "reliability" in result.tables:
        yield _reliability(of_mapped(result, "reliability"))
        yield _errors(of_mapped(result, "calibration_errors"))
    if "overlap" in result.tables:
        rows = result.table("overlap")
        cells = pd.DataFrame(names(rows) | {"Overlap": rows["overlap"].map(score)})
        title, files = "Overlap of the parcels' scores", [csv_path("overlap")]
        yield Table(title, cells, files, folded=True)
    if "pixel_metrics" in result.tables:
        yield _pixels(result.table("pixel_metrics"))


def histogram(title: str, bins: pd.DataFrame, overlap: float, file: str) -> Picture:
    """The two classes' scores, from the table of `score_histogram`."""
    axes, edges = chart("Parcel score", "Share of the class (%)"), [*bins["low"], 1]
    for column, label, colour in [
        ("other", "Not old-growth", ORANGE),
        ("old_growth", "Old-growth", GREEN),
    ]:
        axes.stairs(100 * bins[column], edges, fill=True, color=colour, alpha=0.55, label=label)
    caption = (
        f"On the labelled parcels. The overlap coefficient is {score(overlap)}: 0 for classes that "
        "are wholly apart, and 1 for classes that are alike."
    )
    return Picture(title, to_png(axes), [file], caption)


def _reliability(curves: pd.DataFrame) -> Picture:
    axes = chart("Probability given", "Share that is old-growth")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="Perfect")
    calibrated = curves[curves["scores"] == "calibrated"]
    for number, (level, rows) in enumerate(calibrated.groupby("level")):
        label = f"{level.capitalize()}s"
        axes.plot(
            "probability", "observed", data=rows, marker=".", label=label, **line_style(number)
        )
    caption = (
        "The mapped model, with each fold calibrated on the others. It is slightly optimistic, "
        "because the hyper-parameters were chosen on all folds, and it holds at the labels' "
        "prevalence. A point with few parcels behind it is noisy: the CSV has the counts."
    )
    return Picture("Reliability", to_png(axes), [csv_path("reliability")], caption)


def _errors(rows: pd.DataFrame) -> Table:
    cells = {
        "Level": rows["level"].str.capitalize(),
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
        "Each pixel takes its parcel's label. Guessing would score a PR-AUC of "
        f"{score(rows['prevalence'].iloc[0])}, the pixels' prevalence."
    )
    files = [csv_path("pixel_metrics")]
    return Table("Skill on single pixels", pd.DataFrame(cells), files, caption, folded=True)
