"""Skill as the buffer widens, beside its controls and the training data that is left."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ogfcloud.report.blocks import Block, Notes, Picture, Text
from ogfcloud.report.pictures import BLUE, GREY, INK, PALE, RED, chart, colour_key, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result

_DISTANCE = "Buffer (km)"
_COLLAPSED = 0.2


def blocks(result: Result) -> Iterator[Block]:
    """The sweep, its gap to the random control, and what each buffer leaves to train on."""
    if "sweep" not in result.tables:
        return
    sweep, left = result.table("sweep"), result.table("sweep_training")
    yield Text(
        "A buffer takes away the nearest training parcels, and also leaves fewer. The random "
        "control takes away as many from anywhere, so the gap between them is what those very "
        "parcels gave. A model of coordinates alone shows how far place itself predicts the label."
    )
    yield _skill(sweep, result.summary["prevalence"])
    yield _gap(sweep)
    yield _left(left)
    yield _prevalence(left)
    reasons = sweep[sweep["note"] != ""].groupby("note", sort=False)["buffer_km"].unique()
    if len(reasons):
        notes = [f"At {', '.join(f'{d:g}' for d in km)} km: {why}" for why, km in reasons.items()]
        yield Notes("Why some distances have no figure", notes)


def _skill(sweep: pd.DataFrame, prevalence: float) -> Picture:
    axes, key = chart(_DISTANCE, "Held-out PR-AUC"), colour_key(sweep["feature_set"])
    for name, rows in sweep.groupby("feature_set"):
        axes.plot(rows["buffer_km"], rows["buffered"], ".-", color=key[name])
        axes.plot(rows["buffer_km"], rows["control"], "--", color=key[name], linewidth=1)
    axes.axhline(prevalence, color=GREY, linestyle=":", label="Guessing")
    axes.plot([], [], ".-", color=INK, label="Buffered")
    axes.plot([], [], "--", color=INK, linewidth=1, label="Random control")
    axes.set(ylim=(0, 1.14), yticks=np.linspace(0, 1, 6))
    caption = (
        f"Pooled over all folds, for {sweep['model'].iloc[0]}, with the hyper-parameters that were "
        "tuned without a buffer."
    )
    png = to_png(axes, legend_on_top=True)
    return Picture("Skill by buffer", png, [csv_path("sweep")], caption, key)


def _gap(sweep: pd.DataFrame) -> Picture:
    axes, key = chart(_DISTANCE, "PR-AUC, buffered minus control"), colour_key(sweep["feature_set"])
    for name, rows in sweep.groupby("feature_set"):
        km, colour = rows["buffer_km"], key[name]
        axes.fill_between(km, rows["gap_low"], rows["gap_high"], color=colour, alpha=0.12, lw=0)
        axes.plot(km, rows["gap"], ".-", color=colour)
    axes.axhline(0, color=GREY, linestyle=":")
    caption = (
        "Where a line levels off, a wider buffer removes no more of the benefit of nearness. Bands "
        "are 95% intervals, for one draw of the control."
    )
    return Picture("Gap to the random control", to_png(axes), [csv_path("sweep")], caption, key)


def _left(left: pd.DataFrame) -> Picture:
    axes = chart(_DISTANCE, "Training parcels left (%)")
    shares = 100 * left.pivot(index="buffer_km", columns="fold", values="share_left")
    axes.plot(shares.index, shares.to_numpy(), color=PALE)[0].set_label("Each fold")
    axes.plot(shares.index, shares.mean(axis=1), ".-", color=BLUE, label="Mean")
    axes.axhline(100 * _COLLAPSED, color=RED, linestyle=":", label="A fifth")
    axes.set_ylim(0, 102)
    caption = "With under a fifth left, a fold's skill says more about scarce labels than distance."
    return Picture("Training data left", to_png(axes), [csv_path("sweep_training")], caption)


def _prevalence(left: pd.DataFrame) -> Picture:
    axes = chart(_DISTANCE, "Old-growth among training parcels (%)")
    sums = left.drop(columns="fold").groupby("buffer_km").sum()
    for column, label, style in [
        ("positives", "Buffered", ".-"),
        ("control_positives", "Random control", "--"),
    ]:
        axes.plot(sums.index, 100 * sums[column] / sums["parcels"], style, color=BLUE, label=label)
    axes.set_ylim(0, 1.5 * axes.get_ylim()[1])
    caption = "Over all folds. The control matches the number of parcels, and not their classes."
    return Picture("Class balance left", to_png(axes), [csv_path("sweep_training")], caption)
