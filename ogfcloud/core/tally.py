"""From raw scores to classes, hectares, zones and patches, in one pass over the tiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from ogfcloud.core.ground import (
    GroundTile,
    Overlapping,
    ScoredTile,
    UnitSums,
    assessed_at,
)
from ogfcloud.core.map_model import Calibration, MapCalibration
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.patches import (
    WITHOUT_OUTLINES,
    PatchFile,
    field_files,
    find_patches,
    rank_patches,
)
from ogfcloud.core.rasters import GeoTiff, Mosaic
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.core.zones import Zoning, add_up_zones, sum_by_zone, zone_notes
from ogfcloud.cube.shapes import Shapes
from ogfcloud.engine.formats import THRESHOLD_TAG
from ogfcloud.engine.records import Ref, load_shared, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Grid, Tile
from ogfcloud.mapping.patches import Pieces

BY_UNIT = ("best", "assessed", "applicable", "dissimilarity")
"""What is summed for each parcel."""
DECIMALS = 6
"""Of hectares. Further ones would depend on the order in which tiles are added."""
MOST_OUTSIDE = 0.5
"""A model that was made elsewhere gives no hectares if more of the ground is outside its AOA."""
STAND_HA = 5.0
"""Where no parcels say otherwise, forest is old-growth or not in pieces of about this size."""
_UNASSESSED_SHARE = 0.001
_ENDS = {"low": "_low", "best": "", "high": "_high"}
_RASTERS = [
    ("probability", "float32", "Calibrated probability that a pixel is old-growth"),
    ("old_growth", "uint8", "1 where a pixel is classed as old-growth, else 0"),
]


@dataclass(frozen=True)
class Counting:
    """How pixels are counted, and what they are counted by."""

    pixel: Calibration
    unlabelled: Calibration | None
    """If labelled pixels count as labelled, the curve of all others."""
    parcels: Ref[np.ndarray] | None
    """(1 or 4, parcel): its class and, if they stand for its pixels', its `Calibration.shares`."""
    labels: Shapes
    zonings: list[Zoning]
    min_cells: int


@dataclass(frozen=True)
class ClassedTile(UnitSums, Pieces):
    """A tile's (y, x) probabilities and classes, NaN where it is not mapped, and its counts."""

    probability: np.ndarray
    old_growth: np.ndarray
    totals: dict[str, float]
    zones: pd.DataFrame


def tally_ground(
    run: Run,
    inputs: ParcelInputs,
    grid: Grid,
    tiles: Mapping[Tile, tuple[Ref, Ref[GroundTile] | None]],
    assessed: Mapping[Tile, Overlapping],
    calibration: MapCalibration,
    parcel_scores: np.ndarray | None = None,
) -> "Tally":
    """Count some scored ground: by its parcels if it has any, or else by pixel."""
    parcels = None
    if parcel_scores is not None:
        classes = parcel_scores >= calibration.parcel.threshold
        parcels = put(run.store, np.vstack([classes, *calibration.parcel_shares(parcel_scores)]))
    counting = Counting(
        calibration.pixel,
        calibration.unlabelled,
        parcels,
        Shapes.put(run.store, *inputs.labelled_shapes),
        [Zoning.put(run.store, zones) for zones in inputs.zones.values()],
        grid.cells_in(run.config.map.min_patch_ha),
    )
    classed = run.compute_keyed(
        {
            t: class_tile(*refs, grid.tile_geobox(t), grid.corner(t), assessed[t], counting)
            for t, refs in tiles.items()
        }
    )
    parts = run.load(classed.values(), "units", "sums", "totals", "zones", *WITHOUT_OUTLINES)
    pieces = {tile: (classed[tile], part) for tile, part in zip(classed, parts, strict=True)}
    patches = rank_patches(run, grid, pieces, inputs.zones)
    return Tally(grid, classed, parts, patches, calibration, inputs.zones)


@dataclass(frozen=True)
class Tally:
    """The counts of all tiles."""

    grid: Grid
    tiles: dict[Tile, Ref[ClassedTile]]
    parts: list[ClassedTile]
    patches: PatchFile
    calibration: MapCalibration
    zones: dict[str, gpd.GeoDataFrame]

    @cached_property
    def hectares(self) -> pd.Series:
        """The totals."""
        pixels = pd.DataFrame(part.totals for part in self.parts).sum(skipna=False)
        return (pixels * self.grid.cell_ha).round(DECIMALS)

    @property
    def applies(self) -> bool:
        """Whether the model applies to enough of the ground for hectares to be given."""
        outside, assessed = self.hectares[["mapped outside", "assessed"]]
        return self.calibration.learnt_here or outside <= MOST_OUTSIDE * assessed

    @property
    def has_estimate(self) -> bool:
        """Whether the real area is estimated, which a model of format 1 cannot do."""
        return self.applies and self.calibration.pixel.ends is not None

    def outputs(self, prefix: str = "", stand_ha: float = STAND_HA) -> Outputs:
        """The figures, rasters, patches and zones, under names that start with `prefix`."""
        tags = {THRESHOLD_TAG: self.calibration.pixel.probability_threshold}
        rasters = {
            prefix + name: GeoTiff(Mosaic(self.grid, self.tiles, name), dtype, description, tags)
            for name, dtype, description in _RASTERS
        }
        patches = self.patches.table
        figures = self._figures() | {"patches": len(patches)}
        outputs = Outputs(
            {prefix + key: value for key, value in figures.items()},
            vectors={f"{prefix}patches": self.patches},
            rasters=rasters,
            files={f"{prefix}patches.{kind}": file for kind, file in field_files(patches).items()},
        )
        return outputs + self._zones(prefix, stand_ha) if self.zones else outputs

    def _figures(self) -> dict[str, Any]:
        ha = self.hectares
        given = ha if self.applies else ha * np.nan
        # What lies outside is unknown, and not zero, if the AOA was assessed somewhere else.
        known = ha["assessed"] >= (1 - _UNASSESSED_SHARE) * ha["mapped"]
        outside, classified = given if known else ha * np.nan, ha["classified"] or np.nan
        return {
            **{f"old_growth_ha{end}": given[key] for key, end in _ENDS.items()},
            "not_old_growth_ha": ha["mapped"] - given["best"],
            "classified_ha": given["classified"],
            **{
                f"map_precision{end}": given[f"{key} classified"] / classified
                for key, end in _ENDS.items()
            },
            "old_growth_pixel_ha": given["old pixels"],
            "model_applies": bool(self.applies),
            "mapped_not_applicable_ha": ha["mapped outside"] if known else None,
            "old_growth_applicable_ha": ha["best"] - ha["best outside"] if known else None,
            "old_growth_not_applicable_ha": outside["best outside"],
            "classified_not_applicable_ha": outside["classified outside"],
        }

    def _zones(self, prefix: str, stand_ha: float) -> Outputs:
        sums = pd.concat(part.zones for part in self.parts)
        table = add_up_zones(sums, self.zones, self.grid.cell_ha, self.calibration, stand_ha)
        # However unsure a zone is, it holds no more than the whole.
        table["old_growth_ha_high"] = np.minimum(table["old_growth_ha_high"], self.hectares["high"])
        if not self.applies:
            table[table.filter(regex="^(old_growth|classified)_ha").columns] = np.nan
        outlines = pd.concat(
            one[["zone", "geometry"]].astype({"zone": str}).assign(zoning=name)
            for name, one in self.zones.items()
        )
        return Outputs(
            notes=zone_notes(table, self.hectares["mapped"]),
            tables={f"{prefix}zones": table},
            vectors={"zones": outlines[["zoning", "zone", "geometry"]].reset_index(drop=True)},
        )


@task
def class_tile(
    store: Store,
    scored: Ref[ScoredTile],
    stored: Ref[GroundTile] | None,
    geobox: GeoBox,
    corner: tuple[int, int],
    assessed: Overlapping,
    counting: Counting,
) -> ClassedTile:
    """Calibrate, class and count a tile's scores. With no stored ground, it is all one unit."""
    scores = scored.load(store, "scores").scores
    mapped, old = ~np.isnan(scores), scores >= counting.pixel.threshold
    ground = stored.load(store) if stored else GroundTile.of(mapped - np.int8(1))
    probability, labels = counting.pixel.probability(scores), counting.labels.plane(store, geobox)
    dissimilarities, applies = assessed_at(store, assessed, geobox)
    dissimilarity, applicable = dissimilarities[mapped], applies[mapped]
    classified, shares = _shares(
        store, counting, scores[mapped], ground.owners[mapped], labels[mapped]
    )
    each = dict(zip(_ENDS, shares, strict=True)) | {
        "mapped": np.ones(len(classified)),
        "classified": classified,
        "old pixels": old[mapped],
        "assessed": ~np.isnan(applicable),
        "applicable": applicable == 1,
        "dissimilarity": np.nan_to_num(dissimilarity),
    }
    totals = {name: values.sum(dtype=float) for name, values in each.items()}
    totals |= {f"{name} classified": each[name][classified].sum() for name in _ENDS}
    for name in ("mapped", "best", "classified"):
        totals[f"{name} outside"] = each[name][applicable == 0].sum(dtype=float)
    sheets = [[sheet.plane(store, geobox) for sheet in one.sheets] for one in counting.zonings]
    pieces = find_patches(old, corner, probability, applies, labels, sheets, counting.min_cells)
    return ClassedTile(
        **vars(pieces),
        units=ground.units,
        sums=ground.sum(np.flatnonzero(mapped), [each[name] for name in BY_UNIT]),
        probability=probability.astype(np.float32),
        old_growth=np.where(mapped, old, np.nan).astype(np.float16),
        totals=totals,
        zones=sum_by_zone([[plane[mapped] for plane in own] for own in sheets], each),
    )


def _shares(
    store: Store, counting: Counting, scores: np.ndarray, owners: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each pixel counts as classed, and (low, best, high) how much of it as old-growth."""
    classified = scores >= counting.pixel.threshold
    if counting.parcels:
        classes, *shares = load_shared(store, counting.parcels)[:, owners]
        classified = classes == 1
        if shares:
            return classified, np.array(shares)
    if counting.unlabelled:
        return classified, np.where(labels < 0, counting.unlabelled.shares(scores), labels)
    return classified, counting.pixel.shares(scores)
