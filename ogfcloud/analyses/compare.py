"""How alike the maps of a presence-only study's feature sets and models would be."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis
from ogfcloud.core.ground import (
    GroundTile,
)
from ogfcloud.core.labels import Validation
from ogfcloud.core.map_model import Scorer
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import count, plain
from ogfcloud.report.tables import csv_path, of_mapped, side_by_side
from ogfcloud.result import Result
from ogfcloud.stages.map import Map, score_owned
from ogfcloud.stages.model import fit_on_all
from ogfcloud.stages.presences import PresenceLabels

COMPARED_CELLS = 200_000
"""A larger forest is sampled down to about this many cells."""


class Compare(Analysis):
    """Correlations between the candidates' maps."""

    switchable = False
    title = "Other models' maps"
    follows = "Skill"

    def run(
        self, run: Run, cube: Cube, labels: PresenceLabels, validation: Validation, mapped: Map
    ) -> Outputs:
        """Fit every candidate on all samples, and correlate every two over each region's forest."""
        candidates, forest = list(validation.folds), mapped.ground
        if len(candidates) < 2:
            return Outputs()
        finals = fit_on_all(run, labels, candidates)
        scorers = {c: [f.scorer for f in finals if f.split.candidate == c] for c in candidates}
        share, sets = min(COMPARED_CELLS / forest.pixels.sum(), 1.0), run.config.sets
        parts = run.gather(
            score_share(
                ref, [(cube.tile(t, sets[c.feature_set]), scorers[c]) for c in candidates], share
            )
            for t, ref in forest.tiles.items()
        )
        scores, rows = pd.concat(parts), []
        for number, region in enumerate(labels.inputs.regions):
            own = scores[scores["region"] == number].drop(columns="region")
            pearson = own.corr().to_numpy()
            for (a, first), (b, second) in combinations(enumerate(candidates), 2):
                rows.append((region, *first, *second, pearson[a, b], len(own)))
        columns = ["feature_set", "model", "other_feature_set", "other_model", "pearson", "cells"]
        return Outputs(
            tables={"map_correlations": pd.DataFrame(rows, columns=["region", *columns])}
        )

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """The mapped candidate beside each of the others."""
        if "map_correlations" not in result.tables:
            return
        summary, pairs = result.summary, result.table("map_correlations")
        swap = {name: f"other_{name}" for name in ("feature_set", "model")}
        before = pairs[(pairs[[*swap.values()]] == [summary[name] for name in swap]).all(axis=1)]
        after = of_mapped(result, "map_correlations").drop(columns=[*swap])
        rows = pd.concat([before, after.rename(columns={b: a for a, b in swap.items()})])
        caption = (
            f"Pearson's r over {count(pairs.groupby('region')['cells'].first().sum())} forest "
            "cells. Models of equal skill can still draw different maps. The file has every pair."
        )
        cells = side_by_side(rows, rows["region"], rows["pearson"].map(plain))
        title = f"Correlation with the map of {summary['feature_set']}, {summary['model']}"
        yield Table(title, cells, [csv_path("map_correlations")], caption)


@task
def score_share(
    store: Store, forest: Ref[GroundTile], maps: list[tuple[CubeTile, list[Scorer]]], share: float
) -> pd.DataFrame:
    """The `region` and each map's score of a share of a tile's forest, the same for any tiling."""
    owners = forest.load(store).owners
    drawn = owners >= 0
    drawn[owners >= 0] = maps[0][0].lots(owners >= 0) / 2.0**64 <= share
    scores = {
        str(number): score_owned(store, tile, np.where(drawn, owners, -1), scorers)[drawn]
        for number, (tile, scorers) in enumerate(maps)
    }
    return pd.DataFrame({"region": owners[drawn], **scores})
