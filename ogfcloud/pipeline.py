"""The one list of stages, and the one rule by which they run.

A stage runs if all that it takes is there: given at the start, or by an earlier stage. So the kind
of a study's inputs decides its labels, and a saved model takes the place of all that learns.
"""

from collections.abc import Iterable
from inspect import signature

from ogfcloud.config.study import Config
from ogfcloud.core.devices import check_models
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.labels import Labels
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.presence_inputs import PresenceInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs, Stage, Values
from ogfcloud.errors import InputError, suggest
from ogfcloud.result import Result
from ogfcloud.stages.aoa import Aoa, assess_applicability
from ogfcloud.stages.area import map_replicates, refit_replicates
from ogfcloud.stages.change import compare
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.drift import check_drift, report_drift
from ogfcloud.stages.estimate import estimate_area
from ogfcloud.stages.ground import find_forest, find_ground
from ogfcloud.stages.hectares import ClassedMap, count_hectares
from ogfcloud.stages.map import Map, map_ground, map_likelihood
from ogfcloud.stages.model import fit_model
from ogfcloud.stages.parcels import label_parcels
from ogfcloud.stages.presences import label_presences
from ogfcloud.stages.publish import publish
from ogfcloud.stages.region import check_region, map_region
from ogfcloud.stages.saved import (
    SavedModel,
    load_saved_calibration,
    load_saved_model,
    load_saved_replicates,
)
from ogfcloud.stages.travel import measure_on_new_labels
from ogfcloud.stages.validate import validate

STAGES = [
    Stage("model", load_saved_model),
    Stage("cube", build_cube),
    Stage("table", label_parcels),
    Stage("table", find_forest),
    Stage("table", label_presences),
    Stage("validate", validate),
    Stage("model", fit_model),
    Stage("map", find_ground),
    Stage("drift", check_drift),
    Stage("map", map_ground),
    Stage("map", report_drift),
    Stage("map", map_likelihood),
    Stage("area", estimate_area),
    Stage("area", load_saved_calibration),
    Stage("area", refit_replicates),
    Stage("area", load_saved_replicates),
    Stage("skill", measure_on_new_labels),
    Stage("aoa", assess_applicability),
    Stage("hectares", count_hectares),
    Stage("hectares", map_replicates),
    Stage("region", map_region),
    Stage("change", compare),
]
REPORT = "report"
"""The last stage, which publishes the outputs of all others."""

_MAPS = (Map, ClassedMap, Aoa)
"""The outputs of a stage that takes none of these stay true wherever the model is applied."""


StudyInputs = ParcelInputs | PresenceInputs


def read_inputs(config: Config) -> StudyInputs:
    """A study's inputs, of the kind that its labels call for."""
    if config.from_result:
        saved = SavedModel.at(config.from_result)
        return ParcelInputs(saved.narrow(config), source=saved.result)
    return (PresenceInputs if config.presences else ParcelInputs)(config)


def borrowed(inputs: Inputs) -> SavedModel | None:
    """The model that `from_result` gives to a study's stages."""
    source = inputs.source if isinstance(inputs, ParcelInputs) else None
    return SavedModel(source, travels=True) if source else None


def check(inputs: Inputs, saved: SavedModel | None = None) -> None:
    """Find every mistake that can be known before the heavy work."""
    check_models(inputs.config)
    if (saved := saved or borrowed(inputs)) and isinstance(inputs, ParcelInputs):
        saved.check(inputs)
    else:
        inputs.check()
    runs = {stage.name for stage in schedule(inputs, *filter(None, [saved]))}
    for name, analysis in inputs.config.analyses.chosen.items():
        if name in runs:
            analysis.check(inputs)
    check_region(inputs)


def schedule(inputs: Inputs, *given: object, until: str = REPORT) -> list[Stage]:
    """The stages that run, with each analysis as early as what it takes is there."""
    kinds: set[type] = {Run, type(inputs), *map(type, filter(None, [*given, borrowed(inputs)]))}
    waiting, stages = _analyses(inputs.config), []
    for stage in STAGES:
        learns = stage.gives and issubclass(stage.gives, Labels)
        if stage.can_run(kinds) and not (learns and SavedModel in kinds):
            kinds |= {stage.gives} if stage.gives else set()
            stages += [stage, *(analysis for analysis in waiting if analysis.can_run(kinds))]
            waiting = [analysis for analysis in waiting if analysis not in stages]
    if until == REPORT:
        return stages
    names = [stage.name for stage in stages]
    if until not in names:
        raise InputError(f"There is no stage {until!r}. {suggest(until, [*names, REPORT])}")
    return stages[: len(names) - names[::-1].index(until)]


def compute(run: Run, stages: Iterable[Stage], *given: object) -> tuple[Values, Outputs]:
    """Run stages, and return their values and their outputs."""
    values = Values([run, run.inputs, *given, borrowed(run.inputs)])
    outputs, of_model = Outputs(), Outputs()
    for stage in stages:
        run.lease.check_now_and_then()
        run.progress.begin(stage.name)
        value, own = stage(values)
        values.append(value)
        outputs += own
        if not any(issubclass(kind, _MAPS) for kind in stage.takes.values()):
            of_model += own
    devices = Outputs(run.devices.summary)
    return values, Outputs(card=_carried(of_model + devices)) + outputs + devices


def run_pipeline(run: Run, *given: object, until: str = REPORT) -> Result | None:
    """Run a study, and publish it unless it stops early."""
    stages = schedule(run.inputs, *given, until=until)

    def attempt() -> Result | None:
        _, outputs = compute(run, stages, *given)
        if until != REPORT:
            return None
        run.lease.check_now_and_then()
        run.progress.begin(REPORT)
        return publish(run, outputs)

    return run.mending(attempt)


def _carried(of_model: Outputs) -> dict[str, object]:
    """The card's list of what an update takes over from the result of its model."""
    return {
        "summary": of_model.summary,
        "notes": of_model.notes,
        "tables": [name for name in of_model.tables if name != "layers"],
        "parcels": list(of_model.parcels),
        "vectors": list(of_model.vectors),
    }


def _analyses(config: Config) -> list[Stage]:
    """Refuse one that asks for what no stage gives, since it would never run."""
    offered = {Run, ParcelInputs, PresenceInputs, *(one.gives for one in STAGES if one.gives)}
    stages = [Stage(name, analysis.run) for name, analysis in config.analyses.chosen.items()]
    for stage in stages:
        if set(stage.takes) != set(signature(stage.function).parameters) or not stage.can_run(
            offered
        ):
            raise InputError(
                f"analyses.{stage.name}: annotate each parameter of its `run` with one of "
                f"{', '.join(sorted(kind.__name__ for kind in offered))}."
            )
    return stages
