"""Stage `hectares`: class the pixels, and add them up by parcel, by zone and by patch."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.core.ground import add_up, mean_of
from ogfcloud.core.map_model import MapCalibration
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.tally import BY_UNIT, DECIMALS, ClassedTile, Tally, tally_ground
from ogfcloud.engine.records import Ref
from ogfcloud.grid import Tile
from ogfcloud.stages.aoa import Aoa
from ogfcloud.stages.map import Map


@dataclass(frozen=True)
class ClassedMap:
    """The calibrated map."""

    tiles: dict[Tile, Ref[ClassedTile]]
    parcels: gpd.GeoDataFrame | None
    """Every parcel as it was read, with what the map says of it. None if there are no parcels."""
    classified_ha: float
    """NaN if the model applies to too little of the ground for any hectares to be given."""


def count_hectares(
    run: Run, inputs: ParcelInputs, calibration: MapCalibration, mapped: Map, aoa: Aoa
) -> tuple[ClassedMap, Outputs]:
    """The headline, the zones and the patches, and each parcel's figures if there are parcels."""
    ground, parcels = mapped.ground, inputs.parcels
    scores = mapped.scores if parcels else None
    tiles = {tile: (ref, ground.tiles[tile]) for tile, ref in mapped.tiles.items()}
    near = aoa.overlapping(mapped.grid, tiles)
    tally = tally_ground(run, inputs, mapped.grid, tiles, near, calibration, scores)
    summary = {
        "labelling": calibration.labelling,
        "mapped_ha": ground.pixels.sum() * mapped.grid.cell_ha,
        "unmapped_ha": ground.left_out["no_data"] * mapped.grid.cell_ha,
        "pixel_threshold": calibration.pixel.probability_threshold,
    }
    outputs, table = Outputs(summary, _notes(inputs)), None
    if parcels:
        table, described = _describe(parcels.frame, calibration, mapped, tally)
        stand_ha = np.average(table["mapped_ha"], weights=table["mapped_ha"])
        outputs += tally.outputs(stand_ha=stand_ha) + described + Outputs(notes=parcels.notes)
    else:
        outputs += tally.outputs()
    return ClassedMap(tally.tiles, table, outputs.summary["classified_ha"]), outputs


def _notes(inputs: ParcelInputs) -> list[str]:
    note = (
        "The study names no `forest`, so all ground with data is mapped. The model knows only the "
        "kinds of ground that were labelled."
    )
    return [] if inputs.parcels or inputs.config.forest else [note]


def _describe(
    frame: gpd.GeoDataFrame, calibration: MapCalibration, mapped: Map, tally: Tally
) -> tuple[gpd.GeoDataFrame, Outputs]:
    pixels, curve, cell_ha = mapped.ground.pixels, calibration.parcel, mapped.grid.cell_ha
    sums = dict(zip(BY_UNIT, add_up(tally.parts, len(BY_UNIT), len(frame)), strict=True))
    old_growth = mapped.scores >= curve.threshold
    parcels = frame.assign(
        area_ha=frame.area / 10_000,
        mapped_ha=pixels * cell_ha,
        score=mapped.scores,
        probability=curve.probability(mapped.scores),
        old_growth=pd.Series(old_growth, dtype="boolean").where(pixels > 0),
        old_growth_ha=(sums["best"] * cell_ha).round(DECIMALS) if tally.has_estimate else np.nan,
        dissimilarity=mean_of(sums["dissimilarity"], sums["assessed"]),
        applicable_share=mean_of(sums["applicable"], sums["assessed"]),
    )
    summary = {
        "parcels": len(parcels),
        "parcels_old_growth": old_growth.sum(),
        "parcels_unmapped": (pixels == 0).sum(),
        "parcel_threshold": curve.probability_threshold,
    }
    # The stage that cut the folds gives each parcel's, whether the user named them or not.
    columns = {name: column for name, column in parcels.items() if name != "fold"}
    return parcels, Outputs(summary, parcels=columns)
