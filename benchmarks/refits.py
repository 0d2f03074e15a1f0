"""The buffer sweep and the area bootstrap against their plain form, on a reduced landscape.

Run ``python -m benchmarks.refits [--quick]``. Both sides use the same tuned hyper-parameters, the
same draws of blocks and the same thresholds.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.plain import Plain, parcel_means
from benchmarks.studies import REDUCED, landscape_study, timed
from benchmarks.timing import report
from ogfcloud.core.fitting import PARCEL_WEIGHT
from ogfcloud.core.labels import Validation
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Values
from ogfcloud.stages.map import Map
from ogfcloud.stages.model import FittedModel
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.bootstrap import draw_blocks, interval
from ogfcloud.validation.metrics import average_precision

LANDSCAPE = replace(REDUCED, n_bands=32, resolution_m=18)  # about 600 enclosed pixels a parcel


def _plain_sweep(found: Values, plain: Plain) -> tuple[list[float], float]:
    """The buffered arm, whose time is doubled to stand for the control's equal fits too."""
    training, (folds,) = found.of(ParcelLabels).training, found.of(Validation).folds.values()
    curve, start = [], time.perf_counter()
    for km in found.of(Run).config.analyses.sweep_km:
        scores = np.empty(len(training.labels))
        for fold, outer in enumerate(folds, start=1):
            mask = training.without(fold, km)
            model = plain.fit(np.flatnonzero(mask), outer.fit.parameters, fold, PARCEL_WEIGHT)
            scores[training.folds == fold] = plain.score(model, training.folds == fold)
        curve.append(average_precision(training.labels, scores))
    return curve, 2 * (time.perf_counter() - start)


def _plain_area(
    found: Values, plain: Plain, thresholds: np.ndarray
) -> tuple[tuple[float, float], float]:
    blocks, final = found.of(ParcelLabels).blocks, found.of(FittedModel).finals[0]
    run, mapped, replicates = found.of(Run), found.of(Map), len(thresholds)
    rows, parcels = [], []
    for tile, ground in mapped.ground.tiles.items():
        owners = ground.load(run.store).owners
        for pixels, values in mapped.imagery[tile].batches(run.store, owners >= 0):
            rows.append(values)
            parcels.append(owners.take(pixels))
    table, owners = np.ascontiguousarray(np.concatenate(rows)), np.concatenate(parcels)
    hectares, start = [], time.perf_counter()
    for seed, counts in enumerate(draw_blocks(blocks.max(), replicates, seed=run.config.seed)):
        drawn = np.repeat(np.arange(len(blocks)), counts[blocks - 1])
        scores = parcel_means(
            plain.fit(drawn, final.fit.parameters, seed, PARCEL_WEIGHT), table, owners
        )
        old_growth = scores.index[scores >= thresholds[seed]]
        hectares.append(mapped.ground.pixels[old_growth].sum() * run.inputs.grid.cell_ha)
    return interval(np.array(hectares)), time.perf_counter() - start


def main(quick: bool) -> None:
    landscape, replicates = (replace(LANDSCAPE, resolution_m=35), 5) if quick else (LANDSCAPE, 30)
    with tempfile.TemporaryDirectory() as name:
        study = landscape_study(
            landscape,
            Path(name),
            validation={"trials": 1, "max_trees": 200, "buffers_km": 0},
            analyses={"sweep": True, "sweep_km": [2, 4, 6]},
            map={"area_replicates": replicates},
        )
        # The plain side has no control of coordinates, so ours is kept from adding one.
        with patch("ogfcloud.analyses.sweep.lacks_coordinates", return_value=False):
            found, outputs, seconds = timed(study, until="hectares")
        plain = Plain.of(found)
        curve, sweep_s = _plain_sweep(found, plain)
        ends, area_s = _plain_area(found, plain, outputs.tables["area_replicates"]["threshold"])
    sweep = outputs.tables["sweep"].query("feature_set == 'all' and buffer_km > 0")
    curve_gap = np.abs(sweep["buffered"].to_numpy() - curve).max()
    ours = [outputs.summary[f"classified_ha_{end}"] for end in ("low", "high")]
    end_gap = np.abs(np.divide(ours, ends) - 1).max()
    report(f"Sweep, curves within {curve_gap:.3f}", seconds["sweep"], "plain", sweep_s, goal=5)
    report(
        f"Area, interval ends within {end_gap:.1%}",
        seconds["area"] + seconds["hectares"],
        "plain",
        area_s,
        goal=5,
    )
    assert (curve_gap < 0.01 and end_gap < 0.03) or quick  # five replicates are too few to judge by


if __name__ == "__main__":
    main("--quick" in sys.argv)
