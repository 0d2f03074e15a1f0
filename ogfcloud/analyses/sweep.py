"""Skill as the buffer widens, beside a random control and a coordinate control."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox
from pydantic import Field

from ogfcloud.analyses.base import Analysis, SearchSize, by_candidate, pooled_scores, refit
from ogfcloud.config.base import Kilometres, Several
from ogfcloud.config.study import Config
from ogfcloud.core.fitting import Candidate, Training
from ogfcloud.core.labels import OuterFold, Validation
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.surround import Around
from ogfcloud.cube.table import Pieces, Pixels
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.report.blocks import Block, Notes, Picture, Text
from ogfcloud.report.pictures import BLUE, GREY, INK, PALE, RED, chart, colour_key, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result
from ogfcloud.sources.coordinates import Coordinates
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.stages.validate import hold_out
from ogfcloud.validation.sweep import compare_arms, sweep_arms

CONTROL = "coordinates only"
_ARMS = ("buffered", "control")
_DISTANCE = "Buffer (km)"
_COLLAPSED = 0.2


class Sweep(Analysis):
    """Refit the first model on each feature set at each of `sweep_km`, without tuning again.

    One control drops as many parcels at random, and another sees only coordinates. It takes up to
    two fits for each distance, fold and feature set.
    """

    slow = True
    title = "Buffer sweep"
    follows = "Skill"

    sweep_km: Several[Kilometres] = Field(tuple(map(float, range(31))), min_length=1)
    """The buffers of the sweep. Default: every kilometre from 0 to 30."""

    def run(self, run: Run, labels: ParcelLabels, validation: Validation) -> Outputs:
        """Refit the study's first model on each feature set, with its tuned hyper-parameters."""
        config, training = run.config, labels.training
        tuned = {c: folds for c, folds in validation.folds.items() if c.model == config.models[0]}
        if lacks_coordinates(config):
            control = Candidate(CONTROL, config.models[0])
            tuned[control] = _tune_on_coordinates(run, labels, control)
        arms = {
            km: sweep_arms(training.distances_m, training.folds, km * 1000, seed=config.seed)
            for km in sorted({0.0, *self.sweep_km})
        }
        refits = {
            (candidate, km, arm): [
                refit(outer, outer.fit.on(training, mask))
                for outer, mask in zip(folds, masks, strict=True)
            ]
            for km, pair in arms.items()
            for arm, masks in zip(_ARMS, pair, strict=True)
            if all(map(training.can_train, [*pair[0], *masks]))
            for candidate, folds in tuned.items()
        }
        scores = pooled_scores(run, training.folds, refits)
        missing = np.full(len(training.labels), np.nan)

        def measure(candidate: Candidate, km: float) -> pd.DataFrame:
            both = [scores.get((candidate, km, arm), missing) for arm in _ARMS]
            return pd.DataFrame([compare_arms(training.labels, *both, zones=labels.zones)])

        table = by_candidate({(one, km): measure(one, km) for one in tuned for km in arms})
        table["note"] = [_why_missing(training, *arms[km]) for km in table["buffer_km"]]
        return Outputs(tables={"sweep": table, "sweep_training": _training_left(training, arms)})

    def fits(self, config: Config, size: SearchSize) -> int:
        added, arms = lacks_coordinates(config), len(_ARMS) * len(set(self.sweep_km) - {0})
        control = size.tuning_fits + size.folds if added else 0
        return (len(config.sets) + added) * size.folds * arms + control

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """The sweep, its gap to the random control, and what each buffer leaves to train on."""
        if "sweep" not in result.tables:
            return
        sweep, left = result.table("sweep"), result.table("sweep_training")
        yield Text(
            "A buffer takes away the nearest training labels, and also leaves fewer. The random "
            "control takes away as many from anywhere, so the gap between them is what those very "
            "labels gave. A model of coordinates alone shows how far place itself predicts the "
            "label."
        )
        yield _skill(sweep, result.summary["prevalence"])
        yield _gap(sweep)
        yield _left(left)
        yield _prevalence(left)
        reasons = sweep[sweep["note"] != ""].groupby("note", sort=False)["buffer_km"].unique()
        if len(reasons):
            notes = [
                f"At {', '.join(f'{d:g}' for d in km)} km: {why}" for why, km in reasons.items()
            ]
            yield Notes("Why some distances have no figure", notes)


def lacks_coordinates(config: Config) -> bool:
    """Whether the sweep must make its own coordinate control, as no feature set is one."""
    return CONTROL not in config.sets and not any(
        all(config.holds_coordinates([layer]) for layer in used) for used in config.sets.values()
    )


@task
def locate_pixels(store: Store, piece: Ref[Pixels], geobox: GeoBox) -> Pixels:
    """A piece of the pixel table with its pixels' coordinates as the only layer."""
    pixels = piece.load(store, "owners", "cells")
    rows, columns = pixels.cells + 0.5
    xy = np.array(geobox.transform @ (columns, rows), np.float32)
    return Pixels(pixels.cells, pixels.owners, {"xy": xy}, {})


def _tune_on_coordinates(run: Run, labels: ParcelLabels, control: Candidate) -> list[OuterFold]:
    """A table of its own, since a new layer in the cube would change the key of every other fit."""
    table, grid = labels.training.any_table, run.inputs.grid
    layers = (Layer("xy", "", Coordinates().layout([], grid, None)),)

    def locate(pieces: Pieces) -> Pieces:
        return tuple(run.compute(locate_pixels(piece, grid.geobox) for piece in pieces))

    training = replace(
        labels.training,
        tables={control.feature_set: replace(table, pieces=locate(table.pieces), layers=layers)},
        around=Around({halo: locate(rim) for halo, rim in labels.training.around.rims.items()}),
    )
    located = replace(labels, training=training)
    return hold_out(run, located, located.splits([control]), [0.0])


def _why_missing(training: Training, buffered: np.ndarray, control: np.ndarray) -> str:
    for name, masks in [("The buffer", buffered), ("The random control", control)]:
        folds = [
            str(f) for k, f in training.fold_names.items() if not training.can_train(masks[k - 1])
        ]
        if folds:
            return f"{name} leaves a class with no training labels for fold {', '.join(folds)}."
    return ""


def _training_left(
    training: Training, arms: dict[float, tuple[np.ndarray, np.ndarray]]
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "buffer_km": km,
            "fold": name,
            "parcels": buffered[fold - 1].sum(),
            "share_left": buffered[fold - 1].sum() / (training.folds != fold).sum(),
            "positives": training.labels[buffered[fold - 1]].sum(),
            "control_parcels": control[fold - 1].sum(),
            "control_positives": training.labels[control[fold - 1]].sum(),
        }
        for km, (buffered, control) in arms.items()
        for fold, name in training.fold_names.items()
    )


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
    axes = chart(_DISTANCE, "Training labels left (%)")
    shares = 100 * left.pivot(index="buffer_km", columns="fold", values="share_left")
    axes.plot(shares.index, shares.to_numpy(), color=PALE)[0].set_label("Each fold")
    axes.plot(shares.index, shares.mean(axis=1), ".-", color=BLUE, label="Mean")
    axes.axhline(100 * _COLLAPSED, color=RED, linestyle=":", label="A fifth")
    axes.set_ylim(0, 102)
    caption = "With under a fifth left, a fold's skill says more about scarce labels than distance."
    return Picture("Training data left", to_png(axes), [csv_path("sweep_training")], caption)


def _prevalence(left: pd.DataFrame) -> Picture:
    axes = chart(_DISTANCE, "Positives among training labels (%)")
    sums = left.drop(columns="fold").groupby("buffer_km").sum()
    for column, label, style in [
        ("positives", "Buffered", ".-"),
        ("control_positives", "Random control", "--"),
    ]:
        axes.plot(sums.index, 100 * sums[column] / sums["parcels"], style, color=BLUE, label=label)
    axes.set_ylim(0, 1.5 * axes.get_ylim()[1])
    caption = "Over all folds. The control matches the number of labels, and not their classes."
    return Picture("Class balance left", to_png(axes), [csv_path("sweep_training")], caption)
