"""Score other maps on the same parcels, and compare them with ours."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from ogfcloud.analyses.base import Analysis
from ogfcloud.analyses.breakdown import find_strata, roc_bars, strata
from ogfcloud.analyses.other_maps import (
    ExistingMap,
    PolygonTile,
    RasterTile,
    check_map,
    map_tiles,
    threshold_of,
)
from ogfcloud.analyses.scores import histogram
from ogfcloud.core.ground import Ground, GroundTile, UnitSums, add_up, mean_of
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.shapes import pixel_owners
from ogfcloud.cube.tiles import Cube, CubeTile
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import under_key
from ogfcloud.mapping.summaries import agreement
from ogfcloud.parcels.pixels import enclosed_pixels
from ogfcloud.report.blocks import Block, Table, Text
from ogfcloud.report.numbers import buffer, count, estimate, hectares, percent, score
from ogfcloud.report.sections.skill import OTHER_METRICS
from ogfcloud.report.tables import csv_path, of_mapped
from ogfcloud.report.words import Words, renamed, words
from ogfcloud.result import Result
from ogfcloud.stages.ground import ground_in
from ogfcloud.stages.hectares import ClassedMap
from ogfcloud.stages.map import Map
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.breakdown import skill_by_stratum
from ogfcloud.validation.jackknife import skill_intervals
from ogfcloud.validation.metrics import overlap_coefficient, score_histogram

_OURS = "This study"


class ExistingMaps(Analysis):
    """Skill rests on the pixels that tested our models; area and agreement on the mapped pixels."""

    title = "Existing maps"
    follows = "Curves"

    existing_maps: dict[str, ExistingMap] = Field({})
    """Other maps to score on the same parcels, by names of your choice. A parcel gets the mean of
    the pixels that tested your models. Rasters are read by nearest neighbour and polygons by pixel
    centre, and missing data counts as 0."""

    def files(self) -> list[str]:
        maps = self.existing_maps.values()
        return [one.vector.path if one.vector else str(one.raster) for one in maps]

    def check(self, inputs: Inputs) -> None:
        for name, settings in self.existing_maps.items():
            with under_key(f"analyses.existing_maps.{name}"):
                check_map(inputs, settings)

    def run(
        self,
        run: Run,
        inputs: ParcelInputs,
        cube: Cube,
        labels: ParcelLabels,
        mapped: Map,
        classed: ClassedMap,
    ) -> Outputs:
        """Give each table a block of rows for each map."""
        groups, found = find_strata(run, inputs.labels.frame, cube, labels), {}
        for name, settings in self.existing_maps.items():
            scores = _read(run, settings, cube, labels, mapped.ground)
            if run.config.labels:  # which need not lie on the mapped ground
                own = ground_in(run, cube, inputs.labels.training_shapes)
                scores = scores._replace(tested=_read(run, settings, cube, labels, own).tested)
            found[name] = _compare(scores, labels, classed.parcels) | _skill_of(
                scores, labels, groups
            )
        notes = [
            f"The existing map {name} calls no mapped pixel positive. Check its `values`, its "
            "`scale` and its extent."
            for name, own in found.items()
            if not own["existing_maps"]["old_growth_pixel_ha"].item()
        ]
        tables = {
            table: pd.concat(
                {n: own[table] for n, own in found.items()}, names=["map"]
            ).reset_index(0)
            for table in next(iter(found.values()))
        }
        return Outputs(notes=notes, tables=tables)

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Their skill, their hectares, and where they agree with our map."""
        if "existing_maps" not in result.tables:
            return
        maps = result.table("existing_maps")
        name, unit = words(result)
        yield Text(
            f"A {unit}'s score in another map is the mean of its pixels, and it counts as {name} "
            "from that map's threshold. A map made for another purpose, or from the same records "
            "as these labels, will look worse or better than it is."
        )
        yield _skill(result)
        yield _areas(result, maps)
        if "existing_agreement" in result.tables:
            yield _agreement(result.table("existing_agreement"), words(result))
        if "existing_strata" in result.tables:
            yield _strata(result)
        bins, file = result.table("existing_histograms"), csv_path("existing_histograms")
        for one in maps[maps["kind"] == "continuous"].itertuples():
            own = bins[bins["map"] == one.map]
            yield histogram(f"Scores of {one.map}", own, one.overlap, file, words(result))


@dataclass(frozen=True)
class ExistingTile(UnitSums):
    """By parcel: another map's scores, and its pixels that are blank, positive or fractional."""

    tested: np.ndarray
    """The training parcels that have pixels here."""
    tested_sums: np.ndarray


class _Scores(NamedTuple):
    mapped: np.ndarray
    """The mean of each parcel's mapped pixels."""
    tested: np.ndarray
    """The mean of the pixels that tested our models, for each training parcel."""
    threshold: float
    continuous: bool
    positive_ha: float
    no_data_share: float


@task
def sum_existing(
    store: Store,
    other: PolygonTile | RasterTile,
    tile: CubeTile,
    stored: Ref[GroundTile],
    shapes: Ref[np.ndarray],
    threshold: float,
) -> ExistingTile:
    """Sum another map over a tile of the ground."""
    ground, values = stored.load(store), other.read(store, tile.geobox)
    # On the area's edge, a pixel can test the models without being mapped.
    owners = pixel_owners(store, shapes, tile.geobox, enclosed_pixels)
    tested = GroundTile.of(np.where(tile.valid(store), owners, -1))
    # Single-precision values add up exactly, so equal scores stay tied in parcels of any size.
    scores, inside = np.nan_to_num(values).astype(np.float32), ground.owners >= 0
    planes = scores, np.isnan(values), scores >= threshold, (scores > 0) & (scores < 1)
    sums = ground.sum(np.flatnonzero(inside), [plane[inside] for plane in planes])
    tested_sums = tested.sum(np.flatnonzero(tested.owners >= 0), [scores[tested.owners >= 0]])
    return ExistingTile(ground.units, sums, tested.units, tested_sums)


def _read(
    run: Run, settings: ExistingMap, cube: Cube, labels: ParcelLabels, ground: Ground
) -> _Scores:
    pixels, threshold = labels.training.pixels, threshold_of(settings)
    parts = run.gather(
        sum_existing(other, cube.tile(tile, ()), ground.tiles[tile], labels.shapes, threshold)
        for tile, other in map_tiles(run, settings, ground.tiles).items()
    )
    sums, blank, positive, fractional = add_up(parts, 4, len(ground.pixels))
    (tested,) = add_up((UnitSums(part.tested, part.tested_sums) for part in parts), 1, len(pixels))
    return _Scores(
        mapped=mean_of(sums, ground.pixels),
        tested=tested / pixels,
        threshold=threshold,
        continuous=bool(fractional.any()),
        positive_ha=positive.sum() * cube.grid.cell_ha,
        no_data_share=blank.sum() / ground.pixels.sum(),
    )


def _compare(
    scores: _Scores, labels: ParcelLabels, parcels: pd.DataFrame | None
) -> dict[str, pd.DataFrame]:
    classes, theirs = labels.training.labels, scores.mapped >= scores.threshold
    overview = {
        "kind": "continuous" if scores.continuous else "binary",
        "threshold": scores.threshold,
        "old_growth_ha": scores.positive_ha
        if parcels is None
        else parcels["mapped_ha"][theirs].sum(),
        "old_growth_pixel_ha": scores.positive_ha,
        "no_data_share": scores.no_data_share,
        "overlap": overlap_coefficient(classes, scores.tested),
    }
    tables = {
        "existing_maps": pd.DataFrame([overview]),
        "existing_histograms": score_histogram(classes, scores.tested),
    }
    if parcels is None:
        return tables
    own = parcels[["parcel_id"]].assign(score=scores.mapped)
    if "parcel_id" in labels.samples:
        own["tested_score"] = pd.Series(scores.tested, labels.samples.index)
    return tables | {"existing_scores": own, "existing_agreement": agreement(parcels, theirs)}


def _skill_of(
    found: _Scores, labels: ParcelLabels, groups: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    classes, zones, scores = labels.training.labels, labels.zones, found.tested
    skills = skill_intervals(classes, scores, zones, predicted=scores >= found.threshold)
    rows = [(metric, *skill) for metric, skill in skills.items()]
    tables = {"existing_metrics": pd.DataFrame(rows, columns=["metric", "value", "low", "high"])}
    if not groups.empty:
        tables["existing_strata"] = skill_by_stratum(classes, scores, groups, zones=zones)
    return tables


def _skill(result: Result) -> Table:
    ours = of_mapped(result, "metrics")
    ours = ours.assign(map=f"{_OURS}, " + ours["buffer_km"].map(buffer).str.lower())
    rows = []
    for name, own in pd.concat([result.table("existing_metrics"), ours]).groupby("map", sort=False):
        found = {row.metric: estimate(row.value, row.low, row.high) for row in own.itertuples()}
        metrics = {"pr_auc": "PR-AUC"} | OTHER_METRICS
        rows.append({"Map": name} | {title: found[key] for key, title in metrics.items()})
    files = [csv_path("existing_metrics"), csv_path("metrics")]
    caption = "This study's figures are held-out. Brackets are 95% intervals."
    return Table(f"Skill on the labelled {words(result).unit}s", pd.DataFrame(rows), files, caption)


def _areas(result: Result, maps: pd.DataFrame) -> Table:
    ours = {
        "threshold": result.summary.get("parcel_threshold", result.summary["pixel_threshold"]),
        "old_growth_ha": result.summary["classified_ha"],
        "old_growth_pixel_ha": result.summary["old_growth_pixel_ha"],
    }
    rows = pd.concat([maps, pd.DataFrame([{"map": _OURS, "no_data_share": 0.0, **ours}])])
    cells = {
        "Map": rows["map"],
        "Threshold": rows["threshold"].map(score),
        "Hectares": rows["old_growth_ha"].map(hectares),
        "Share of mapped ground": (rows["old_growth_ha"] / result.summary["mapped_ha"]).map(
            percent
        ),
        "Hectares by pixel": rows["old_growth_pixel_ha"].map(hectares),
        "No data": rows["no_data_share"].map(percent),
    }
    name = words(result).name
    caption = f"Within the ground that we mapped. Where a map has no data, it counts as not {name}."
    return Table(
        f"Area classed as {name}", pd.DataFrame(cells), [csv_path("existing_maps")], caption
    )


def _agreement(rows: pd.DataFrame, said: Words) -> Table:
    cells = {
        "Map": rows["map"],
        "Among": rows["group"].apply(renamed, name=said.name),
        "Parcels": rows["parcels"].map(count),
        "Same class": rows["agreement"].map(percent),
        f"{said.title} in ours": rows["share_in_ours"].map(percent),
        "In theirs": rows["share_in_theirs"].map(percent),
    }
    caption = "Agreement is not accuracy: two maps can share a mistake."
    files = [csv_path("existing_agreement")]
    return Table("Agreement with our map", pd.DataFrame(cells), files, caption)


def _strata(result: Result) -> Table:
    rows, files = result.table("existing_strata"), [csv_path("existing_strata")]
    if "stratum_metrics" in result.tables:
        ours = of_mapped(result, "stratum_metrics").query("buffer_km == 0")
        rows = pd.concat([rows, ours.assign(map=f"{_OURS}, no buffer")], ignore_index=True)
        files.append(csv_path("stratum_metrics"))
    rows = pd.concat(own for _, own in rows.groupby(["by", "stratum"], sort=False))
    cells = strata(rows) | {"Map": rows["map"], "ROC-AUC": roc_bars(rows)}
    caption = "The orange mark is what guessing would score."
    return Table("Skill by stratum", pd.DataFrame(cells), files, caption)
