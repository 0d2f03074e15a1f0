"""Stage `table`: draw presences and pseudo-absences, each of which stands as a one-cell parcel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.cube.shapes import load_shapes, put_shapes
from ogfcloud.cube.table import Table
from ogfcloud.engine.records import Record
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError
from ogfcloud.presence.sampling import draw_samples, square_folds, squares
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.presence.forest import Placed, find_forest, mosaic, place
from ogfcloud.stages.presence.inputs import ALL, inputs_of
from ogfcloud.stages.run import Run
from ogfcloud.stages.table import Training, extract
from ogfcloud.validation.buffers import fold_distances

MAX_SAMPLES = 200_000


@dataclass(frozen=True)
class Scope:
    """The ground and the samples of one model: a region, or all of them."""

    name: str
    regions: tuple[int, ...]
    training: Training
    """Its `rows` are positions among all samples."""


@dataclass(frozen=True)
class Samples:
    """The drawn cells."""

    table: pd.DataFrame
    """`sample_id`, `label`, `region`, `square`, `fold`, and the `x` and `y` of the centre."""
    cells: np.ndarray
    """Their outlines."""
    scopes: dict[str, list[Scope]]
    """By feature set."""


def draw(run: Run) -> Samples:
    """Draw the samples and their folds once for the whole area, then divide them by region."""
    inputs, table = inputs_of(run), _draw_table(run)
    half_m, x, y = inputs.grid.resolution_m / 2, table["x"].to_numpy(), table["y"].to_numpy()
    cells = shapely.box(x - half_m, y - half_m, x + half_m, y + half_m)
    regional = tuple((name, (number,)) for number, name in enumerate(inputs.regions))
    whole = ((ALL, tuple(range(len(regional)))),) if len(regional) > 1 else regional
    groups = {
        name: regional if inputs.settings.options(name).by_region else whole
        for name in run.config.sets
    }
    scopes = {
        group: [_scope(run, table, cells, *one) for one in group]
        for group in dict.fromkeys(groups.values())
    }
    run.findings.tables["samples"] = table
    run.findings.summary |= {
        "presences": (table["label"] == 1).sum(),
        "pseudo_absences": (table["label"] == 0).sum(),
    }
    return Samples(table, cells, {name: scopes[group] for name, group in groups.items()})


def draw_cells(
    store: Store,
    tiles: Placed,
    geobox: GeoBox,
    sites: str,
    rules: dict[str, float],
    seed: int,
) -> Record:
    """Task: draw from the whole grid, so that patches and distances ignore the tiles."""
    regions = mosaic(store, tiles, "regions", np.full(geobox.shape.yx, -1, np.int8))
    drawn = draw_samples(regions >= 0, load_shapes(store, sites), geobox, **rules, seed=seed)
    table = {"label": drawn["label"], "region": regions[drawn["row"], drawn["column"]]}
    return {"table": pd.DataFrame(table).join(drawn.get_coordinates())}


def measure_distances(store: Store, shapes: str, folds: np.ndarray) -> Record:
    """Task: from each sample to the nearest of each fold."""
    return {"distances_m": fold_distances(load_shapes(store, shapes), folds)}


def _draw_table(run: Run) -> pd.DataFrame:
    inputs, config = inputs_of(run), run.config
    settings, tiles = inputs.settings, place(run, run.get(find_forest).records)
    rules = {
        "min_patch_ha": settings.min_patch_ha,
        "exclusion_m": 1000 * settings.exclusion_km,
        "spacing_m": 1000 * settings.spacing_km,
    }
    # Disks of this spacing cover the forest when drawing ends, so no fewer samples will do.
    if run.findings.summary["mapped_forest_ha"] > MAX_SAMPLES * max(
        np.pi * 100 * settings.spacing_km**2, inputs.grid.cell_ha
    ):
        raise InputError(
            f"presences.spacing_km: {settings.spacing_km:g} km would give over {MAX_SAMPLES:,} "
            "samples. Raise it."
        )
    sites = put_shapes(run.store, inputs.sites)
    drawing = task(draw_cells, tiles, inputs.grid.geobox, sites, rules, config.seed)
    table = run.gather("table", [drawing])[0]["table"]
    square = squares(table["x"], table["y"], 1000 * settings.square_km)
    try:
        folds = square_folds(square, table["label"], config.validation.folds, seed=config.seed)
    except InputError as error:
        raise InputError(
            f"{error} The keys are presences.square_km ({settings.square_km:g}), "
            f"presences.spacing_km ({settings.spacing_km:g}) and validation.folds."
        ) from None
    run.findings.notes += folds.notes
    table.insert(0, "sample_id", table.index + 1)
    names = np.array([*inputs.regions], object)
    return table.assign(region=names[table["region"]], square=square, fold=folds.ids)


def _scope(
    run: Run, table: pd.DataFrame, cells: np.ndarray, name: str, regions: tuple[int, ...]
) -> Scope:
    names = [[*inputs_of(run).regions][number] for number in regions]
    rows = np.flatnonzero(table["region"].isin(names))
    own, layers = table.iloc[rows], run.get(build_cube).layers
    for label, kind in [(1, "presences"), (0, "pseudo-absences")]:
        if (of_class := own[own["label"] == label])["fold"].nunique() < 2:
            raise InputError(
                f"presences.regions: the {kind} of {name} ({len(of_class)}) lie in fewer than 2 "
                "folds, so no model of it can be tested. Join it to another region, or lower "
                "presences.spacing_km or presences.square_km."
            )
    fold_names, folds = np.unique(own["fold"], return_inverse=True)
    pieces, pixels = extract(run, cells[rows])
    shapes = put_shapes(run.store, cells[rows])
    (measured,) = run.gather("table", [task(measure_distances, shapes, folds + 1)])
    training = Training(
        rows=rows,
        labels=own["label"].to_numpy(np.int8),
        pixels=pixels,
        folds=folds + 1,
        fold_names=dict(enumerate(fold_names.tolist(), 1)),
        blocks=own["square"].to_numpy(),
        zones=own["square"].to_numpy(),
        distances_m=measured["distances_m"],
        shapes=shapes,
        tables={
            key: Table(tuple(pieces.values()), tuple(layers[one] for one in used), run.config.seed)
            for key, used in run.config.sets.items()
        },
        rims={},
        gpu_models=set(),
    )
    return Scope(name, regions, training)
