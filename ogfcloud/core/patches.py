"""Patches of old-growth: what each tile holds of them, and their ranking."""

from collections.abc import Mapping, Sequence

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.grid import Grid
from ogfcloud.io.vectors import to_gpx
from ogfcloud.mapping.patches import Pieces, find_pieces, inner_points, join_pieces
from ogfcloud.parcels.settings import PATCH_COLUMNS
from ogfcloud.report.tables import to_csv


def find_patches(
    old: np.ndarray,
    corner: tuple[int, int],
    probability: np.ndarray,
    applicable: np.ndarray,
    labels: np.ndarray,
    zonings: Sequence[Sequence[np.ndarray]],
    min_cells: int,
) -> Pieces:
    """The pieces of a mask of a tile. The other planes say what is known of each pixel."""
    sums = {
        "probability": probability,
        "assessed": ~np.isnan(applicable),
        "applicable": applicable == 1,
        "old": labels == 1,
        "other": labels == 0,
        "merit": np.where(labels < 0, probability * (applicable != 0), labels),
    }
    codes = {f"zoning {number}": sheets for number, sheets in enumerate(zonings)}
    return find_pieces(old, corner, sums=sums, codes=codes, min_cells=min_cells)


def rank_patches(
    tiles: Sequence[Pieces], grid: Grid, zonings: Mapping[str, gpd.GeoDataFrame]
) -> gpd.GeoDataFrame:
    """Whole patches, by the old-growth that each is expected to hold where the model applies."""
    found = join_pieces(tiles, grid.geobox)
    # Rounding keeps the order in which tiles were added from deciding between equals.
    order = np.lexsort([-found["probability"].round(6), -found["merit"].round(6)])
    found = found.iloc[order].reset_index(drop=True)
    patches = found[["geometry"]].assign(
        rank=found.index + 1,
        area_ha=found["cells"] * grid.cell_ha,
        probability=found["probability"] / found["cells"],
        applicable_share=found["applicable"] / found["assessed"],
        labelled=found["old"] + found["other"] > 0,
        labelled_old_ha=found["old"] * grid.cell_ha,
        labelled_other_ha=found["other"] * grid.cell_ha,
        **inner_points(found),
    )
    for number, (name, zones) in enumerate(zonings.items()):
        names = zones["zone"].cat.categories.tolist()
        listed = ["; ".join(names[code] for code in own) for own in found[f"zoning {number}"]]
        patches[name] = pd.Series(listed, dtype=str).replace("", None)
    return patches[[*PATCH_COLUMNS, *zonings, "geometry"]]


def field_files(patches: gpd.GeoDataFrame) -> dict[str, bytes]:
    """The patches as a table and as waypoints, by the files' endings."""
    words = "{0.area_ha:,.1f} ha, probability {0.probability:.2f}".format
    waypoints = patches[["latitude", "longitude"]].assign(
        name=[f"Patch {rank}" for rank in patches["rank"]],
        desc=list(map(words, patches[["area_ha", "probability"]].itertuples())),
    )
    return {"csv": to_csv(pd.DataFrame(patches.drop(columns="geometry"))), "gpx": to_gpx(waypoints)}
