"""What each model of a presence-only map learnt from, leans on, and applies to."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis
from ogfcloud.core.fitting import load_model
from ogfcloud.core.map_model import Scorer
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.table import PixelTable
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.presence.predictors import partial_dependence
from ogfcloud.report.blocks import Block, Picture, Table, Text
from ogfcloud.report.numbers import share_bar
from ogfcloud.report.pictures import chart, colour_key, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result
from ogfcloud.stages.aoa import Aoa
from ogfcloud.stages.model import FinalFit, FittedModel
from ogfcloud.stages.presences import PresenceLabels

_LEADING_BANDS = 6
_MOST_CHARTS = 12


class Importance(Analysis):
    """Each region's samples, bands and area of applicability."""

    switchable = False
    title = "Band importance"

    def run(self, labels: PresenceLabels, model: FittedModel, aoa: Aoa) -> Outputs:
        """Describe the mapped models."""
        finals, areas = _by_region(model), aoa.by_scope
        classes = [final.fit.labels for final in finals.values()]
        regions = {
            "region": list(finals),
            "presences": [(own == 1).sum() for own in classes],
            "pseudo_absences": [(own == 0).sum() for own in classes],
            "bands": [len(final.fit.table.bands) for final in finals.values()],
            "forest_ha": areas["assessed_ha"],
            "not_applicable_ha": areas["assessed_ha"] - areas["applicable_ha"],
            "aoa_threshold": areas["threshold"],
        }
        importance = {
            name: pd.DataFrame({"band": one.fit.table.bands, "importance": one.stored.importance})
            for name, one in finals.items()
        }
        tables = {"regions": pd.DataFrame(regions), "importance": _joined(importance)}
        pruning = {name: final.tuning.history for name, final in finals.items()}
        if any(map(len, pruning.values())):
            tables["pruning"] = _joined(pruning)
        return Outputs(tables=tables)

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Each region's leading bands."""
        if "importance" not in result.tables:
            return
        regions = result.table("importance").groupby("region", sort=False)
        rows = pd.concat(own.nlargest(_LEADING_BANDS, "importance") for _, own in regions)
        bars = rows["importance"].map(share_bar)
        cells = {"Region": rows["region"], "Band": rows["band"], "Importance": bars}
        files = [csv_path(name) for name in ("importance", "pruning") if name in result.tables]
        caption = (
            "A band also stands for those that were pruned for resembling it. It may describe how "
            "the known sites were chosen, and is not shown to be a cause."
        )
        yield Table("Leading bands", pd.DataFrame(cells), files, caption)


class PartialDependence(Analysis):
    """The likelihood along each model's leading bands."""

    switchable = False
    title = "Partial dependence"

    def run(self, run: Run, labels: PresenceLabels, model: FittedModel) -> Outputs:
        """Trace each region's model over its own samples."""
        finals = _by_region(model)
        curves = run.gather(
            trace_bands(
                final.scorer,
                final.fit.table,
                np.argsort(-final.stored.importance, kind="stable")[:_LEADING_BANDS].tolist(),
                labels.squares[final.split.training.rows],
            )
            for final in finals.values()
        )
        return Outputs(
            tables={"partial_dependence": _joined(dict(zip(finals, curves, strict=True)))}
        )

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """A chart for each leading band, with a line for each region in which it leads."""
        if "partial_dependence" not in result.tables:
            return
        curves = result.table("partial_dependence")
        colours = colour_key(curves["region"])
        shares = result.table("importance").groupby("band")["importance"].max()
        yield Text(
            "Each line is the mean likelihood of a region's samples when one band is set to a "
            "value. Shading is a 95% interval from resampling squares under one fitted model: "
            "other samples would move the line further."
        )
        for band in shares[curves["band"].unique()].nlargest(_MOST_CHARTS).index:
            axes, own = chart("Value of the band", "Relative likelihood"), curves["band"] == band
            legend = {}
            for region, curve in curves[own].groupby("region", sort=False):
                legend[region] = colour = colours[region]
                axes.plot(curve["value"], curve["mean"], color=colour)
                axes.fill_between(
                    curve["value"], curve["low"], curve["high"], color=colour, alpha=0.2
                )
            axes.set_ylim(0, 1)
            yield Picture(band, to_png(axes), [csv_path("partial_dependence")], "", legend)


@task
def trace_bands(
    store: Store, scorer: Scorer, table: PixelTable, bands: list[int], squares: np.ndarray
) -> pd.DataFrame:
    """The partial dependence of a model on some of its bands."""
    rows = table.take(store, np.arange(len(squares)))
    score = load_model(store, scorer.model, scorer.recipe).score
    curves = {
        table.bands[band]: partial_dependence(score, rows, band, squares, seed=table.seed)
        for band in bands
    }
    return pd.concat(curves, names=["band"]).reset_index("band")


def _by_region(model: FittedModel) -> dict[str, FinalFit]:
    return {final.split.training.scope.name: final for final in model.finals}


def _joined(by_region: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(by_region, names=["region"]).reset_index("region")
