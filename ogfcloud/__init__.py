"""Map old-growth forest from satellite data, and say how far the map can be trusted."""

import gc
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ogfcloud.errors import InputError

if TYPE_CHECKING:
    from ogfcloud.commands.compare import compare
    from ogfcloud.commands.cross_validate import cross_validate
    from ogfcloud.mapping.applicability import Applicability
    from ogfcloud.models.scorer import TreeScorer
    from ogfcloud.result import Result
    from ogfcloud.study import Study
    from ogfcloud.survey.design import design_survey
    from ogfcloud.survey.estimate import estimate_survey
    from ogfcloud.survey.estimators import estimate_area
    from ogfcloud.validation.folds import SpatialFolds

__version__ = "0.3.0"
__all__ = [
    "Applicability",
    "InputError",
    "Result",
    "SpatialFolds",
    "Study",
    "TreeScorer",
    "compare",
    "cross_validate",
    "design_survey",
    "estimate_area",
    "estimate_survey",
]

# Optuna imports tqdm's widgets, which nothing here shows. A notebook without them would be warned.
warnings.filterwarnings("ignore", "IProgress not found", module=r"tqdm\.auto")

# Imported on first use: the scientific stack takes seconds to load, and `--help` needs none of it.
_HOMES = {
    "Applicability": "mapping.applicability",
    "Result": "result",
    "SpatialFolds": "validation.folds",
    "Study": "study",
    "TreeScorer": "models.scorer",
    "compare": "commands.compare",
    "cross_validate": "commands.cross_validate",
    "design_survey": "survey.design",
    "estimate_area": "survey.estimators",
    "estimate_survey": "survey.estimate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ogfcloud' has no attribute {name!r}")
    collecting = gc.isenabled()
    gc.disable()  # imports leave no garbage, and the search for it takes a fifth of their time
    try:
        return getattr(import_module(f"ogfcloud.{_HOMES[name]}"), name)
    finally:
        if not gc.get_freeze_count():  # count them all as old, which spares two more searches
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
