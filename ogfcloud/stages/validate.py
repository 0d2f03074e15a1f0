"""Stage `validate`: nested cross-validation of each feature set and model, at each buffer."""

from collections.abc import Iterable
from dataclasses import asdict
from itertools import product

import numpy as np
import pandas as pd

from ogfcloud.config.study import Config
from ogfcloud.core.fitting import Candidate, strategy_of
from ogfcloud.core.labels import Labels, OuterFold, Validation
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tuning import Split
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import some
from ogfcloud.sources.fine import FineSource
from ogfcloud.validation.buffers import choose_buffer_km


def validate(run: Run, labels: Labels) -> tuple[Validation, Outputs]:
    """Tune and refit for each outer fold, then pool the held-out scores."""
    config, outputs = run.config, _note_gpus(run)
    buffers_km, buffering = _choose_buffers(run, labels)
    candidates = [Candidate(*pair) for pair in product(config.sets, dict.fromkeys(config.models))]
    outers = hold_out(run, labels, labels.splits(candidates), buffers_km)
    folds = {one: [o for o in outers if o.split.candidate == one] for one in candidates}
    scores = _pool(run, outers, product(candidates, buffers_km), len(labels.samples))
    chosen, choosing = labels.choose(run, folds, scores)
    validation = Validation(buffers_km, folds, scores, chosen)
    held_out = pd.concat(
        (labels.samples.assign(**one.key(km), score=own) for (one, km), own in scores.items()),
        ignore_index=True,
    )
    measured = labels.measure(run, validation)
    skill = validation.skill(measured.tables["metrics"], labels.headline_metric)
    headline = skill[["buffer_km", "value", "low", "high"]].to_dict("records")
    summary = {**chosen._asdict(), labels.headline_metric: headline}
    outputs += buffering + Outputs(summary, tables={"held_out": held_out}) + choosing + measured
    return validation, outputs


def hold_out(
    run: Run, labels: Labels, splits: list[Split], buffers_km: list[float]
) -> list[OuterFold]:
    """Tune each split, and test it at each buffer that leaves both classes to train on."""
    effort = strategy_of(run.config, len(labels.samples)).rungs[-1].effort

    def masks_of(split: Split) -> dict[float, np.ndarray]:
        masks = {km: split.training.without(split.fold, km) for km in buffers_km}
        return {km: mask for km, mask in masks.items() if split.training.can_train(mask)}

    def outer_fold(split: Split) -> OuterFold:
        tuning, training = labels.tune(run, split), split.training
        fit, test = tuning.fit(run, split), training.folds == split.fold
        refits = {
            km: fit.on(training, mask).test(test).using(effort=effort)
            for km, mask in masks_of(split).items()
        }
        return OuterFold(split, tuning, fit, run.compute_keyed(refits))

    for split in splits:
        labels.expect_tuning(run, split)
    refits = sum(len(masks_of(split)) for split in splits)
    run.progress.expect(refits, refits * effort)
    return run.side_by_side(outer_fold, splits)


@task
def choose_buffer(store: Store, shapes: Ref[np.ndarray], labels: np.ndarray, seed: int) -> dict:
    """A buffer from the range of the labels, with the reason for it."""
    return asdict(choose_buffer_km(shapes.load(store), labels, seed=seed))


def _pool(
    run: Run, outers: list[OuterFold], keys: Iterable[tuple[Candidate, float]], samples: int
) -> dict[tuple[Candidate, float], np.ndarray]:
    scores = {key: np.full(samples, np.nan) for key in keys}
    refits = [(outer.split, km, ref) for outer in outers for km, ref in outer.scores.items()]
    loaded = run.load((ref for *_, ref in refits), "samples")
    for ((candidate, training, fold), km, _), found in zip(refits, loaded, strict=True):
        scores[candidate, km][training.rows[training.folds == fold]] = found.samples
    return scores


def _note_gpus(run: Run) -> Outputs:
    on_gpu = sorted({name for name in run.config.models if run.devices.fits_on_gpu(name)})
    note = f"Fitted on a GPU, whose figures differ a little from a CPU's: {some(on_gpu)}."
    return Outputs(notes=[note] if on_gpu else [])


def _choose_buffers(run: Run, labels: Labels) -> tuple[list[float], Outputs]:
    """The study's buffers in kilometres, from 0 up, with `auto` worked out."""
    asked, outputs = run.config.validation.buffers_km, Outputs()
    buffers_km = {0.0, *(float(km) for km in asked if km != "auto")}
    if "auto" in asked:
        classes = labels.samples["label"].to_numpy(np.int8)
        (choice,) = run.gather([choose_buffer(labels.shapes, classes, run.config.seed)])
        buffers_km.add(choice["buffer_km"])
        note = f"A buffer was chosen before any model was scored. {choice['reason']}"
        outputs = Outputs({"auto_buffer": choice}, [note])
    return sorted(buffers_km), outputs + Outputs(notes=_wide_windows(run.config, max(buffers_km)))


def _wide_windows(config: Config, buffer_km: float) -> list[str]:
    # Buffers are from edge to edge, so the cells' centres are one cell further apart.
    apart_km = round(buffer_km + config.grid.resolution_m / 1000, 6)
    return [
        f"Layer {name} has windows {source.widest_window_km:g} km wide, and the widest "
        f"buffer is {buffer_km:g} km. Training and tested cells share input pixels, which "
        "may flatter the skill. Add a buffer that wide to validation.buffers_km."
        for name in config.predictors
        if isinstance(source := config.layers[name], FineSource)
        and round(source.widest_window_km, 6) > apart_km
    ]
