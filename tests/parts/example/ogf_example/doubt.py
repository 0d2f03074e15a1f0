"""An example of an analysis: the hectares whose probability is far from both 0 and 1."""

from ogfcloud.analyses.base import Analysis
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.engine.tasks import task
from ogfcloud.report.blocks import Text
from ogfcloud.stages.hectares import ClassedMap


class Doubt(Analysis):
    """Hectares in doubt."""

    title = "Doubt"

    doubt_from: float = 0.1
    """How far from 0 and 1 a probability must be."""

    def run(self, run: Run, classed: ClassedMap) -> Outputs:
        counts = run.gather(count_doubtful(ref, self.doubt_from) for ref in classed.tiles.values())
        return Outputs(summary={"doubtful_ha": sum(counts) * run.inputs.grid.cell_ha})

    @staticmethod
    def report(result):
        if "doubtful_ha" in result.summary:
            yield Text(f"{result.summary['doubtful_ha']:g} ha are in doubt.")


@task
def count_doubtful(store, tile, margin):
    """Count in one mapped tile."""
    return (abs(tile.load(store).probability - 0.5) < 0.5 - margin).sum()
