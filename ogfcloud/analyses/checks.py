"""A presence-only map's mean in stands and plots whose category is known from the ground."""

from collections.abc import Iterator
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.analyses.base import Analysis
from ogfcloud.core.presence_inputs import PresenceInputs
from ogfcloud.core.rasters import Mosaic
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import Task, task
from ogfcloud.presence.checks import compare_categories, plot_means, stand_means
from ogfcloud.report.blocks import Block, Picture, Table
from ogfcloud.report.numbers import count, difference, p_value
from ogfcloud.report.pictures import INK, chart, colour_key, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result
from ogfcloud.stages.map import Map
from ogfcloud.stages.presences import PresenceLabels
from ogfcloud.validation.jackknife import assign_zones


class Checks(Analysis):
    """The outside data that `presences.checks` names."""

    switchable = False
    title = "Outside checks"
    follows = "Skill"

    def run(self, run: Run, inputs: PresenceInputs, labels: PresenceLabels, mapped: Map) -> Outputs:
        """Average the map in each stand and plot, and test the differences between categories."""
        if not (checks := inputs.checks):
            return Outputs()
        unseen = {name: frame[~_hold_samples(labels, frame)] for name, frame in checks.items()}
        found = run.gather(_task(run, mapped, frame) for frame in unseen.values())
        means, tests, counts, notes = {}, {}, [], []
        for (name, frame), checked in zip(unseen.items(), found, strict=True):
            table = pd.DataFrame(
                {"row": frame.index + 1, "category": frame["category"], "likelihood": checked.means}
            ).dropna()
            means[name] = table.sort_values("category", kind="stable").astype({"category": str})
            tests[name] = checked.tests
            counts.append(
                (name, len(table), len(checks[name]) - len(frame), len(frame) - len(table))
            )
            if tests[name].empty:
                notes.append(
                    f"The check {name} compares nothing: fewer than two categories have two stands "
                    "of 10 mapped cells or more, or two mapped plots."
                )
        tables = {
            name: pd.concat(frames, names=["check"]).reset_index("check")
            for name, frames in {"check_means": means, "check_tests": tests}.items()
        }
        columns = ["check", "used", "hold_a_sample", "too_few_cells"]
        return Outputs(
            notes=notes, tables=tables | {"checks": pd.DataFrame(counts, columns=columns)}
        )

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """A box plot for each check, then Tukey's tests."""
        if "checks" not in result.tables:
            return
        counts = result.table("checks").set_index("check")
        for name, means in result.table("check_means").groupby("check", sort=False):
            yield _boxes(name, means, counts.loc[name])
        if len(tests := result.table("check_tests")):
            cells = {
                "Check": tests["check"],
                "From": tests["first"],
                "To": tests["second"],
                "Difference": list(
                    map(difference, tests["difference"], tests["low"], tests["high"])
                ),
                "p": tests["p_value"].map(p_value),
            }
            caption = (
                "Differences in mean likelihood, with simultaneous 95% intervals that allow for "
                "neighbours being alike. A category that lies in one place has none."
            )
            yield Table("Tukey's test", pd.DataFrame(cells), [csv_path("check_tests")], caption)


@dataclass(frozen=True)
class Checked:
    """Each stand's or plot's mean likelihood, and Tukey's test between their categories."""

    means: np.ndarray
    tests: pd.DataFrame


@task
def average_map(
    store: Store, scores: Mosaic, stored: Ref[np.ndarray], codes: np.ndarray, names: list[str]
) -> Checked:
    """Check the whole map against some shapes."""
    values, geobox = scores.whole(store, np.float32(np.nan)), scores.grid.geobox
    shapes = stored.load(store)
    plots, means = shapely.get_dimensions(shapes) == 0, np.empty(len(shapes))
    means[plots] = plot_means(values, geobox, *shapely.get_coordinates(shapes[plots]).T)
    means[~plots] = stand_means(values, geobox, shapes[~plots])
    zones, mapped = np.zeros(len(shapes), int), ~np.isnan(means)
    if mapped.any():
        zones[mapped] = assign_zones(shapes[mapped], codes[mapped])
    tests = compare_categories(means, pd.Categorical.from_codes(codes, names), zones)
    return Checked(means, tests)


def _hold_samples(labels: PresenceLabels, frame: gpd.GeoDataFrame) -> np.ndarray:
    """A forest all but repeats the label of a cell that it learnt from, which would flatter it."""
    shapes, cell_m = frame.geometry.to_numpy(), labels.inputs.grid.resolution_m
    index = shapely.STRtree(shapely.centroid(labels.cells))
    # A plot's five cells have their centres within 1.6 cells of it.
    reach_m = np.where(shapely.get_dimensions(shapes) == 0, 1.6 * cell_m, 0)
    return np.isin(np.arange(len(shapes)), index.query(shapes, "dwithin", reach_m)[0])


def _task(run: Run, mapped: Map, frame: gpd.GeoDataFrame) -> Task[Checked]:
    shapes, kinds = put(run.store, frame.geometry.to_numpy()), frame["category"].cat
    return average_map(mapped.mosaic, shapes, kinds.codes.to_numpy(), list(kinds.categories))


def _boxes(name: str, means: pd.DataFrame, counts: pd.Series) -> Picture:
    groups = list(means.groupby("category", sort=False)["likelihood"])
    legend = colour_key(
        f"{k}: {kind} ({count(len(own))})" for k, (kind, own) in enumerate(groups, 1)
    )
    axes = chart("Category", "Mean relative likelihood")
    drawn = axes.boxplot(
        [own for _, own in groups],
        patch_artist=True,
        medianprops={"color": INK},
        flierprops={"markersize": 2},
    )
    for box, colour in zip(drawn["boxes"], legend.values(), strict=True):
        box.set_facecolor(colour)
    axes.set_ylim(-0.02, 1.02)
    caption = (
        "A stand is the mean of 10 cells or more, and a plot that of its cell and four neighbours. "
        f"Left out: {count(counts['hold_a_sample'])} that hold a training sample, and "
        f"{count(counts['too_few_cells'])} with too few mapped cells. The check is independent "
        "only if these categories played no part in choosing the known sites."
    )
    return Picture(name, to_png(axes), [csv_path("check_means")], caption, legend)
