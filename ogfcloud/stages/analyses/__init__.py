"""The analyses that a study can switch on. Each is a stage, named as its switch is."""

from collections.abc import Callable

from ogfcloud.config.study import Config
from ogfcloud.stages.analyses import (
    autocorrelation,
    breakdown,
    contrasts,
    diagnostics,
    existing,
    other_maps,
    scores,
    sensitivity,
    summaries,
    sweep,
)
from ogfcloud.stages.difficulty import measure_difficulty
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.run import Run

Stage = Callable[[Run], object]


def _switched(**stages: Stage) -> dict[str, Stage]:
    def if_wanted(name: str) -> Stage:
        return lambda run: run.get(stages[name]) if run.config.analyses.wants(name) else None

    return {name: if_wanted(name) for name in stages}


OF_THE_MODELS = _switched(
    contrasts=contrasts.compare_candidates,
    breakdown=breakdown.break_down,
    overlap=scores.measure_overlap,
    pixel_metrics=scores.measure_pixels,
    gain=diagnostics.share_gain,
    tuning=diagnostics.diagnose_tuning,
    leave_one_fold_out=sensitivity.vary_folds,
    block_count=sensitivity.vary_blocks,
    pixel_weighting=sensitivity.vary_weights,
    training_seeds=sensitivity.vary_seeds,
    autocorrelation=autocorrelation.measure_autocorrelation,
    sweep=sweep.sweep_buffers,
    reliability=scores.measure_reliability,  # last, since it fits the final model
)
OF_THE_MAP = _switched(
    difficulty=measure_difficulty,
    existing_maps=existing.score_existing_maps,
    summaries=summaries.summarise,
)


def check_analyses(inputs: Inputs) -> None:
    """Find the mistakes in the files that analyses read."""
    for name in inputs.config.analyses.existing_maps:
        other_maps.open_map(inputs, name)
    if inputs.config.analyses.summaries:
        summaries.check_forest(inputs)


def count_refits(config: Config, folds: int, tuning_fits: int) -> dict[str, int]:
    """The most fits that each analysis adds. `tuning_fits` is what one candidate's search takes."""
    candidates, buffers = len(config.sets) * len(config.models), {0, *config.validation.buffers_km}
    schemes = 2 if config.parcels and config.parcels.forest_type else 1
    seeds = (sensitivity.SEEDS - 1) * min(len(buffers), sensitivity.SEEDED_BUFFERS)
    added = sweep.lacks_coordinates(config)
    arms = 2 * len(set(config.analyses.sweep_km) - {0})
    fits = {
        "pixel_weighting": candidates * folds * schemes,
        "training_seeds": candidates * folds * seeds,
        "sweep": (len(config.sets) + added) * folds * arms + added * (tuning_fits + folds),
    }
    return {name: count for name, count in fits.items() if config.analyses.wants(name)}
