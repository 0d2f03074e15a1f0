"""The stages of a presence-only study, which has known sites in place of labelled parcels."""

from collections.abc import Callable

from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.presence.aoa import assess_forest
from ogfcloud.stages.presence.checks import check_map
from ogfcloud.stages.presence.compare import compare_maps
from ogfcloud.stages.presence.map import map_likelihood
from ogfcloud.stages.presence.model import explain_models, fit_models
from ogfcloud.stages.presence.samples import draw
from ogfcloud.stages.presence.validate import validate_regions
from ogfcloud.stages.publish import publish
from ogfcloud.stages.run import Run

PRESENCE_STAGES: dict[str, Callable[[Run], object]] = {
    "cube": build_cube,
    "table": draw,
    "validate": validate_regions,
    "model": fit_models,
    "explain": explain_models,
    "map": map_likelihood,
    "aoa": assess_forest,
    "compare": compare_maps,
    "checks": check_map,
    "report": publish,
}
