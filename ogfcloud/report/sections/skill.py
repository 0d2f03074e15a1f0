"""Held-out skill of every feature set and model, and the mapped model's curves."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import precision_recall_curve, roc_curve

from ogfcloud.report.blocks import Block, Notes, Picture, Table, Text
from ogfcloud.report.numbers import buffer, estimate, estimate_bar, percent, score
from ogfcloud.report.pictures import GREY, chart, line_style, to_png
from ogfcloud.report.tables import csv_path, of_mapped, save_csv, side_by_side
from ogfcloud.report.words import words
from ogfcloud.result import Result

OTHER_METRICS = {"roc_auc": "ROC-AUC", "precision": "Precision", "recall": "Recall", "f1": "F1"}
_PRESENCE_METRICS = {
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
    "brier": "Brier",
    "pearson": "Pearson",
    "mcc": "MCC",
    "accuracy": "Accuracy",
    "tss": "TSS",
}


def blocks(result: Result) -> Iterator[Block]:
    """The metrics that suit the result's kind of labels."""
    if "metrics" in result.tables:
        yield from (_on_samples if result.presence_only else _on_parcels)(result)


def _on_parcels(result: Result) -> Iterator[Block]:
    """PR-AUC beside chance, why any figure is missing, then the other metrics."""
    metrics, summary, files = result.metrics, result.summary, [csv_path("metrics")]
    mapped, (name, unit) = (summary["feature_set"], summary["model"]), words(result)
    main, others = [], []
    for key, rows in metrics.groupby(["feature_set", "model", "buffer_km"], sort=False):
        feature_set, model, km = key
        mark = " (mapped)" if (feature_set, model) == mapped else ""
        names = {"Features, model": f"{feature_set}, {model}{mark}", "Test": buffer(km)}
        scores = {row.metric: (row.value, row.low, row.high) for row in rows.itertuples()}
        bar = estimate_bar(*scores["pr_auc"], chance=summary["prevalence"])
        main.append(names | {"PR-AUC": bar})
        others.append(names | {head: estimate(*scores[one]) for one, head in OTHER_METRICS.items()})
    how = (
        f"Each labelled {unit} was scored by a model that never saw its fold. Skill that falls as "
        f"the buffer widens may come from nearness to training {unit}s, or from having fewer left."
    )
    if "from_result" in summary:
        how = f"Each buffer tests only the {unit}s that lie that far from the model's own labels."
    yield Text(
        f"The summary's skill is PR-AUC: going down the {unit}s from the highest score, the mean "
        f"share that is {name} so far, taken at each one that is. {how}"
    )
    caption = (
        "Black lines and brackets are 95% intervals, from how skill varies across the study area. "
        f"The orange mark is the prevalence, {score(summary['prevalence'])}, which guessing would "
        "score."
    )
    yield Table("PR-AUC by feature set and buffer", pd.DataFrame(main), files, caption)
    if reasons := [note for note in metrics["note"].dropna().unique() if note]:
        yield Notes("Why some figures are not available", reasons)
    caption = (
        f"Precision is the share of {unit}s classed as {name} that are so. Recall is the share of "
        f"{name} {unit}s that were found. No {unit}'s label had a part in its threshold."
    )
    yield Table("Other metrics", pd.DataFrame(others), files, caption, folded=len(others) > 9)


def _on_samples(result: Result) -> Iterator[Block]:
    """The seven metrics on all samples, then ROC-AUC by region."""
    metrics = result.metrics
    yield Text(
        "The summary's skill is ROC-AUC. A presence is a sample in a known site, and a "
        "pseudo-absence one of other forest. Each was scored by a model that never saw its fold, "
        "with bands chosen without that fold. Brackets are 95% intervals from resampling squares."
    )
    caption = (
        "A lower Brier score is better. MCC, accuracy and TSS call a score above 0.5 a presence. "
        "All but ROC-AUC and TSS depend on the share of presences among the samples, here "
        f"{percent(metrics['presence_share'].iloc[0])}, so do not compare them between studies."
    )
    cells = side_by_side(metrics, metrics["metric"].map(_PRESENCE_METRICS), _estimates(metrics))
    yield Table("Skill on all samples", cells, [csv_path("metrics")], caption)
    if "metrics_by_region" in result.tables:
        rows = result.table("metrics_by_region").query("metric == 'roc_auc'")
        caption = (
            "Compare one model for all regions with regional ones here: on all samples it also "
            "gains from knowing which regions have more known sites."
        )
        cells = side_by_side(rows, rows["region"], _estimates(rows))
        files = [csv_path("metrics_by_region")]
        yield Table("ROC-AUC by region", cells, files, caption)


def _estimates(rows: pd.DataFrame) -> pd.Series:
    return pd.Series(map(estimate, rows["value"], rows["low"], rows["high"]))


def curves(result: Result) -> Iterator[Block]:
    """Curves of the pooled held-out scores."""
    if result.presence_only or "held_out" not in result.tables:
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
    name, unit = words(result)
    subject = f"The mapped model on unseen {unit}s, of which the positives are {name}."

    axes = chart("Recall: share of positives found", "Precision: share of finds that are right")
    numbers = _draw(axes, precisions, [summary["prevalence"]] * 2, "steps-post")
    files = [save_csv(result, "precision_recall", numbers)]
    yield Picture("Precision and recall", to_png(axes), files, f"{subject} Higher is better.")

    axes = chart("Share of negatives taken for positive", "Recall: share of positives found")
    files = [save_csv(result, "roc", _draw(axes, rocs, [0, 1], "default"))]
    caption = f"{subject} This curve flatters a model when positives are rare."
    yield Picture("ROC", to_png(axes), files, caption)


def _draw(axes: Axes, lines: list[dict], chance: list[float], drawstyle: str) -> pd.DataFrame:
    """Draw curves given as a buffer, x and y, and return their points as one table."""
    for number, curve in enumerate(lines):
        km, x, y = curve.values()
        axes.plot(x, y, drawstyle=drawstyle, label=buffer(km), **line_style(number))
    axes.plot([0, 1], chance, color=GREY, linestyle=":", label="Guessing")
    axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.02))
    return pd.concat(map(pd.DataFrame, lines))
