"""Stage `existing_maps`: score other maps on the same parcels, and compare them with ours."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ogfcloud.cube.shapes import pixel_owners
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.summaries import agreement
from ogfcloud.parcels.pixels import enclosed_pixels
from ogfcloud.stages.analyses.breakdown import find_strata, measure_strata
from ogfcloud.stages.analyses.other_maps import Reader, open_map
from ogfcloud.stages.map import map_parcels
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import build_table
from ogfcloud.validation.jackknife import skill_intervals
from ogfcloud.validation.metrics import overlap_coefficient, score_histogram

THRESHOLD = 0.5
"""A parcel is old-growth in another map from this mean of its pixels."""

_STAGE = "existing_maps"


def score_existing_maps(run: Run) -> None:
    """Skill rests on the pixels that tested our models; area and agreement on the mapped pixels."""
    found = {name: _score(run, name) for name in run.config.analyses.existing_maps}
    for table in next(iter(found.values())):
        parts = {name: tables[table] for name, tables in found.items()}
        run.findings.tables[table] = pd.concat(parts, names=["map"]).reset_index(0)


def sum_existing(store: Store, reader: Reader, tile: CubeTile, mapped: str, shapes: str) -> Record:
    """Task: in a mapped tile, sum another map's scores by parcel and by training parcel."""
    owners, values = load(store, mapped, "owners")["owners"], reader.read(store, tile.geobox)
    # On the area's edge, a pixel can test the models without being mapped.
    tested = pixel_owners(store, shapes, tile.geobox, enclosed_pixels)
    tested[~tile.valid(store)] = -1
    # Single-precision values add up exactly, so equal scores stay tied in parcels of any size.
    scores, inside = np.nan_to_num(values).astype(np.float32), owners >= 0
    record: Record = {
        "blank": np.isnan(values[inside]).sum(),
        "positive": (scores[inside] >= THRESHOLD).sum(),
        "between": ((scores[inside] > 0) & (scores[inside] < 1)).sum(),
    }
    for name, parcels in [("mapped", owners), ("tested", tested)]:
        record[name], places = np.unique(parcels[parcels >= 0], return_inverse=True)
        record[f"{name}_sums"] = np.bincount(places, scores[parcels >= 0])
    return record


def _score(run: Run, name: str) -> dict[str, pd.DataFrame]:
    training, mapped, parcels = run.get(build_table), run.get(map_parcels), run.findings.parcels
    other = open_map(run.inputs, name).for_workers(run)
    places = [(one, mapped.records[t], training.shapes) for t, one in mapped.tiles.items()]
    # Keyed by the map's content, while the task is sent its address.
    tasks = [replace(task(sum_existing, other.key, *p), arguments=(other, *p)) for p in places]
    records = run.gather(_STAGE, tasks)
    whole, tested = (
        _means(records, "mapped", mapped.pixels),
        _means(records, "tested", training.pixels),
    )
    blank, positive, between = (
        sum(r[k] for r in records) for k in ("blank", "positive", "between")
    )
    if not positive:
        run.findings.notes.append(
            f"The existing map {name} calls no mapped pixel old-growth. Check its `values`, its "
            "`scale` and its extent."
        )
    overview = {
        "kind": "continuous" if between else "binary",
        "old_growth_ha": parcels["mapped_ha"][whole >= THRESHOLD].sum(),
        "old_growth_pixel_ha": positive * run.inputs.grid.cell_ha,
        "no_data_share": blank / mapped.pixels.sum(),
        "overlap": overlap_coefficient(training.labels, tested),
    }
    return {
        "existing_maps": pd.DataFrame([overview]),
        "existing_scores": parcels[["parcel_id"]].assign(
            score=whole, tested_score=pd.Series(tested, training.rows)
        ),
        "existing_histograms": score_histogram(training.labels, tested),
        "existing_agreement": agreement(parcels, whole >= THRESHOLD),
        **_skill(run, tested),
    }


def _means(records: list[Record], name: str, pixels: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(pixels))
    for record in records:
        sums[record[name]] += record[f"{name}_sums"]
    return sums / np.where(pixels, pixels, np.nan)


def _skill(run: Run, scores: np.ndarray) -> dict[str, pd.DataFrame]:
    training = run.get(build_table)
    labels, zones = training.labels, training.zones
    found = skill_intervals(labels, scores, zones, predicted=scores >= THRESHOLD)
    rows = [(metric, *skill) for metric, skill in found.items()]
    tables = {"existing_metrics": pd.DataFrame(rows, columns=["metric", "value", "low", "high"])}
    if not run.get(find_strata).empty:
        tables["existing_strata"] = measure_strata(run, scores)
    return tables
