"""Is the validation as hard as the map?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.analyses.base import Analysis
from ogfcloud.analyses.drivers import PIXELS_PER_PARCEL, draw_pixels
from ogfcloud.core.fitting import (
    Fit,
)
from ogfcloud.core.ground import Ground
from ogfcloud.core.labels import Validation
from ogfcloud.core.map_model import AoaReference, load_reference
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.tiles import Cube
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.mapping.density import local_point_density
from ogfcloud.mapping.nearest import NearestRows
from ogfcloud.report.blocks import Block, Picture, Table, Text
from ogfcloud.report.numbers import buffer, count, percent
from ogfcloud.report.pictures import BLUE, GREY, INK, RED, chart, line_style, to_png
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result
from ogfcloud.stages.ground import ground_in
from ogfcloud.stages.model import FittedModel, reference_task
from ogfcloud.stages.parcels import ParcelLabels
from ogfcloud.validation.buffers import nearest_distances
from ogfcloud.validation.difficulty import match_buffers
from ogfcloud.validation.jackknife import jackknife_skill

MOST_CASES = 2000
"""Of each group. A share of that many is right to about 2 points."""
DI_BINS = 5
_GROUPS = {"mapped": "Unlabelled ground", "region": "The AOA's area"}
_WORTH_SAYING = 0.01
_CLEARLY = 1.1
"""By this factor the map's median distance must exceed every test's for a note to say so."""
_MEASURES = {"distance_km": ("in space", " km"), "dissimilarity": ("in features (DI)", "")}


class Difficulty(Analysis):
    """Whether the tested parcels lie as far from their training data as the mapped ground does.

    Up to 2,000 cases of each are compared by Wasserstein's distance, in kilometres and in the DI
    of single pixels. It also gives skill by DI, and the local point density: the training pixels
    within the DI's threshold, as in the R package CAST. Pixels of one parcel are alike, so that
    count overstates the evidence.
    """

    title = "Is the validation as hard as the map?"
    follows = "Skill"

    def run(
        self,
        run: Run,
        inputs: ParcelInputs,
        cube: Cube,
        labels: ParcelLabels,
        validation: Validation,
        model: FittedModel,
        ground: Ground,
    ) -> Outputs:
        """Compare the tests with the map, in space and in features."""
        (final,) = model.finals
        cases = _cases(run, inputs, labels, validation, *_drawn(run, inputs, cube, model, ground))
        # A coarser grid's reference is of averaged cells, with which pixels cannot be compared.
        (of_pixels,) = run.compute([reference_task(run, final, [])])
        found = run.gather(
            measure_cases(own, labels.shapes, final.fit, of_pixels) for own in cases.values()
        )
        distances = pd.concat(
            [one.assign(group=g, buffer_km=km) for (g, km), one in zip(cases, found, strict=True)],
            ignore_index=True,
        ).reindex(columns=["group", "buffer_km", "distance_km", "dissimilarity", "point_density"])
        scores = validation.scores[validation.chosen, 0]
        by_di = _skill_by_di(run.store, model.references[0], labels, scores)
        tables = {"distances": distances, "skill_by_dissimilarity": by_di}
        if (distances["group"] == "test").all():
            return Outputs(tables=tables)
        match = _match(distances)
        return Outputs(notes=easier_tests(match), tables=tables | {"buffer_match": match})

    @staticmethod
    def report(result: Result) -> Iterator[Block]:
        """Which buffer is most like the map, the distances behind that, and skill by DI."""
        if "distances" not in result.tables:
            return
        yield Text(
            "A test speaks for the map if its labels lie as far from their training data as the "
            "mapped ground does. A nearer test tends to flatter the map; a further one undersells "
            "it."
        )
        if "buffer_match" in result.tables:
            for _, rows in result.table("buffer_match").groupby(["group", "measure"], sort=False):
                yield Text(verdict(rows))
        else:
            yield Text(
                "Every mapped parcel trained the model, so there is no new ground to compare."
            )
        distances = result.table("distances")
        yield _cumulative(
            distances, "distance_km", "Distance in space", "To the nearest training label (km)"
        )
        yield _cumulative(distances, "dissimilarity", "Distance in features", "DI of a pixel")
        yield _skill(result.table("skill_by_dissimilarity"), result.summary["aoa_threshold"])
        yield _density(distances.dropna(subset="point_density"))


@dataclass(frozen=True)
class Cases:
    """Parcels or points to measure from, and the training data that each is measured to."""

    shapes: Ref[np.ndarray]
    rows: Ref[np.ndarray] | None
    """A pixel of each, if they have one."""
    splits: list[tuple[np.ndarray, np.ndarray]]
    """Pairs of masks: some cases, and their training parcels."""


@task
def measure_cases(
    store: Store, cases: Cases, trained: Ref[np.ndarray], fit: Fit, reference: Ref[AoaReference]
) -> pd.DataFrame:
    """Each case's distance to its training parcels, its DI and its local point density."""
    shapes, targets = cases.shapes.load(store), trained.load(store)
    table = pd.DataFrame(index=range(len(shapes)), columns=["distance_km"], dtype=float)
    for some, kept in cases.splits:
        table.loc[some, "distance_km"] = nearest_distances(shapes[some], targets[kept]) / 1000
    if cases.rows is None:
        return table
    rows, (drawn, taken) = cases.rows.load(store), fit.rows(store)
    train, owners = fit.table.stack(store).rows(drawn), np.flatnonzero(fit.weights).repeat(taken)
    aoa = load_reference(store, reference, "cpu")[0]
    scale = aoa.to_arrays()["scale"]
    for some, kept in cases.splits:
        known = train[kept[owners]]
        nearest, _ = NearestRows(aoa.coordinates(known), scale).query(aoa.coordinates(rows[some]))
        table.loc[some, "dissimilarity"] = aoa.index_at(nearest, rows[some])
        table.loc[some, "point_density"] = local_point_density(aoa, known, rows[some])
    return table


def _drawn(
    run: Run, inputs: ParcelInputs, cube: Cube, model: FittedModel, ground: Ground
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A pixel of each label, and of each unlabelled parcel or else some of all the ground."""

    def pixels_of(own: Ground, shapes: np.ndarray | None) -> pd.DataFrame:
        bands = {tile: cube.tile(tile, model.layers) for tile in own.tiles}  # without context
        most = MOST_CASES if shapes is None else PIXELS_PER_PARCEL
        refs, pixels = draw_pixels(run, own, bands, most)
        first = pixels if shapes is None else pixels[pixels["rank"] == 0]
        first, draws = first.sort_values("lot"), run.load(refs)  # not by row order
        places = np.vstack([one.places for one in draws])[first.index]
        return first.assign(
            row=list(np.vstack([one.rows for one in draws])[first.index]),
            shape=shapely.points(places) if shapes is None else shapes[first["parcel"]],
        )

    # Buffers are measured from the shapes that training pixels were taken from.
    shapes = inputs.labels.training_shapes
    if not run.config.labels:
        pixels = pixels_of(ground, shapes)
        return pixels, pixels
    units = inputs.parcels.training_shapes if inputs.parcels else None
    mapped = pixels_of(ground, units).assign(parcel=-1)
    return pixels_of(ground_in(run, cube, shapes), shapes), mapped


def _cases(
    run: Run,
    inputs: ParcelInputs,
    labels: ParcelLabels,
    validation: Validation,
    of_labels: pd.DataFrame,
    of_ground: pd.DataFrame,
) -> dict[tuple[str, float], Cases]:
    """By group and buffer: tested labels, mapped ground that trained nothing, and a wider area."""
    training, labelled, seed = labels.training, labels.samples.index, run.config.seed

    def draw(among: pd.DataFrame) -> tuple[np.ndarray, Cases]:
        drawn = among.sample(min(MOST_CASES, len(among)), random_state=seed)
        whole = [(np.ones(len(drawn), bool), training.folds > 0)]
        shapes, rows = put(run.store, drawn["shape"].to_numpy()), np.vstack(drawn["row"])
        return drawn["parcel"].to_numpy(), Cases(shapes, put(run.store, rows), whole)

    (parcels, tests), cases = draw(of_labels[of_labels["parcel"].isin(labelled)]), {}
    folds = training.folds[labelled.get_indexer(parcels)]
    for km in [km for one, km in validation.complete if one == validation.chosen]:
        splits = [(folds == k, training.without(k, km)) for k in np.unique(folds)]
        cases["test", km] = replace(tests, splits=splits)
    if len(untrained := of_ground[~of_ground["parcel"].isin(labelled)]):
        cases["mapped", np.nan] = draw(untrained)[1]
    if run.config.aoa.area:
        area = gpd.GeoSeries([inputs.aoa_grid.area])
        points = shapely.get_parts(area.sample_points(MOST_CASES, rng=seed).to_numpy())
        split = np.ones(len(points), bool), training.folds > 0
        cases["region", np.nan] = Cases(put(run.store, points), None, [split])
    return cases


def _match(distances: pd.DataFrame) -> pd.DataFrame:
    is_test, matches = distances["group"] == "test", []
    for group, cases in distances[~is_test].groupby("group"):
        for measure in ("distance_km", "dissimilarity"):
            if cases[measure].notna().all():
                tests = dict(iter(distances[is_test].groupby("buffer_km")[measure]))
                found = match_buffers(tests, cases[measure].to_numpy())
                matches.append(found.assign(group=group, measure=measure))
    return pd.concat(matches).set_index(["group", "measure"]).reset_index()


def _skill_by_di(
    store: Store, reference: Ref[AoaReference], labels: ParcelLabels, scores: np.ndarray
) -> pd.DataFrame:
    """Unbuffered skill in bins of equal count, by the DI that each parcel had when held out."""
    held_out = pd.Series(load_reference(store, reference, "cpu")[0].train_di_)
    di = held_out.groupby(reference.load(store, "samples").samples).mean()
    edges = di.quantile(np.arange(1, DI_BINS) / DI_BINS).to_numpy()
    classes, zones = labels.training.labels, labels.zones
    return pd.DataFrame(
        {
            "low": own.min(),
            "median": own.median(),
            "high": own.max(),
            "parcels": len(own),
            "prevalence": classes[own.index].mean(),
            **jackknife_skill(classes[own.index], scores[own.index], zones[own.index]),
        }
        for _, own in di.groupby(np.searchsorted(edges, di))
    )


def easier_tests(match: pd.DataFrame) -> list[str]:
    """A note for each ground that is further from the training data than every test is."""
    notes = []
    for group, rows in match.groupby("group", sort=False):
        ways = []
        for measure, own in rows.groupby("measure", sort=False):
            here, tested = own["map_median"].iloc[0], own["test_median"].max()
            far = f"lies {here:.3g} km from the labels, against {tested:.3g} km in the tests"
            way = far if measure == "distance_km" else "is less like the labelled ground"
            ways += [way] * bool(here > _CLEARLY * tested)
        if ways:
            ground = "the map" if group == "mapped" else "the wider area"
            notes.append(
                f"Every test is easier than {ground}, where a typical place "
                f"{', and '.join(ways)}. The model may do worse there than the tests say."
            )
    return notes


def verdict(rows: pd.DataFrame) -> str:
    """Name the closest test among the rows of `buffer_match` for one group and measure."""
    best = rows[rows["closest"]].iloc[0]
    where, unit = _MEASURES[best["measure"]]
    test = f"a {buffer(best['buffer_km'])}" if best["buffer_km"] else "no buffer"
    text = (
        f"{_GROUPS[best['group']]}, {where}: the closest test is the one with {test}. Its median "
        f"distance is {best['test_median']:.3g}{unit}, against {best['map_median']:.3g}{unit} here."
    )
    if rows["test_median"].max() < best["map_median"]:
        text += " At the median every test is easier, so skill here may be lower than reported."
    elif rows["test_median"].min() > best["map_median"]:
        text += " At the median every test is harder."
    if (untested := rows["map_beyond"].min()) >= _WORTH_SAYING:
        text += f" No test speaks for the {percent(untested)} that is further than any test case."
    return text


def _named(distances: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for (group, km), rows in distances.groupby(["group", "buffer_km"], dropna=False, sort=False):
        yield _GROUPS.get(group) or f"Test, {buffer(km).lower()}", rows


def _cumulative(distances: pd.DataFrame, measure: str, title: str, label: str) -> Picture:
    axes, shares = chart(label, "Share that is this near (%)"), np.linspace(0, 100, 201)
    of_maps: dict[str, dict[str, Any]] = {
        _GROUPS["mapped"]: {"color": INK, "linewidth": 2.5},
        _GROUPS["region"]: {"color": GREY, "linewidth": 2.5, "linestyle": ":"},
    }
    for number, (name, rows) in enumerate(_named(distances.dropna(subset=measure))):
        style = of_maps.get(name, line_style(number))
        axes.plot(np.percentile(rows[measure], shares), shares, label=name, **style)
    axes.set_ylim(0, 101)
    caption = "A line further to the right is a harder task. Large groups are sampled."
    return Picture(title, to_png(axes), [csv_path("distances")], caption)


def _skill(bins: pd.DataFrame, threshold: float) -> Picture:
    axes, di = chart("Mean DI of held-out labels", "Held-out skill, no buffer"), bins["median"]
    for metric, name, colour in [("roc_auc", "ROC-AUC", BLUE), ("pr_auc", "PR-AUC", RED)]:
        low, high = bins[f"{metric}_low"], bins[f"{metric}_high"]
        axes.fill_between(di, low, high, color=colour, alpha=0.12, lw=0)
        axes.plot(di, bins[metric], ".-", color=colour, label=name)
    axes.plot(di, bins["prevalence"], ":", color=RED, label="PR-AUC of guessing")
    axes.axvline(threshold, color=GREY, linestyle="--", label="AOA threshold")
    axes.set_ylim(0, 1.02)
    axes.locator_params("x", nbins=5)
    caption = (
        "Each point is a group of labels of equal count, with its 95% interval. Compare ROC-AUC, "
        "as PR-AUC moves with each group's prevalence. A group of one class has no point."
    )
    return Picture("Skill by DI", to_png(axes), [csv_path("skill_by_dissimilarity")], caption)


def _density(distances: pd.DataFrame) -> Table:
    cells = pd.DataFrame(
        {
            "Pixels of": name,
            "Sampled": count(len(rows)),
            "With none": percent((rows["point_density"] == 0).mean()),
            "Quartiles": ", ".join(
                map("{:.0f}".format, rows["point_density"].quantile([0.25, 0.5, 0.75]))
            ),
        }
        for name, rows in _named(distances)
    )
    caption = (
        "How many training pixels are within the AOA's threshold of a pixel. A low count means "
        "that the prediction rests on few examples, even inside the area of applicability."
    )
    return Table("Local point density", cells, [csv_path("distances")], caption)
