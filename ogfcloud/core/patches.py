"""Patches of old-growth: what each tile holds of them, and their ranking."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
from odc.geo.geobox import GeoBox

from ogfcloud.engine.records import Ref
from ogfcloud.engine.runner import Runner
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.grid import Grid, Tile
from ogfcloud.io.vectors import to_gpx
from ogfcloud.mapping.patches import Pieces, find_pieces, inner_points, match_pieces, merge_outlines
from ogfcloud.parcels.settings import PATCH_COLUMNS
from ogfcloud.report.tables import to_csv

WITHOUT_OUTLINES = [field.name for field in fields(Pieces) if field.name != "outlines"]
"""What the driver reads of each tile. Outlines would fill its memory, so workers join them."""
_SQUARE_CELLS = 2048


@dataclass(frozen=True)
class Outlines:
    """Some whole patches."""

    points: pd.DataFrame
    """The number of each `patch`, and the `latitude` and `longitude` of a point inside it."""
    shapes: pd.DataFrame
    """Each as `wkb`, which the driver need not decode."""


@dataclass(frozen=True)
class PatchFile:
    """Ranked patches, whose outlines stay in the store until they are published."""

    table: pd.DataFrame
    """Best first, and indexed by the patches' numbers."""
    outlines: list[Ref[Outlines]]
    crs: str

    def write(self, store: Store, path: Path, tags: dict[str, str]) -> None:
        """Write a GeoPackage bit by bit. It is read in the order of its ids: the ranks."""
        texts = dict.fromkeys(
            self.table.columns.difference(PATCH_COLUMNS), "string"
        )  # if empty too
        table = self.table.astype(texts).assign(fid=self.table["rank"])
        whole = pa.Table.from_pandas(table, preserve_index=False)
        for number, part in enumerate(store.ahead(lambda ref: ref.load(store), self.outlines)):
            rows = whole.take(self.table.index.get_indexer(part.points["patch"]))
            pyogrio.write_arrow(
                rows.append_column("geometry", pa.array(part.shapes["wkb"], pa.binary())),
                path,
                layer=path.stem,
                geometry_name="geometry",
                geometry_type="MultiPolygon",
                crs=self.crs,
                append=number > 0,
                layer_metadata=tags or None,
            )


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
    run: Runner,
    grid: Grid,
    tiles: Mapping[Tile, tuple[Ref, Pieces]],
    zonings: Mapping[str, gpd.GeoDataFrame],
) -> PatchFile:
    """Whole patches, by the old-growth that each is expected to hold where the model applies.

    Each tile has the place of its `Pieces`, and their `WITHOUT_OUTLINES`.
    """
    found, patch_of = match_pieces([pieces for _, pieces in tiles.values()])
    outlines = run.compute(_outlining(grid, tiles, patch_of))
    points = pd.concat(one.points for one in run.load(outlines, "points")).set_index("patch")
    # Rounding keeps the order in which tiles were added from deciding between equals.
    found = found.iloc[np.lexsort([-found["probability"].round(6), -found["merit"].round(6)])]
    patches = points.loc[found.index].assign(
        rank=np.arange(len(found)) + 1,
        area_ha=found["cells"] * grid.cell_ha,
        probability=found["probability"] / found["cells"],
        applicable_share=found["applicable"] / found["assessed"],
        labelled=found["old"] + found["other"] > 0,
        labelled_old_ha=found["old"] * grid.cell_ha,
        labelled_other_ha=found["other"] * grid.cell_ha,
    )
    for number, (name, zones) in enumerate(zonings.items()):
        names = zones["zone"].cat.categories.tolist()
        listed = ["; ".join(names[code] for code in own) for own in found[f"zoning {number}"]]
        patches[name] = pd.Series(listed, found.index, str).replace("", None)
    return PatchFile(patches[[*PATCH_COLUMNS, *zonings]], outlines, str(grid.geobox.crs))


@task
def outline_patches(
    store: Store, tiles: list[tuple[Ref, np.ndarray, np.ndarray]], geobox: GeoBox
) -> Outlines:
    """Join some pieces of each of some tiles, given the patch of each."""
    found = store.at_once(lambda one: one[0].load_field(store, "outlines")[one[1]], tiles)
    patches, own = np.unique(np.concatenate([of for *_, of in tiles]), return_inverse=True)
    shapes = merge_outlines(np.concatenate(found), own, geobox)
    return Outlines(inner_points(shapes).assign(patch=patches), shapes.to_wkb().to_frame("wkb"))


def _outlining(
    grid: Grid, tiles: Mapping[Tile, tuple[Ref, Pieces]], patch_of: np.ndarray
) -> Iterator[Task[Outlines]]:
    """A task for the patches that start in each square of tiles, or one that outlines nothing."""
    refs, counts = zip(*((ref, len(pieces.table)) for ref, pieces in tiles.values()), strict=True)
    squares = np.array(list(tiles)) * grid.tile_size // _SQUARE_CELLS @ [2**32, 1]
    columns = {"tile": np.arange(len(refs)), "square": squares}
    pieces = pd.DataFrame({k: v.repeat(counts) for k, v in columns.items()}).assign(patch=patch_of)
    pieces = pieces.assign(piece=pieces.groupby("tile").cumcount()).query("patch >= 0")
    for _, own in pieces.groupby(pieces.groupby("patch")["square"].transform("min")):
        piece, patch = own[["piece", "patch"]].to_numpy().T
        by_tile = own.groupby("tile").indices.items()
        yield outline_patches([(refs[t], piece[at], patch[at]) for t, at in by_tile], grid.geobox)
    if pieces.empty:
        yield outline_patches([(refs[0], patch_of[:0], patch_of[:0])], grid.geobox)


def field_files(patches: pd.DataFrame) -> dict[str, bytes]:
    """The patches as a table and as waypoints, by the files' endings."""
    words = "{0.area_ha:,.1f} ha, probability {0.probability:.2f}".format
    waypoints = patches[["latitude", "longitude"]].assign(
        name=[f"Patch {rank}" for rank in patches["rank"]],
        desc=list(map(words, patches[["area_ha", "probability"]].itertuples())),
    )
    return {"csv": to_csv(patches), "gpx": to_gpx(waypoints)}
