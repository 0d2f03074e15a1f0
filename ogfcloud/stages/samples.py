"""A few pixels of every mapped parcel: always the same ones, however the grid is tiled."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.stages.map import Mapped
from ogfcloud.stages.run import Run

PIXELS_PER_PARCEL = 8


@dataclass(frozen=True)
class Samples:
    """The records of `sample_tile`, and which of their rows make up the sample."""

    records: list[str]
    pixels: pd.DataFrame
    """`parcel`, `lot` and `rank` in the parcel, by position in all the records' rows."""


def sample_parcels(run: Run, stage: str, mapped: Mapped) -> Samples:
    """Draw in each tile, then keep each parcel's first draws across its tiles."""
    tasks = [task(sample_tile, mapped.tiles[t], address) for t, address in mapped.records.items()]
    parts = run.gather(stage, tasks, "parcels", "lots")
    parcels, lots = (np.concatenate([part[name] for part in parts]) for name in ("parcels", "lots"))
    return Samples([done.address for done in tasks], _first(parcels, lots))


def sample_tile(store: Store, tile: CubeTile, mapped: str) -> Record:
    """Task: the bands of the pixels that drew each parcel's lowest lots."""
    owners = load(store, mapped, "owners")["owners"]
    rows, columns = np.nonzero(owners >= 0)
    lots = pd.util.hash_array(((rows + tile.corner[0]) << 32) + columns + tile.corner[1])
    drawn = _first(owners[rows, columns], lots).index
    pixels = rows[drawn] * owners.shape[1] + columns[drawn]
    bands = tile.read(store).rows(pixels)
    return {"parcels": owners.take(pixels), "lots": lots[drawn], "rows": bands}


def _first(parcels: np.ndarray, lots: np.ndarray) -> pd.DataFrame:
    order = np.lexsort([lots, parcels])
    ranks = np.arange(len(order)) - np.searchsorted(parcels[order], parcels[order])
    pixels = pd.DataFrame(
        {"parcel": parcels[order], "lot": lots[order], "rank": ranks}, index=order
    )
    return pixels[ranks < PIXELS_PER_PARCEL]
