"""The stages of a run. Each says what it reads, which tasks it runs and what it finds."""

from collections.abc import Callable

from ogfcloud.stages.analyses import OF_THE_MAP, OF_THE_MODELS, check_analyses
from ogfcloud.stages.aoa import assess_applicability
from ogfcloud.stages.area import bootstrap_area
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.devices import check_models
from ogfcloud.stages.drivers import explain_parcels
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.map import map_parcels
from ogfcloud.stages.model import train_final_model
from ogfcloud.stages.publish import publish
from ogfcloud.stages.region import check_region, map_region
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.stages.validate import validate


def check(inputs: Inputs) -> None:
    """Find every mistake that can be known before the heavy work."""
    check_models(inputs.config)
    inputs.check()
    check_analyses(inputs)
    check_region(inputs)


STAGES: dict[str, Callable[[Run], object]] = {
    "cube": build_cube,
    "table": build_table,
    "validate": validate,
    # Before the final model, whose card lists the tables that stay true in an update.
    **OF_THE_MODELS,
    "model": train_final_model,
    "map": map_parcels,
    "area": bootstrap_area,
    "aoa": assess_applicability,
    "drivers": explain_parcels,
    "region": map_region,
    **OF_THE_MAP,
    "report": publish,
}
