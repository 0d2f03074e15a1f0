"""Stage `skill` of a study with `from_result`: test the model on labels that it never saw."""

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.core.fitting import Candidate
from ogfcloud.core.ground import ScoredTile, UnitSums, add_up, mapped_in, mean_of
from ogfcloud.core.map_model import MapCalibration
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.parcels.overlaps import SLIVER_M2, shared_ground
from ogfcloud.stages.map import Map
from ogfcloud.stages.parcels import describe_labels
from ogfcloud.stages.saved import SavedModel
from ogfcloud.validation.buffers import nearest_distances
from ogfcloud.validation.jackknife import assign_zones, skill_intervals


def measure_on_new_labels(
    run: Run, inputs: ParcelInputs, saved: SavedModel, calibration: MapCalibration, mapped: Map
) -> Outputs:
    """At each buffer, only the labels that lie that far from the model's own are tested."""
    config = run.config
    if not config.from_result:
        return Outputs()
    unmeasured = (
        "The model's skill on this ground has not been measured{}. The table `source_metrics` has "
        "its skill where it was made."
    )
    if not config.label_file:
        return Outputs(notes=[unmeasured.format(", which takes labels")])
    samples = _unseen(run, inputs, saved, mapped)
    outputs = describe_labels(inputs.labels, {})
    if samples["label"].nunique() < 2:
        reason = ", because the mapped labels that it never saw do not hold both classes"
        return outputs + Outputs(notes=[unmeasured.format(reason)])
    candidate = Candidate(saved.card["feature_set"], saved.card["model"])
    buffers_km = sorted({0.0, *(km for km in config.validation.buffers_km if km != "auto")})
    tests = {km: samples[samples["distance_km"] >= km] for km in buffers_km}
    tests = {km: own for km, own in tests.items() if own["label"].nunique() == 2}
    metrics = pd.DataFrame(
        {**candidate.key(km), "metric": metric, **skill._asdict(), "note": ""}
        for km, own in tests.items()
        for metric, skill in skill_intervals(
            own["label"],
            own["score"],
            assign_zones(own["shape"].to_numpy(), own["label"].to_numpy(), seed=config.seed),
            predicted=own["score"] >= calibration.parcel.threshold,
        ).items()
    )
    held_out = pd.concat(
        own.drop(columns="shape").assign(**candidate.key(km)) for km, own in tests.items()
    )
    headline = metrics.query("metric == 'pr_auc'")[["buffer_km", "value", "low", "high"]]
    summary = {
        "pr_auc": headline.to_dict("records"),
        "prevalence": samples["label"].mean(),
        "labels_tested": len(samples),
    }
    tables = {"metrics": metrics, "held_out": held_out.reset_index(drop=True)}
    return outputs + Outputs(summary, tables=tables)


def _unseen(run: Run, inputs: ParcelInputs, saved: SavedModel, mapped: Map) -> pd.DataFrame:
    """The labels with mapped pixels that share no ground with the model's own, and their scores."""
    shapes, labels = inputs.labelled_shapes
    stored, grid = put(run.store, shapes), mapped.grid
    parts = run.gather(
        sum_labels(ref, grid.tile_geobox(t), stored) for t, ref in mapped.tiles.items()
    )
    pixels, scores = add_up(parts, 2, len(shapes))
    seen = saved.seen.to_crs(grid.crs).geometry.to_numpy()
    own, _, common = shared_ground(shapes, seen)
    # Another CRS, or another release of PROJ, leaves slivers along the borders of neighbours.
    slivers = SLIVER_M2 * np.maximum(shapely.length(shapes), 1)
    unseen = (np.bincount(own, common, len(shapes)) <= slivers) & (pixels > 0)
    samples = (
        inputs.labels.ids.iloc[inputs.labelled]
        .to_frame()
        .assign(label=labels, score=mean_of(scores, pixels), shape=shapes)[unseen]
    )
    return samples.assign(distance_km=nearest_distances(shapes[unseen], seen) / 1000)


@task
def sum_labels(
    store: Store, scored: Ref[ScoredTile], geobox: GeoBox, shapes: Ref[np.ndarray]
) -> UnitSums:
    """For the labels in a tile: their mapped pixels, and the sum of those pixels' scores."""
    scores = scored.load(store, "scores").scores
    labels = mapped_in(store, shapes, geobox, ~np.isnan(scores))
    pixels = np.flatnonzero(labels.owners >= 0)
    return UnitSums(labels.units, labels.sum(pixels, [np.ones(len(pixels)), scores.take(pixels)]))
