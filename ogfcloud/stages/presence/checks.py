"""Stage `checks`: the map's mean in stands and plots whose category is known from the ground."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.cube.shapes import load_shapes, put_shapes
from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.presence.checks import compare_categories, plot_means, stand_means
from ogfcloud.stages.presence.forest import Placed, mosaic, place
from ogfcloud.stages.presence.inputs import inputs_of
from ogfcloud.stages.presence.map import map_likelihood
from ogfcloud.stages.presence.samples import draw
from ogfcloud.stages.run import Run
from ogfcloud.validation.jackknife import assign_zones


def check_map(run: Run) -> None:
    """Average the map in each stand and plot, and test the differences between categories."""
    checks, findings = inputs_of(run).checks, run.findings
    if not checks:
        return
    unseen = {name: frame[~_hold_samples(run, frame)] for name, frame in checks.items()}
    records = run.gather("checks", [_task(run, frame) for frame in unseen.values()])
    means, tests, counts = {}, {}, []
    for (name, frame), record in zip(unseen.items(), records, strict=True):
        table = pd.DataFrame(
            {"row": frame.index + 1, "category": frame["category"], "likelihood": record["means"]}
        ).dropna()
        means[name] = table.sort_values("category", kind="stable").astype({"category": str})
        tests[name] = record["tests"]
        counts.append((name, len(table), len(checks[name]) - len(frame), len(frame) - len(table)))
        if tests[name].empty:
            findings.notes.append(
                f"The check {name} compares nothing: fewer than two categories have two stands of "
                "10 mapped cells or more, or two mapped plots."
            )
    for name, frames in {"check_means": means, "check_tests": tests}.items():
        findings.tables[name] = pd.concat(frames, names=["check"]).reset_index("check")
    columns = ["check", "used", "hold_a_sample", "too_few_cells"]
    findings.tables["checks"] = pd.DataFrame(counts, columns=columns)


def average_map(
    store: Store,
    tiles: Placed,
    geobox: GeoBox,
    address: str,
    codes: np.ndarray,
    names: list[str],
) -> Record:
    """Task: each stand's or plot's mean likelihood, and Tukey's test between their categories."""
    values = mosaic(store, tiles, "likelihood", np.full(geobox.shape.yx, np.nan, np.float32))
    shapes = load_shapes(store, address)
    plots, means = shapely.get_dimensions(shapes) == 0, np.empty(len(shapes))
    means[plots] = plot_means(values, geobox, *shapely.get_coordinates(shapes[plots]).T)
    means[~plots] = stand_means(values, geobox, shapes[~plots])
    zones, mapped = np.zeros(len(shapes), int), ~np.isnan(means)
    if mapped.any():
        zones[mapped] = assign_zones(shapes[mapped], codes[mapped])
    tests = compare_categories(means, pd.Categorical.from_codes(codes, names), zones)
    return {"means": means, "tests": tests}


def _hold_samples(run: Run, frame: gpd.GeoDataFrame) -> np.ndarray:
    """A forest all but repeats the label of a cell that it learnt from, which would flatter it."""
    shapes, samples = frame.geometry.to_numpy(), run.get(draw)
    index = shapely.STRtree(shapely.centroid(samples.cells))
    # A plot's five cells have their centres within 1.6 cells of it.
    reach_m = np.where(shapely.get_dimensions(shapes) == 0, 1.6 * run.inputs.grid.resolution_m, 0)
    return np.isin(np.arange(len(shapes)), index.query(shapes, "dwithin", reach_m)[0])


def _task(run: Run, frame: gpd.GeoDataFrame) -> Task:
    tiles, kinds = place(run, run.get(map_likelihood)), frame["category"].cat
    shapes = put_shapes(run.store, frame.geometry.to_numpy())
    categories = kinds.codes.to_numpy(), list(kinds.categories)
    return task(average_map, tiles, run.inputs.grid.geobox, shapes, *categories)
