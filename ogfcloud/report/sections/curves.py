"""Precision-recall and ROC curves of the mapped model, at each buffer."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import precision_recall_curve, roc_curve

from ogfcloud.report.blocks import Block, Picture
from ogfcloud.report.candidates import of_mapped
from ogfcloud.report.charts import GREY, chart, line_style, to_png
from ogfcloud.report.csvs import save_csv
from ogfcloud.report.numbers import buffer
from ogfcloud.result import Result


def blocks(result: Result) -> Iterator[Block]:
    """Curves of the pooled held-out scores."""
    if "held_out" not in result.tables:
        return
    mapped, summary = of_mapped(result, "held_out"), result.summary
    precisions, rocs = [], []
    for km, rows in mapped.groupby("buffer_km"):
        # A curve of only the folds that could be trained would pass for one of them all.
        if rows["score"].notna().all():
            labels, scores = rows["label"], rows["score"]
            precision, recall, _ = precision_recall_curve(labels, scores, drop_intermediate=True)
            false, true, _ = roc_curve(labels, scores)
            precisions.append({"buffer_km": km, "recall": recall, "precision": precision})
            rocs.append({"buffer_km": km, "false_positive_rate": false, "recall": true})
    subject = f"The mapped model ({summary['feature_set']}, {summary['model']}) on unseen parcels."

    axes = chart("Recall: share of old-growth found", "Precision: share of finds that are right")
    numbers = _draw(axes, precisions, [summary["prevalence"]] * 2, "steps-post")
    files = [save_csv(result, "precision_recall", numbers)]
    yield Picture("Precision and recall", to_png(axes), files, f"{subject} Higher is better.")

    axes = chart("Share of other parcels taken for old-growth", "Recall: share of old-growth found")
    files = [save_csv(result, "roc", _draw(axes, rocs, [0, 1], "default"))]
    caption = f"{subject} This curve flatters a model when old-growth is rare."
    yield Picture("ROC", to_png(axes), files, caption)


def _draw(axes: Axes, curves: list[dict], chance: list[float], drawstyle: str) -> pd.DataFrame:
    """Draw curves given as a buffer, x and y, and return their points as one table."""
    for number, curve in enumerate(curves):
        km, x, y = curve.values()
        axes.plot(x, y, drawstyle=drawstyle, label=buffer(km), **line_style(number))
    axes.plot([0, 1], chance, color=GREY, linestyle=":", label="Guessing")
    axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.02))
    return pd.concat(map(pd.DataFrame, curves))
