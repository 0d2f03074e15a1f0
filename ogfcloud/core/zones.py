"""Hectares by zone: each tile's sums, and the table that they add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.core.map_model import MapCalibration
from ogfcloud.cube.shapes import Shapes
from ogfcloud.engine.store import Store
from ogfcloud.mapping.zones import zone_ranges
from ogfcloud.parcels.zones import OUTSIDE

_SUMMED = ("mapped", "low", "best", "high", "classified", "assessed", "applicable")
_SUMS = (*_SUMMED, "open", "doubt", "known")
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Zoning:
    """One entry under `zones`, as tasks read it."""

    sheets: list[Shapes]
    """The zones' numbers. Those that overlap are on different sheets."""

    @classmethod
    def put(cls, store: Store, zones: gpd.GeoDataFrame) -> Self:
        """Store shapes that have a `zone` and a `sheet`."""
        sheets = [own for _, own in zones.groupby("sheet")] or [zones]
        return cls([Shapes.put(store, own.geometry, own["zone"].cat.codes) for own in sheets])


def sum_by_zone(
    zonings: Sequence[Sequence[np.ndarray]], each: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Sum some pixels' values by `zoning` and `zone`, given each pixel's zone on each sheet.

    Zone -1 is the ground that is in none.
    """
    tables = [pd.DataFrame(columns=["zoning", "zone", *_SUMS], dtype=float)]
    if zonings:
        best = each["best"]
        # A model's share is unsure in a zone even where its range over the whole has no width.
        unsure = (each["high"] > each["low"]) | (best * (1 - best) > _ROUNDING)
        values = [*(each[name] for name in _SUMMED), unsure, unsure * best * (1 - best)]
        values.append(~unsure * best)
    for zoning, sheets in enumerate(zonings):
        nowhere = np.max(sheets, axis=0) < 0
        for number, zones in enumerate(sheets):
            # Bin 0 is dropped. The first sheet also counts the ground that is in no zone.
            bins = np.where(zones < 0, nowhere * (number == 0), zones + 2)
            sums = np.array([np.bincount(bins, one, 1)[1:] for one in values])
            (used,) = np.nonzero(sums[0])
            own = pd.DataFrame(sums[:, used].T, columns=_SUMS)
            tables.append(own.assign(zoning=zoning, zone=used - 1))
    return pd.concat(tables)


def add_up_zones(
    sums: pd.DataFrame,
    zonings: Mapping[str, gpd.GeoDataFrame],
    cell_ha: float,
    calibration: MapCalibration,
    stand_ha: float,
) -> pd.DataFrame:
    """The table `zones`: a row for each zone that has mapped ground, and one for all outside."""
    tables = []
    for number, (name, zones) in enumerate(zonings.items()):
        own = sums[sums["zoning"] == number].groupby("zone")[list(_SUMS)].sum(min_count=1)
        rows = [*own.index[own.index >= 0].astype(int), -1]
        ha = own.reindex(rows, fill_value=0) * cell_ha
        low, high = zone_ranges(
            ha[["low", "best", "high"]].to_numpy().T,
            open_ha=ha["open"].to_numpy(),
            doubt_ha=ha["doubt"].to_numpy(),
            known_ha=ha["known"].to_numpy(),
            part=(ha["open"] / (ha["open"].sum() or 1)).to_numpy(),
            margin=calibration.regional_margin,
            stand_ha=stand_ha,
        )
        columns = {
            "zoning": name,
            "zone": np.array([*zones["zone"].cat.categories, OUTSIDE])[rows],
            "forest_ha": ha["mapped"],
            "old_growth_ha": ha["best"],
            "old_growth_ha_low": low,
            "old_growth_ha_high": high,
            "classified_ha": ha["classified"],
            "applicable_share": ha["applicable"] / ha["assessed"],
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def zone_notes(table: pd.DataFrame, mapped_ha: float) -> list[str]:
    """Say where the rows add up to more than the whole."""
    return [
        f"Some zones of {name} overlap. Each counts all of its own ground, so their rows add up to "
        f"{total - mapped_ha:,.1f} ha more than the {mapped_ha:,.1f} ha that are mapped."
        for name, total in table.groupby("zoning", sort=False)["forest_ha"].sum().items()
        if not np.isclose(total, mapped_ha, rtol=1e-9)
    ]
