"""The `analyses` block of a study file, whose keys the analyses themselves declare."""

from functools import cache
from inspect import getdoc
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, ValidationInfo, create_model

from ogfcloud.config.base import Settings
from ogfcloud.parts import Registry

if TYPE_CHECKING:
    from ogfcloud.analyses.base import Analysis

ANALYSES: "Registry[Analysis]" = Registry(
    "analyses",
    summaries="summaries:Summaries",
    compare="compare:Compare",
    checks="checks:Checks",
    difficulty="difficulty:Difficulty",
    contrasts="contrasts:Contrasts",
    sweep="sweep:Sweep",
    autocorrelation="autocorrelation:Autocorrelation",
    overlap="scores:Overlap",
    reliability="scores:Reliability",
    pixel_metrics="scores:PixelMetrics",
    breakdown="breakdown:Breakdown",
    existing_maps="existing_maps:ExistingMaps",
    importance="explain:Importance",
    explain="explain:PartialDependence",
    drivers="drivers:Drivers",
    gain="diagnostics:Gain",
    tuning="diagnostics:TuningGain",
    leave_one_fold_out="sensitivity:LeaveOneFoldOut",
    pixel_weighting="sensitivity:PixelWeighting",
    training_seeds="sensitivity:TrainingSeeds",
    block_count="sensitivity:BlockCount",
)
"""In the order of their sections in the report."""


class AnalysisSettings(Settings):
    """What to work out beside the map. ``analyses: all`` stands for ``{all: true}``."""

    kinds: ClassVar[dict[str, type["Analysis"]]]
    """Our own analyses, and those of other packages that the study names."""

    all: bool = False
    """Also run the slow analyses, except those that are set to false."""

    @property
    def chosen(self) -> dict[str, "Analysis"]:
        """The analyses that are switched on, with their settings."""
        return {
            name: kind.model_validate({key: getattr(self, key) for key in kind.model_fields})
            for name, kind in self.kinds.items()
            if not kind.switchable or self.wants(name)
        }

    def wants(self, analysis: str) -> bool:
        """Whether an analysis is switched on."""
        choice = getattr(self, analysis)
        return self.all if choice is None else bool(choice)


def parse_analyses(block: Any, info: ValidationInfo) -> AnalysisSettings:
    """Check the block. Another package's analysis has keys in it only where its name is one."""
    if isinstance(block, AnalysisSettings):
        return block
    if not isinstance(block, dict):
        if str(block).strip().lower() != "all":
            raise ValueError("write `all`, or switches such as {sweep: true}")
        block = {"all": True}
    return settings_of(tuple(ANALYSES.used(block))).model_validate(block, context=info.context)


@cache
def settings_of(names: tuple[str, ...]) -> type[AnalysisSettings]:
    """The class of a block with the keys of these analyses."""
    kinds, fields = {name: ANALYSES[name] for name in names}, dict[str, Any]()
    for name, kind in kinds.items():
        if kind.slow:
            about = f"{getdoc(kind)} Slow, and so off by default."
            fields[name] = bool | None, Field(None, description=about)
        elif kind.switchable:
            fields[name] = bool, Field(True, description=getdoc(kind))
        fields |= {key: (field.annotation, field) for key, field in kind.model_fields.items()}
    block = create_model(
        "AnalysisSettings", __base__=AnalysisSettings, __doc__=getdoc(AnalysisSettings), **fields
    )
    block.kinds = kinds
    return block
