"""An example of a stage: the hectares whose probability lies between 0.1 and 0.9."""

from ogfcloud.engine.records import load
from ogfcloud.engine.tasks import task
from ogfcloud.stages.map import map_parcels


def measure_doubt(run):
    """Count in each mapped tile, and add the total to the summary."""
    tasks = [task(count_doubtful, address) for address in run.get(map_parcels).records.values()]
    pixels = sum(record["pixels"] for record in run.gather("doubt", tasks))
    run.findings.summary["doubtful_ha"] = pixels * run.inputs.grid.cell_ha


def count_doubtful(store, mapped):
    """Task: count in the tile whose record lies at this address."""
    probability = load(store, mapped, "probability")["probability"]
    return {"pixels": ((probability > 0.1) & (probability < 0.9)).sum()}
