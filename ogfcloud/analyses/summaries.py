"""Hectares by forest type, and inside the area of applicability."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ogfcloud.analyses.base import Analysis
from ogfcloud.core.ground import AoaTile
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.run import Run
from ogfcloud.core.shares import in_forest_mask
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.summaries import applicable_cells, hectares_by_type
from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import hectares, percent, share_bar
from ogfcloud.report.tables import csv_path
from ogfcloud.report.words import Words, renamed, words
from ogfcloud.result import Result
from ogfcloud.stages.aoa import Aoa
from ogfcloud.stages.cube import build_layers
from ogfcloud.stages.hectares import ClassedMap

_ELEVATION = "elevation_m"
_GROUPINGS = {"all": "All", "nearest_label": "Nearest training pixel", "elevation": "Elevation"}


class Summaries(Analysis):
    """Hectares by forest type, and inside the area of applicability."""

    title = "Hectares"
    follows = "Maps"

    def check(self, inputs: Inputs) -> None:
        """Refuse a forest mask that is not one band of shares."""
        if name := inputs.config.region_forest:
            inputs.check_mask("aoa.forest", name, inputs.aoa_grid)

    def run(self, run: Run, classed: ClassedMap, aoa: Aoa) -> Outputs:
        """With no forest mask, the area of applicability is summed over all ground assessed."""
        mask, cube, tables, notes = run.config.region_forest, aoa.cube, {}, []
        if classed.parcels is not None and "forest_type" in classed.parcels:
            tables["hectares_by_type"] = hectares_by_type(classed.parcels)
        terrain = [name for name, one in cube.layers.items() if _ELEVATION in one.layout.bands][:1]
        forest, outputs = build_layers(run, cube.grid, [mask] if mask else [])
        counts = run.gather(
            count_tile(ref, cube.tile(tile, terrain), forest.tile(tile, forest.layers))
            for tile, ref in aoa.tiles.items()
        )
        areas = pd.concat(counts).groupby(["by", "group"], sort=False).sum() * cube.grid.cell_ha
        shown = areas.any(axis=1) | (areas.index.get_level_values("by") == "all")
        table = areas[shown].add_suffix("_ha").reset_index()
        tables["applicable_hectares"] = table.assign(ground="forest" if mask else "assessed")
        if mask and (lacking := 1 - forest.coverage[mask]) > 0.001:
            notes.append(
                f"The forest mask has no data for {lacking:.1%} of the ground that applicability "
                "is assessed on. That ground is not counted as forest."
            )
        return outputs + Outputs(notes=notes, tables=tables)

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Both summaries, where the result has them."""
        if "hectares_by_type" in result.tables:
            rows, said = result.table("hectares_by_type"), words(result)
            cells = {
                "Forest type": rows["forest_type"],
                "Mapped (ha)": rows["mapped_ha"].map(hectares),
                f"Classed as {said.name} (ha)": rows["classified_ha"].map(hectares),
                f"{said.title} (ha)": rows["old_growth_ha"].map(hectares),
                "Share of the type": (rows["old_growth_ha"] / rows["mapped_ha"]).map(share_bar),
            }
            files = [csv_path("hectares_by_type")]
            caption = "The summary's estimate, divided by labels and probabilities."
            yield Table(
                f"{said.title} by forest type", pd.DataFrame(cells), files, caption, limit=50
            )
        if "applicable_hectares" in result.tables:
            yield _applicable(result.table("applicable_hectares"), words(result))


@task
def count_tile(
    store: Store, assessed: Ref[AoaTile], terrain: CubeTile, forest: CubeTile
) -> pd.DataFrame:
    """Count the cells of a tile of the AOA. `terrain` and `forest` have one layer or none."""
    tile = assessed.load(store)
    applicable, nearest = tile.applicable.ravel(), tile.nearest_label.ravel()
    cells, elevation_m = np.flatnonzero(~np.isnan(applicable)), None
    if forest.layers:
        shares = forest.read(store).rows(np.arange(len(applicable)))
        cells = np.flatnonzero(in_forest_mask(shares, forest.layers[0].name))
    if terrain.layers:
        band = terrain.layers[0].layout.bands.index(_ELEVATION)
        elevation_m = terrain.read(store).rows(cells)[:, band]
    return applicable_cells(applicable[cells], nearest[cells], elevation_m)


def _applicable(rows: pd.DataFrame, said: Words) -> Table:
    """Shares only: hectares outside would be taken for the summary's, which are of other ground."""
    total = rows["inside_ha"] + rows["outside_ha"] + rows["unassessed_ha"]
    cells = {
        "By": rows["by"].map(_GROUPINGS),
        "Group": rows["group"].apply(renamed, name=said.name).where(rows["by"] != "all", ""),
        "Hectares": total.map(hectares),
        "No data": (rows["unassessed_ha"] / total).map(percent),
        "Inside the AOA": (rows["inside_ha"] / total).map(share_bar),
    }
    if not rows["unassessed_ha"].any():
        del cells["No data"]
    caption = (
        "The summary counts only the mapped ground. New labels would help most outside the AOA, "
        f"where the nearest training pixel is {said.name}."
    )
    ground = "forest" if rows["ground"].iloc[0] == "forest" else "ground"
    if ground != "forest":
        caption += " The study names no forest mask, so open land is counted too."
    title = f"All {ground} that was assessed, whether it is mapped or not"
    return Table(title, pd.DataFrame(cells), [csv_path("applicable_hectares")], caption)
